"""The distributed product `y = x @ weight.T + bias`, for every mode.

Each rank gathers a block of `x` and of the weight, multiplies them, and the partial sums are
scattered. 1D and 3D do that once. 2D and 2.5D do it for one panel of the input features after
another, which is SUMMA: each panel is broadcast by its owner, and two are held at a time. Backward
gathers again, so only shards are saved.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import torch
import torch.nn.functional as F

from ._layout import Cut, Layout, Place, axes_of, shape_of
from ._mappings import Block, Pending, first_order, move, relayout
from ._modes import Mode, Roles
from ._transport import Transport

_T = TypeVar("_T")
_Window = tuple[int, int] | None


class Factor(NamedTuple):
    """A weight [out, in] and its bias. `unit` and `parts` say how to cut the outputs."""

    weight: Block
    bias: Block | None = None
    unit: int = 1
    parts: int = 1


class Schedule(NamedTuple):
    """The layouts of one product, whose weights share an input."""

    roles: Roles
    x: Layout
    tokens: Layout  # of the multiplied block
    inner: Cut  # its input features
    windows: tuple[_Window, ...]
    weights: tuple[Layout, ...]
    ys: tuple[Layout, ...]

    def x_block(self, window: _Window = None) -> Layout:
        """The part of `x` that a rank multiplies."""
        return (*self.tokens, self.inner._replace(window=window))

    def weight_block(self, index: int, window: _Window = None) -> Layout:
        """The part of a weight that a rank multiplies."""
        return self.ys[index][-1], self.inner._replace(window=window)

    def y_block(self, index: int) -> Layout:
        """The partial sums that a rank computes."""
        return (*self.tokens, self.ys[index][-1])


@lru_cache(maxsize=4096)
def schedule(
    mode: Mode,
    split: str,
    shape: tuple[int, ...],
    unit: int,
    factors: tuple[tuple[Layout, int, int], ...],
) -> Schedule:
    """Lay out a product for an input of `shape`, whose features are cut at multiples of `unit`."""
    roles, leading, size = mode.roles(split), shape[:-1], shape[-1]
    if not axes_of(mode.tokens(leading, roles.tokens_in + roles.tokens_out)):
        roles = roles._replace(tokens_in=(), a=(), tokens_out=())  # all ranks take the one row
    x = (*mode.tokens(leading, roles.tokens_in), mode.cut(size, roles.features_in, unit))
    tokens_out = mode.tokens(leading, roles.tokens_out)
    ys = tuple((*tokens_out, mode.cut(w[0].size, roles.n, *cuts)) for w, *cuts in factors)
    weights = tuple(weight for weight, _, _ in factors)
    windows: tuple[_Window, ...] = (None,)
    if mode.name in ("2d", "2.5d") and split in ("column", "row"):
        origin = Place(mode.shape, (0,) * len(mode.shape))
        owned = [x[-1], *(weight[1] for weight in weights)]
        ends = {place.span(cut).stop for cut in owned for place in origin.along(cut.axes)}
        if len(ends) > 1:
            windows = tuple(itertools.pairwise(sorted({0, *ends})))
    inner = mode.cut(size, roles.k, unit)
    return Schedule(roles, x, mode.tokens(leading, roles.a), inner, windows, weights, ys)


def product(
    mode: Mode, transport: Transport, split: str, x: Block, factors: Sequence[Factor], unit: int = 1
) -> list[Block]:
    """Multiply `x`, in any layout, by each factor."""
    if not transport.place.shape or max(transport.place.shape) == 1:
        return [
            Block(
                F.linear(x.local, weight.local, bias.local if bias else None),
                (*x.layout[:-1], weight.layout[0]),
            )
            for weight, bias, _, _ in factors
        ]
    if len(x.layout) == 1:
        rows = product(mode, transport, split, x.with_batch(), factors, unit)
        return [y.without_batch() for y in rows]
    cuts = tuple((factor.weight.layout, factor.unit, factor.parts) for factor in factors)
    plan = schedule(mode, split, shape_of(x.layout), unit, cuts)
    x = relayout(transport, Block(_autocast(x.local), x.layout), plan.x)
    weights = [_autocast(factor.weight.local) for factor in factors]
    if x.local.dtype != weights[0].dtype:
        raise TypeError(
            f"the input is {x.local.dtype}, but the weight is {weights[0].dtype}; convert one of "
            "them, or use torch.autocast"
        )
    biases = [
        _autocast(relayout(transport, factor.bias, y[-1:]).local) if factor.bias else None
        for factor, y in zip(factors, plan.ys, strict=True)
    ]
    outputs = _Product.apply(transport, plan, x.local, *weights, *biases)
    return [Block(*pair) for pair in zip(outputs, plan.ys, strict=True)]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, transport: Transport, plan: Schedule, x: torch.Tensor, *parameters: Any
    ) -> tuple[torch.Tensor, ...]:
        weights, biases = parameters[: len(plan.ys)], parameters[len(plan.ys) :]
        ctx.save_for_backward(x, *weights)
        ctx.transport, ctx.plan = transport, plan
        summed = plan.roles.k

        def fetch(window: _Window) -> list[Pending]:
            return [
                move(transport, x, plan.x, plan.x_block(window)),
                *_fetch_weights(transport, plan, weights, window),
            ]

        partials: list[torch.Tensor] = []
        sums: list[Pending] = []
        for step, (x_block, *w_blocks) in enumerate(_prefetched(fetch, plan.windows)):
            inputs = x_block()
            rows = _matrix(inputs)
            for index, w_block in enumerate(w_blocks):
                weight = w_block()
                if step:
                    _matrix(partials[index]).addmm_(rows, weight.T)
                else:
                    partials.append(x.new_empty(*inputs.shape[:-1], len(weight)))
                    torch.mm(rows, weight.T, out=_matrix(partials[index]))
                if step == len(plan.windows) - 1:
                    block, y = plan.y_block(index), plan.ys[index]
                    sums.append(move(transport, partials[index], block, y, summed))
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
            move(transport, grad, y, plan.y_block(index))
            for index, (grad, y) in enumerate(zip(grads, plan.ys, strict=True))
        ]

        def fetch(window: _Window) -> tuple[list[Pending], Pending | None]:
            return (
                _fetch_weights(transport, plan, weights, window) if need_x else [],
                move(transport, x, plan.x, plan.x_block(window)) if trained else None,
            )

        dx = _Gradient(transport, plan, x, plan.x, plan.roles.n)
        dws = [
            _Gradient(transport, plan, weight, layout, plan.roles.a)
            for weight, layout in zip(weights, plan.weights, strict=True)
        ]
        fetched = _prefetched(fetch, plan.windows)
        dys = [_matrix(dy()).contiguous() for dy in dy_blocks]
        for window, (w_blocks, x_block) in zip(plan.windows, fetched, strict=True):
            if need_x:
                block = plan.x_block(window)
                partial = x.new_empty(transport.place.local_shape(block))
                for index, (dy, w_block) in enumerate(zip(dys, w_blocks, strict=True)):
                    _matrix(partial).addmm_(dy, w_block(), beta=min(index, 1))
                dx.start(partial, block)  # travels while the weights' gradients are computed
            if x_block is not None:
                rows = _matrix(x_block())
                for index in trained:
                    partial = x.new_empty(dys[index].shape[1], rows.shape[1])
                    torch.mm(dys[index].T, rows, out=partial)
                    dws[index].start(partial, plan.weight_block(index, window))
        dbs = [
            move(transport, _matrix(grad).sum(0), y[-1:], y[-1:], plan.roles.tokens_out)
            if need
            else None
            for grad, y, need in zip(grads, plan.ys, needs[len(weights) :], strict=True)
        ]
        results = [gradient.finish() for gradient in (dx, *dws)]
        return None, None, *results, *(db() if db else None for db in dbs)


class _Gradient:
    """Sums the blocks of a gradient onto their owners, with one block under way at a time."""

    def __init__(
        self,
        transport: Transport,
        plan: Schedule,
        like: torch.Tensor,
        layout: Layout,
        summed: tuple[int, ...],
    ) -> None:
        self._transport, self._like, self._layout = transport, like, layout
        self._panelled = len(plan.windows) > 1
        divided = axes_of(layout)
        # The planes of 2.5D add up their copies once, after the last panel.
        self._last = tuple(axis for axis in summed if self._panelled and axis not in divided)
        self._each = tuple(axis for axis in summed if axis not in self._last)
        self._pending: Pending | None = None

    def start(self, partial: torch.Tensor, block: Layout) -> None:
        out = None
        if self._panelled:
            out = self._pending() if self._pending else self._like.new_empty(self._like.shape)
        self._pending = move(self._transport, partial, block, self._layout, self._each, out)

    def finish(self) -> torch.Tensor | None:
        if self._pending is None:
            return None
        return move(self._transport, self._pending(), self._layout, self._layout, self._last)()


def _fetch_weights(
    transport: Transport, plan: Schedule, weights: Sequence[torch.Tensor], window: _Window
) -> list[Pending]:
    return [
        move(transport, weight, plan.weights[index], plan.weight_block(index, window))
        for index, weight in enumerate(weights)
    ]


def _prefetched(fetch: Callable[[_Window], _T], windows: Sequence[_Window]) -> Iterator[_T]:
    """Yield `fetch(window)` for each window, with the next one already started."""
    current = fetch(windows[0])
    for window in windows[1:]:
        upcoming = fetch(window)
        yield current
        current = upcoming
    yield current


def _matrix(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.flatten(0, -2)


def _autocast(tensor: torch.Tensor) -> torch.Tensor:
    """Cast as autocast would for `F.linear`, but before anything is sent or saved."""
    kind = tensor.device.type
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    if eligible and torch.is_autocast_enabled(kind):
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor
