"""What is computed from a block of logits: a formula, and the same over the row kernels.

A loss that sums a function of each log-probability `l` has the gradient `sum(t) * softmax - t`, for
`t = -d loss / d l`. That is what the gradient kernel writes, so each objective only supplies `t`.
"""

from __future__ import annotations

import abc
from typing import NamedTuple

import torch
from torch import Tensor

from pentad.ipu_losses._core.paths import compute_dtype
from pentad.ipu_losses._core.targets import drop_padding, zero_rows
from pentad.ipu_losses._kernels import backends
from pentad.ipu_losses._kernels.interface import (
    LOG_SUM,
    LOSS,
    MASS,
    SHARE,
    STATISTICS,
    TOP,
    Backward,
    RowTargets,
)
from pentad.ipu_losses._softmax.formula import formula, rows_of
from pentad.ipu_losses._softmax.fused import losses_of, row_statistics


class Block(NamedTuple):
    """The logits of some rows, for the classes from `first_class` on."""

    logits: Tensor
    teacher: Tensor | None
    targets: RowTargets
    first_class: int = 0

    def of_rows(self, rows: slice) -> Block:
        teacher = None if self.teacher is None else self.teacher[rows]
        return Block(self.logits[rows], teacher, self.targets.of_rows(rows), self.first_class)


class Objective(abc.ABC):
    #: The columns of `statistics`. The first are the kernels'.
    width = STATISTICS
    #: Whether a row has one value, so that the forward pass knows its gradient up to a factor.
    is_scalar = True

    def __init__(self, option: float) -> None:
        self.option = option

    @abc.abstractmethod
    def formula(self, block: Block) -> Tensor:
        """The rows' values, in operators that PopTorch lowers."""

    @abc.abstractmethod
    def statistics(self, block: Block) -> Tensor:
        """What `values` and `gradient` need to know of each row, from all of its classes."""

    def values(self, statistics: Tensor) -> Tensor:
        return losses_of(statistics)

    @abc.abstractmethod
    def gradient(self, block: Block, statistics: Tensor, upstream: Tensor) -> None:
        """Overwrites the block's logits with their gradient."""


class CrossEntropy(Objective):
    """`option` is the factor of the z-loss."""

    def formula(self, block: Block) -> Tensor:
        return formula(block.logits, block.targets, self.option)

    def statistics(self, block: Block) -> Tensor:
        return row_statistics(block.logits, block.targets, self.option)

    def gradient(self, block: Block, statistics: Tensor, upstream: Tensor) -> None:
        _write(block, block.targets, statistics, upstream)


class WithEntropy(Objective):
    """Two values a row: the negative log-likelihood of its label, and its entropy."""

    width, is_scalar = STATISTICS + 1, False

    def formula(self, block: Block) -> Tensor:
        log_probs = _log_softmax(block.logits, block.targets)
        ignored = rows_of(block.targets, log_probs.dtype).ignored
        entropy = zero_rows(-_expect(log_probs.exp(), log_probs).sum(1), ignored)
        return torch.cat([formula(block.logits, block.targets)[:, None], entropy[:, None]], 1)

    def statistics(self, block: Block) -> Tensor:
        statistics = backends.sums(block.logits, block.targets)
        log_probs = _log_probs(block.logits, block.targets, statistics[:, TOP:])
        return torch.cat([statistics, -_expect(log_probs.exp(), log_probs).sum(1, True)], 1)

    def values(self, statistics: Tensor) -> Tensor:
        return torch.stack([statistics[:, LOSS], statistics[:, STATISTICS]], 1)

    def gradient(self, block: Block, statistics: Tensor, upstream: Tensor) -> None:
        log_probs = _log_probs(block.logits, block.targets, statistics[:, TOP:])
        pull = _expect(log_probs.exp(), log_probs).mul_(upstream[:, 1:])
        own = statistics[:, :STATISTICS].clone()
        own[:, MASS] = upstream[:, 0] - upstream[:, 1] * statistics[:, STATISTICS]
        targets = block.targets._replace(shares=upstream[:, :1], dense=pull)
        _write(block, targets, own, upstream.new_ones(()))


class Divergence(Objective):
    """From the teacher. `option` is beta: forward KL at 0, reverse KL at 1, else Jensen-Shannon."""

    width = STATISTICS + 2

    def _terms(self, student: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
        """From log-probabilities, each class's part of the loss, and `t`."""
        beta = self.option
        if beta == 0:
            q = teacher.exp()
            return _expect(q, teacher - student), q
        if beta == 1:
            terms = _expect(student.exp(), student - teacher)
            return terms, -terms
        p, q = student.exp() * (1 - beta), teacher.exp() * beta
        mixture = (p + q).clamp_min(torch.finfo(p.dtype).tiny).log()
        pull = _expect(p, mixture - student)
        return _expect(q, teacher - mixture) - pull, pull

    def formula(self, block: Block) -> Tensor:
        assert block.teacher is not None
        student = _log_softmax(block.logits, block.targets)
        teacher = _log_softmax(block.teacher, block.targets).to(student.dtype)
        losses, rows = (
            self._terms(student, teacher)[0].sum(1),
            rows_of(block.targets, student.dtype),
        )
        return losses if rows.share is None else zero_rows(losses, rows.ignored) * rows.share

    def statistics(self, block: Block) -> Tensor:
        assert block.teacher is not None
        own = backends.sums(block.logits, block.targets)
        other = backends.sums(block.teacher, RowTargets(padding=block.targets.padding))
        statistics = torch.cat([own, other[:, TOP:].to(own.dtype)], 1)
        terms, pull = self._block_terms(block, statistics)
        statistics[:, LOSS], statistics[:, MASS] = terms.sum(1) * own[:, SHARE], pull.sum(1)
        return statistics

    def gradient(self, block: Block, statistics: Tensor, upstream: Tensor) -> None:
        _, pull = self._block_terms(block, statistics)
        targets = RowTargets(dense=pull, padding=block.targets.padding)
        _write(block, targets, statistics, upstream * statistics[:, SHARE])

    def _block_terms(self, block: Block, statistics: Tensor) -> tuple[Tensor, Tensor]:
        assert block.teacher is not None
        student = _log_probs(block.logits, block.targets, statistics[:, TOP:])
        teacher = _log_probs(block.teacher, block.targets, statistics[:, STATISTICS:])
        return self._terms(student, teacher.to(student.dtype))


OBJECTIVES: dict[str, type[Objective]] = {
    "cross_entropy": CrossEntropy,
    "with_entropy": WithEntropy,
    "divergence": Divergence,
}


def _expect(probabilities: Tensor, values: Tensor) -> Tensor:
    return probabilities * values.masked_fill(probabilities == 0, 0)


def _log_softmax(logits: Tensor, targets: RowTargets) -> Tensor:
    return drop_padding(logits.to(compute_dtype(logits)), targets.padding).log_softmax(1)


def _log_probs(logits: Tensor, targets: RowTargets, partition: Tensor) -> Tensor:
    """`_log_softmax` of any classes, where `partition` starts with the columns TOP and LOG_SUM."""
    log_probs = (logits - partition[:, :1]).sub_(partition[:, LOG_SUM - TOP, None])
    return drop_padding(log_probs, targets.padding)


def _write(block: Block, targets: RowTargets, statistics: Tensor, upstream: Tensor) -> None:
    own = statistics[:, :STATISTICS].contiguous()
    given = Backward(block.logits, own, upstream, 1.0, block.first_class)
    backends.gradient(block.logits, targets, given)
