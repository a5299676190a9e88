"""The examples of data and pipeline parallelism give the losses of one process."""

import pytest
import torch
from support.oracle import deep
from support.processes import on_processes

pytestmark = pytest.mark.usefixtures("transformers")


@pytest.fixture(scope="module")
def alone(transformers):
    from _small_llama import train_alone

    return pytest.approx(train_alone(3), abs=1e-5)


@pytest.mark.parametrize("kind", ["FSDP", "DDP", deep("all-reduce")])
def test_replicas_of_a_grid(kind, alone):
    from data_parallel import RUNS

    if kind == "DDP" and torch.__version__ < "2.13":
        with pytest.raises(RuntimeError, match=r"needs torch 2\.13"):
            on_processes(4, RUNS[kind], 3, "cpu")
    else:
        assert on_processes(4, RUNS[kind], 3, "cpu") == [alone] * 4


def test_pipeline_stages_on_grids(alone):
    from pipeline import train

    assert on_processes(4, train, 3, "cpu") == [[], [], alone, alone]
