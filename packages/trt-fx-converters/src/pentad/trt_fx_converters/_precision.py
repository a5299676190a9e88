"""What `precision` may be, and how far from PyTorch each choice may take a model."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

PRECISIONS = ("fp16", "bf16", "int8", "fp8")
WEIGHT_TYPES = ("int8", "fp8", "int4")
CALIBRATORS = ("mse", "max", "percentile")
# The largest centred error of an output with which a network still has the model's quality.
_QUALITY_LIMIT, _INT4_QUALITY_LIMIT = 0.15, 0.3


@dataclasses.dataclass(frozen=True)
class Quantization:
    """Post-training quantization, as a value for `precision`.

    It applies to each matrix product and convolution that has a weight. `"int8"` stands for
    `Quantization("int8", "int8")`, and `"fp8"` likewise.

    Attributes:
        weights: "int8" or "fp8", with a scale for each output channel; or "int4", with one for
            each group. Under "int4", a convolution or a weight that the groups do not divide
            gets INT8.
        activations: "int8" or "fp8", which needs `calibration`; or None, for weights alone.
        keep: the layers to leave in float, as `fnmatch` patterns. One matches a module's name or
            any dotted part of it, such as "lm_head" or "layers.*.mlp", or a node's name.
        auto_keep: also finds the layers that do the most harm, and leaves those in float. It goes
            by `calibration`, or without that by the example inputs.
        group_size: the inputs that share an INT4 scale. TensorRT has kernels for 64 and 128.
        calibrator: how an activation's range is chosen: "max"; "percentile"; or "mse", which
            clips outliers where that at least halves the squared error.
        percentile: of the magnitudes, for that calibrator.
        smoothing: SmoothQuant's strength, from 0 to 1, which moves the activations' outliers into
            the weights of a matrix product. "auto" chooses for each input, and None is off.

    Examples:
        >>> import torch
        >>> import pentad.trt_fx_converters as tfc
        >>> model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 4))
        >>> precision = tfc.Quantization("int4", keep=["1"])
        >>> network = tfc.convert(model, (torch.randn(8, 64),), precision=precision)
        >>> network.quantized, network.kept
        (('0',), ('1',))
    """

    weights: str = "int8"
    activations: str | None = None
    _: dataclasses.KW_ONLY
    keep: Sequence[str] = ()
    auto_keep: bool = True
    group_size: int = 64
    calibrator: str = "mse"
    percentile: float = 99.99
    smoothing: float | str | None = "auto"

    def __post_init__(self) -> None:
        keep = (self.keep,) if isinstance(self.keep, str) else tuple(self.keep)
        object.__setattr__(self, "keep", keep)
        if not all(isinstance(each, str) for each in keep):
            raise TypeError(f"keep must hold patterns of names, such as 'lm_head', but is {keep}")
        _one_of("weights", self.weights, WEIGHT_TYPES)
        _one_of("activations", self.activations, (None, "int8", "fp8"))
        _one_of("calibrator", self.calibrator, CALIBRATORS)
        _one_of("group_size", self.group_size, (16, 32, 64, 128, 256))
        if not 0 < self.percentile <= 100:
            raise ValueError(f"percentile={self.percentile} must be above 0 and at most 100")
        strength = self.smoothing
        if strength not in ("auto", None) and (
            isinstance(strength, str | bool) or not 0 <= strength <= 1
        ):
            raise ValueError(f"smoothing={strength!r} is not 'auto', None or a number from 0 to 1")
        needs = {
            "group_size": ("weights='int4'", self.weights == "int4"),
            "percentile": ("calibrator='percentile'", self.calibrator == "percentile"),
            "calibrator": ("activations", self.activations),
            "smoothing": ("activations", self.activations or strength is None),
        }
        for name, (other, present) in needs.items():
            if not present and getattr(self, name) != getattr(Quantization, name):
                raise ValueError(f"{name}={getattr(self, name)!r} has no effect without {other}")

    def __str__(self) -> str:
        if self.weights == self.activations:
            return self.weights
        return f"{self.weights} weights, {self.activations or 'float'} activations"


Precision: TypeAlias = str | Quantization | None


def _one_of(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name}={value!r} is not one of {', '.join(map(repr, choices))}")


def check_precision(precision: Any) -> None:
    if precision is not None and precision not in PRECISIONS:
        hint = ". For that, pass Quantization('int4')" if precision == "int4" else ""
        raise ValueError(
            f"precision={precision!r} is not None or one of {', '.join(PRECISIONS)}{hint}"
        )


def quantization_of(precision: Precision) -> Quantization | None:
    if isinstance(precision, Quantization):
        return precision
    check_precision(precision)
    return Quantization(precision, precision) if precision in ("int8", "fp8") else None


def quality_limit(settings: Quantization | None) -> float:
    return _INT4_QUALITY_LIMIT if settings and settings.weights == "int4" else _QUALITY_LIMIT
