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
from ._engine.module import Engine
from ._errors import UnsupportedError
from ._generation.causal_lm import causal_lm
from ._generation.model import CausalLM
from ._graph import nodes
from ._graph import program as programs
from ._precision import PRECISIONS, WEIGHT_TYPES, Quantization
from ._report import Report
from ._torch_compat import OpOverload
from ._verify import verify

_ABOUT = "Checks, verifies and builds exported programs, and runs language models as engines."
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
    verifier = command(_verify)
    builder = command(_build, "a .pt2 file, or a Transformers model's name or folder")
    generator = command(_generate, "a language model's engine, or its name or folder")
    command(_inspect, "an engine or a .pt2 file")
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


def _check(options: argparse.Namespace) -> int:
    """List the nodes that cannot be converted."""
    return _show(support(_load(options.file), truncate_double=options.truncate_double))


def _verify(options: argparse.Namespace) -> int:
    """Compare the network with PyTorch, on the CPU and on the saved example."""
    exported = _load(options.file)
    return _show(verify(exported, tolerance=options.tolerance, **_conversion(options)))


def _build(options: argparse.Namespace) -> int:
    """Convert a program or a language model, and write an engine."""
    check_settings(options.workspace, options.optimization_level)
    targets.parse(options.target)
    is_model, suffix = _names_a_model(options.file), ".plan" if options.plan else ".engine"
    usual = Path(options.file.resolve().name + suffix) if is_model else None
    output = options.output or usual or options.file.with_suffix(suffix)
    for source in (options.file, options.calibration, options.timing_cache):
        if source is not None and output.resolve() == source.resolve():
            raise ValueError(f"the engine would overwrite {source}: name another with --output")
    settings: dict[str, Any] = {
        "progress": sys.stderr.isatty(),
        "workspace": options.workspace,
        "optimization_level": options.optimization_level,
        "target": options.target,
    }
    if is_model:
        _refuse(options, "a .pt2 file", "output_names", "truncate_double", "timing_cache")
        engine: Engine = _language_model(options, **settings)
    else:
        _refuse(options, "a language model", "max_length", "max_batch")
        exported = _load(options.file)
        network = convert(exported, output_names=options.output_names, **_conversion(options))
        if network.quantized or network.kept:
            print(describe_layers(network))
        engine = build(network, timing_cache=options.timing_cache, **settings)
    (engine.save_plan if options.plan else engine.save)(output)
    print(f"Wrote {output} ({output.stat().st_size:,} bytes).")
    return 0


def _generate(options: argparse.Namespace) -> int:
    """Continue a prompt with a language model."""
    from ._generation import pretrained

    if _names_a_model(options.file):
        engine = _language_model(options, runtime=options.runtime)
    elif options.runtime == "evaluator":
        raise ValueError("the evaluator cannot run a built plan: give the model's name or folder")
    else:
        conversion = "precision", "weights", "keep", "calibration", "max_length", "max_batch"
        _refuse(options, "a model that is yet to be built", *conversion)
        engine = CausalLM.load(options.file)
    decoding = {"do_sample": options.temperature != 0, "max_new_tokens": options.max_new_tokens}
    decoding |= {"temperature": options.temperature} if options.temperature else {}
    pretrained.print_text(engine, options.prompt, options.tokenizer, options.chat, **decoding)
    return 0


def _names_a_model(path: Path) -> bool:
    return path.is_dir() or not (path.exists() or path.suffix in (".pt2", ".engine", ".plan"))


def _language_model(options: argparse.Namespace, **settings: Any) -> CausalLM:
    from ._generation import pretrained

    conversion = _conversion(options)
    del conversion["truncate_double"]
    path = options.file
    model = pretrained.load_model(str(path.resolve()) if path.is_dir() else path.as_posix())
    length = pretrained.usual_length(model) if options.max_length is None else options.max_length
    batch = 1 if options.max_batch is None else options.max_batch
    return causal_lm(model, length, batch, **conversion, **settings)


def _refuse(options: argparse.Namespace, owner: str, *names: str) -> None:
    for name in names:
        if getattr(options, name):
            raise ValueError(f"--{name.replace('_', '-')} is for {owner}")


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
    rows += [("state", port) for port in signature.state]
    count = len(signature.inputs)
    rows += [("profile", ", ".join(map(str, ports[:count]))) for ports in signature.profiles]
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
