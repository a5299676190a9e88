"""Makes a metric's function from its class, so that the two cannot differ."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import torch

from pentad.metrics import _inputs
from pentad.metrics._catalogue import CatalogueMetric, snake_case


def function_of(cls: type[CatalogueMetric]) -> Callable[..., Any]:
    """It takes the batch, the constructor's arguments, and then by name the batch's others."""
    batch = list(inspect.signature(cls.forward).parameters.values())[1:]
    required = [p for p in batch if p.default is p.empty]
    optional = [p.replace(kind=p.KEYWORD_ONLY) for p in batch if p.default is not p.empty]
    *settings, rest = list(inspect.signature(cls.__init__).parameters.values())[1:]
    validate = Parameter("validate", Parameter.KEYWORD_ONLY, default=True, annotation="bool")
    passed_on = [rest] if rest.name == "kwargs" else []
    signature = inspect.Signature([*required, *settings, *optional, validate, *passed_on])
    is_ranking = cls.__name__.startswith("Retrieval")

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{function.__name__}(): {error}") from None
        data = {p.name: given.pop(p.name) for p in batch if p.name in given}
        more = given.pop("kwargs", {})
        metric = cls(**given, **more)
        first = data[required[0].name]
        if is_ranking and data.get("indexes") is None:
            data["indexes"] = _one_query_a_row(_inputs.tensor("preds", first))
        metric._dtype = _inputs.result_dtype(*data.values())
        if isinstance(first, torch.Tensor):
            metric._device = first.device
        return metric._finish(metric._measure((), data))

    function.__name__ = function.__qualname__ = snake_case(cls.__name__)
    function.__module__ = "pentad.metrics.functional"
    function.__doc__ = f"`{cls.__name__}` of one batch on one process, in one call."
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _one_query_a_row(preds: torch.Tensor) -> torch.Tensor:
    rows = preds.shape[:-1]
    return torch.arange(rows.numel()).reshape(*rows, *[1] * min(1, preds.dim())).expand(preds.shape)
