"""One function for each subcommand. Its name and its docstring are those of `--help`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

from .. import _verify
from .._convert import convert, describe_layers, support
from .._engine import file
from .._engine.build import build as build_engine
from .._engine.build import check_settings
from .._engine.module import Engine
from .._generation.causal_lm import causal_lm
from .._generation.model import CausalLM
from .._graph import nodes
from .._graph import program as programs
from .._precision import Quantization
from .._report import Report
from .._torch_compat import OpOverload
from .files import is_archive, read_calibration, read_program


def check(options: argparse.Namespace) -> int:
    """List the nodes that cannot be converted."""
    return _show(support(read_program(options.file), truncate_double=options.truncate_double))


def verify(options: argparse.Namespace) -> int:
    """Compare the network with PyTorch, on the CPU and on the saved example."""
    exported = read_program(options.file)
    return _show(_verify.verify(exported, tolerance=options.tolerance, **_conversion(options)))


def build(options: argparse.Namespace) -> int:
    """Convert a program or a language model, and write an engine."""
    check_settings(options.workspace, options.optimization_level, options.target)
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
        exported = read_program(options.file)
        network = convert(exported, output_names=options.output_names, **_conversion(options))
        if network.quantized or network.kept:
            print(describe_layers(network))
        engine = build_engine(network, timing_cache=options.timing_cache, **settings)
    (engine.save_plan if options.plan else engine.save)(output)
    print(f"Wrote {output} ({output.stat().st_size:,} bytes).")
    return 0


def generate(options: argparse.Namespace) -> int:
    """Continue a prompt with a language model."""
    from .._generation import pretrained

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
    from .._generation import pretrained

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


def inspect(options: argparse.Namespace) -> int:
    """Describe an engine or a program."""
    rows: list[tuple[str, object]]
    if is_archive(options.file):
        program = programs.read(read_program(options.file))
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


def _conversion(options: argparse.Namespace) -> dict[str, Any]:
    path = options.calibration
    precision, quantizes = options.precision, options.precision in ("int8", "fp8")
    if (path is None) == quantizes and not (options.weights and path):
        raise ValueError("--calibration and --precision int8 or fp8 must be given together")
    if options.weights or options.keep:
        if not quantizes and (precision or not options.weights):
            raise ValueError(
                "--weights and --keep go with --precision int8 or fp8, or --weights alone"
            )
        precision = Quantization(options.weights or precision, precision, keep=options.keep)
    return {
        "precision": precision,
        "calibration": None if path is None else read_calibration(path),
        "truncate_double": options.truncate_double,
    }
