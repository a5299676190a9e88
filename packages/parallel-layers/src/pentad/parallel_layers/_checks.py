"""Checks of arguments, with messages that name the argument and what was given."""

import numbers
from collections.abc import Sequence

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


def probability(name: str, value: object) -> float:
    """Return `value` as a float from 0 to 1."""
    number = real(name, value)
    if not 0 <= number <= 1:
        raise ValueError(f"{name}={value} is out of range; pass a number from 0 to 1")
    return number


def one_of(name: str, value: object, choices: Sequence[object]) -> None:
    """Refuse a value that is not among `choices`."""
    if value not in choices:
        raise ValueError(f"{name}={value!r} is unknown; use one of {list(choices)}")


def tensor(name: str, value: object) -> None:
    """Refuse anything but a tensor."""
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}; pass a torch.Tensor")


def features(x: torch.Tensor, name: str, size: int) -> None:
    """Refuse an input whose last dimension is not the layer's."""
    tensor("the input", x)
    if x.ndim == 0 or x.shape[-1] != size:
        raise ValueError(
            f"the input has shape {list(x.shape)}, but {name}={size}; pass a tensor of shape "
            f"[..., {size}] that is whole on every rank, or a DTensor"
        )


def indices(name: str, value: torch.Tensor, size_name: str, size: int) -> None:
    """Refuse indices outside `range(size)`, which would otherwise match no rank's shard."""
    if value.numel() and not value.is_meta:
        low, high = (int(end) for end in torch.aminmax(value))
        if low < 0 or high >= size:
            raise ValueError(
                f"{name} holds {low if low < 0 else high}, but {size_name}={size}; "
                f"pass values from 0 to {size - 1}"
            )
