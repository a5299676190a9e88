"""`plan_job` agrees with real runs on eight ranks, and with figures worked out by hand."""

import re
from pathlib import Path

import pytest
import torch
from support.architectures import ARCHITECTURES, MIXTURES, build
from support.jobs import JOBS, measure_job, measured, plan_for_job, planned
from support.oracle import deep
from support.processes import on_processes
from torch import nn

import pentad.parallel_layers as pl
from pentad.parallel_layers._planner._cli import main

ROOT = Path(__file__).parents[3]
WIDTH, HIDDEN, TOKENS, BLOCKS = 16, 64, 8, 4
WEIGHTS = BLOCKS * 2 * WIDTH * HIDDEN
SIZES = {"batch_size": 8, "seq_len": TOKENS}


@pytest.mark.parametrize("label", [deep(label) for label in JOBS])
def test_planned_memory_is_within_a_tenth_of_a_real_run(label, transformers):
    estimate, results = plan_for_job(label), on_processes(8, measure_job, label)
    peak, sent = map(max, zip(*results, strict=True))
    assert estimate.peak_memory == pytest.approx(peak, rel=0.1)
    if estimate.tensor_parallel == 8:  # all that is sent is then the grid's, which counts it
        assert estimate.bytes_sent == pytest.approx(sent, rel=0.1)


def test_planned_memory_is_within_a_tenth_of_a_run_on_four_ranks(transformers):
    job = "Llama", (1, 2, 2), True  # with FSDP
    peak = max(peak for peak, _ in on_processes(4, measured, *job))
    assert planned(*job).peak_memory == pytest.approx(peak, rel=0.1)


def mlps():
    def block():
        return nn.Linear(WIDTH, HIDDEN, bias=False), nn.ReLU(), nn.Linear(HIDDEN, WIDTH, bias=False)

    return nn.Sequential(*(nn.Sequential(*block()) for _ in range(BLOCKS)))


def by_split(model, ranks, **options):
    """The estimates without sequence parallelism, by (tensor, data, pipeline, fsdp)."""
    estimates = pl.plan_job(model, ranks, **SIZES | options)
    return {
        (e.tensor_parallel, e.data_parallel, e.pipeline_parallel, e.fsdp): e
        for e in estimates
        if not e.sequence_parallel
    }


def state_of(job):
    return job.parameter_bytes, job.gradient_bytes, job.optimizer_bytes


def test_every_split_is_tried_and_divides_the_model_state():
    jobs = by_split(mlps(), 4)
    shapes = {(4, 1, 1), (2, 2, 1), (2, 1, 2), (1, 4, 1), (1, 2, 2), (1, 1, 4)}
    assert {split[:3] for split in jobs} == shapes
    for (tensor, data, pipeline, fsdp), job in jobs.items():
        held = WEIGHTS // (tensor * pipeline * (data if fsdp else 1))
        assert state_of(job) == (4 * held, 4 * held, 8 * held)
        assert job.microbatches == 8 // data


def test_precision_optimizer_frozen_weights_and_checkpointing_count():
    def alone(model=None, **options):
        return by_split(model or mlps(), 1, **options)[1, 1, 1, False]

    pure = alone(mixed_precision=False, optimizer="momentum")
    assert state_of(pure) == (2 * WEIGHTS,) * 3
    frozen = mlps()
    frozen[1].requires_grad_(False)
    assert state_of(alone(frozen)) == (4 * WEIGHTS, 3 * WEIGHTS, 6 * WEIGHTS)
    # A block saves its input and its hidden features, or its input alone; the batch is the user's.
    inputs, hidden = 2 * TOKENS * WIDTH * (BLOCKS - 1), 2 * TOKENS * HIDDEN * BLOCKS
    assert pure.activation_bytes == pytest.approx(inputs + hidden, abs=8)
    recomputed = alone(mixed_precision=False, activation_checkpointing=True)
    assert recomputed.activation_bytes < pure.activation_bytes / 2
    assert recomputed.step_time > pure.step_time


def test_each_group_pays_for_the_slowest_link_that_it_crosses():
    links = {"intra_node_bandwidth": 100.0, "inter_node_bandwidth": 1.0, "flops": 1e30}
    links |= {"intra_node_latency": 0, "inter_node_latency": 0, "ranks_per_node": 2}
    jobs = by_split(mlps(), 4, dtype=torch.float32, **links)
    # Every block all-reduces its output, and all but the first their input's gradient.
    reduced = (2 * BLOCKS - 1) * TOKENS * WIDTH * 4
    assert jobs[4, 1, 1, False].step_time == pytest.approx(8 * reduced * 1.5)
    assert jobs[2, 2, 1, False].step_time == pytest.approx(4 * reduced / 100 + 4 * WEIGHTS / 2)


