"""Each row of the manual's tables of differences from TorchMetrics."""

import math
import re
from pathlib import Path

import pytest
import stand_ins
import torch
from torch import tensor as t
from twins import find, libraries
from twins.image import Pooled, images

from pentad.metrics import compat

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.xdist_group("integrations")]
BOX = {"boxes": t([[0.0, 0, 4, 4]]), "labels": t([1]), "scores": t([1.0])}
LETTERS = "".join(map(chr, range(200, 280)))
PAGE = Path(__file__).parents[4] / "docs" / "metrics" / "from-torchmetrics.md"
NAN, C = math.nan, "classification."
IMAGES = torch.ones(1, 1, 12, 12), torch.ones(1, 1, 12, 12)
SSIM = "image.StructuralSimilarityIndexMeasure"
SCORES = t([[0.7, 0.2, 0.1], [0.2, 0.7, 0.1]]), t([0, 1])

MAP, MISS = "detection.MeanAveragePrecision", BOX | {"labels": t([2])}
# A row's name: the class, its options, the batches, our value and theirs.
VALUES = {
    "logits": (C + "BinaryAUROC", {}, [(t([0.9]), t([0])), (t([1.5]), t([1]))], 1, 0),
    "large logits": (C + "BinaryAUROC", {}, [(t([20.0, 30.0]), t([0, 1]))], 1, 0.5),
    "rounding": ("MeanSquaredError", {}, [(t([300.0]).half(), t([0.0]).half())], 9e4, math.inf),
    "small variance": ("R2Score", {}, [(t([3e-3, 2e-3, 1e-3]), t([1e-3, 2e-3, 3e-3]))], -3, 1),
    "undefined value": (C + "BinaryAUROC", {}, [(t([0.2, 0.8]), t([1, 1]))], NAN, 0),
    "absent class": (C + "MulticlassAUROC", {"num_classes": 3}, [SCORES], 1, 2 / 3),
    "ignored class": (
        C + "MulticlassRecall",
        {"num_classes": 3, "ignore_index": 0},
        [(t([0, 1, 2]), t([1, 1, 2]))],
        0.75,
        0.5,
    ),
    "no positives": (
        C + "MultilabelAccuracy",
        {"num_labels": 2, "average": "weighted"},
        [(t([[0, 0]]), t([[0, 0]]))],
        1,
        0,
    ),
    "one class": (C + "BinaryMatthewsCorrCoef", {}, [(t([1, 1]), t([1, 1]))], 0, 1),
    "ends of a binned curve": (
        C + "BinaryAUROC",
        {"thresholds": [0.5]},
        [(t([0.2, 0.8]), t([0, 1]))],
        1,
        0,
    ),
    "zero vector": ("CosineSimilarity", {}, [(t([[0.0, 0.0]]), t([[1.0, 0.0]]))], 0, NAN),
    "negative scores": (
        "retrieval.RetrievalMRR",
        {},
        [(t([-1.0, -2.0]), t([1, 0]), t([0, 0]))],
        1,
        0,
    ),
    "ties": ("retrieval.RetrievalMRR", {}, [(t([0.5, 0.5]), t([1, 0]), t([0, 0]))], 0.75, 1),
    "disabled NaN check": (
        "MeanMetric",
        {"nan_strategy": "disable"},
        [(t([0.0, 4.0]), t([3.0, 1.0]))],
        1,
        2,
    ),
    "flat references": (
        "text.BLEUScore",
        {"n_gram": 1},
        [("a b", ["c d", "a b"])],
        1,
        0,
    ),
    "limits on detections": (MAP, {"max_detection_thresholds": [1, 2, 3]}, [([BOX], [BOX])], 1, -1),
    "image ids": (
        MAP,
        {},
        [([BOX, BOX], [MISS | {"image_id": 2}, BOX | {"image_id": 1}])],
        0.5,
        0.25,
    ),
    "class that an image lacks": (
        "segmentation.GeneralizedDiceScore",
        {"num_classes": 2, "input_format": "index"},
        [(t([[[0, 1]]]), t([[[0, 0]]]))],
        0.5,
        2 / 3,
    ),
    "floating masks": (
        "segmentation.MeanIoU",
        {},
        [(t([[[1.0, 0.0]]]), t([[[1.0, 1.0]]]))],
        0.5,
        1,
    ),
    "images that are not square": (
        "segmentation.HausdorffDistance",
        {"num_classes": 2, "input_format": "index"},
        [(t([[[0] * 4, [1, 0, 0, 0]]]), t([[[0] * 4, [0, 0, 0, 1]]]))],
        3,
        10**0.5,
    ),
    "empty prediction": ("text.TranslationEditRate", {}, [([""], [["a b"]])], 1, 0),
    "long strings": (
        "text.EditDistance",
        {},
        [(["a" * 30 + LETTERS], [LETTERS + "c" * 30])],
        60,
        110,
    ),
    "tied labels": (
        C + "MultilabelRankingLoss",
        {"num_labels": 2},
        [(t([[0.5, 0.5]]), t([[0, 1]]))],
        1,
        0,
    ),
    "ignored label": (
        C + "MultilabelCoverageError",
        {"num_labels": 2, "ignore_index": -1},
        [(t([[0.9, 0.1]]), t([[1, -1]]))],
        1,
        2,
    ),
    "stat scores by sample": (
        C + "MultilabelStatScores",
        {"num_labels": 2, "average": "weighted", "multidim_average": "samplewise"},
        [(torch.ones(2, 2, 1).long(),) * 2],
        1,
        0.5,
    ),
}
# A row's name: calls that work there, and raise here.
REFUSED = {
    "bad input": [
        (C + "BinaryAccuracy", {}, (t([NAN]), t([1]))),
        ("MeanMetric", {}, (1.0, -1.0)),
        ("segmentation.DiceScore", {"num_classes": 1}, (IMAGES[0] / 2, IMAGES[1])),
    ],
    "macro curves": [(C + "MulticlassROC", {"num_classes": 3, "average": "macro"}, SCORES)],
    "curve options": [
        (C + "BinaryROC", options, (t([0.2, 0.8]), t([0, 1])))
        for options in ({"thresholds": [0.7, 0.2]}, {"normalization": None})
    ],
    "SSIM's options": [
        (SSIM, {"data_range": 1.0} | options, IMAGES)
        for options in (
            {"return_full_image": True},
            {"return_contrast_sensitivity": True},
            {"sigma": (1.0, 1.5)},
        )
    ],
    "PSNR across a batch": [("image.PeakSignalNoiseRatio", {"data_range": 1.0, "dim": 0}, IMAGES)],
    "tokenizers": [("text.SacreBLEUScore", {"tokenize": "zh"}, (["a"], [["a"]]))],
    "custom sync": [("SumMetric", {"dist_sync_fn": print}, (1.0,))],
}
OTHERS = [
    "binned micro curves",
    "gradients",
    "resampling",
    "inner state",
    "setting an option",
    "plots",
    "COCO's extras",
    "direction",
    "feature extractors",
    "wrappers keep their batches",
    "an undefined epoch",
]


