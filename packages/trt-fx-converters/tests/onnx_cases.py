"""Runs ONNX's node test cases through NVIDIA's parser and the evaluator, with no converter."""

import functools
import importlib
import pkgutil
import warnings

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnx.backend.test.case import node

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters import _trt
from pentad.trt_fx_converters._trt import trt

MODULES = [m.name for m in pkgutil.iter_modules(node.__path__) if not m.name.startswith("_")]
DTYPES = {"float32", "float16", "int64", "int32", "int8", "uint8", "bool"}
# Loops, and detection layers. The evaluator refuses them by name, and no converter makes them.
OUT_OF_SCOPE = ("the evaluator cannot compute", "TensorRT cannot read")


@functools.cache
def cases(module):
    """ONNX makes its cases, and their expected outputs, as their module is imported."""
    before = len(node._NodeTestCases)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module(f"{node.__name__}.{module}")
    return node._NodeTestCases[before:]


def _arrays(values):
    arrays = [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]
    plain = all(isinstance(a, np.ndarray | np.generic) and a.dtype.name in DTYPES for a in arrays)
    return [np.array(a) for a in arrays] if plain else None


def _parse(case, inputs, live):
    """A definition whose first `live` inputs are inputs, with the rest as weights; or None."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for given, array in list(zip(model.graph.input, inputs, strict=True))[live:]:
        model.graph.initializer.append(numpy_helper.from_array(array, given.name))
    del model.graph.input[live:]
    builder, definition = _trt.create_network()
    parser = trt.OnnxParser(definition, _trt.LOGGER)
    with _trt.logged_errors() as errors:
        parsed = parser.parse(model.SerializeToString())
    return (definition, builder, parser) if parsed and not errors else None


def run(case):
    """Gives "right", or why the case was not compared. Raises if the outputs differ."""
    inputs, expected = map(_arrays, case.data_sets[0])
    if inputs is None or expected is None:
        return "unsupported dtype"
    for live in dict.fromkeys((len(inputs), min(len(inputs), 1))):
        if parsed := _parse(case, inputs, live):
            break
    else:
        return "unparsed"
    try:
        actual = tfc.evaluate(parsed[0], *map(torch.from_numpy, inputs[:live]))
    except RuntimeError as error:
        if any(words in str(error) for words in OUT_OF_SCOPE):
            return "unsupported layer"
        raise
    for ours, theirs in zip(actual, map(torch.from_numpy, expected), strict=True):
        loose = {torch.float32: (1e-3, 1e-5), torch.float16: (1e-2, 1e-3)}
        rtol, atol = loose.get(theirs.dtype, (0, 0))
        torch.testing.assert_close(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)
    return "right"
