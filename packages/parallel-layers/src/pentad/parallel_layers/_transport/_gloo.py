"""The "torch" transport on gloo, from point-to-point messages.

gloo's collectives refuse uneven shards and abort the process when sizes disagree. Its plain sends
do neither, and skip a hop through its worker thread.

An exchange sends each peer one letter, which starts with a header. Every message costs a handshake
between threads, so tensors travel inside the letter if they fit, and else follow it one by one.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

import torch
import torch.distributed as dist

from .._layout import Place
from ._base import HEADER, Receive, Send, Transport, Wait

_Message = TypeVar("_Message", Send, Receive)

# Far above the tags that programs choose for their own messages.
_LETTER_TAG = 1 << 30
# A letter is received into a buffer of the largest size. Only on Linux is gloo known to allow that.
_ROOM = (512 << 10) * (sys.platform == "linux")


class GlooTransport(Transport):
    """Sends on the default process group. Tensors on an accelerator pass through the host."""

    name = "torch"

    def __init__(self, place: Place, device: torch.device, ranks: Sequence[int]) -> None:
        super().__init__(place, device)
        self._ranks = ranks

    def _start(self, sends: Sequence[Send], receives: Sequence[Receive], what: str) -> Wait:
        group = dist.distributed_c10d._get_default_group()
        ranks, label = self._ranks, what.encode()
        letters, works = [], []
        staged: dict[int, torch.Tensor] = {}
        for peer, size, messages in _by_peer(receives):
            letter = _bytes(HEADER.size + _ROOM)
            work = group.recv([letter], ranks[peer], _LETTER_TAG)
            letters.append((peer, HEADER.pack(size, label), letter, work))
            if size <= _ROOM:
                staged.update(zip(map(id, messages), _enclosures(letter, messages), strict=True))
                continue
            for receive in messages:
                buffer = receive.tensor
                if receive.combine or not (buffer.is_cpu and buffer.is_contiguous()):
                    buffer = staged[id(receive)] = buffer.new_empty(buffer.shape, device="cpu")
                works.append(group.recv([buffer], ranks[peer], _tag(buffer)))
        for peer, size, outgoing in _by_peer(sends):
            enclosed = size <= _ROOM
            letter = _bytes(HEADER.size + size * enclosed)
            HEADER.pack_into(letter.numpy().data, 0, size, label)
            for room, send in zip(_enclosures(letter, outgoing * enclosed), outgoing, strict=False):
                room.copy_(send.tensor)
            works.append(group.send([letter], ranks[peer], _LETTER_TAG))
            for _, tensor in () if enclosed else outgoing:
                works.append(group.send([tensor.cpu().contiguous()], ranks[peer], _tag(tensor)))

        def wait() -> None:
            for peer, expected, letter, work in letters:
                work.wait()
                self.check_header(peer, expected, letter.numpy()[: HEADER.size].tobytes())
            for work in works:
                work.wait()
            for receive in receives:
                if id(receive) in staged:
                    receive.take(staged[id(receive)].to(receive.tensor.device))

        return wait


def _tag(tensor: torch.Tensor) -> int:
    """Tag by size, so that a message of the wrong size is never delivered: gloo would abort."""
    return _LETTER_TAG + 1 + tensor.nbytes % (_LETTER_TAG - 1)


def _bytes(count: int) -> torch.Tensor:
    return torch.empty(count, dtype=torch.uint8, device="cpu")


def _enclosures(letter: torch.Tensor, messages: Sequence[_Message]) -> Iterator[torch.Tensor]:
    """Yield the part of a letter that each tensor takes. They all have one dtype."""
    start = HEADER.size
    for message in messages:
        like = message.tensor
        yield letter[start : start + like.nbytes].view(like.dtype).view(like.shape)
        start += like.nbytes


def _by_peer(messages: Sequence[_Message]) -> Iterator[tuple[int, int, list[_Message]]]:
    """Yield each peer, with the bytes and the list of its messages."""
    groups: dict[int, list[_Message]] = {}
    for message in messages:
        groups.setdefault(message.peer, []).append(message)
    for peer, group in groups.items():
        yield peer, sum(message.tensor.nbytes for message in group), group
