"""Checks a batch of images, each a dict of its objects, and joins them into flat arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import Tensor

from pentad.metrics._core import _inputs, _pytree
from pentad.metrics._core._inputs import Data
from pentad.metrics._statistics import _sparse

Images = Sequence[Mapping[str, Any]]
BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
BOX_FORMATS = "xyxy", "xywh", "cxcywh"


def _array(name: str, value: Any) -> Any:
    return _pytree.to_array(value if isinstance(value, Tensor) else _inputs.tensor(name, value))


class Instances:
    """The objects of several images, one image after another.

    Attributes:
        sizes: the number of objects in each image.
        image, labels: each object's image and class.
    """

    def __init__(self, side: str, images: Images, validate: bool) -> None:
        self._side, self._images, self._validate = side, images, validate
        labels = [x.reshape(-1) for x in self._each("labels")]
        self.sizes = [len(x) for x in labels]
        self.image = np.repeat(np.arange(len(images)), self.sizes)
        # An empty tensor is often floating, and would round the ids of the others.
        joined = np.concatenate([x for x in labels if len(x)] or [self.image])
        if (
            joined.dtype.kind == "f"
            and not (np.isfinite(joined) & (joined == joined.round())).all()
        ):
            raise ValueError(f"the labels of {side} hold a fraction or NaN")
        self.labels = joined.astype(np.int64)

    def _each(self, key: str, is_optional: bool = False) -> list[Any]:
        found = []
        for index, image in enumerate(self._images):
            if not isinstance(image, Mapping):
                raise TypeError(
                    f"{self._side} must hold a dict an image, not {type(image).__name__}"
                )
            if key in image:
                found.append(_array(key, image[key]))
            elif image and not is_optional:
                raise ValueError(f"{self._side}[{index}] has no {key!r}, only {list(image)}")
            else:
                found.append(np.zeros(self.sizes[index] if image else 0))
        return found

    def _refuse_shape(self, key: str, index: int, given: Any, *row: Any) -> None:
        raise ValueError(
            f"{self._side}[{index}][{key!r}] has shape {given.shape}, but its labels need "
            f"({', '.join(map(str, (self.sizes[index], *row)))})"
        )

    def column(self, key: str, *row: int, is_optional: bool = False) -> Any:
        """A float64 value, or a row of them, for each object. An optional one is 0 by default."""
        found, width = self._each(key, is_optional), math.prod(row)
        for index, (given, size) in enumerate(zip(found, self.sizes, strict=True)):
            if given.size != size * width or (row and size and given.shape[-1] != width):
                self._refuse_shape(key, index, given, *row)
        joined = np.concatenate(found, None, dtype=np.float64).reshape(-1, *row)
        if self._validate and not np.isfinite(joined).all():
            raise ValueError(f"the {key} of {self._side} hold NaN or an infinity")
        return joined

    def boxes(self, box_format: str) -> Any:
        """`[4, n]`: left, top, width and height."""
        boxes = np.ascontiguousarray(self.column("boxes", 4).T)
        if box_format == "xyxy":
            boxes[2:] -= boxes[:2]
        elif box_format == "cxcywh":
            boxes[:2] -= boxes[2:] / 2
        # An untrained model may predict such a box, which then overlaps nothing.
        if self._validate and self._side == "target" and (boxes[2:] < 0).any():
            raise ValueError(
                f"target has a box of negative width or height: is box_format={box_format!r} right?"
            )
        return boxes

    def masks(self) -> Iterator[Any]:
        """Each image's masks, `[n, H, W]`."""
        for index, (masks, size) in enumerate(zip(self._each("masks"), self.sizes, strict=True)):
            if masks.ndim == 4 and masks.shape[1] == 1:
                masks = masks[:, 0]
            if not (size or masks.size):
                masks = np.zeros((0, 0, 0), bool)
            if masks.ndim != 3 or len(masks) != size:
                self._refuse_shape("masks", index, masks, "H", "W")
            if self._validate and masks.dtype.kind == "f" and ((masks != 0) & (masks != 1)).any():
                raise ValueError(f"the masks of {self._side} are soft: pass masks > 0.5")
            yield masks if masks.dtype == bool else masks != 0


class ImageBatch(NamedTuple):
    preds: Instances
    target: Instances
    #: For each image.
    weight: Any
    #: Each image's `image_id`, or None.
    ids: list[Any]


def image_batch(
    preds: Images, target: Images, weight: Data | None, validate: bool
) -> ImageBatch | None:
    """The images that are not masked, or None if there is none."""
    for name, images in (("preds", preds), ("target", target)):
        if isinstance(images, Mapping):
            raise TypeError(f"{name} must be a list with a dict for each image, not one dict")
    if len(preds) != len(target):
        raise ValueError(f"preds has {len(preds)} images, but target has {len(target)}")
    weights = _inputs.weights(weight, (len(preds),), None, validate)
    shares = None if weights is None else _pytree.to_array(weights)
    if shares is not None:
        preds, target = (list(itertools.compress(x, shares)) for x in (preds, target))
        shares = shares[shares != 0]
    if not len(preds):
        return None
    given, true = Instances("preds", preds, validate), Instances("target", target, validate)
    ids = [b.get("image_id", a.get("image_id")) for a, b in zip(preds, target, strict=True)]
    return ImageBatch(given, true, shares, ids)


def pairs(groups: Any, others: Any) -> tuple[Any, Any]:
    """The indexes of all pairs with equal groups, ordered by the first and then the second."""
    order = np.argsort(others, kind="stable")
    starts, ends = (np.searchsorted(others[order], groups, side) for side in ("left", "right"))
    sizes = ends - starts
    first = np.repeat(np.arange(len(groups)), sizes)
    return first, order[np.arange(len(first)) + (ends - np.cumsum(sizes))[first]]


def groups(batch: ImageBatch, by_class: bool) -> tuple[Any, Any]:
    """For predicted and for true objects, a number that those which may be matched share."""
    sides = batch.preds, batch.target
    if not by_class:
        return batch.preds.image, batch.target.image
    coded = _sparse.codes(np.concatenate([(x.image, x.labels) for x in sides], 1).T)
    return coded[: len(batch.preds.image)], coded[len(batch.preds.image) :]
