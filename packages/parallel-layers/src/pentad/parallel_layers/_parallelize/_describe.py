"""Shows how a model is sharded."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn
from torch.distributed.tensor import DTensor

from .. import _checks
from .._dtensor import is_sharded, layout_of, local_data, position_of
from .._layers import Layer
from .._tables import format_bytes, markdown_table
from ._forward import forward_of
from ._materialize import grid_of


@dataclass(frozen=True, repr=False)
class Description:
    """How a model is sharded. As text, it is the report that `describe` prints.

    Attributes:
        plan: The style of each module that has parameters, by its name.
        bytes_per_rank: The bytes of parameters that each rank holds.
        sharded_fraction: The share of the parameters' elements that are not replicated.
        gathers: For each module that all-gathers hidden features, the reason.
    """

    plan: dict[str, str]
    bytes_per_rank: tuple[int, ...]
    sharded_fraction: float
    gathers: dict[str, str]

    def __repr__(self) -> str:
        sizes = [
            [str(rank), format_bytes(n), f"{n:,}"] for rank, n in enumerate(self.bytes_per_rank)
        ]
        parts = [
            markdown_table([["module", "style"], *_by_pattern(self.plan)]),
            f"{self.sharded_fraction:.1%} of the parameters are sharded.",
            markdown_table([["rank", "parameters", "bytes"], *sizes]),
            markdown_table([["all-gathers", "because"], *_by_pattern(self.gathers)])
            if self.gathers
            else "No block all-gathers its hidden features.",
        ]
        return "\n\n".join(parts)


def describe(model: nn.Module) -> Description:
    """Print how each part of a model is sharded, each rank's bytes, and why a block all-gathers.

    It needs no other rank. What a block's own code makes it all-gather shows once the model has
    been called, and is that of the last call.

    Args:
        model: One from `parallelize`, or a model of this package's layers.

    Returns:
        What was printed, as data.

    Examples:
        >>> import pentad.parallel_layers as pl
        >>> from torch import nn
        >>> dense = nn.Sequential(nn.Linear(4, 9), nn.GELU(), nn.Linear(9, 4))
        >>> description = pl.describe(pl.parallelize(dense, pl.Grid(None)))  # doctest: +ELLIPSIS
        | module ...
        >>> description.plan
        {'0': 'colwise', '2': 'rowwise'}
    """
    _checks.module("model", model)
    if grid_of(model) is None:
        raise ValueError("the model is on no grid; call parallelize first")
    plan, gathers = {}, {}
    for name, module in model.named_modules():
        name, forward = name or type(model).__name__, forward_of(module)
        if own := list(module.parameters(recurse=False)):
            style = forward.role.style if forward else ""
            if isinstance(module, Layer) and hasattr(module, "split"):
                style = "colwise" if module.split == "column" else "rowwise"
            plan[name] = style or ("sharded" if any(map(is_sharded, own)) else "replicate")
        if forward is not None:
            function = forward.trace.gathered_by
            dynamic = function and f"{function} has no sharded form for these operands"
            if reason := forward.why_observed() or forward.role.reason or dynamic:
                gathers[name] = reason
    parameters = list(model.parameters())
    held = [_bytes_per_rank(parameter) for parameter in parameters]
    ranks = max(map(len, held), default=1)
    totals = tuple(sum(own[rank % len(own)] for own in held) for rank in range(ranks))
    sharded = sum(parameter.numel() for parameter in parameters if is_sharded(parameter))
    fraction = sharded / max(sum(parameter.numel() for parameter in parameters), 1)
    print(description := Description(plan, totals, fraction, gathers))
    return description


def _bytes_per_rank(parameter: nn.Parameter) -> list[int]:
    if not isinstance(parameter, DTensor):
        return [parameter.nbytes]
    position = position_of(parameter)
    everyone = list(position.along(range(len(position.shape))))
    if (layout := layout_of(parameter)) is None:  # FSDP2's uneven shards, which are nearly alike
        return [local_data(parameter).nbytes] * len(everyone)
    return [math.prod(each.local_shape(layout)) * parameter.element_size() for each in everyone]


def _by_pattern(texts: dict[str, str]) -> Iterator[list[str]]:
    """One row for the modules whose names differ only in numbers, if they have the same text."""
    groups: dict[str, list[str]] = {}
    for name in texts:
        groups.setdefault(re.sub(r"(?<=\.)\d+(?=\.|$)", "*", name), []).append(name)
    for pattern, names in groups.items():
        if len(names) > 1 and len({texts[name] for name in names}) == 1:
            yield [pattern, texts[names[0]]]
        else:
            yield from ([name, texts[name]] for name in names)
