"""Checks of arguments, with messages that name the argument and what was given."""

import numbers
from collections.abc import Sequence
from typing import NamedTuple

import torch


def integer(name: str, value: object) -> int:
    """Return `value` as an int. numpy's integers count, and bools do not."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name}={value!r} is a {type(value).__name__}; pass an int")
    return int(value)


def positive_int(name: str, value: object) -> int:
    """Return `value` as an int of at least 1."""
    number = integer(name, value)
    if number < 1:
        raise ValueError(f"{name}={value} is not positive; pass at least 1")
    return number


def real(name: str, value: object) -> float:
    """Return `value` as a float."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name}={value!r} is a {type(value).__name__}; pass a number")
    return float(value)


def positive(name: str, value: object) -> float:
    """Return `value` as a float above 0."""
    number = real(name, value)
    if not number > 0:
        raise ValueError(f"{name}={value} is not positive; pass more than 0")
    return number


def not_negative(name: str, value: object) -> float:
    """Return `value` as a float of at least 0."""
    number = real(name, value)
    if not number >= 0:
        raise ValueError(f"{name}={value} is negative; pass 0 or more")
    return number


def probability(name: str, value: object) -> float:
    """Return `value` as a float from 0 to 1."""
    number = real(name, value)
    if not 0 <= number <= 1:
        raise ValueError(f"{name}={value} is out of range; pass a number from 0 to 1")
    return number


def floating_dtype(name: str, value: object) -> None:
    """Refuse anything but a floating-point dtype."""
    if not (isinstance(value, torch.dtype) and value.is_floating_point):
        raise TypeError(
            f"{name}={value!r} is no floating-point dtype; pass one like torch.bfloat16"
        )


def one_of(name: str, value: object, choices: Sequence[object]) -> None:
    """Refuse a value that is not among `choices`."""
    if value not in choices:
        raise ValueError(f"{name}={value!r} is unknown; use one of {list(choices)}")


def tensor(name: str, value: object) -> None:
    """Refuse anything but a tensor."""
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}; pass a torch.Tensor")


def module(name: str, value: object) -> None:
    """Refuse anything but a module."""
    if not isinstance(value, torch.nn.Module):
        raise TypeError(f"{name} is a {type(value).__name__}; pass a torch.nn.Module")


def features(x: torch.Tensor, name: str, size: int) -> None:
    """Refuse an input whose last dimension is not the layer's."""
    tensor("the input", x)
    if x.ndim == 0 or x.shape[-1] != size:
        raise ValueError(
            f"the input has shape {list(x.shape)}, but {name}={size}; pass a tensor of shape "
            f"[..., {size}] that is whole on every rank, or a DTensor"
        )


def broadcasts(name: str, value: torch.Tensor, shape: Sequence[int], advice: str) -> None:
    """Refuse a tensor that does not broadcast to `shape`."""
    tensor(name, value)
    pairs = zip(reversed(value.shape), reversed(shape), strict=False)
    if value.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ValueError(
            f"{name} has shape {list(value.shape)}, which does not broadcast to {list(shape)}; "
            + advice
        )


class Heads(NamedTuple):
    """The sizes of multi-head or grouped-query attention."""

    num_heads: int
    num_kv_heads: int
    head_dim: int


def heads(dim: int, num_heads: int, num_kv_heads: int | None, head_dim: int | None) -> Heads:
    """Return the three sizes of attention, with their defaults."""
    num_heads = positive_int("num_heads", num_heads)
    num_kv_heads = positive_int("num_kv_heads", num_heads if num_kv_heads is None else num_kv_heads)
    if num_heads % num_kv_heads:
        raise ValueError(f"num_heads={num_heads} is not a multiple of num_kv_heads={num_kv_heads}")
    if head_dim is None and dim % num_heads:
        raise ValueError(f"dim={dim} is not a multiple of num_heads={num_heads}; or pass head_dim")
    head_dim = positive_int("head_dim", dim // num_heads if head_dim is None else head_dim)
    return Heads(num_heads, num_kv_heads, head_dim)


def indices(name: str, value: torch.Tensor, size_name: str, size: int) -> None:
    """Refuse indices outside `range(size)`, which would otherwise match no rank's shard."""
    if value.numel() and not value.is_meta:
        low, high = (int(end) for end in torch.aminmax(value))
        if low < 0 or high >= size:
            raise ValueError(
                f"{name} holds {low if low < 0 else high}, but {size_name} is {size}; "
                f"pass values from 0 to {size - 1}"
            )
