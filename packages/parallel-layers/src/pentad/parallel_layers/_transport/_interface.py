"""The transport interface. A transport implements one method, `_start`; the rest follows."""

import hashlib
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import torch

from .._sharding import Axes, Layout, MeshPosition

Wait = Callable[[], None]
Combine = Callable[..., torch.Tensor]

# Every message carries its size and a description, so that ranks out of step raise an error.
HEADER = struct.Struct("q120s")
NOT_ALONE = (
    "A call that needs the whole of a sharded tensor is collective: make it on every rank, never "
    "on rank 0 alone"
)


class Send(NamedTuple):
    """A tensor, of any strides, for one peer."""

    peer: int
    tensor: torch.Tensor


class Receive(NamedTuple):
    """A tensor to overwrite with a peer's, or update by `combine(tensor, theirs, out=tensor)`."""

    peer: int
    tensor: torch.Tensor
    combine: Combine | None = None

    def take(self, arrived: torch.Tensor) -> None:
        """Put what arrived in its place."""
        if self.combine is None:
            self.tensor.copy_(arrived)
        else:
            self.combine(self.tensor, arrived, out=self.tensor)


def no_wait() -> None:
    """Wait for nothing."""


class Transport(ABC):
    """Collectives among the ranks of one mesh, which are numbered in row-major order.

    All ranks must start and wait for their calls in the same order.
    """

    name: str

    def __init__(self, position: MeshPosition, device: torch.device) -> None:
        self.position = position
        self.device = device
        self.rank = position.rank
        self.all_axes = tuple(range(len(position.shape)))
        self.bytes_sent = 0

    @abstractmethod
    def _start(self, sends: Sequence[Send], receives: Sequence[Receive], what: str) -> Wait:
        """Start moving non-empty tensors.

        Receives take effect in order. A tensor that is both sent to a peer and updated from that
        peer is sent first.
        """

    def exchange(self, sends: Sequence[Send], receives: Sequence[Receive], what: str) -> Wait:
        """Start an exchange, which `what` describes in the same words on every rank."""
        sends = [send for send in sends if send.tensor.numel()]
        receives = [receive for receive in receives if receive.tensor.numel()]
        if not sends and not receives:
            return no_wait
        self.bytes_sent += sum(send.tensor.nbytes for send in sends)
        return self._start(sends, receives, what)

    def all_reduce(
        self, tensor: torch.Tensor, axes: Axes, what: str, combine: Combine = torch.add
    ) -> Wait:
        """Start reducing a contiguous tensor in place. Every rank ends with the same bits."""
        group = members(self.position, axes)
        flat = tensor.view(-1)
        if len(group) <= 2:
            # Two operands commute, so one round is enough.
            peers = [peer for peer in group if peer != self.rank]
            sends = [Send(peer, flat) for peer in peers]
            return self.exchange(sends, [Receive(peer, flat, combine) for peer in peers], what)
        shares = dict(zip(group, flat.tensor_split(len(group)), strict=True))
        mine = shares.pop(self.rank)
        scattered = self.exchange(
            [Send(peer, share) for peer, share in shares.items()],
            [Receive(peer, mine, combine) for peer in shares],
            what,
        )

        def wait() -> None:
            scattered()
            receives = [Receive(peer, share) for peer, share in shares.items()]
            self.exchange([Send(peer, mine) for peer in shares], receives, what)()

        return wait

    def start_collective(
        self, local: torch.Tensor, source: Layout, target: Layout, summed: Axes
    ) -> Callable[[], torch.Tensor] | None:
        """Start a change of layout as the backend's own collective, if it has one for it.

        Sums along axes that do not shard `target` are left to the caller.
        """
        return None

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """Leave the messages of this block out of `bytes_sent`."""
        before = self.bytes_sent
        try:
            yield
        finally:
            self.bytes_sent = before

    def all_reduce_max(self, numbers: Sequence[int], what: str) -> list[int]:
        """The maximum of each number over all ranks."""
        values = torch.tensor(numbers, dtype=torch.int64, device=self.device)
        with self.uncounted():
            self.all_reduce(values, self.all_axes, what, torch.maximum)()
        return values.tolist()

    def broadcast(self, tensor: torch.Tensor, what: str, root: int = 0) -> None:
        """Overwrite `tensor` with the root's."""
        with self.uncounted():
            if self.rank == root:
                peers = [peer for peer in members(self.position, self.all_axes) if peer != root]
                self.exchange([Send(peer, tensor) for peer in peers], [], what)()
            else:
                self.exchange([], [Receive(root, tensor)], what)()

    def broadcast_text(self, root: int, text: str, what: str) -> str:
        """The text that `root` passed."""
        data = list(text.encode())
        (length,) = self.all_reduce_max([len(data) if self.rank == root else 0], what)
        buffer = torch.tensor(
            data if self.rank == root else [0] * length, dtype=torch.uint8, device=self.device
        )
        self.broadcast(buffer, what, root)
        return bytes(buffer.tolist()).decode()

    def check_same(self, lines: Sequence[str], what: str) -> None:
        """Raise on every rank, naming the first difference, unless all pass the same lines."""
        text = "\n".join(lines)
        digest = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())
        check = f"a check of the {what}"
        high, low = self.all_reduce_max([digest, -digest], check)
        if high == -low:
            return
        first = self.broadcast_text(0, text, check)
        (other,) = self.all_reduce_max([self.rank if text != first else 0], check)
        ours, theirs = first.splitlines(), self.broadcast_text(other, text, check).splitlines()
        pairs = zip([*ours, "nothing more"], [*theirs, "nothing more"], strict=False)
        left, right = next(pair for pair in pairs if pair[0] != pair[1])
        raise ValueError(
            f"the ranks built different {what}: rank 0 has {left} where rank {other} has {right}; "
            "every rank must run the same code with the same sizes"
        )

    def check_header(self, peer: int, expected: bytes, arrived: bytes) -> None:
        """Raise unless a message is the one that this rank is waiting for."""
        if arrived != expected:
            raise RuntimeError(
                f"the ranks are out of step: rank {self.rank} expected {_describe(expected)} from "
                f"rank {peer}, which sent {_describe(arrived)}; every rank must build the same "
                f"model and call it on the same whole input. {NOT_ALONE}"
            )


@lru_cache(maxsize=4096)
def members(position: MeshPosition, axes: Axes) -> tuple[int, ...]:
    """The ranks that differ from `position` on `axes` alone."""
    return tuple(peer.rank for peer in position.along(axes))


def _describe(header: bytes) -> str:
    size, what = HEADER.unpack(header)
    return f"{size} bytes of {what.rstrip(bytes(1)).decode(errors='replace')}"


class SingleProcessTransport(Transport):
    """The transport of mode None, which has no peers."""

    name = "none"

    def __init__(self) -> None:
        super().__init__(MeshPosition((), ()), torch.device("cpu"))

    def _start(self, sends: Sequence[Send], receives: Sequence[Receive], what: str) -> Wait:
        raise RuntimeError(f"a single process has no peer to exchange {what} with")
