"""Three DDP ranks in real processes, of which the last has no batches."""

import pickle
from unittest import mock

import data
import numpy as np
import on_ranks
import pytest
import torch
from registry import CASES, assert_same

import pentad.metrics as pm

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.xdist_group("ranks")]
BACKENDS = ["gloo", pytest.param("nccl", marks=pytest.mark.target("cuda", devices=on_ranks.RANKS))]


def jobs():
    rng = np.random.default_rng(0)
    built = [(case.build(), case.draw(rng, 11)) for case in CASES]
    batch = data.values(rng, 11)
    built.append((pm.Sliced(pm.MeanMetric()), batch | {"groups": np.arange(11) // 4}))
    both = {"a": batch["value"], "b": rng.random((11, 2))}
    built.append((pm.PairedBootstrap(pm.MeanMetric(), 20), both))
    built.append((pm.MultioutputWrapper(pm.MeanSquaredError(), 2), data.reals(2)(rng, 11)))
    built.append((pm.MetricCollection([pm.Running(pm.MeanMetric(), 2)]), batch))
    return [*built, (pm.Bootstrap(pm.MeanMetric(), 20), batch)]


@pytest.fixture(scope="module", params=BACKENDS)
def found(request, tmp_path_factory):
    folder, shares = tmp_path_factory.mktemp("ranks"), [[range(5), range(5, 9)], [[9, 10]], []]
    spread = [(m, [[data.take(b, rows) for rows in own] for own in shares]) for m, b in jobs()]
    shared = pm.SumMetric()
    shared.update(1)
    arguments = folder, request.param, pickle.dumps(spread), shared
    torch.multiprocessing.spawn(on_ranks.work, arguments, on_ranks.RANKS)
    assert shared.value() == 1
    return [torch.load(folder / f"{rank}.pt", "cpu") for rank in range(on_ranks.RANKS)]


def test_every_rank_reads_the_value_of_one_process(found):
    expected = [metric(**batch) for metric, batch in jobs()]
    for rank in found:
        assert_same(rank["cases"], expected, 1e-7)


def test_a_step_costs_no_collective_and_a_read_two(found):
    assert {(rank["on a step"], rank["on a read"]) for rank in found} == {(0, 2)}


def test_syncing_on_a_step_counts_no_batch_twice(found):
    for rank in found:
        assert rank["synced"] == (6, 6, 6) and rank["synced together"] == ({"sum_metric": 6},) * 3


def test_overridden_stages_see_all_ranks(found):
    assert [rank["custom"] for rank in found] == [(3, 60)] * 3


def test_a_group_survives_a_copy_and_its_loss_in_a_pickle_is_an_error(found):
    for value, error in (found[0]["pair"], found[2]["pair"]):
        assert value == 4 and "set metric.reduce_group again" in error


def test_reading_different_metrics_is_an_error_on_every_rank(found):
    assert all("rank 2 is reading max" in rank["mismatch"] for rank in found)


def test_the_sampler_repeats_no_sample(found):
    assert [rank["sampler"] for rank in found] == [[0, 3, 6], [1, 4], [2, 5]]


def test_a_function_stays_on_its_rank(found):
    assert [rank["function"] for rank in found] == [0, 1, 2]


def test_a_metric_sent_to_processes_is_a_copy_in_each(found):
    assert [rank["shared"] for rank in found] == [33] * 3


def test_ranks_that_share_their_batches_can_say_so_and_are_warned_if_they_do_not(found):
    for rank in found:
        assert rank["copies"] == (15, {"sum_metric": 5})
        (warning,) = rank["warnings"]
        assert "sync_on_compute=False" in warning


def test_a_gather_goes_through_the_metrics_own_gpu(monkeypatch):
    events = mock.MagicMock()
    events.gather.side_effect = lambda found, sent, group: found.__setitem__(0, sent)
    monkeypatch.setattr(torch.cuda, "device", events.device)
    monkeypatch.setattr(torch.distributed, "all_gather_object", events.gather)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda group: 1)
    pm.SumMetric()._cross_rank.all_gather("sum", [], torch.device("cuda", 3))
    names = [call[0] for call in events.mock_calls]
    assert names == ["device", "device().__enter__", "gather", "device().__exit__"]
    events.device.assert_called_with(torch.device("cuda", 3))
