"""A table as plain dicts, with Keras's formulas in float64."""

import collections
import dataclasses

import numpy as np


def updated(optimizer, row, state, g, steps):
    """The new row. `state` is a dict that changes in place."""
    rate, kind = optimizer.learning_rate, type(optimizer).__name__
    rate = float(rate(steps - 1)) if callable(rate) else rate
    if kind == "SGD":
        return row - rate * g
    if kind == "Adam":
        state["m"] = optimizer.beta_1 * state.get("m", 0) + (1 - optimizer.beta_1) * g
        state["v"] = optimizer.beta_2 * state.get("v", 0) + (1 - optimizer.beta_2) * g**2
        rate *= np.sqrt(1 - optimizer.beta_2**steps) / (1 - optimizer.beta_1**steps)
        return row - rate * state["m"] / (np.sqrt(state["v"]) + optimizer.epsilon)
    before = state.get("sum", optimizer.initial_accumulator_value)
    state["sum"] = before + (np.mean(g**2) if kind == "RowwiseAdagrad" else g**2)
    if kind != "Ftrl":
        return row - rate * g / np.sqrt(state["sum"] + optimizer.epsilon)
    power, l1 = -optimizer.learning_rate_power, optimizer.l1_regularization_strength
    sigma = (state["sum"] ** power - before**power) / rate
    z = (
        state.get("z", 0)
        + g
        + 2 * optimizer.l2_shrinkage_regularization_strength * row
        - sigma * row
    )
    state["z"] = z
    curvature = (
        state["sum"] ** power + optimizer.beta
    ) / rate + 2 * optimizer.l2_regularization_strength
    return -np.sign(z) * np.maximum(np.abs(z) - l1, 0) / curvature


@dataclasses.dataclass
class Oracle:
    optimizer: object
    initial_row: object
    rows: dict = dataclasses.field(default_factory=dict)
    states: dict = dataclasses.field(default_factory=dict)
    counts: dict = dataclasses.field(default_factory=dict)
    seen: dict = dataclasses.field(default_factory=dict)
    access_threshold: int = -1
    eviction_threshold: int = -1
    faae_coefficient: int = 1
    step: int = 0
    time: object = None

    @property
    def clock(self):
        return self.step if self.time is None else self.time

    def read(self, ids):
        return [self.rows[key] if key in self.rows else self.initial_row(key) for key in ids]

    def visit(self, ids, timestamp=None, **policy):
        vars(self).update(policy)
        if timestamp is not None:
            if self.time is None:
                self.seen = dict.fromkeys(self.seen, timestamp)
            self.time = timestamp if self.time is None else max(self.time, timestamp)
        now = self.clock if timestamp is None else timestamp
        for key, occurrences in collections.Counter(ids).items():
            self.seen[key] = max(self.seen.get(key, now), now)
            if key not in self.rows:
                self.counts[key] = self.counts.get(key, 0) + occurrences * self.faae_coefficient
                if self.counts[key] >= self.access_threshold:
                    self.assign(key, self.initial_row(key), self.seen[key])

    def assign(self, key, row, seen=None):
        if key not in self.rows:
            self.counts.pop(key, None)
            self.states[key], self.seen[key] = {}, self.clock if seen is None else seen
        self.rows[key] = np.asarray(row, np.float64)

    def update(self, pairs):
        """One step, from (id, gradient) pairs."""
        sums = {}
        for key, gradient in pairs:
            sums[key] = sums.get(key, 0) + np.asarray(gradient, np.float64)
        self.step += 1
        for key, total in sums.items():
            self.rows[key] = updated(
                self.optimizer, self.rows[key], self.states[key], total, self.step
            )

    def remove(self, keys):
        for key in keys:
            for held in self.rows, self.states, self.counts, self.seen:
                held.pop(key, None)

    def idle(self):
        limit = self.eviction_threshold
        return [key for key, seen in self.seen.items() if 0 <= limit <= self.clock - seen]
