"""Mean average precision, beyond what the registry holds it to."""

import data
import numpy as np
import pytest
import torch
from oracles import detection
from registry import assert_same

import pentad.metrics as pm
from pentad.metrics import compat
from pentad.metrics.functional import mean_average_precision

pytestmark = pytest.mark.filterwarnings("ignore")
BOX = {"boxes": [[0, 0, 4, 4]], "labels": [1], "scores": [1.0]}


def drawn(size, **options):
    return data.detections(**options)(np.random.default_rng(0), size)


@pytest.mark.parametrize("thresholds", [np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 21)])
def test_crowded_images_give_pycocotools_curves_in_any_order(thresholds):
    batch, limits = drawn(20, ids=True, most=25), [2, 5, 9]
    run, _ = detection.evaluation(*batch.values(), iouThrs=thresholds, maxDets=limits)
    metric = pm.MeanAveragePrecision(
        iou_thresholds=thresholds, max_detection_thresholds=limits, extended_summary=True
    )
    for rows in np.array_split(np.random.default_rng(1).permutation(20), 7):
        metric.update(**data.take(batch, rows))
    found = metric.double().value()
    for key in ("precision", "recall", "scores"):
        assert_same(found[key], run.eval[key])


@pytest.mark.parametrize("weight", [1, 0.25, 0.1, 1 / 3])
@pytest.mark.parametrize("hits, levels", [(3, 31), (7, 70)])
def test_equal_weights_reach_the_recall_levels_that_pycocotools_does(weight, hits, levels):
    """Its level 0.7 is a little above 7/10."""
    preds = [BOX] * hits + [{"boxes": [], "labels": [], "scores": []}] * (10 - hits)
    weights = torch.full((10,), weight, dtype=torch.float64)
    found = mean_average_precision(preds, [BOX] * 10, weight=weights)
    assert float(found["map"]) == pytest.approx(levels / 101)


def test_tied_scores_without_image_ids_do_not_depend_on_the_order():
    batch = drawn(30)
    assert_same(
        mean_average_precision(**data.take(batch, range(29, -1, -1))),
        mean_average_precision(**batch),
    )


def test_box_formats_containers_and_dtypes_agree():
    batch = drawn(9)
    for box_format, matrix, convert in (
        ("xywh", [[1, 0], [-1, 1]], lambda x: torch.tensor(x).bfloat16().requires_grad_()),
        ("cxcywh", [[0.5, 0.5], [-1, 1]], np.ndarray.tolist),
    ):
        change = np.kron(matrix, np.eye(2)).T
        sides = [
            [x | {"boxes": convert(x["boxes"] @ change)} for x in side] for side in batch.values()
        ]
        assert_same(mean_average_precision(*sides, box_format), mean_average_precision(**batch))


@pytest.mark.parametrize("empty", [{}, {k: torch.tensor([]) for k in (*BOX, "masks")}])
@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_images_with_nothing_in_them_count(empty, kind):
    one = BOX | {"masks": torch.ones(1, 1, 3, 3)}
    assert mean_average_precision([one, empty], [one, one], iou_type=kind)["mar_1"] == 0.5
    assert (
        mean_average_precision([one | {"scores": [2]}, one], [empty, one], iou_type=kind)["map"]
        == 0.5
    )
    assert mean_average_precision([empty], [empty], iou_type=kind)["map"] == -1


def test_an_update_keeps_48_bytes_a_detection_and_no_mask():
    metric, image = pm.MeanAveragePrecision(iou_type="segm"), BOX | {"masks": torch.ones(1, 99, 99)}
    metric.update([image] * 10, [image] * 10)
    leaves = torch.utils._pytree.tree_leaves(metric.running_total())
    assert sum(x.nbytes for x in leaves if isinstance(x, torch.Tensor)) == 10 * 48 + 40


def test_an_interval_leaves_out_the_resamples_that_lack_a_class():
    images = [BOX, BOX | {"labels": [2], "boxes": [[0, 0, 99, 99]]}]
    found = pm.Bootstrap(pm.MeanAveragePrecision(class_metrics=True), 20)(images, images)
    assert found["map_per_class"]["lower"].tolist() == [1, 1]
    assert (found["map_large"]["lower"], found["map_medium"]["lower"]) == (1, -1)


@pytest.mark.parametrize(
    ("preds", "target", "cause"),
    [
        ({"boxes": [], "labels": []}, BOX, "has no 'scores'"),
        (BOX | {"scores": [1, 2]}, BOX, r"has shape \(2,\)"),
        (BOX | {"scores": [np.nan]}, BOX, "NaN"),
        (BOX | {"labels": [0.5]}, BOX, "fraction"),
        (BOX, BOX | {"boxes": [[5, 5, 2, 2]]}, "box_format"),
        (BOX | {"masks": [[[0.7]]]}, BOX | {"masks": [[[1]]]}, "masks > 0.5"),
        (BOX | {"masks": [[[1, 1]]]}, BOX | {"masks": [[[1]]]}, "resize"),
    ],
)
def test_bad_input_names_its_cause(preds, target, cause):
    with pytest.raises(ValueError, match=cause):
        mean_average_precision([preds], [target], iou_type="segm" if "masks" in preds else "bbox")


def test_compats_functions_pair_two_sets_of_boxes():
    a, b = torch.tensor([[[0, 0, 4, 4], [1, 1, 9, 5]], [[2, 0, 6, 3], [7, 7, 8, 9]]]).double()
    expected = np.array([[detection.overlap("giou", x, y) for y in b.tolist()] for x in a.tolist()])
    function = compat.functional.generalized_intersection_over_union
    assert_same(function(a, b, aggregate=False), expected)
    assert_same(function(a, b, 0, 5), np.where(expected < 0, 5, expected).diagonal().mean())
