"""A metric with its data and its oracle, and the list that each family adds to."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np


@dataclasses.dataclass
class Case:
    cls: type
    draw: Callable
    oracle: Callable
    options: dict
    #: "objects": its rows are strings or dicts. "host": an update runs on the host. "grows": its
    #: statistics do. "counts": weights must be whole. "ranged": 0 and 1 are no valid input.
    traits: frozenset = frozenset()

    def __str__(self):
        shown = (
            f"{getattr(v, '__name__', v)}"
            for k, v in self.options.items()
            if not k.startswith("num_")
        )
        return "-".join([self.cls.__name__, *shown])

    def build(self, **more):
        return self.cls(**self.options, **more).double()

    @property
    def is_numeric(self):
        return "objects" not in self.traits

    @property
    def by_query(self):
        """A sample, for weights, is a query and not a row."""
        return self.cls.__name__.startswith("Retrieval")

    def weights(self, rng, batch, choices):
        if "counts" in self.traits:
            choices = [math.ceil(x) for x in choices]
        if not self.by_query:
            return rng.choice(choices, len(next(iter(batch.values()))))
        return rng.choice(choices, 4)[np.unique(batch["indexes"], return_inverse=True)[1]]


CASES = []


def add(cls, draw, oracle, traits="", **options):
    CASES.append(Case(cls, draw, oracle, options, frozenset(traits.split())))
