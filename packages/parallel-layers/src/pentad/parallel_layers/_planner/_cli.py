"""The `pentad-plan` command."""

import argparse
import inspect
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ._plan import Estimate, plan


class _Option(NamedTuple):
    kind: type
    help: str


_DTYPES = ("bfloat16", "float16", "float32", "float64")
_REQUIRED = {
    "dim": "the width of the model",
    "num_heads": "query heads",
    "batch_size": "sequences in one step",
    "seq_len": "tokens in a sequence",
}
_OPTIONAL = {
    "layers": _Option(int, "blocks (default: %(default)s)"),
    "hidden_dim": _Option(int, "hidden features of an MLP (default: 4 * dim)"),
    "num_kv_heads": _Option(int, "key-value heads (default: as many as query heads)"),
    "vocab_size": _Option(int, "adds an embedding, a classifier and a loss"),
    "bandwidth": _Option(float, "bytes per second that a rank sends (default: %(default)g)"),
    "latency": _Option(float, "seconds for each exchange (default: %(default)g)"),
    "flops": _Option(float, "operations per second that a rank sustains (default: %(default)g)"),
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Print `plan` as a Markdown table."""
    parser = argparse.ArgumentParser(
        prog="pentad-plan", description="Predict a transformer's step in each parallel mode."
    )
    parser.add_argument("world_size", type=int, help="the number of ranks")
    for name, text in _REQUIRED.items():
        parser.add_argument(_flag(name), type=int, required=True, help=text)
    for name, (kind, text) in _OPTIONAL.items():
        default = inspect.signature(plan).parameters[name].default
        parser.add_argument(_flag(name), type=kind, default=default, help=text)
    parser.add_argument("--dtype", choices=_DTYPES, default=_DTYPES[0], help="default: bfloat16")
    parser.add_argument("--gated", action="store_true", help="the MLPs are gated")
    parser.add_argument("--all-shapes", action="store_true", help="list every mesh shape")
    options = vars(parser.parse_args(arguments))
    try:
        estimates = plan(**options | {"dtype": getattr(torch, options["dtype"])})
    except ValueError as error:
        parser.error(str(error))
    print(_table(estimates))
    print(
        f"\nPredicted for the worst rank, at {options['bandwidth'] / 1e9:g} GB/s, "
        f"{options['latency'] * 1e6:g} us an exchange and {options['flops'] / 1e12:g} TFLOP/s. "
        "* is the mode's default shape."
    )


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _table(estimates: Sequence[Estimate]) -> str:
    rows = [["mode", "mesh", "sent", "peak memory", "step time"]]
    for each in estimates:
        rows.append(
            [
                each.mode + ", sequence parallel" * each.sequence_parallel,
                " x ".join(map(str, each.shape)) + " *" * each.is_default,
                _bytes(each.bytes_sent),
                _bytes(each.peak_memory),
                f"{each.step_time:.2f} s"
                if each.step_time >= 1
                else f"{each.step_time * 1e3:.3g} ms",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = (" | ".join(map(str.ljust, row, widths)) for row in rows)
    return "\n".join(f"| {line} |" for line in lines)


def _bytes(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count} B"
