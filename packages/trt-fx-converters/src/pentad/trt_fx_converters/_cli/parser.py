"""The command's arguments, and its exit status."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._errors import UnsupportedError
from .._precision import PRECISIONS, WEIGHT_TYPES
from . import commands
from .files import import_module

_ABOUT = "Checks, verifies and builds exported programs, and runs language models as engines."
_STATUS = "The exit status is 1 if the model is unsupported or differs, and 2 for any other error."


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        for name in options.imports:
            import_module(name)
        return int(options.run(options))
    except UnsupportedError as error:
        print(error, file=sys.stderr)
        return 1
    except (ImportError, OSError, RuntimeError, TypeError, ValueError) as error:
        print(f"pentad-trt: {error}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("pentad-trt", description=_ABOUT, epilog=_STATUS)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any, takes: str = "a .pt2 file") -> argparse.ArgumentParser:
        sub = subparsers.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        sub.set_defaults(run=run)
        sub.add_argument("file", type=Path, help=f"{takes}, which you trust")
        sub.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="MODULE",
            help="import a module first, for its operators and converters",
        )
        return sub

    checker = command(commands.check)
    verifier = command(commands.verify)
    builder = command(commands.build, "a .pt2 file, or a Transformers model's name or folder")
    generator = command(commands.generate, "a language model's engine, or its name or folder")
    command(commands.inspect, "an engine or a .pt2 file")
    for sub in (checker, verifier, builder):
        sub.add_argument("--truncate-double", action="store_true", help="float64 as float32")
    for sub in (verifier, builder, generator):
        sub.add_argument("--weights", choices=WEIGHT_TYPES, help="quantize the weights alone")
        sub.add_argument(
            "--keep",
            action="append",
            default=[],
            metavar="PATTERN",
            help="a layer to leave in float",
        )
        sub.add_argument("--precision", choices=PRECISIONS, help="default: the model's dtypes")
        sub.add_argument(
            "--calibration",
            type=Path,
            metavar="FILE",
            help="for quantizing: a list of input tuples, written by torch.save",
        )
    verifier.add_argument("--tolerance", type=float, help="the largest relative error allowed")
    builder.add_argument("-o", "--output", type=Path, help="default: FILE, ending in .engine")
    builder.add_argument("--plan", action="store_true", help="write TensorRT's bare plan")
    builder.add_argument("--timing-cache", type=Path, metavar="FILE", help="kernel timings to keep")
    builder.add_argument("--workspace", type=int, metavar="BYTES", help="most scratch memory")
    builder.add_argument("--optimization-level", type=int, metavar="N", help="from 0 to 5")
    builder.add_argument(
        "--target", action="append", metavar="GPU", help="such as sm89 or turing; may be repeated"
    )
    builder.add_argument("--output-names", nargs="+", metavar="NAME", help="one for each output")
    for sub in (builder, generator):
        sub.add_argument("--max-length", type=int, metavar="N", help="tokens; default: up to 2048")
        sub.add_argument("--max-batch", type=int, metavar="N", help="sequences; default: 1")
    generator.add_argument("prompt", help="the text to continue")
    generator.add_argument("--chat", action="store_true", help="put it in the chat template")
    generator.add_argument("--max-new-tokens", type=int, default=64, metavar="N")
    generator.add_argument("--temperature", type=float, default=0, help="default: 0, greedy")
    generator.add_argument("--tokenizer", metavar="NAME", help="default: the model's")
    generator.add_argument("--runtime", choices=("tensorrt", "evaluator"), default="tensorrt")
    generator.set_defaults(truncate_double=False)
    return parser
