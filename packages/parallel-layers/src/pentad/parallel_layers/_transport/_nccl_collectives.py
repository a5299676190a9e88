"""Recognises the changes of layout that are one of NCCL's collectives, and runs them as such.

Those need shards of one size, so uneven shards are padded to the largest.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from .._sharding import Axes, DimSharding, Layout, MeshPosition
from .._torch_compat import all_gather_single, reduce_scatter_single

Pending = Callable[[], torch.Tensor]


class Step(NamedTuple):
    """One collective along a mesh axis, which takes `dim` from one sharding to another."""

    run: Callable[["Step", MeshPosition, dist.ProcessGroup, torch.Tensor], Pending]
    axis: int
    dim: int
    before: DimSharding
    after: DimSharding


def steps_between(source: Layout, target: Layout, summed: Axes) -> list[Step] | None:
    """The collectives that lead from `source` to `target`; None if it takes an all-to-all."""
    steps = []
    for dim, (old, new) in enumerate(zip(source, target, strict=True)):
        if old == new:
            continue
        if old.panel or old.runs or new.runs:
            return None
        if new.panel:
            if summed or new.axes or len(old.axes) != 1:
                return None
            steps.append(Step(_broadcast, old.axes[0], dim, old, new))
            continue
        coarse, fine = (old, new) if summed else (new, old)
        shared = len(coarse.axes)
        if fine.axes[:shared] != coarse.axes or (shared and fine.unit != coarse.unit):
            return None
        for depth in sorted(range(shared, len(fine.axes)), reverse=not summed):
            axis = fine.axes[depth]
            outer, inner = (fine._replace(axes=fine.axes[:end]) for end in (depth, depth + 1))
            if not summed:
                steps.append(Step(_all_gather, axis, dim, inner, outer))
            elif axis in summed:
                steps.append(Step(_reduce_scatter, axis, dim, outer, inner))
            else:
                return None
    return steps or None


def start_steps(
    steps: list[Step], position: MeshPosition, mesh: DeviceMesh, local: torch.Tensor
) -> Pending:
    """Start the first step. The others follow when the result is asked for."""
    first, *rest = steps
    pending = first.run(first, position, mesh.get_group(first.axis), local)
    return (lambda: start_steps(rest, position, mesh, pending())()) if rest else pending


def _all_gather(
    step: Step, position: MeshPosition, group: dist.ProcessGroup, local: torch.Tensor
) -> Pending:
    sizes = [len(peer.span(step.before)) for peer in position.along((step.axis,))]
    mine = _padded(local, step.dim, max(sizes)).contiguous()
    gathered = mine.new_empty(len(sizes), *mine.shape)
    work = None
    if mine.numel():
        work = all_gather_single(gathered.view(-1), mine.view(-1), group=group, async_op=True)

    def finish() -> torch.Tensor:
        if work is not None:
            work.wait()
        # Only the last shards are short, so all the padding lies at the end.
        whole: torch.Tensor = gathered.movedim(0, step.dim).flatten(step.dim, step.dim + 1)
        return whole.narrow(step.dim, 0, sum(sizes)).contiguous()

    return finish


def _reduce_scatter(
    step: Step, position: MeshPosition, group: dist.ProcessGroup, local: torch.Tensor
) -> Pending:
    sizes = [len(peer.span(step.after)) for peer in position.along((step.axis,))]
    padded = _padded(local, step.dim, len(sizes) * max(sizes))
    shares = padded.unflatten(step.dim, (len(sizes), max(sizes))).movedim(step.dim, 0).contiguous()
    mine = shares.new_empty(shares.shape[1:])
    work = None
    if mine.numel():
        work = reduce_scatter_single(mine.view(-1), shares.view(-1), group=group, async_op=True)

    def finish() -> torch.Tensor:
        if work is not None:
            work.wait()
        own: torch.Tensor = mine.narrow(step.dim, 0, len(position.span(step.after)))
        return own.contiguous()

    return finish


def _broadcast(
    step: Step, position: MeshPosition, group: dist.ProcessGroup, local: torch.Tensor
) -> Pending:
    """A SUMMA panel, which lies within one rank's shard."""
    panel = position.span(step.after)
    spans = [peer.span(step.before) for peer in position.along((step.axis,))]
    owner = next(index for index, span in enumerate(spans) if panel.start in span)
    if owner == position.coordinate[step.axis]:
        buffer = local.narrow(step.dim, panel.start - spans[owner].start, len(panel)).contiguous()
    else:
        buffer = local.new_empty(*local.shape[: step.dim], len(panel), *local.shape[step.dim + 1 :])
    work = None
    if buffer.numel():
        work = dist.broadcast(buffer.detach(), group=group, group_src=owner, async_op=True)

    def finish() -> torch.Tensor:
        if work is not None:
            work.wait()
        return buffer

    return finish


def _padded(tensor: torch.Tensor, dim: int, size: int) -> torch.Tensor:
    if tensor.shape[dim] == size:
        return tensor.detach()
    padded = tensor.new_zeros(*tensor.shape[:dim], size, *tensor.shape[dim + 1 :])
    padded.narrow(dim, 0, tensor.shape[dim]).copy_(tensor.detach())
    return padded
