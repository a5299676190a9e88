"""Checks and aligns a batch. Checks of values cost a device-to-host sync; others do not."""

from __future__ import annotations

import hashlib
import math
import numbers
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pentad.metrics._core import _pytree

Data: TypeAlias = Tensor | ArrayLike
Scores = Literal["probs", "logits", "auto"]


class Batch(NamedTuple):
    """Checked arguments. Masked samples hold zeros."""

    preds: Tensor
    target: Tensor
    weight: Tensor | None


def tensor(
    name: str, value: Any, beside: Tensor | None = None, keeps_narrow: bool = False
) -> Tensor:
    """A detached tensor, on the device of `beside`. Large masks are best kept narrow."""
    if not isinstance(value, Tensor):
        value = _from_sequence(name, value)
    found: Tensor = value.detach() if value.requires_grad else value
    if found.dtype not in _NATIVE and not (
        keeps_narrow and found.dtype in (torch.bool, torch.uint8)
    ):
        if found.is_complex():
            raise TypeError(f"{name} must hold real numbers, not {found.dtype}")
        found = found.to(torch.float32 if found.is_floating_point() else torch.int64)
    if beside is not None and not (found.is_cpu and beside.is_cpu):
        return found.to(beside.device)
    return found


_NATIVE = frozenset((torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64))


def _from_sequence(name: str, value: Any) -> Tensor:
    try:
        array = np.asarray(_pytree.map_leaves(_array_of_tensor, value))
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: {error}") from None
    converted = _pytree.to_tensor(array)
    if not isinstance(converted, Tensor):
        given = type(value).__name__ + (f" of {array.dtype}" if array.ndim else "")
        raise TypeError(f"{name} must be a tensor, an array or a list of numbers, not {given}")
    return converted


def _array_of_tensor(value: Any) -> Any:
    return _pytree.to_array(value) if isinstance(value, Tensor) else value


def pair(preds: Data, target: Data) -> tuple[Tensor, Tensor]:
    """Two tensors of one shape."""
    preds = tensor("preds", preds)
    target = tensor("target", target, preds)
    if preds.shape != target.shape:
        preds, target = aligned(preds, target)
        same_shape("preds", preds, target)
    return preds, target


def aligned(a: Tensor, b: Tensor, keeps_axis: bool = False) -> tuple[Tensor, Tensor]:
    """Both in one shape, if they differ as `squeezed` allows, or each is one number."""
    if a.numel() == b.numel() == 1:
        shape = (1,) * max(min(a.dim(), b.dim()), 2 * keeps_axis)
        return a.reshape(shape), b.reshape(shape)
    x, y = squeezed(a, b.shape), squeezed(b, a.shape)
    if keeps_axis and x.shape == y.shape and x.dim() == 1:
        return x[:, None], y[:, None]
    return x, y


def squeezed(values: Tensor, shape: Sequence[int]) -> Tensor:
    """`values` without its last or its second axis, if that has length 1 and the rest is `shape`.

    So a column `(N, 1)` stands beside `(N,)`, and one channel `(N, 1, H, W)` beside `(N, H, W)`.
    """
    if values.dim() == len(shape) + 1:
        for axis in (-1, min(1, len(shape))):
            if (found := values.squeeze(axis)).shape == tuple(shape):
                return found
    return values


def strings(value: Any) -> Any:
    """`value` as an array of objects if it holds strings, and else None."""
    if (
        isinstance(value, Tensor)
        or getattr(getattr(value, "dtype", None), "kind", "O") not in "OUT"
    ):
        return None
    items = value if isinstance(value, (str, list, tuple)) else np.asarray(value).tolist()
    if any(isinstance(item, str) for item in _pytree.leaves(items)):
        return np.array(items, object)
    return None


#: The id of what is missing among strings: None, or pandas' NaN or NA.
MISSING = -(1 << 63)


def is_missing(label: Any) -> bool:
    return not isinstance(label, str) and not (isinstance(label, numbers.Real) and label == label)


def identifiers(name: str, value: Any, beside: Tensor | None = None) -> Tensor:
    """A tensor of ids. A string becomes its 64-bit hash, which is the same in every process."""
    if (texts := strings(value)) is not None:
        ids = {text: _identifier(text) for text in set(texts.flat)}
        value = np.array([ids[text] for text in texts.flat], np.int64).reshape(texts.shape)
    return tensor(name, value, beside)


def _identifier(label: Any) -> int:
    if is_missing(label):
        return MISSING
    if not isinstance(label, str) and label % 1 == 0:  # As in a batch that has no string.
        return int(label)
    return int.from_bytes(hashlib.blake2b(str(label).encode()).digest()[:8], signed=True)


def refuse_missing(name: str) -> NoReturn:
    raise ValueError(f"{name} holds None or NaN: fix it, or give those samples a weight of 0")


def real_pair(preds: Data, target: Data, weight: Data | None, validate: bool) -> Batch:
    """Two tensors of real numbers and their weights, all of one shape."""
    preds, target = pair(preds, target)
    if weight is None:
        return Batch(preds, target, None)
    weight = weights(weight, target.shape, preds, validate)
    return Batch(zero_masked(preds, weight), zero_masked(target, weight), weight)


