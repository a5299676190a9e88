"""The "torch" transport on NCCL, which runs on its own stream beside the matmuls."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from .._sharding import Axes, Layout, MeshPosition, route
from ._interface import Combine, Receive, Send, Transport, Wait, no_wait
from ._nccl_collectives import start_steps, steps_between


class NcclTransport(Transport):
    """Uses NCCL's own collectives along each mesh axis, and grouped sends for the rest.

    Messages carry no header here, since reading one would stall the stream.
    """

    name = "torch"

    def __init__(self, position: MeshPosition, device: torch.device, mesh: DeviceMesh) -> None:
        super().__init__(position, device)
        self._mesh = mesh
        self._ranks: list[int] = mesh.mesh.flatten().tolist()

    def _start(self, sends: Sequence[Send], receives: Sequence[Receive], what: str) -> Wait:
        operations = [
            dist.P2POp(dist.isend, tensor.contiguous(), self._ranks[peer]) for peer, tensor in sends
        ]
        staged = []
        for receive in receives:
            buffer = receive.tensor
            if receive.combine or not buffer.is_contiguous():
                buffer = buffer.new_empty(buffer.shape)
                staged.append((receive, buffer))
            operations.append(dist.P2POp(dist.irecv, buffer, self._ranks[receive.peer]))
        works = dist.batch_isend_irecv(operations)

        def wait() -> None:
            for work in works:
                work.wait()
            operations.clear()  # kept until now, as they own the contiguous copies
            for receive, buffer in staged:
                receive.take(buffer)

        return wait

    def start_collective(
        self, local: torch.Tensor, source: Layout, target: Layout, summed: Axes
    ) -> Callable[[], torch.Tensor] | None:
        """Start an all-gather, a reduce-scatter or the broadcast of a panel."""
        if (steps := steps_between(source, target, summed)) is None:
            return None
        sends = route(self.position, source, target, summed).sends  # padding is not counted
        sizes = (math.prod(part.stop - part.start for part in send.old) for send in sends)
        self.bytes_sent += sum(sizes) * local.element_size()
        return start_steps(steps, self.position, self._mesh, local)

    def broadcast(self, tensor: torch.Tensor, what: str, root: int = 0) -> None:
        """Broadcast a contiguous tensor along one axis after another."""
        for axis, size in reversed(list(enumerate(self.position.shape))):
            root, index = divmod(root, size)
            if size > 1 and tensor.numel():
                dist.broadcast(tensor, group=self._mesh.get_group(axis), group_src=index)

    def all_reduce(
        self, tensor: torch.Tensor, axes: Axes, what: str, combine: Combine = torch.add
    ) -> Wait:
        """Reduce along one axis after another."""
        if not axes or not tensor.numel():
            return no_wait
        size = math.prod(self.position.shape[axis] for axis in axes)
        self.bytes_sent += 2 * (size - 1) * tensor.nbytes // size
        op = dist.ReduceOp.SUM if combine is torch.add else dist.ReduceOp.MAX
        work = dist.all_reduce(tensor, op, self._mesh.get_group(axes[0]), async_op=True)

        def wait() -> None:
            work.wait()
            for axis in axes[1:]:
                dist.all_reduce(tensor, op, self._mesh.get_group(axis))

        return wait
