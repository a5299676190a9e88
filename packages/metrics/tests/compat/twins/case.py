"""A twin with its options and its data, and the list that each family adds to."""

import dataclasses
import itertools
import random
from collections.abc import Callable

import torch

N, C = 24, 4


@dataclasses.dataclass
class Twin:
    path: str
    draw: Callable
    options: dict

    def __str__(self):
        shown = [f"{getattr(x, '__name__', x)}" for x in self.options.values()]
        return "-".join([self.path.rpartition(".")[2], self.draw.__name__, *shown])

    def batch(self):
        torch.manual_seed(0), random.seed(0)
        return self.draw()


TWINS = []


def add(path, draws, **choices):
    """One case for each combination of the data and the choices."""
    for draw, *values in itertools.product(draws, *choices.values()):
        TWINS.append(Twin(path, draw, dict(zip(choices, values, strict=True))))


AVERAGES = ["micro", "macro", "weighted", None]


FLAG = [False, True]