def value(library, path, options, batches):
    metric = find(library, path)(**options)
    for batch in batches:
        metric.update(*batch)
    found = metric.compute()
    return next(iter(found.values())) if isinstance(found, dict) else found


@pytest.fixture(autouse=True)
def absent_libraries(monkeypatch):
    stand_ins.install(monkeypatch)


@pytest.mark.parametrize("row", VALUES)
def test_a_value_differs_as_the_manual_says(row):
    *case, ours, theirs = VALUES[row]
    found = [value(library, *case).flatten()[0].item() for library in libraries()]
    assert found == pytest.approx([ours, theirs], nan_ok=True, rel=1e-5)


@pytest.mark.parametrize("row", REFUSED)
def test_what_is_not_supported_raises(row):
    ours, theirs = libraries()
    for path, options, batch in REFUSED[row]:
        value(theirs, path, options, [batch])
        with pytest.raises(ValueError):
            value(ours, path, options, [batch])


def test_binned_micro_curves():
    options = {"num_classes": 3, "average": "micro", "thresholds": 5}
    ours, theirs = libraries()
    expected = find(theirs, "functional.classification.multiclass_roc")(*SCORES, **options)
    torch.testing.assert_close(value(ours, C + "MulticlassROC", options, [SCORES]), expected)
    with pytest.raises(RuntimeError, match="size of tensor"):
        value(theirs, C + "MulticlassROC", options, [SCORES])


