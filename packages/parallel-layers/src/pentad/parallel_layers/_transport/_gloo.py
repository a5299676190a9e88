"""The "torch" transport on gloo, from point-to-point messages.

gloo's collectives refuse uneven shards and abort the process when sizes disagree. Its plain sends
do neither, and skip a hop through its worker thread.
"""

from collections import Counter
from collections.abc import Sequence

import torch
import torch.distributed as dist

from .._layout import Place
from ._base import HEADER, Receive, Send, Transport, Wait

# Far above the tags that programs choose for their own messages.
_HEADER_TAG = 1 << 30


class GlooTransport(Transport):
    """Sends on the default process group. Tensors on an accelerator pass through the host."""

    name = "torch"

    def __init__(self, place: Place, device: torch.device, ranks: Sequence[int]) -> None:
        super().__init__(place, device)
        self._ranks = ranks

    def _start(self, sends: Sequence[Send], receives: Sequence[Receive], what: str) -> Wait:
        group = dist.distributed_c10d._get_default_group()
        ranks, label = self._ranks, what.encode()
        headers, works, staged = [], [], []
        for peer, size in _bytes_by_peer(receives).items():
            header = bytearray(HEADER.size)
            work = group.recv([_as_tensor(header)], ranks[peer], _HEADER_TAG)
            headers.append((peer, HEADER.pack(size, label), header, work))
        for receive in receives:
            buffer = receive.tensor
            if receive.combine or not (buffer.is_cpu and buffer.is_contiguous()):
                buffer = torch.empty(buffer.shape, dtype=buffer.dtype, device="cpu")
                staged.append((receive, buffer))
            works.append(group.recv([buffer], ranks[receive.peer], _tag(buffer)))
        for peer, size in _bytes_by_peer(sends).items():
            header = bytearray(HEADER.pack(size, label))
            works.append(group.send([_as_tensor(header)], ranks[peer], _HEADER_TAG))
        for peer, tensor in sends:
            works.append(group.send([tensor.cpu().contiguous()], ranks[peer], _tag(tensor)))

        def wait() -> None:
            for peer, expected, arrived, work in headers:
                work.wait()
                self.check_header(peer, expected, bytes(arrived))
            for work in works:
                work.wait()
            for receive, buffer in staged:
                receive.take(buffer.to(receive.tensor.device))

        return wait


def _tag(tensor: torch.Tensor) -> int:
    """Tag by size, so that a message of the wrong size is never delivered: gloo would abort."""
    return _HEADER_TAG + 1 + tensor.nbytes % (_HEADER_TAG - 1)


def _as_tensor(header: bytearray) -> torch.Tensor:
    return torch.frombuffer(header, dtype=torch.uint8)


def _bytes_by_peer(messages: Sequence[Send] | Sequence[Receive]) -> Counter[int]:
    sizes: Counter[int] = Counter()
    for message in messages:
        sizes[message.peer] += message.tensor.nbytes
    return sizes
