"""The functions are written out for editors and type checkers. These hold them to the classes."""

import ast
import inspect
import sys
from inspect import Parameter
from unittest import mock

import pytest
from registry import CASES

from pentad.metrics import functional
from pentad.metrics._core._catalogue import snake_case

every_class = pytest.mark.parametrize("cls", list({case.cls: None for case in CASES}))


def function_of(cls):
    return getattr(functional, snake_case(cls.__name__))


def parameters(method):
    return list(inspect.signature(method).parameters.values())[1:]


@every_class
def test_a_function_has_the_arguments_defaults_and_types_of_its_class(cls):
    batch, (*options, rest) = parameters(cls.forward), parameters(cls.__init__)
    expected = [
        *(p for p in batch if p.default is p.empty),
        *options,
        *(p.replace(kind=p.KEYWORD_ONLY) for p in batch if p.default is not p.empty),
        Parameter("validate", Parameter.KEYWORD_ONLY, default=True, annotation="bool"),
        *([rest] if rest.name == "kwargs" else []),
    ]
    assert list(inspect.signature(function_of(cls)).parameters.values()) == expected


@every_class
def test_a_function_hands_each_argument_to_its_class(cls):
    function = function_of(cls)
    given = {name: object() for name in inspect.signature(function).parameters}
    with mock.patch.object(sys.modules[function.__module__], cls.__name__) as stand_in:
        function(**given)
    args, keywords = stand_in.call_args
    options = dict(zip((p.name for p in parameters(cls.__init__)), args, strict=False)) | keywords
    _, batch = stand_in.return_value._parts_of_batch.call_args.args
    assert list(batch) == [p.name for p in parameters(cls.forward)]
    assert options | batch == given


@pytest.mark.parametrize("name", functional.__all__)
def test_a_function_is_declared_with_its_types_in_the_source(name):
    function = getattr(functional, name)
    (definition,) = ast.parse(inspect.getsource(function)).body
    arguments = [node for node in ast.walk(definition.args) if isinstance(node, ast.arg)]
    assert [node.arg for node in arguments] == list(inspect.signature(function).parameters)
    assert definition.returns and all(node.annotation for node in arguments)
