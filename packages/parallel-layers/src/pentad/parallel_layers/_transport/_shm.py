"""The "shm" transport: a ring of slots in shared memory for each ordered pair of ranks."""

import math
import os
import struct
import time
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from .._sharding import MeshPosition
from ._interface import HEADER, NOT_ALONE, Receive, Send, Transport, Wait, members
from ._segment import SEMAPHORE_BYTES, Segment, is_running

_PID = struct.Struct("q")
_SPIN_SECONDS = 2e-3  # waking from sleep costs more than most waits between busy ranks
_NAP_SECONDS = 0.25  # between looks at whether the peer is still alive
_WARN_SECONDS = 30


class _Map:
    """Where things lie in the segment: doorbells, process ids, ring semaphores, then slots."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.slots = 8 if size <= 4 else 2
        self.slot_bytes = (512 if size <= 16 else 64) << 10
        self._stride = HEADER.size + self.slot_bytes
        self._first_slot = 2 * SEMAPHORE_BYTES * (size + size * size)
        self.total = self.slot(size, 0, 0)

    def doorbell(self, rank: int) -> int:
        return 2 * SEMAPHORE_BYTES * rank

    def pid(self, rank: int) -> int:
        return self.doorbell(rank) + SEMAPHORE_BYTES

    def filled(self, sender: int, receiver: int) -> int:
        return 2 * SEMAPHORE_BYTES * (self.size + sender * self.size + receiver)

    def free(self, sender: int, receiver: int) -> int:
        return self.filled(sender, receiver) + SEMAPHORE_BYTES

    def slot(self, sender: int, receiver: int, index: int) -> int:
        ring = sender * self.size + receiver
        return self._first_slot + (ring * self.slots + index) * self._stride


class _Ring:
    """This rank's end of one ring. It takes one semaphore before a slot and posts the other."""

    def __init__(self, segment: Segment, plan: _Map, rank: int, peer: int, sending: bool) -> None:
        pair = (rank, peer) if sending else (peer, rank)
        free, filled = segment.semaphore(plan.free(*pair)), segment.semaphore(plan.filled(*pair))
        self.before, self.after = (free, filled) if sending else (filled, free)
        self.doorbell = segment.semaphore(plan.doorbell(peer))
        self.slots = deque(plan.slot(*pair, index) for index in range(plan.slots))


@dataclass(slots=True)
class _Piece:
    """As much of a message as fits one slot."""

    message: Send | Receive
    header: bytes
    after: "_Piece | None" = None
    done: bool = False


