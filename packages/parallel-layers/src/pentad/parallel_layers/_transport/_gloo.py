"""The "torch" transport on gloo, from point-to-point messages.

gloo's collectives refuse uneven shards and abort the process when sizes disagree. Its plain sends
do neither, and skip a hop through its worker thread.

An exchange sends each peer one message, which starts with a header. Every message costs a handshake
between threads, so tensors travel inside it if they fit, and else follow it one by one.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import torch
import torch.distributed as dist

from .._sharding import MeshPosition
from .._torch_compat import default_group
from ._interface import HEADER, NOT_ALONE, Receive, Send, Transport, Wait

_Transfer = TypeVar("_Transfer", Send, Receive)

# Far above the tags that programs choose for their own messages.
_HEADER_TAG = 1 << 30
# A message is received into a buffer of the largest size. gloo is known to allow that on Linux.
_INLINE_BYTES = (512 << 10) * (sys.platform == "linux")


class _Posted(NamedTuple):
    """A peer's message that is on its way into `buffer`, and the header that it must have."""

    peer: int
    header: bytes
    buffer: torch.Tensor
    work: dist.Work


class GlooTransport(Transport):
    """Sends on the default process group. Tensors on an accelerator pass through the host."""

    name = "torch"

    def __init__(self, position: MeshPosition, device: torch.device, ranks: Sequence[int]) -> None:
        super().__init__(position, device)
        self._ranks = ranks

    def _start(self, sends: Sequence[Send], receives: Sequence[Receive], what: str) -> Wait:
        group = default_group()
        ranks, label = self._ranks, what.encode()
        messages, works = [], []
        staged: dict[int, torch.Tensor] = {}
        for peer, size, transfers in _by_peer(receives):
            message = _bytes(HEADER.size + _INLINE_BYTES)
            work = group.recv([message], ranks[peer], _HEADER_TAG)
            messages.append(_Posted(peer, HEADER.pack(size, label), message, work))
            if size <= _INLINE_BYTES:
                staged.update(zip(map(id, transfers), _payloads(message, transfers), strict=True))
                continue
            for receive in transfers:
                buffer = receive.tensor
                if receive.combine or not (buffer.is_cpu and buffer.is_contiguous()):
                    buffer = staged[id(receive)] = buffer.new_empty(buffer.shape, device="cpu")
                works.append(group.recv([buffer], ranks[peer], _tag(buffer)))
        for peer, size, outgoing in _by_peer(sends):
            inline = size <= _INLINE_BYTES
            message = _bytes(HEADER.size + size * inline)
            HEADER.pack_into(message.numpy().data, 0, size, label)
            for slot, send in zip(_payloads(message, outgoing * inline), outgoing, strict=False):
                slot.copy_(send.tensor)
            works.append(group.send([message], ranks[peer], _HEADER_TAG))
            for _, tensor in () if inline else outgoing:
                works.append(group.send([tensor.cpu().contiguous()], ranks[peer], _tag(tensor)))

        def wait() -> None:
            for peer, expected, message, work in messages:
                try:
                    work.wait()
                except RuntimeError as error:
                    raise RuntimeError(
                        f"rank {peer} ended or timed out, while rank {self.rank} was waiting for "
                        f"it to exchange {what}. {NOT_ALONE}"
                    ) from error
                self.check_header(peer, expected, message.numpy()[: HEADER.size].tobytes())
            for work in works:
                work.wait()
            for receive in receives:
                if id(receive) in staged:
                    receive.take(staged[id(receive)].to(receive.tensor.device))

        return wait


def _tag(tensor: torch.Tensor) -> int:
    """Tag by size, so that a message of the wrong size is never delivered: gloo would abort."""
    return _HEADER_TAG + 1 + tensor.nbytes % (_HEADER_TAG - 1)


def _bytes(count: int) -> torch.Tensor:
    return torch.empty(count, dtype=torch.uint8, device="cpu")


def _payloads(message: torch.Tensor, transfers: Sequence[_Transfer]) -> Iterator[torch.Tensor]:
    """Yield the part of a message that each tensor takes. They all have one dtype."""
    start = HEADER.size
    for transfer in transfers:
        like = transfer.tensor
        yield message[start : start + like.nbytes].view(like.dtype).view(like.shape)
        start += like.nbytes


def _by_peer(transfers: Sequence[_Transfer]) -> Iterator[tuple[int, int, list[_Transfer]]]:
    """Yield each peer, with the bytes and the list of its transfers."""
    groups: dict[int, list[_Transfer]] = {}
    for transfer in transfers:
        groups.setdefault(transfer.peer, []).append(transfer)
    for peer, group in groups.items():
        yield peer, sum(transfer.tensor.nbytes for transfer in group), group
