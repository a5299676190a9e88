"""A lookup's tensors, checked, as flat arrays on the host."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch

from .._core.c_interface import Array


class Ids(NamedTuple):
    """Bag b is `keys[splits[b]:splits[b + 1]]`. `times` is a scalar, or has one for each key."""

    keys: Array
    device: torch.device
    splits: Array | None = None
    weights: torch.Tensor | None = None
    times: Array | None = None

    def without(self, padding: tuple[int, ...]) -> Ids:
        """The same bags, less their padding."""
        if not padding or self.splits is None:
            return self
        kept = ~np.isin(self.keys, padding)
        splits = np.concatenate([[0], np.cumsum(kept)])[self.splits]
        weights = None if self.weights is None else self.weights[torch.from_numpy(kept)]
        times = self.times[kept] if self.times is not None and self.times.ndim else self.times
        return Ids(self.keys[kept], self.device, splits, weights, times)


def as_tensor(name: str, value: Any) -> torch.Tensor:
    if torch.is_tensor(value):
        return value
    try:
        array = np.array(value)
        return torch.from_numpy(array if array.size else array.astype(np.int64))
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} is a {type(value).__name__}, and must be a tensor of numbers"
        ) from None


def integers(name: str, value: Any) -> Array:
    """As int64 in one piece, of the same shape. A uint64 stands for the int64 with its bits."""
    tensor = as_tensor(name, value)
    if torch.compiler.is_exporting():
        raise RuntimeError(
            "a table cannot be exported, since its rows are no tensor: look the rows up first, "
            "and export the part of the model that takes them"
        )
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(f"{name} has the layout {tensor.layout}, and must be dense or jagged")
    if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
        raise TypeError(
            f"{name} has the dtype {tensor.dtype}, and must be an integer one: floats round large "
            "numbers together. Keep them as torch.int64 from the start"
        )
    return np.asarray(tensor.cpu().numpy(), np.int64, order="C")


def is_jagged(value: Any) -> bool:
    return torch.is_tensor(value) and value.layout == torch.jagged


def jagged_parts(name: str, value: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Its values and offsets."""
    value = value.contiguous()
    if value.dim() != 2:
        raise ValueError(f"{name} is jagged with {value.dim()} dimensions, and must have 2")
    return value.values(), value.offsets()


def read_splits(shape: tuple[int, ...], offsets: Any, include_last_offset: bool) -> Array:
    """Where each bag starts, and where the last ends, by `nn.EmbeddingBag`'s rules."""
    if len(shape) == 2 and offsets is None:
        return np.arange(shape[0] + 1) * shape[1]
    if len(shape) != 1 or offsets is None:
        raise ValueError(
            f"input has the shape {shape} and offsets is {'not ' * (offsets is None)}given. Give "
            "ids of the shape (bags, length) alone, or flat ones with offsets"
        )
    starts = integers("offsets", offsets)
    if starts.ndim != 1:
        raise ValueError(f"offsets has the shape {starts.shape}, and must be flat")
    splits = starts.copy() if include_last_offset else np.append(starts, shape[0])
    if not len(splits) or splits[0] or splits[-1] != shape[0] or (np.diff(splits) < 0).any():
        end = "end at" if include_last_offset else "stay within"
        raise ValueError(f"offsets={starts} must start at 0, never fall, and {end} {shape[0]}")
    return splits


def read_times(timestamp: Any, shape: tuple[int, ...], splits: Array | None) -> Array | None:
    """One time for all ids, or else one for each, given those of ids, examples or bags."""
    if timestamp is None:
        return None
    times = integers("timestamp", timestamp.values() if is_jagged(timestamp) else timestamp)
    if times.ndim == 0:
        return times
    if times.shape != shape:
        if splits is not None and times.shape == (len(splits) - 1,):
            return np.repeat(times, np.diff(splits))
        if times.shape == shape[: times.ndim]:
            times = times.reshape(times.shape + (1,) * (len(shape) - times.ndim))
    try:
        return np.broadcast_to(times, shape).flatten()
    except ValueError:
        raise ValueError(
            f"timestamp has the shape {times.shape}, which does not broadcast to input's {shape}"
        ) from None


def read_weights(weights: Any, shape: tuple[int, ...]) -> torch.Tensor | None:
    if weights is None:
        return None
    name = "per_sample_weights"
    tensor = jagged_parts(name, weights)[0] if is_jagged(weights) else as_tensor(name, weights)
    if tensor.shape != shape:
        raise ValueError(f"{name} has the shape {tuple(tensor.shape)}, but input has {shape}")
    return tensor.reshape(-1).float()
