"""Every metric with its data and its oracle. An entry here is tested by all the invariants."""

import numpy as np
import torch

from registry import (  # noqa: F401
    aggregation,
    audio,
    classification,
    clustering,
    detection,
    image,
    regression,
    retrieval,
    segmentation,
    text,
)
from registry.case import CASES as CASES


def tensors(batch, device="cpu"):
    return {
        k: x if isinstance(x, list) else torch.tensor(x, device=device) for k, x in batch.items()
    }


FRACTIONS = [0.25, 1, 1.5, 3]


def draw(case, seed, size=12, weights=None):
    rng = np.random.default_rng(seed)
    batch = case.draw(rng, size)
    if weights:
        batch["weight"] = case.weights(rng, batch, weights)
    return rng, batch


def total(case, *batches, device="cpu"):
    metric = case.build().to(device)
    for batch in batches:
        metric.update(**tensors(batch, device))
    return metric.value()


def assert_same(got, expected, tolerance=1e-10):
    if isinstance(got, dict):
        assert list(got) == list(expected)
        got, expected = list(got.values()), list(expected.values())
    if isinstance(got, (tuple, list)):
        for mine, theirs in zip(got, expected, strict=True):
            assert_same(mine, theirs, tolerance)
        return
    expected = (
        expected.cpu().numpy() if isinstance(expected, torch.Tensor) else np.asarray(expected)
    )
    assert got.shape == expected.shape
    np.testing.assert_allclose(got.cpu().numpy(), expected, rtol=tolerance, atol=tolerance)
