import numpy as np
import pytest
from _common import (
    INT64_MAX,
    INT64_MIN,
    close,
    contents,
    firsts,
)
from _front_end import make_table, peek, se, train, visit


def test_an_id_gets_its_row_in_the_call_where_its_count_is_reached(make):
    table = make(emb_initializer="zeros")
    train(table, [1, 1, 1, 2, 2], access_and_evict_config={"access_threshold": 3})
    assert firsts(table) == {1: -3}
    peek(table, [2, 3, 3, 3])
    train(table, [2, 3])
    assert firsts(table) == {1: -3, 2: -1}
    assert table.stats()["waiting_ids"] == 1


def test_the_coefficient_weighs_each_occurrence(make_either):
    table = make_either()
    visit(table, [1, 2], access_threshold=5, faae_coefficient=4)
    visit(table, [1, 3, 3, 3, 3], faae_coefficient=1)
    assert list(contents(table)) == [1]


def test_idle_ids_go_at_exactly_the_threshold_of_time(make):
    table = make()
    visit(table, [1, 2, 3, 3], timestamp=[100, 101, 110, 50], eviction_threshold=10)
    peek(table, [1], timestamp=500)
    assert table.evict() == 1
    visit(table, [3], timestamp=0)
    assert table.evict() == 0
    assert list(contents(table)) == [2, 3]


def test_without_timestamps_the_clock_counts_steps(make):
    table = make()
    for key in range(5):
        train(table, [key], access_and_evict_config={"eviction_threshold": 3})
    assert table.evict() == 3
    assert list(contents(table)) == [3, 4]


def test_an_evicted_id_starts_afresh(make):
    table = make(emb_initializer="zeros", optimizer=se.Adagrad(1.0, 3.0))
    config = {"access_threshold": 2, "eviction_threshold": 1}
    train(table, [1, 1, 1, 2], access_and_evict_config=config)
    assert table.evict() == 1
    assert table.stats()["waiting_ids"] == 0
    visit(table, [1, 2])
    assert table.size() == 0
    train(table, [1])
    close(peek(table, 1), [-0.5, -0.5])


def test_padding_is_never_evicted_and_minus_one_turns_eviction_off(make_either):
    table = make_either(padding_keys=[0])
    visit(table, [0, 1], eviction_threshold=-1)
    assert table.evict() == 0
    visit(table, [], eviction_threshold=0)
    assert table.evict() == 1
    assert list(contents(table)) == [0]


def test_idle_time_does_not_overflow():
    table = make_table()
    visit(table, [1, 2], timestamp=[INT64_MIN + 1, INT64_MAX], eviction_threshold=INT64_MAX)
    assert table.evict() == 1


def test_eviction_bounds_memory_for_an_endless_stream():
    table, sizes = make_table(8), []
    for day in range(60):
        ids = np.arange(2000) + 2000 * day
        visit(table, np.append(ids, ids[:500]), day, access_threshold=2, eviction_threshold=3)
        table.evict()
        sizes.append(table.stats()["memory_bytes"])
    assert table.size() == 1500
    assert sizes[-1] <= 1.2 * sizes[10]


NOW = 1_700_000_000


@pytest.mark.parametrize(
    "lookups",
    [
        [([1, 2], NOW), ([3, 2], [NOW * 1000, NOW])],
        [([1, 2], NOW), *[([3], NOW * 1000)] * 3],
        [([1, 2, 3], [NOW, NOW, NOW * 10**6])],
        [([1, 2], NOW), ([3, 3], [INT64_MAX, NOW])],
    ],
    ids=["in a batch", "whole batches", "in the first batch", "the largest"],
)
def test_a_wild_timestamp_neither_empties_the_table_nor_stops_eviction(lookups):
    table = make_table()
    with pytest.warns(UserWarning, match="set aside a timestamp"):
        for ids, timestamp in lookups:
            visit(table, ids, timestamp, eviction_threshold=100)
    assert (table.evict(), table.stats()["clock"]) == (0, NOW)
    visit(table, [2], NOW + 200)
    assert (table.evict(), list(contents(table))) == (2, [2])


@pytest.mark.filterwarnings("ignore:.*set aside")
@pytest.mark.parametrize("stepping", [False, True])
@pytest.mark.parametrize(("before", "after"), [(NOW, NOW * 1000), (NOW * 1000, NOW)])
def test_the_clock_follows_data_that_goes_on_in_another_unit(before, after, stepping):
    table = make_table()
    visit(table, [-1], before, eviction_threshold=100)
    for key in range(10):
        (train if stepping else visit)(table, [key], timestamp=after + key)
        table.evict()
        assert set(range(key + 1)) <= set(contents(table))
    visit(table, [0], after + 200)
    table.evict()
    assert (list(contents(table)), table.stats()["clock"]) == ([0], after + 200)


def test_many_lookups_of_one_wild_batch_count_as_one_step():
    table = make_table()
    train(table, [1], timestamp=NOW)
    with pytest.warns(UserWarning, match="set aside"):
        for _ in range(26):
            visit(table, [2], NOW * 1000)
    assert table.stats()["clock"] == NOW


@pytest.mark.filterwarnings("error")
def test_a_clock_that_starts_near_zero_may_leap():
    table = make_table()
    for timestamp in 0, 1, 3600, 86_400:
        visit(table, [1], timestamp)
        assert table.stats()["clock"] == timestamp
