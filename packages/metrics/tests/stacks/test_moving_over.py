"""With only the import changed, a program gives TorchMetrics' numbers."""

import datetime
import importlib
import warnings

import pytest
import torch
import torch.distributed as dist
import torchmetrics_programs as programs

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.xdist_group("integrations")]


def libraries():
    return importlib.import_module("pentad.metrics.compat"), pytest.importorskip("torchmetrics")


def test_a_lightning_module():
    lightning = pytest.importorskip("lightning")
    ours, theirs = (programs.lightning_module(library, lightning) for library in libraries())
    torch.testing.assert_close(ours[:2], theirs[:2], rtol=1e-5, atol=1e-6)
    assert ours[2] == theirs[2]


def test_a_trainer_script(tmp_path):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    ours, theirs = (programs.trainer_script(x, transformers, tmp_path) for x in libraries())
    assert ours == pytest.approx(theirs, abs=1e-6)


def on_rank(rank, folder):
    warnings.simplefilter("ignore")
    dist.init_process_group(
        "gloo", f"file://{folder}/store", datetime.timedelta(minutes=2), 2, rank
    )
    torch.testing.assert_close(*map(programs.ddp_loop, libraries()))
    twins = programs.collection(libraries()[0])
    del twins["Confidence"]
    if rank:
        twins.update(torch.eye(3), torch.arange(3))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert list(twins.compute().values()) == [1, 1, 1]
    assert sum(event.name.startswith("c10d::") for event in profile.events()) == 2
    dist.destroy_process_group()


def test_a_ddp_loop(tmp_path):
    libraries()
    torch.multiprocessing.spawn(on_rank, (tmp_path,), 2)
