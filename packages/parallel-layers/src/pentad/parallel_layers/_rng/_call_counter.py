"""Counts the calls of a layer that draws masks, and knows a recomputation from a new call.

Activation checkpointing runs a layer again during backward, and that run needs the original count.
torch marks such a run in one way only: it puts its generator back as it was. So each call takes a
ticket from that generator, and a call during backward looks its ticket up. Tickets only identify
calls; no mask depends on them.
"""

from collections import deque
from dataclasses import dataclass

import torch

from .._torch_compat import in_backward
from ._generators import draw_seed

_REMEMBERED = 1024


@dataclass(slots=True)
class Call:
    """One call, which is open until its gradient has been computed."""

    count: int
    ticket: int
    is_open: bool = True

    def close(self, *_gradients: object) -> None:
        """Note that backward has passed this call."""
        self.is_open = False


class CallCounter:
    """The calls of one layer."""

    def __init__(self, count: int = 0) -> None:
        self.count = count
        self._recent: deque[Call] = deque(maxlen=_REMEMBERED)

    def next(self) -> Call:
        """A new call or, during backward, the one that is being recomputed."""
        ticket = draw_seed()
        if not in_backward():
            self._recent.append(Call(self.count, ticket))
            self.count += 1
            return self._recent[-1]
        matches = [call for call in self._recent if call.ticket == ticket]
        candidates = [call for call in matches or self._recent if call.is_open]
        candidates = candidates or matches[-1:] or list(self._recent)[-1:]
        if len(candidates) != 1:
            raise RuntimeError(
                f"dropout is being recomputed, but {len(candidates)} earlier calls of the layer "
                "could be meant; pass preserve_rng_state=True to checkpoint(), and do not reseed "
                "torch between forward passes that share a backward pass"
            )
        return candidates[0]

    def recomputed(self) -> Call | None:
        """During backward, the call that starts from the generator's state, if there is one."""
        state, ticket = torch.get_rng_state(), draw_seed()
        call = next((call for call in reversed(self._recent) if call.ticket == ticket), None)
        if call is None:
            torch.set_rng_state(state)
        return call