def test_a_pipeline_has_its_bubble():
    free = {
        f"{link}_node_{what}": n
        for link in ("intra", "inter")
        for what, n in [("bandwidth", 1e30), ("latency", 0)]
    }
    jobs = by_split(mlps(), 4, flops=1.0, **free)
    block = 6 * TOKENS * 2 * WIDTH * HIDDEN  # of which the first needs a sixth less
    assert jobs[1, 1, 4, False].step_time == pytest.approx(block * (8 + 3 - 1 / 6))
    assert jobs[4, 1, 1, False].step_time == pytest.approx(block * 8 * (4 - 1 / 6) / 4)


def test_what_fits_comes_first():
    peaks = sorted(job.peak_memory for job in pl.plan_job(mlps(), 4, **SIZES))
    jobs = pl.plan_job(mlps(), 4, memory_limit=peaks[3], **SIZES)
    count = sum(peak <= peaks[3] for peak in peaks)
    assert [job.fits for job in jobs] == [True] * count + [False] * (len(jobs) - count)
    assert [job.step_time for job in jobs[:count]] == sorted(job.step_time for job in jobs[:count])


def test_a_file_a_folder_a_configuration_and_a_model_give_one_plan(transformers, tmp_path, capsys):
    model = build("Llama")
    model.config.save_pretrained(tmp_path)
    generator, sizes = torch.get_rng_state(), SIZES | {"mixed_precision": False}
    sources = model, model.config, tmp_path, str(tmp_path / "config.json")
    first, *others = (pl.plan_job(source, 2, **sizes) for source in sources)
    assert others == [first] * 3
    assert torch.equal(generator, torch.get_rng_state())
    assert not model.training
    assert model.config.use_cache
    main(f"2 --config {tmp_path} --batch-size 8 --seq-len 8 --memory-limit 1 --top 1".split())
    assert re.findall(r"\| (yes|no) ", capsys.readouterr().out) == ["no"]


TEXT = [
    n
    for n in ARCHITECTURES | MIXTURES
    if n not in ("Whisper", "CLIP", "ViT", "DINOv2", "nn.Transformer")
]


@pytest.mark.parametrize("name", [n if n == "GPT-OSS" else deep(n) for n in TEXT])
def test_any_language_model_is_planned_with_its_own_parameters(name, transformers):
    model = build(name, layers=2)
    jobs = by_split(model, 2, mixed_precision=False, activation_checkpointing=True)
    whole = 2 * sum(parameter.numel() for parameter in model.parameters())
    assert jobs[1, 2, 1, False].parameter_bytes == whole
    assert whole / 2 <= jobs[2, 1, 1, False].parameter_bytes <= 0.55 * whole


def test_other_inputs_are_given_by_example(transformers):
    with pytest.raises(ValueError, match="pass an example batch as inputs="):
        pl.plan_job(build("ViT"), 2, **SIZES)
    one, three = ({"pixel_values": torch.zeros(count, 3, 8, 8)} for count in (1, 3))
    assert by_split(build("ViT"), 1, inputs=one) == by_split(build("ViT"), 1, inputs=three)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"micro_batch_size": 3},
            ValueError,
            "batch_size=8 is not a multiple of micro_batch_size=3",
        ),
        ({"optimizer": "lion"}, ValueError, "optimizer='lion' is unknown"),
        ({"memory_limit": "80GB"}, TypeError, "memory_limit='80GB' is a str"),
        ({"model": "no/config.json"}, FileNotFoundError, "does not exist"),
        ({"model": 7}, TypeError, "model is a int"),
        ({"model": mlps().requires_grad_(False)}, ValueError, "no parameter that needs a gradient"),
    ],
)
def test_what_cannot_be_planned_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        pl.plan_job(**{"model": mlps(), "world_size": 2} | SIZES | change)


@pytest.mark.deep
def test_the_table_in_the_manual_is_what_the_command_prints(transformers, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    page = (ROOT / "docs/parallel-layers/planning.md").read_text()
    (command,) = re.findall(r"^pentad-plan (.*)$", page.replace("\\\n", ""), re.MULTILINE)
    main(command.split())
    assert capsys.readouterr().out.partition("\n\n")[0] in page
