"""Converts PyTorch models to TensorRT from their FX graph, and checks the result without a GPU."""

from . import _pickle_aliases as _pickle_aliases
from . import activation
from ._compile import compile
from ._convert import convert, support
from ._engine.build import build
from ._engine.module import Engine
from ._errors import Finding, UnsupportedError
from ._evaluator import evaluate
from ._generation.causal_lm import causal_lm
from ._generation.model import CausalLM, load
from ._lowering.registry import converter
from ._network import Network
from ._partitioning.module import CompiledModule
from ._precision import Quantization
from ._report import Report
from ._source_ir import SourceIR
from ._verify import verify

__all__ = [
    "CausalLM",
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
    "causal_lm",
    "compile",
    "convert",
    "converter",
    "evaluate",
    "load",
    "support",
    "verify",
]
