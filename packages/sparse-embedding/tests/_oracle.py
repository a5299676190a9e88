"""A table as plain dicts, with Keras's formulas in float64."""

import collections
import dataclasses

import numpy as np


def updated(rule, row, state, g, steps):
    """The new row. `state` is a dict that changes in place."""
    rate, kind = rule.learning_rate, type(rule).__name__
    rate = float(rate(steps - 1)) if callable(rate) else rate
    if kind == "SGD":
        return row - rate * g
    if kind == "Adam":
        state["m"] = rule.beta_1 * state.get("m", 0) + (1 - rule.beta_1) * g
        state["v"] = rule.beta_2 * state.get("v", 0) + (1 - rule.beta_2) * g**2
        rate *= np.sqrt(1 - rule.beta_2**steps) / (1 - rule.beta_1**steps)
        return row - rate * state["m"] / (np.sqrt(state["v"]) + rule.epsilon)
    before = state.get("sum", rule.initial_accumulator_value)
    state["sum"] = before + (np.mean(g**2) if kind == "RowwiseAdagrad" else g**2)
    if kind != "Ftrl":
        return row - rate * g / np.sqrt(state["sum"] + rule.epsilon)
    power, l1 = -rule.learning_rate_power, rule.l1_regularization_strength
    sigma = (state["sum"] ** power - before**power) / rate
    z = state.get("z", 0) + g + 2 * rule.l2_shrinkage_regularization_strength * row - sigma * row
    state["z"] = z
    curvature = (state["sum"] ** power + rule.beta) / rate + 2 * rule.l2_regularization_strength
    return -np.sign(z) * np.maximum(np.abs(z) - l1, 0) / curvature


@dataclasses.dataclass
class Oracle:
    rule: object
    first_row: object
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
        return [self.rows[key] if key in self.rows else self.first_row(key) for key in ids]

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
                    self.assign(key, self.first_row(key), self.seen[key])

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
            self.rows[key] = updated(self.rule, self.rows[key], self.states[key], total, self.step)

    def remove(self, keys):
        for key in keys:
            for held in self.rows, self.states, self.counts, self.seen:
                held.pop(key, None)

    def idle(self):
        limit = self.eviction_threshold
        return [key for key, seen in self.seen.items() if 0 <= limit <= self.clock - seen]