class SharedMemoryTransport(Transport):
    """Copies each piece once into a slot, and reduces straight out of it."""

    name = "shm"

    def __init__(self, position: MeshPosition, segment: Segment, timeout: float) -> None:
        super().__init__(position, torch.device("cpu"))
        size = math.prod(position.shape)
        self._segment, self._map, self._timeout = segment, _Map(size), timeout
        peers = members(position, self.all_axes)
        self._to = [_Ring(segment, self._map, self.rank, peer, True) for peer in peers]
        self._from = [_Ring(segment, self._map, self.rank, peer, False) for peer in peers]
        self._doorbell = segment.semaphore(self._map.doorbell(self.rank))
        self._outgoing: dict[int, deque[_Piece]] = {}
        self._incoming: deque[_Piece] = deque()

    @classmethod
    def connect(cls, bootstrap: Transport, timeout: float) -> "SharedMemoryTransport | None":
        """Set up shared memory over another transport. None, on all ranks, if any cannot."""
        what = "the set-up of shared memory"
        plan = _Map(math.prod(bootstrap.position.shape))
        segment = _create(plan) if bootstrap.rank == 0 else None
        address = bootstrap.broadcast_text(0, segment.address if segment else "", what)
        if address and segment is None:
            segment = _attach(address)
        if segment is not None:
            _PID.pack_into(segment.memory, plan.pid(bootstrap.rank), os.getpid())
        (failed,) = bootstrap.all_reduce_max([segment is None], what)
        if segment is not None:
            segment.seal()
        return None if failed or segment is None else cls(bootstrap.position, segment, timeout)

    def _start(self, sends: Sequence[Send], receives: Sequence[Receive], what: str) -> Wait:
        label, limit = what.encode(), self._map.slot_bytes
        last, sent = [], {}
        for peer, tensor in sends:
            header = HEADER.pack(tensor.nbytes, label)
            pieces = [_Piece(Send(peer, part), header) for part in _parts(tensor, limit)]
            self._outgoing.setdefault(peer, deque()).extend(pieces)
            sent[peer, id(tensor)] = pieces
            last.append(pieces[-1])
        self._push()
        for peer, tensor, combine in receives:
            header = HEADER.pack(tensor.nbytes, label)
            if (peer, id(tensor)) in sent:
                self._incoming.extend(
                    _Piece(Receive(peer, piece.message.tensor, combine), header, after=piece)
                    for piece in sent[peer, id(tensor)]
                )
            else:
                parts = _parts(tensor, limit)
                self._incoming.extend(_Piece(Receive(peer, p, combine), header) for p in parts)
        if receives:
            last.append(self._incoming[-1])
        return lambda: self._finish(last, what)

    def _finish(self, pieces: list[_Piece], what: str) -> None:
        """Make progress on all open exchanges until `pieces` are done."""
        idle_since = None
        for piece in pieces:
            while not piece.done:
                if self._push() | self._pull():
                    idle_since = None
                else:
                    idle_since = idle_since or time.monotonic()
                    self._idle(time.monotonic() - idle_since, what)

    def _push(self) -> bool:
        moved = False
        for peer, queue in list(self._outgoing.items()):
            ring = self._to[peer]
            while queue and not self._segment.try_wait(ring.before):
                piece, at = queue.popleft(), ring.slots[0]
                self._segment.memory[at : at + HEADER.size] = piece.header
                self._view(at, piece.message.tensor).copy_(piece.message.tensor)
                self._release(ring)
                piece.done = moved = True
            if not queue:
                del self._outgoing[peer]
        return moved

    def _pull(self) -> bool:
        # Strictly in order, so that sums round the same way in every run.
        moved = False
        while self._incoming:
            piece = self._incoming[0]
            message = piece.message
            ring = self._from[message.peer]
            if (piece.after and not piece.after.done) or self._segment.try_wait(ring.before):
                break
            at = ring.slots[0]
            header = self._segment.memory[at : at + HEADER.size]
            self.check_header(message.peer, piece.header, header)
            assert isinstance(message, Receive)
            message.take(self._view(at, message.tensor))
            self._release(ring)
            self._incoming.popleft()
            piece.done = moved = True
        return moved

    def _view(self, slot: int, like: torch.Tensor) -> torch.Tensor:
        memory, offset = self._segment.memory, slot + HEADER.size
        flat = torch.frombuffer(memory, dtype=like.dtype, count=like.numel(), offset=offset)
        return flat if like.ndim == 1 else flat.view(like.shape)

    def _release(self, ring: _Ring) -> None:
        ring.slots.rotate(-1)
        self._segment.post(ring.after)
        self._segment.post(ring.doorbell)

    def _idle(self, waited: float, what: str) -> None:
        """Wait a little for any peer to move, or raise if none ever will."""
        segment = self._segment
        if not segment.try_wait(self._doorbell):
            while not segment.try_wait(self._doorbell):
                pass
            return
        if waited < _SPIN_SECONDS and self._map.size <= len(os.sched_getaffinity(0)):
            os.sched_yield()
            return
        if segment.wait(self._doorbell, min(_NAP_SECONDS, self._timeout)):
            return
        awaited = {*self._outgoing, *(piece.message.peer for piece in list(self._incoming)[:1])}
        for peer in awaited:
            (pid,) = _PID.unpack_from(segment.memory, self._map.pid(peer))
            # A peer may have posted its last piece just before it ended.
            if not is_running(pid) and segment.try_wait(self._doorbell):
                raise RuntimeError(
                    f"rank {peer} (process {pid}) has ended, while rank {self.rank} was waiting "
                    f"for it to exchange {what}. {NOT_ALONE}"
                )
        if waited > _WARN_SECONDS:  # Python shows the same warning once
            warnings.warn(
                f"rank {self.rank} has waited {_WARN_SECONDS} s for rank {min(awaited)} to "
                f"exchange {what}. {NOT_ALONE}",
                stacklevel=1,
            )
        if waited > self._timeout:
            raise TimeoutError(
                f"rank {self.rank} waited {self._timeout:g} s for rank {min(awaited)} to exchange "
                f"{what}; every rank must make the same calls, and the process group's timeout "
                f"sets this limit. {NOT_ALONE}"
            )


def _create(plan: _Map) -> Segment | None:
    try:
        segment = Segment.create(plan.total)
        for sender in range(plan.size):
            segment.initialize(plan.doorbell(sender), 0)
            for receiver in range(plan.size):
                segment.initialize(plan.filled(sender, receiver), 0)
                segment.initialize(plan.free(sender, receiver), plan.slots)
    except (OSError, AttributeError):  # AttributeError: only Linux has memfd_create
        return None
    return segment


def _attach(address: str) -> Segment | None:
    try:
        return Segment.attach(address)
    except OSError:
        return None


def _parts(tensor: torch.Tensor, limit: int) -> Iterator[torch.Tensor]:
    """Cut views of at most `limit` bytes, by shape alone, so that both ends cut alike."""
    if tensor.nbytes <= limit:
        yield tensor
    elif rows := limit // (tensor.nbytes // len(tensor)):
        yield from tensor.split(rows)
    else:
        for row in tensor:
            yield from _parts(row, limit)
