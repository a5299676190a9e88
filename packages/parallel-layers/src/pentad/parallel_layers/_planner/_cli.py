"""The `pentad-plan` command."""

import argparse
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .._tables import format_bytes, markdown_table
from ._job import OPTIMIZER_STATES, plan_job
from ._plan import plan


class _Option(NamedTuple):
    """An argument of `plan` or `plan_job`, which gives its default."""

    kind: type
    help: str


_DTYPES = ("bfloat16", "float16", "float32", "float64")
_COMMON = {
    "batch_size": _Option(int, "sequences in one step"),
    "seq_len": _Option(int, "tokens in a sequence"),
    "flops": _Option(float, "operations per second that a rank sustains"),
}
_MODES = {
    "dim": _Option(int, "the width of the model"),
    "num_heads": _Option(int, "query heads"),
    "layers": _Option(int, "blocks"),
    "hidden_dim": _Option(int, "hidden features of an MLP (default: 4 * dim)"),
    "num_kv_heads": _Option(int, "key-value heads (default: as many as query heads)"),
    "vocab_size": _Option(int, "adds an embedding, a classifier and a loss"),
    "bandwidth": _Option(float, "bytes per second that a rank sends"),
    "latency": _Option(float, "seconds for each exchange"),
    "gated": _Option(bool, "the MLPs are gated"),
    "all_shapes": _Option(bool, "list every mesh shape"),
}
_JOB = {
    "micro_batch_size": _Option(int, "sequences in one forward pass"),
    "mixed_precision": _Option(bool, "float32 parameters, gradients and optimizer state"),
    "optimizer": _Option(str, ", ".join(OPTIMIZER_STATES)),
    "activation_checkpointing": _Option(bool, "recompute each block in backward"),
    "memory_limit": _Option(float, "bytes that a rank may use, such as 80e9"),
    "ranks_per_node": _Option(int, "ranks that share the faster link"),
    "intra_node_bandwidth": _Option(float, "bytes per second that a rank sends within its node"),
    "intra_node_latency": _Option(float, "seconds for each such exchange"),
    "inter_node_bandwidth": _Option(float, "bytes per second that a rank sends between nodes"),
    "inter_node_latency": _Option(float, "seconds for each such exchange"),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Print `plan`, or with `--config` `plan_job`, as a Markdown table."""
    chooser = argparse.ArgumentParser(prog="pentad-plan", add_help=False)
    chooser.add_argument(
        "--config",
        help="a Transformers config.json or its folder: search tensor-, data- and "
        "pipeline-parallel sizes for that model; with --help, list the options for that",
    )
    is_job = chooser.parse_known_args(arguments)[0].config is not None
    parser = argparse.ArgumentParser(
        prog=chooser.prog,
        parents=[chooser],
        description="Predict a transformer's training step in each way to parallelize it.",
    )
    parser.add_argument("world_size", type=int, help="the number of ranks")
    _add_options(parser, plan_job if is_job else plan, _COMMON | (_JOB if is_job else _MODES))
    parser.add_argument("--dtype", choices=_DTYPES, default=_DTYPES[0], help="default: bfloat16")
    if is_job:
        parser.add_argument("--top", type=int, help="list only this many")
    options = vars(parser.parse_args(arguments))
    config, options["dtype"] = options.pop("config"), getattr(torch, options["dtype"])
    try:
        print(_jobs(config, **options) if is_job else _modes(**options))
    except (ValueError, OSError, ImportError) as error:
        parser.error(str(error))


def _add_options(
    parser: argparse.ArgumentParser, function: Callable[..., Any], options: dict[str, _Option]
) -> None:
    for name, (kind, text) in options.items():
        default = inspect.signature(function).parameters[name].default
        how: dict[str, Any] = {"required": True}
        if default is not inspect.Parameter.empty:
            how = {"default": default}
            text += " (default: %(default)s)" * (default is not None)
        how |= {"action": argparse.BooleanOptionalAction} if kind is bool else {"type": kind}
        parser.add_argument("--" + name.replace("_", "-"), help=text, **how)


def _modes(**options: Any) -> str:
    rows = [["mode", "mesh", "sent", "peak memory", "step time"]]
    for each in plan(**options):
        rows.append(
            [
                each.mode + ", sequence parallel" * each.sequence_parallel,
                " x ".join(map(str, each.shape)) + " *" * each.is_default,
                format_bytes(each.bytes_sent),
                format_bytes(each.peak_memory),
                _duration(each.step_time),
            ]
        )
    return (
        f"{markdown_table(rows)}\n\nPredicted for the worst rank, at "
        f"{options['bandwidth'] / 1e9:g} GB/s, {options['latency'] * 1e6:g} us an exchange and "
        f"{options['flops'] / 1e12:g} TFLOP/s. * is the mode's default shape."
    )


def _jobs(config: str, top: int | None, **options: Any) -> str:
    estimates = plan_job(config, **options)
    rows = [
        [
            "tensor",
            "data",
            "pipeline",
            "model state",
            "activations",
            "peak memory",
            "fits",
            "sent",
            "step time",
        ]
    ]
    for each in estimates[:top]:
        state = each.parameter_bytes + each.gradient_bytes + each.optimizer_bytes
        rows.append(
            [
                str(each.tensor_parallel) + " SP" * each.sequence_parallel,
                str(each.data_parallel)
                + (" FSDP" if each.fsdp else " DDP") * (each.data_parallel > 1),
                str(each.pipeline_parallel),
                *map(format_bytes, (state, each.activation_bytes, each.peak_memory)),
                "-" if options["memory_limit"] is None else "yes" if each.fits else "no",
                format_bytes(each.bytes_sent),
                _duration(each.step_time),
            ]
        )
    inside, between = (options[f"{link}_node_bandwidth"] / 1e9 for link in ("intra", "inter"))
    return (
        f"{markdown_table(rows)}\n\nPredicted for the worst rank, at {inside:g} GB/s within a "
        f"node of {options['ranks_per_node']}, {between:g} GB/s between nodes and "
        f"{options['flops'] / 1e12:g} TFLOP/s. SP is sequence parallelism."
    )


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"
