"""Converts PyTorch models to TensorRT from their FX graph, and checks the result without a GPU."""

from . import _pickle_aliases as _pickle_aliases
from . import activation
from ._compile import compile
from ._convert import convert, support
from ._engine.build import build
from ._engine.module import Engine, load
from ._errors import Finding, UnsupportedError
from ._evaluator import evaluate
from ._lowering.registry import converter
from ._network import Network
from ._partitioning.module import CompiledModule
from ._precision import Quantization
from ._report import Report
from ._source_ir import SourceIR
from ._verify import verify

__all__ = [
    "CompiledModule",
    "Engine",
    "Finding",
    "Network",
    "Quantization",
    "Report",
    "SourceIR",
    "UnsupportedError",
    "activation",
    "build",
    "compile",
    "convert",
    "converter",
    "evaluate",
    "load",
    "support",
    "verify",
]
