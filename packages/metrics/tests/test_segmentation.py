"""The segmentation metrics on smooth volumes beside MONAI, and on masks as people have them."""

import math

import pytest
import torch
import torch.nn.functional as F
from optional import monai
from registry import assert_same

import pentad.metrics as pm
from pentad.metrics import functional

pytestmark = pytest.mark.filterwarnings("ignore")
EACH = {"per_class": True, "per_image": True, "spacing": [3.0, 0.7, 1.1]}


def volumes():
    torch.manual_seed(0)
    smooth = F.interpolate(torch.randn(4, 3, 3, 4, 3), (11, 24, 17), mode="trilinear")
    return F.one_hot(smooth.argmax(1), 3).movedim(-1, 1).float().chunk(2)


@pytest.mark.parametrize("percentile", [None, 95])
def test_the_hausdorff_distance_is_monais(percentile):
    expected = monai.compute_hausdorff_distance(
        *volumes(), percentile=percentile, spacing=EACH["spacing"]
    )
    assert_same(
        functional.hausdorff_distance(*volumes(), percentile=percentile, **EACH), expected, 1e-5
    )


@pytest.mark.parametrize("directed", [False, True])
def test_the_surface_distance_is_monais(directed):
    expected = monai.compute_average_surface_distance(
        *volumes(), symmetric=not directed, spacing=EACH["spacing"]
    )
    assert_same(
        functional.average_surface_distance(*volumes(), directed=directed, **EACH), expected, 1e-5
    )


def test_generalized_dice_is_monais_with_absent_classes_too():
    preds, target = volumes()
    target[0, 1] = 0
    expected = monai.compute_generalized_dice(preds, target, sum_over_classes=True)
    assert_same(
        functional.generalized_dice_score(preds, target, per_image=True), expected[:, 0], 1e-6
    )


def test_every_layout_and_dtype_of_the_masks_gives_one_value():
    preds, target = volumes()
    expected, numbers = functional.mean_iou(preds, target), target.argmax(1, keepdim=True)
    for given, true, layout in (
        (preds.bool(), target.byte(), "one-hot"),
        (5 * preds - 2, numbers.float(), "mixed"),
        (preds.argmax(1).byte(), numbers, "index"),
    ):
        assert functional.mean_iou(given, true, 3, input_format=layout) == expected


def test_a_missed_class_is_infinitely_far():
    assert (
        functional.hausdorff_distance([[[0, 0]]], [[[0, 1]]], 2, input_format="index") == math.inf
    )


@pytest.mark.parametrize(
    ("preds", "cause"),
    [
        ([[[0.3, 0.8]]], "threshold"),
        ([[[0, 2]]], "input_format='index'"),
        ([[0, 1]], "'mixed' one of each"),
    ],
)
def test_bad_masks_name_their_cause(preds, cause):
    with pytest.raises(ValueError, match=cause):
        functional.mean_iou(preds, [[[0, 1]]])


def test_binary_masks_without_a_class_axis_are_refused():
    with pytest.raises(ValueError, match=r"mask\[:, None\]"):
        pm.MeanDice()(torch.ones(2, 8, 8), torch.ones(2, 8, 8))