def test_gradients():
    ours, theirs = libraries()
    batch = torch.ones(2, requires_grad=True), torch.zeros(2)
    find(theirs, "MeanSquaredError")()(*batch).backward()
    mse = find(ours, "MeanSquaredError")
    for found in (
        mse()(*batch),
        (2 * mse())(*batch),
        find(ours, "MetricCollection")([mse()])(*batch)["MeanSquaredError"],
        find(ours, "functional.mean_squared_error")(*batch),
    ):
        with pytest.raises(RuntimeError, match="has no gradient"):
            (found + batch[0].sum()).backward()
    assert not find(ours, C + "BinaryAccuracy")()(*batch).requires_grad


def test_resampling():
    def repeats(library):
        batch = torch.linspace(0, 1, 50)
        first, second = (
            find(library, "BootStrapper")(find(library, "MeanMetric")())(batch) for _ in "12"
        )
        return bool(first["mean"] == second["mean"])

    assert list(map(repeats, libraries())) == [True, False]


@pytest.mark.parametrize("name", ["tp", "sync", "merge_state"])
def test_inner_state(name):
    assert [hasattr(find(library, C + "BinaryRecall")(), name) for library in libraries()] == [
        False,
        True,
    ]


def test_setting_an_option():
    ours, theirs = (find(library, C + "BinaryRecall")() for library in libraries())
    theirs.threshold = 0.3
    with pytest.raises(AttributeError, match="make a new BinaryRecall"):
        ours.threshold = 0.3


def test_plots():
    ax = pytest.importorskip("matplotlib.figure").Figure().subplots()
    library = libraries()[0]
    with pytest.raises(TypeError, match="has no plot"):
        find(library, "SumMetric")().plot()
    curve = find(library, "ROC")("binary")
    curve.update(t([0.2, 0.8]), t([0, 1]))
    assert curve.plot(ax=ax)[1].get_legend().texts[0].get_text() == "AUC = 1.000"


def test_cocos_extras():
    ours, theirs = (find(x, MAP)(extended_summary=True) for x in libraries())
    assert theirs([BOX], [BOX]).keys() - ours([BOX], [BOX]).keys() == {"ious"}
    assert not hasattr(ours, "tm_to_coco")


def test_directions():
    assert find(libraries()[0], C + "BinaryGroupStatRates").higher_is_better is None
    assert [find(x, C + "BinaryFairness").higher_is_better for x in libraries()] == [True, False]
    assert [find(x, "text.WordInfoPreserved").higher_is_better for x in libraries()] == [
        True,
        False,
    ]


def test_feature_extractors():
    ours, theirs = (find(x, "image.KernelInceptionDistance")(Pooled(), 2, 6) for x in libraries())
    for metric in (ours, theirs):
        metric.update(images()[0], True), metric.update(images()[0][:5], False)
    with pytest.raises(ValueError, match="subset_size"):
        theirs.compute()
    assert ours.clone().compute() == ours.compute()
    with pytest.raises(ValueError, match="Inception"):
        find(libraries()[0], "image.FrechetInceptionDistance")()


def test_wrappers_keep_their_batches():
    def total(library):
        metric = find(library, "MinMaxMetric")(find(library, "SumMetric")())
        metric(1.0), metric(2.0)
        return metric.compute()["raw"]

    assert list(map(total, libraries())) == [3, 2]
    for name, expected in (("CatMetric", [2, 3]), ("MaxMetric", 3)):
        recent = find(libraries()[0], "wrappers.Running")(find(libraries()[0], name)(), 2)
        recent(9.0), recent(2.0), recent(3.0)
        assert recent.compute().tolist() == expected


def test_an_undefined_epoch():
    def best(library):
        tracker = find(library, "MetricTracker")(find(library, "MeanSquaredError")())
        tracker.increment(), tracker.increment()
        tracker.update(t([1.0]), t([0.0]))
        return tracker.best_metric(return_step=True)[1]

    assert list(map(best, libraries())) == [1, 0]


@pytest.mark.skipif(not PAGE.exists(), reason="the manual is not beside the package")
def test_what_the_manual_lists_as_missing_is():
    section = PAGE.read_text().partition("## What is missing")[2].partition("\n## ")[0]
    names = re.findall(r"`([A-Z]\w+)`", section)
    assert names and not [name for name in names if hasattr(compat, name)]


@pytest.mark.skipif(not PAGE.exists(), reason="the manual is not beside the package")
def test_the_manual_has_these_rows_and_no_others():
    tables = PAGE.read_text().partition("## Differences")[2].partition("\n## ")[0]
    assert re.findall(r"^\|[^|*]*\*\*(.+?)\*\*", tables, re.MULTILINE) == [
        *VALUES,
        *REFUSED,
        *OTHERS,
    ]
