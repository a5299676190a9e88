"""Values and gradients of a linear loss, with one block of logits at a time.

The forward pass sweeps blocks of rows, since a softmax needs all classes. The gradients come in one
of two ways:

- *Early*, in that same sweep, which saves computing the logits again. They are then known only up
  to the upstream's factor, and each block adds to the whole of the weight's gradient.
- *Late*, in a sweep over blocks of classes, from the rows' saved statistics. The upstream, with its
  loss scale, is applied before anything is rounded to half precision, and each part of the weight's
  gradient is written once.

Early suits a CPU, where products are float32 and cost far more than memory does. It needs a summed
loss, or a frozen layer, whose only gradient is by row.
"""

from __future__ import annotations

from typing import Sequence

import torch
from torch import Tensor

from pentad.ipu_losses._core.chunked import chunks, slices
from pentad.ipu_losses._core.targets import check_labels
from pentad.ipu_losses._fused_linear.objectives import Block
from pentad.ipu_losses._fused_linear.operands import Layer, without_autocast
from pentad.ipu_losses._fused_linear.problem import Problem


def row_blocks(layer: Layer) -> list[slice]:
    return _blocks(len(layer.hidden), len(layer.matrix), layer.hidden.is_cpu, 512)


def _blocks(total: int, other: int, on_cpu: bool, least_elsewhere: int) -> list[slice]:
    """Sixths of one axis of the logits, within what keeps products efficient and a block small."""
    least = 64 if on_cpu else least_elsewhere
    wanted = max(-(-total // 6), min(least, -(-total // 2)), 1)
    return list(slices(total, min(wanted, max(2 * least, (1 << 24) // max(other, 1)))))


def _longest(blocks: list[slice]) -> int:
    return max(int(each.stop - each.start) for each in blocks)


def _live_rows(problem: Problem) -> Tensor | None:
    """The rows that are not ignored, or None if that is all. On a GPU this waits for the labels."""
    ignored = problem.ignored()
    live = None if ignored is None else (~ignored).nonzero().squeeze(1)
    return None if live is None or len(live) == len(problem.layer.hidden) else live


def _scattered(values: Tensor, live: Tensor | None, size: int) -> Tensor:
    if live is None:
        return values
    return values.new_zeros(size, *values.shape[1:]).index_copy_(0, live, values)


class _Buffers:
    """The memory that every block of a sweep puts its logits in."""

    def __init__(self, problem: Problem, size: int) -> None:
        self._own = problem.layer.hidden.new_empty(size)
        self._teachers = None if problem.teacher is None else problem.teacher.hidden.new_empty(size)

    def block(self, part: Problem, first_class: int = 0) -> Block:
        teacher = None
        if part.teacher is not None and self._teachers is not None:
            teacher = self._logits(part.teacher, self._teachers)
        return Block(self._logits(part.layer, self._own), teacher, part.targets, first_class)

    @staticmethod
    def _logits(layer: Layer, buffer: Tensor) -> Tensor:
        hidden, matrix, bias, softcap = layer
        out = buffer[: len(hidden) * len(matrix)].view(len(hidden), len(matrix))
        if bias is None:
            torch.mm(hidden, matrix.t(), out=out)
        else:
            torch.addmm(bias, hidden, matrix.t(), out=out)
        for rows in chunks(out) if softcap else ():
            out[rows].div_(softcap).tanh_().mul_(softcap)
        return out


def _to_gradient(problem: Problem, chunk: Block, statistics: Tensor, upstream: Tensor) -> None:
    """Overwrites the chunk's logits with the gradient of the product that they came from."""
    softcap = problem.layer.softcap
    squares = (chunk.logits / softcap).square_() if softcap else None
    problem.objective().gradient(chunk, statistics, upstream)
    if squares is not None:
        chunk.logits.addcmul_(chunk.logits, squares, value=-1)


def empty_gradients(layer: Layer, wanted: Sequence[bool]) -> list[Tensor]:
    """A custom operator returns no None, so a gradient that is not wanted has no elements."""
    return [
        layer.hidden.new_empty(each.shape if need and each is not None else 0)
        for each, need in zip(layer[:3], wanted)
    ]


def forward(problem: Problem, early: Sequence[bool]) -> tuple[Tensor, ...]:
    """The rows' values and statistics, then the `early` gradients.

    Where those include the layer's own, the values are summed.
    """
    size, classes = len(problem.layer.hidden), len(problem.layer.matrix)
    # A block's size follows the whole batch, so that few live rows make few products.
    most, live = _longest(row_blocks(problem.layer)), _live_rows(problem)
    if live is not None:
        if live.is_cpu and problem.targets.labels is not None:
            check_labels("target", problem.targets.labels, classes, problem.targets.ignore_index)
        problem = problem.of_rows(live)
    hidden, matrix, objective = problem.layer.hidden, problem.layer.matrix, problem.objective()
    buffers = _Buffers(problem, min(most, len(hidden)) * classes)
    for_hidden, for_matrix, for_bias = empty_gradients(problem.layer, early)
    results, one = [], hidden.new_ones(())
    with without_autocast(hidden):
        for index, rows in enumerate(slices(len(hidden), max(most, 1))):
            block = buffers.block(problem.of_rows(rows))
            for chunk in map(block.of_rows, chunks(block.logits)):
                results.append(objective.statistics(chunk))
                if any(early):
                    _to_gradient(problem, chunk, results[-1], one)
            if early[0]:
                torch.mm(block.logits, matrix, out=for_hidden[rows])
            if early[1]:
                for_matrix.addmm_(block.logits.t(), hidden[rows], beta=min(index, 1))
            if early[2]:
                (for_bias.add_ if index else for_bias.copy_)(block.logits.sum(0))
    statistics = _scattered(torch.cat(results), live, size)
    values = objective.values(statistics)
    for_hidden = _scattered(for_hidden, live, size) if early[0] else for_hidden
    return values.sum() if any(early[1:]) else values, statistics, for_hidden, for_matrix, for_bias


def late_gradients(
    problem: Problem, wanted: Sequence[bool], statistics: Tensor, upstream: Tensor
) -> tuple[Tensor, ...]:
    size, live = len(statistics), _live_rows(problem)
    upstream = upstream if upstream.dim() else upstream.expand(size)
    if live is not None:
        problem, statistics, upstream = problem.of_rows(live), statistics[live], upstream[live]
    hidden, matrix = problem.layer.hidden, problem.layer.matrix
    blocks = _blocks(len(matrix), len(hidden), hidden.is_cpu, 4096)
    buffers = _Buffers(problem, len(hidden) * _longest(blocks))
    _, for_matrix, for_bias = empty_gradients(problem.layer, [False, *wanted[1:]])
    for_hidden = statistics.new_zeros(hidden.shape if wanted[0] else 0)
    with without_autocast(hidden):
        for classes in blocks:
            block = buffers.block(problem.of_classes(classes), classes.start)
            logits = block.logits
            for rows in chunks(logits):
                _to_gradient(problem, block.of_rows(rows), statistics[rows], upstream[rows])
            if wanted[0] and logits.dtype == for_hidden.dtype:
                for_hidden.addmm_(logits, matrix[classes])
            elif wanted[0]:
                for_hidden.add_(logits @ matrix[classes])
            if wanted[1]:
                torch.mm(logits.t(), hidden, out=for_matrix[classes])
            if wanted[2]:
                for_bias[classes] = logits.sum(0, dtype=statistics.dtype)
    for_hidden = for_hidden.to(hidden.dtype)
    return _scattered(for_hidden, live, size) if wanted[0] else for_hidden, for_matrix, for_bias
