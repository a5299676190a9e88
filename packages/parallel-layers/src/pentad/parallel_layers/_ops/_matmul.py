"""The distributed matmul `y = x @ weight.T + bias`, for every mode.

Each rank all-gathers a block of `x` and of the weight, multiplies them, and the partial sums are
reduce-scattered. 1D and 3D do that once. 2D and 2.5D do it for one panel of the input features
after another, which is SUMMA: each panel is broadcast by its owner, and two are held at a time.
Backward all-gathers again, so only shards are saved.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
import torch.nn.functional as F

from .._sharding import (
    Layout,
    MatmulSchedule,
    Mode,
    Panel,
    WeightSpec,
    axes_of,
    matmul_schedule,
    shape_of,
)
from .._torch_compat import outside_selective_checkpointing
from .._transport import Transport
from ._collectives import LocalShard, Pending, first_order, redistribute, start_redistribute

_T = TypeVar("_T")


class Projection(NamedTuple):
    """A weight [out, in] and its bias. The outputs are sharded at multiples of `unit`."""

    weight: LocalShard
    bias: LocalShard | None = None
    unit: int = 1


def sharded_matmul(
    mode: Mode,
    transport: Transport,
    split: str,
    x: LocalShard,
    projections: Sequence[Projection],
    unit: int = 1,
) -> list[LocalShard]:
    """Multiply `x`, in any layout, by each projection."""
    if not transport.position.shape or max(transport.position.shape) == 1:
        return [
            LocalShard(
                F.linear(
                    x.local,
                    projection.weight.local,
                    projection.bias.local if projection.bias else None,
                ),
                (*x.layout[:-1], projection.weight.layout[0]),
            )
            for projection in projections
        ]
    if len(x.layout) == 1:
        rows = sharded_matmul(mode, transport, split, x.with_batch(), projections, unit)
        return [y.without_batch() for y in rows]
    specs = tuple(
        WeightSpec(projection.weight.layout, projection.unit) for projection in projections
    )
    plan = matmul_schedule(mode, split, shape_of(x.layout), unit, specs)
    x = redistribute(transport, LocalShard(autocast_operand(x.local), x.layout), plan.x)
    weights = [autocast_operand(projection.weight.local) for projection in projections]
    if x.local.dtype != weights[0].dtype:
        raise TypeError(
            f"the input is {x.local.dtype}, but the weight is {weights[0].dtype}; convert one of "
            "them, or use torch.autocast"
        )
    biases = [
        autocast_operand(redistribute(transport, projection.bias, y[-1:]).local)
        if projection.bias
        else None
        for projection, y in zip(projections, plan.ys, strict=True)
    ]
    outputs = _Matmul.apply(transport, plan, x.local, *weights, *biases)
    return [LocalShard(*pair) for pair in zip(outputs, plan.ys, strict=True)]


class _Matmul(torch.autograd.Function):
    @staticmethod
    @outside_selective_checkpointing
    def forward(
        ctx: Any, transport: Transport, plan: MatmulSchedule, x: torch.Tensor, *parameters: Any
    ) -> tuple[torch.Tensor, ...]:
        weights, biases = parameters[: len(plan.ys)], parameters[len(plan.ys) :]
        ctx.save_for_backward(x, *weights)
        ctx.transport, ctx.plan = transport, plan
        summed = plan.axes.contracted

        def fetch(panel: Panel) -> list[Pending]:
            return [
                start_redistribute(transport, x, plan.x, plan.x_block(panel)),
                *_fetch_weights(transport, plan, weights, panel),
            ]

        partials: list[torch.Tensor] = []
        sums: list[Pending] = []
        for step, (x_block, *w_blocks) in enumerate(_prefetched(fetch, plan.panels)):
            inputs = x_block()
            rows = _matrix(inputs)
            for index, w_block in enumerate(w_blocks):
                weight = w_block()
                if step:
                    _matrix(partials[index]).addmm_(rows, weight.T)
                else:
                    partials.append(x.new_empty(*inputs.shape[:-1], len(weight)))
                    torch.mm(rows, weight.T, out=_matrix(partials[index]))
                if step == len(plan.panels) - 1:
                    block, y = plan.y_block(index), plan.ys[index]
                    sums.append(start_redistribute(transport, partials[index], block, y, summed))
        return tuple(
            y() if bias is None else y().add_(bias) for y, bias in zip(sums, biases, strict=True)
        )

    @staticmethod
    @first_order
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        transport, plan = ctx.transport, ctx.plan
        x, *weights = ctx.saved_tensors
        need_x, *needs = ctx.needs_input_grad[2:]
        trained = [index for index in range(len(weights)) if needs[index]]
        dy_blocks = [
            start_redistribute(transport, grad, y, plan.y_block(index))
            for index, (grad, y) in enumerate(zip(grads, plan.ys, strict=True))
        ]

        def fetch(panel: Panel) -> tuple[list[Pending], Pending | None]:
            return (
                _fetch_weights(transport, plan, weights, panel) if need_x else [],
                start_redistribute(transport, x, plan.x, plan.x_block(panel)) if trained else None,
            )

        dx = _GradientReduction(transport, plan, x, plan.x, plan.axes.features_out)
        dws = [
            _GradientReduction(transport, plan, weight, layout, plan.axes.block_tokens)
            for weight, layout in zip(weights, plan.weights, strict=True)
        ]
        fetched = _prefetched(fetch, plan.panels)
        dys = [_matrix(dy()).contiguous() for dy in dy_blocks]
        for panel, (w_blocks, x_block) in zip(plan.panels, fetched, strict=True):
            if need_x:
                block = plan.x_block(panel)
                partial = x.new_empty(transport.position.local_shape(block))
                for index, (dy, w_block) in enumerate(zip(dys, w_blocks, strict=True)):
                    _matrix(partial).addmm_(dy, w_block(), beta=min(index, 1))
                dx.start(partial, block)  # travels while the weights' gradients are computed
            if x_block is not None:
                rows = _matrix(x_block())
                for index in trained:
                    partial = x.new_empty(dys[index].shape[1], rows.shape[1])
                    torch.mm(dys[index].T, rows, out=partial)
                    dws[index].start(partial, plan.weight_block(index, panel))
        dbs = [
            start_redistribute(
                transport, _matrix(grad).sum(0), y[-1:], y[-1:], plan.axes.tokens_out
            )
            if need
            else None
            for grad, y, need in zip(grads, plan.ys, needs[len(weights) :], strict=True)
        ]
        results = [gradient.finish() for gradient in (dx, *dws)]
        return None, None, *results, *(db() if db else None for db in dbs)


class _GradientReduction:
    """Sums the blocks of a gradient onto their owners, with one block under way at a time."""

    def __init__(
        self,
        transport: Transport,
        plan: MatmulSchedule,
        like: torch.Tensor,
        layout: Layout,
        summed: tuple[int, ...],
    ) -> None:
        self._transport, self._like, self._layout = transport, like, layout
        self._panelled = len(plan.panels) > 1
        sharded = axes_of(layout)
        # The planes of 2.5D add up their copies once, after the last panel.
        self._last = tuple(axis for axis in summed if self._panelled and axis not in sharded)
        self._each = tuple(axis for axis in summed if axis not in self._last)
        self._pending: Pending | None = None

    def start(self, partial: torch.Tensor, block: Layout) -> None:
        out = None
        if self._panelled:
            out = self._pending() if self._pending else self._like.new_empty(self._like.shape)
        self._pending = start_redistribute(
            self._transport, partial, block, self._layout, self._each, out
        )

    def finish(self) -> torch.Tensor | None:
        if self._pending is None:
            return None
        return start_redistribute(
            self._transport, self._pending(), self._layout, self._layout, self._last
        )()


def _fetch_weights(
    transport: Transport, plan: MatmulSchedule, weights: Sequence[torch.Tensor], panel: Panel
) -> list[Pending]:
    return [
        start_redistribute(transport, weight, plan.weights[index], plan.weight_block(index, panel))
        for index, weight in enumerate(weights)
    ]


def _prefetched(fetch: Callable[[Panel], _T], panels: Sequence[Panel]) -> Iterator[_T]:
    """Yield `fetch(panel)` for each panel, with the next one already started."""
    current = fetch(panels[0])
    for panel in panels[1:]:
        upcoming = fetch(panel)
        yield current
        current = upcoming
    yield current


def _matrix(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten(0, -2)


def autocast_operand(tensor: torch.Tensor) -> torch.Tensor:
    """Cast as autocast would for `F.linear`, but before anything is sent or saved."""
    kind = tensor.device.type
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    if eligible and torch.is_autocast_enabled(kind):
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor
