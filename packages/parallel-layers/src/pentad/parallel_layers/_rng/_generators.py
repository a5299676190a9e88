"""torch's own generators: drawing seeds from them, and seeding them for a while."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def draw_seed() -> int:
    """Draw a seed from torch's CPU generator."""
    return int(torch.randint(2**62, (), device="cpu"))


@contextmanager
def seeded(key: int, device: torch.device | None = None) -> Iterator[None]:
    """Run a block with the generators of the CPU and `device` seeded, and put them back after."""
    states = {generator: generator.get_state() for generator in default_generators(device)}
    for generator in states:
        generator.manual_seed(key)
    try:
        yield
    finally:
        for generator, state in states.items():
            generator.set_state(state)


def default_generators(device: torch.device | None) -> list[torch.Generator]:
    """torch's own generators for the CPU and `device`."""
    if device is None or device.type != "cuda":
        return [torch.default_generator]
    torch.cuda.init()
    index = torch.cuda.current_device() if device.index is None else device.index
    return [torch.default_generator, torch.cuda.default_generators[index]]