def same_shape(name: str, given: Tensor, target: Tensor) -> None:
    if given.shape != target.shape:
        raise ValueError(
            f"{name} has shape {tuple(given.shape)}, but target has {tuple(target.shape)}: "
            "they must be equal"
        )


def weights(
    weight: Data | None, shape: Sequence[int], beside: Tensor | None, validate: bool
) -> Tensor | None:
    """A weight for each element of `shape`, from one per element, per row or for the batch."""
    if weight is None:
        return None
    given = squeezed(tensor("weight", weight, beside), shape)
    given = given if given.shape == tuple(shape) else squeezed(given, shape[:1])
    allowed = dict.fromkeys((tuple(shape), tuple(shape[:1]), ()))
    if tuple(given.shape) not in allowed:
        raise ValueError(
            f"weight has shape {tuple(given.shape)}, but must have {' or '.join(map(str, allowed))}"
        )
    if validate and given.numel():
        low, high = min_max("weight", given)
        if low < 0 or high == math.inf:
            raise ValueError(f"weight holds {low if low < 0 else high}: it must be finite and >= 0")
    given = given.double() if given.is_floating_point() else given
    return given.reshape((*given.shape, *[1] * (len(shape) - given.dim()))).expand(tuple(shape))


def check_counts(name: str, weight: Tensor) -> None:
    if weight.is_floating_point() and bool((weight % 1).any()):
        raise ValueError(f"{name} depends on the number of samples, so weights must be whole")


def ignoring(weight: Tensor | None, target: Tensor, ignore_index: int | None) -> Tensor | None:
    if ignore_index is None:
        return weight
    counted = (target.double() if target.is_floating_point() else target) != ignore_index
    return counted.long() if weight is None else weight * counted


def zero_masked(values: Tensor, weight: Tensor | None) -> Tensor:
    """Zeros wherever the weight is zero, since masked samples may hold anything."""
    if weight is None:
        return values
    masked = weight == 0
    return values.masked_fill(masked[(..., *[None] * (values.dim() - masked.dim()))], 0)


def min_max(name: str, values: Tensor) -> tuple[float, float]:
    """The least and the greatest value. Refuses NaN."""
    least, most = torch.aminmax(values)
    low, high = least.item(), most.item()
    if math.isnan(low) or math.isnan(high):
        raise ValueError(f"{name} holds NaN: fix it, or give those samples a weight of 0")
    return low, high


def check_finite(**named: Tensor) -> None:
    for name, values in named.items():
        if not all(map(math.isfinite, min_max(name, values))):
            raise ValueError(f"{name} holds an infinity: fix it, or give it a weight of 0")


def refuse_squares(**named: Tensor) -> NoReturn:
    """Says why a sum of squares is not finite."""
    check_finite(**named)
    raise ValueError(f"the squares of {' or '.join(named)} overflow float64: scale them down")


def check_labels(name: str, labels: Tensor, classes: int) -> None:
    low, high = min_max(name, labels)
    if low < 0 or high >= classes:
        advice = ""
        if name == "target":
            advice = "; if it marks samples to leave out, pass ignore_index"
        if (low, classes) == (-1, 2) and high <= 1:
            advice += "; if the classes are -1 and 1, pass labels=[-1, 1], or compare with 0"
        raise ValueError(
            f"{name} holds the label {low if low < 0 else high}, but the labels are 0 to "
            f"{classes - 1}{advice}"
        )
    if labels.is_floating_point() and bool((labels != labels.floor()).any()):
        raise ValueError(f"{name} holds a fraction, but labels are whole numbers")


def whole(name: str, ids: Tensor) -> Tensor:
    """Ids of any dtype as int64."""
    found = ids.long()
    if ids.is_floating_point() and bool((found != ids).any()):
        raise ValueError(f"{name} holds a fraction or NaN, but ids are whole numbers")
    return found


def check_probabilities(preds: Tensor) -> None:
    low, high = min_max("preds", preds)
    if low < 0 or high > 1:
        raise ValueError(
            f"preds holds {low if low < 0 else high}, which is no probability: "
            'for logits, pass scores="logits"'
        )


def one_of(name: str, value: Any, *choices: Any) -> Any:
    if value not in choices:
        raise ValueError(f"{name}={value!r} is not one of {', '.join(map(repr, choices))}")
    return value


def integer(name: str, value: Any, least: float = -math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        bound = "" if least == -math.inf else f" of at least {least}"
        raise ValueError(f"{name}={value!r} must be an integer{bound}")
    return int(value)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{name}={value!r} must be a finite number above 0")
    return float(value)


def result_dtype(*given: Any) -> torch.dtype:
    """What a function returns: float64 if that is torch's default or the dtype of an input."""
    dtypes = [str(getattr(each, "dtype", "")) for each in given] + [str(torch.get_default_dtype())]
    return torch.float64 if any(name.endswith("float64") for name in dtypes) else torch.float32
