"""Argument checks that several losses share. None of them reads a tensor's values."""

from __future__ import annotations

import math

import torch
from torch import Tensor


def floating(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        given = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"{name} must be a floating-point tensor, not {given}")


def integer(name: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor of class indices, not {type(tensor).__name__}")
    if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
        raise TypeError(f"{name} must hold integer class indices, not {tensor.dtype}")


def fraction(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name}={value} is outside [0, 1]")


def non_negative(name: str, value: float) -> None:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name}={value} must be finite and at least 0")


def positive(name: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise ValueError(f"{name}={value} must be finite and above 0")


def count(name: str, value: int) -> None:
    if not isinstance(value, int) or value < 0:
        raise ValueError(f"{name}={value!r} must be a whole number, at least 0")


def per_class(name: str, tensor: Tensor | None, classes: int) -> None:
    if tensor is None:
        return
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tuple(tensor.shape) != (classes,):
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, but there are {classes} classes: "
            f"give one value per class, in shape ({classes},)"
        )


def shape(name: str, tensor: Tensor, expected: tuple[int, ...]) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tuple(tensor.shape) != expected:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but must have {expected}")


def class_mask(mask: Tensor | None, classes: int) -> None:
    per_class("class_mask", mask, classes)
    if mask is not None and mask.dtype != torch.bool:
        raise TypeError(f"class_mask must be boolean (true for a real class), not {mask.dtype}")
