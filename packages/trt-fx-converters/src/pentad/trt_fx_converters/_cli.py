"""The `pentad-trt` command."""

from __future__ import annotations

import argparse
import importlib
import logging
import re
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from ._convert import convert, describe_layers, support
from ._engine import file, targets
from ._engine.build import build, check_settings
from ._errors import UnsupportedError
from ._graph import nodes
from ._graph import program as programs
from ._precision import PRECISIONS, WEIGHT_TYPES, Quantization
from ._report import Report
from ._torch_compat import OpOverload
from ._verify import verify

_ABOUT = "Checks, verifies and builds the programs that torch.export.save writes."
_STATUS = "The exit status is 1 if the model is unsupported or differs, and 2 for any other error."


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        for name in options.imports:
            _import(name)
        return int(options.run(options))
    except UnsupportedError as error:
        print(error, file=sys.stderr)
        return 1
    except (ImportError, OSError, RuntimeError, TypeError, ValueError) as error:
        print(f"pentad-trt: {error}", file=sys.stderr)
        return 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("pentad-trt", description=_ABOUT, epilog=_STATUS)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any, takes: str = "a .pt2 file") -> argparse.ArgumentParser:
        sub = commands.add_parser(run.__name__[1:], help=run.__doc__, description=run.__doc__)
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

    checker = command(_check)
    verifier, builder = command(_verify), command(_build)
    command(_inspect, "an engine or a .pt2 file")
    for sub in (checker, verifier, builder):
        sub.add_argument("--truncate-double", action="store_true", help="float64 as float32")
    for sub in (verifier, builder):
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
    return parser


def _check(options: argparse.Namespace) -> int:
    """List the nodes that cannot be converted."""
    return _show(support(_load(options.file), truncate_double=options.truncate_double))


def _verify(options: argparse.Namespace) -> int:
    """Compare the network with PyTorch, on the CPU and on the saved example."""
    exported = _load(options.file)
    return _show(verify(exported, tolerance=options.tolerance, **_conversion(options)))


def _build(options: argparse.Namespace) -> int:
    """Convert the program and write an engine."""
    check_settings(options.workspace, options.optimization_level)
    targets.parse(options.target)
    output = options.output or options.file.with_suffix(".plan" if options.plan else ".engine")
    for source in (options.file, options.calibration, options.timing_cache):
        if source is not None and output.resolve() == source.resolve():
            raise ValueError(f"the engine would overwrite {source}: name another with --output")
    network = convert(
        _load(options.file), output_names=options.output_names, **_conversion(options)
    )
    if network.quantized or network.kept:
        print(describe_layers(network))
    engine = build(
        network,
        timing_cache=options.timing_cache,
        progress=sys.stderr.isatty(),
        workspace=options.workspace,
        optimization_level=options.optimization_level,
        target=options.target,
    )
    (engine.save_plan if options.plan else engine.save)(output)
    print(f"Wrote {output} ({output.stat().st_size:,} bytes).")
    return 0


def _inspect(options: argparse.Namespace) -> int:
    """Describe an engine or a program."""
    rows: list[tuple[str, object]]
    if _is_archive(options.file):
        program = programs.read(_load(options.file))
        signature = program.signature
        weights = nodes.tensors_in(list(program.constants.values()))
        calls = [node.target for node in program.graph.nodes]
        names = [str(op) for op in calls if isinstance(op, OpOverload)]
        rows = [("weights", f"{sum(each.nbytes for each in weights):,} bytes")]
        rows += [("operator", f"{name} x {names.count(name)}") for name in sorted(set(names))]
    else:
        contents = file.read(options.file)
        signature = contents.signature
        rows = [
            ("built by", f"{contents.library} {contents.library_version}"),
            ("precision", contents.precision or "the model's own"),
            ("runs on", ", ".join(contents.targets) or "not recorded"),
            ("plan", f"{len(contents.plan):,} bytes"),
        ]
    rows += [("input", port) for port in signature.inputs]
    rows += [("fixed", f"argument {path} = {value}") for path, value in signature.fixed.items()]
    rows += [("output", port) for port in signature.outputs]
    for label, text in rows:
        print(f"{label:<10}{text}")
    return 0


def _show(report: Report) -> int:
    print(report)
    return 0 if report.ok else 1


def _import(name: str) -> None:
    sys.path.insert(0, "")  # as `python -m` would, so that a file beside the model is found
    try:
        importlib.import_module(name)
    finally:
        sys.path.remove("")


def _is_archive(path: Path) -> bool:
    with path.open("rb") as opened:
        return opened.read(2) == b"PK"


def _load(path: Path) -> ExportedProgram:
    advice = "write one with torch.export.save(torch.export.export(model, inputs), path)"
    if not _is_archive(path):
        raise ValueError(f"{path} is not an exported program: {advice}")
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not look at the checksums
            # What is left of a truncated archive may end in a whole one that it holds.
            starts = [entry.header_offset for entry in archive.infolist()]
            is_whole = 0 in starts and archive.testzip() is None
    except (zipfile.BadZipFile, OSError):
        is_whole = False
    if not is_whole:
        raise ValueError(f"{path} is truncated or damaged: copy or export it again")
    # torch logs the true cause with a traceback, and then raises an error that does not name it.
    log, causes = logging.getLogger("torch.export"), list[object]()

    def note(record: logging.LogRecord) -> bool:
        causes.extend(record.exc_info[1:2] if record.exc_info else [])
        return False

    log.addFilter(note)
    try:
        with path.open("rb") as opened:
            return torch.export.load(opened)
    except Exception as error:  # a damaged archive fails in many ways, and all mean the same
        cause: Any = [*causes, error][0]
        summary = str(cause.__cause__ or cause).strip().partition("\n")[0]
        # An output's class, as Transformers' are, is registered when its module is imported.
        unknown = re.search(r"Deserializing ([\w.]+)\.\w+ in pytree is not registered", summary)
        if unknown and unknown[1] not in sys.modules:
            _import(unknown[1])
            return _load(path)
        raise ValueError(
            f"torch {torch.__version__} cannot read {path} as an exported program ({summary}). "
            f"If it has operators of your own, name their module with --import; else {advice}"
        ) from error
    finally:
        log.removeFilter(note)


def _conversion(options: argparse.Namespace) -> dict[str, Any]:
    path, batches = options.calibration, None
    precision, quantizes = options.precision, options.precision in ("int8", "fp8")
    if (path is None) == quantizes and not (options.weights and path):
        raise ValueError("--calibration and --precision int8 or fp8 must be given together")
    if options.weights or options.keep:
        if not quantizes and (precision or not options.weights):
            raise ValueError(
                "--weights and --keep go with --precision int8 or fp8, or --weights alone"
            )
        precision = Quantization(options.weights or precision, precision, keep=options.keep)
    if path is not None:
        try:
            batches = torch.load(path, map_location="cpu", weights_only=True)
        except FileNotFoundError:
            raise
        except Exception as error:  # as above
            raise ValueError(
                f"{path} cannot be read as calibration data: write it with "
                "torch.save([(batch,) for batch in batches], path)"
            ) from error
    return {
        "precision": precision,
        "calibration": batches,
        "truncate_double": options.truncate_double,
    }
