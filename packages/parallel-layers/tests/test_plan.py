"""`plan` agrees with what ranks send and hold."""

import re
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.measure import measured_and_planned, step
from support.oracle import ALONE, EVERY_MODE, Setup
from support.strategies import setups, sizes

import pentad.parallel_layers as pl
from pentad.parallel_layers._planner._cli import main

SMALL = {"dim": 8, "num_heads": 2, "batch_size": 2, "seq_len": 4}


@st.composite
def models(draw):
    heads, kv_heads = draw(st.sampled_from([(9, 3), (4, 4), (4, 1), (6, 2)]))
    return {
        "dim": heads * draw(st.integers(1, 3)),
        "num_heads": heads,
        "num_kv_heads": kv_heads,
        "hidden_dim": draw(sizes),
        "gated": draw(st.booleans()),
        "vocab_size": draw(st.none() | sizes),
        "dtype": draw(st.sampled_from([torch.bfloat16, torch.float32, torch.float64])),
    }


# Without the residual sums, which send nothing but are slow for torch to plan on each rank.
@settings(max_examples=settings().max_examples // 3)
@given(setups.filter(lambda setup: setup.mode), st.integers(1, 5), st.integers(1, 5), models())
def test_planned_bytes_equal_counted_bytes(setup, batch_size, seq_len, model):
    sent, _, estimate = measured_and_planned(setup, batch_size, seq_len, model, residual=False)
    assert estimate.bytes_sent == sent


@pytest.mark.deep
@pytest.mark.parametrize(
    "setup",
    [
        Setup("1d", (64,)),
        Setup("1d", (64,), True),
        Setup("2d", (8, 8)),
        Setup("2.5d", (4, 4, 4)),
        Setup("3d", (4, 4, 4)),
    ],
    ids=str,
)
def test_planned_bytes_equal_counted_bytes_on_64_ranks(setup):
    model = {"dim": 72, "num_heads": 9, "num_kv_heads": 3, "hidden_dim": 130, "vocab_size": 101}
    sent, _, estimate = measured_and_planned(setup, 17, 3, model | {"dtype": torch.float32})
    assert estimate.bytes_sent == sent


LARGER = {"dim": 64, "num_heads": 8, "hidden_dim": 256, "layers": 4, "dtype": torch.float32}


@pytest.mark.parametrize("setup", EVERY_MODE[1:], ids=str)
def test_planned_memory_is_what_is_kept_and_a_little_to_work_in(setup):
    sent, kept, estimate = measured_and_planned(setup, 8, 12, LARGER | {"vocab_size": 96})
    assert estimate.bytes_sent == sent
    assert kept <= estimate.peak_memory <= 1.3 * kept


def test_a_rank_of_a_cube_keeps_at_most_a_sixth_of_what_one_process_does():
    _, kept, _ = measured_and_planned(Setup("3d", (2, 2, 2)), 8, 12, LARGER)
    assert kept <= step(ALONE, 8, 12, LARGER)[1] / 6


def test_step_time_adds_up_matmuls_bytes_and_latency():
    link = {"bandwidth": 100.0, "latency": 0.5, "flops": 1000.0}
    (one,) = (e for e in pl.plan(2, **SMALL, **link) if e.mode == "1d" and not e.sequence_parallel)
    tokens, dim = 8, 8
    operations = (6 * tokens * 12 * dim**2 + 12 * 4 * tokens * dim) / 2
    assert one.step_time == pytest.approx(operations / 1000 + 4 * tokens * dim * 2 / 100 + 4 * 0.5)


def test_each_mode_comes_with_its_default_shape_and_its_fastest():
    sizes = {"dim": 4096, "num_heads": 32, "batch_size": 256, "seq_len": 2048}
    chosen, every = pl.plan(64, **sizes), pl.plan(64, **sizes, all_shapes=True)
    assert chosen[0] == every[0]
    assert {e.shape for e in chosen if e.is_default} == {(64,), (8, 8), (2, 4, 8), (4, 4, 4)}
    assert [e.step_time for e in chosen] == sorted(e.step_time for e in chosen)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_heads": 3}, "dim=8 is not a multiple of num_heads=3"),
        ({"vocab_size": 0}, "vocab_size=0 is not positive"),
        ({"bandwidth": 0}, "bandwidth=0 is not positive"),
        ({"latency": -1}, "latency=-1 is negative"),
    ],
)
def test_impossible_sizes_are_refused_by_the_function_and_the_command(change, message, capsys):
    with pytest.raises(ValueError, match=message):
        pl.plan(2, **SMALL | change)
    with pytest.raises(SystemExit):
        main(["2", *(f"--{k.replace('_', '-')}={v}" for k, v in (SMALL | change).items())])
    assert next(iter(change)) in capsys.readouterr().err.splitlines()[-1]


def test_the_tables_in_the_manual_are_what_the_command_prints(capsys):
    page = (Path(__file__).parents[3] / "docs/parallel-layers/modes.md").read_text()
    commands = re.findall(r"^pentad-plan (.*)$", page.replace("\\\n", ""), re.MULTILINE)
    assert len(commands) == 2
    for command in commands:
        main(command.split())
        table = capsys.readouterr().out.partition("\n\n")[0]
        assert f"```\n\n{table}\n\n" in page
