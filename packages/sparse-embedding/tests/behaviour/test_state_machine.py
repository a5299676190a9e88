"""Random programs on random tiers, against plain dicts."""

import copy
import shutil
import tempfile
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from _common import INT64_MAX, INT64_MIN, close, contents
from _front_end import OPTIMIZERS, FullError, Trainer, make_table, peek, se
from _oracle import Oracle
from hypothesis import stateful
from hypothesis import strategies as st

KEYS = [INT64_MIN, -1, *range(10), 2**40, INT64_MAX]
IDS = st.lists(st.sampled_from(KEYS), max_size=8)
POLICIES = st.fixed_dictionaries(
    {},
    optional={
        "access_threshold": st.integers(-1, 3),
        "eviction_threshold": st.integers(-1, 4),
        "faae_coefficient": st.integers(1, 2),
    },
)
LAYOUTS = st.fixed_dictionaries(
    {
        "sizes": st.none() | st.tuples(st.integers(1, 4), st.integers(0, 3), st.integers(0, 14)),
        "on_device": st.booleans(),
        "shard_num": st.integers(1, 5),
        "fusion_optimizer_var": st.booleans(),
        "hashtable_threshold": st.sampled_from([0, 5]),
    }
)


class Machine(stateful.RuleBasedStateMachine):
    def __init__(self, device):
        super().__init__()
        self.device, self.folder = device, Path(tempfile.mkdtemp())
        self.random = np.random.default_rng(0)
        self.pending, self.saved = [], None
        # The thresholds that lookups gave this table, which win over a checkpoint's.
        self.given = {}

    def teardown(self):
        shutil.rmtree(self.folder)

    def build(self, sparse, sizes, on_device, seed=None, **options):
        options["seed"] = seed
        if sizes:
            top, host, disk = sizes
            options |= {"device_vocabulary_size": top, "host_vocabulary_size": host}
            options |= {"ssd_vocabulary_size": disk, "ssd_data_path": self.folder if disk else None}
        table = make_table(
            3, optimizer=sparse, device=self.device if sizes and on_device else None, **options
        )
        return table, sum(sizes or [np.inf])

    @stateful.initialize(sparse=st.sampled_from(list(OPTIMIZERS.values())), layout=LAYOUTS)
    def create(self, sparse, layout):
        self.table, self.capacity = self.build(sparse, seed=1, **layout)
        self.trainer = Trainer(self.table)
        initial_rows = dict(zip(KEYS, peek(make_table(3), KEYS), strict=True))
        self.oracle = Oracle(sparse, lambda key: initial_rows[key])

    def attempt(self, change, call):
        """Both take the change, or neither if the table would overflow."""
        oracle = copy.deepcopy(self.oracle)
        change(oracle)
        if len(oracle.rows) > self.capacity:
            with pytest.raises(FullError, match="full"):
                call()
            return None
        self.oracle = oracle
        return call()

    @stateful.rule(ids=IDS, timestamp=st.none() | st.integers(0, 9), policy=POLICIES)
    def look_up(self, ids, timestamp, policy):
        gradient = self.random.normal(size=(len(ids), 3)).astype("float32")
        rows = self.attempt(
            lambda oracle: oracle.visit(ids, timestamp, **policy),
            lambda: self.trainer.backward(
                ids, gradient, timestamp=timestamp, access_and_evict_config=policy
            ),
        )
        if rows is not None:
            self.given |= policy
            close(rows, np.reshape(self.oracle.read(ids), (-1, 3)), 1e-4)
            pairs = zip(ids, gradient, strict=True)
            self.pending.append([pair for pair in pairs if pair[0] in self.oracle.rows])

    @stateful.precondition(lambda self: self.pending)
    @stateful.rule()
    def update(self):
        self.trainer.step()
        self.oracle.update(pair for pairs in self.pending for pair in pairs)
        self.pending = []

    @stateful.rule(ids=IDS)
    def train(self, ids):
        self.look_up(ids, None, {})
        if self.pending:
            self.update()

    @stateful.rule(ids=IDS)
    def assign(self, ids):
        rows = self.random.normal(size=(len(ids), 3)).astype("float32")
        self.attempt(
            lambda oracle: list(map(oracle.assign, ids, rows)), lambda: self.table.assign(ids, rows)
        )

    def forget(self, ids):
        self.oracle.remove(ids)
        for pairs in self.pending:
            pairs[:] = [pair for pair in pairs if pair[0] not in ids]

    @stateful.rule(ids=IDS)
    def remove(self, ids):
        self.table.remove(ids)
        self.forget(ids)

    @stateful.rule()
    def evict(self):
        idle = self.oracle.idle()
        assert self.table.evict() == len(self.oracle.rows.keys() & idle)
        self.forget(idle)

    @stateful.rule(incremental=st.booleans())
    def save(self, incremental):
        se.save(self.table, self.folder / "saved", incremental=incremental)
        self.saved = copy.deepcopy(self.oracle)

    @stateful.precondition(lambda self: self.saved)
    @stateful.rule(layout=st.none() | LAYOUTS)
    def load(self, layout):
        table, capacity = (
            self.build(self.oracle.optimizer, **layout) if layout else (self.table, self.capacity)
        )
        if len(self.saved.rows) <= capacity:
            se.load(table, self.folder / "saved")
            self.forget(KEYS)
            if layout:
                self.pending, self.trainer = [], Trainer(table)
            self.table, self.capacity, self.oracle = table, capacity, copy.deepcopy(self.saved)
            self.given = {} if layout else self.given
            vars(self.oracle).update(self.given)

    @stateful.invariant()
    def holds_what_the_oracle_holds(self):
        held, stats, oracle = contents(self.table), self.table.stats(), self.oracle
        assert list(held) == sorted(oracle.rows)
        close(list(held.values()), oracle.read(held), 1e-4)
        assert (stats["waiting_ids"], stats["clock"]) == (len(oracle.counts), oracle.clock)


@pytest.mark.filterwarnings("ignore:.*never stepped")
def test_any_program_on_any_tiers_matches_plain_dicts(device):
    name = "GPU:0" if device == "cuda" else "CPU:1"
    settings = hypothesis.settings(stateful_step_count=30)
    stateful.run_state_machine_as_test(lambda: Machine(name), settings=settings)
