"""What earlier releases saved keeps opening.

`pickles-0.1.0.xz` was written by release 0.1.0. For each metric it holds a pickle taken in
mid-epoch, that release's value then, a further batch, and its value after that batch.
"""

import inspect
import io
import lzma
import operator
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from registry import assert_same

import pentad.metrics as pm

pytestmark = pytest.mark.filterwarnings("ignore")
SAMPLES = Path(__file__).with_name("samples")
RELEASE = pickle.loads(lzma.decompress((SAMPLES / "pickles-0.1.0.xz").read_bytes()))


def load(name):
    return torch.load(io.BytesIO(RELEASE[name]), weights_only=False)


@pytest.mark.parametrize("name", RELEASE["metrics"])
def test_a_released_pickle_opens_with_its_total_and_goes_on(name, device):
    sample = RELEASE["metrics"][name]
    if sample["needs"]:
        pytest.importorskip(sample["needs"])
    metric = pickle.loads(sample["pickle"]).to(device)
    assert_same(metric.value(), sample["before"])
    metric = pickle.loads(pickle.dumps(metric))
    metric.update(**sample["batch"])
    assert_same(metric.aggregated, sample["after"])


def test_a_released_pickle_has_its_options_as_attributes():
    recovered = 0
    for sample in RELEASE["metrics"].values():
        metric = None if sample["needs"] else pickle.loads(sample["pickle"])
        if hasattr(metric, "_key") and not isinstance(metric, pm.SklearnMetric):
            options = {name: getattr(metric, name) for name in metric._option_defaults}
            rebuilt = type(metric)(**options)
            assert rebuilt._signature() == metric._signature()
            rebuilt.load_running_total(metric.running_total())
            assert_same(rebuilt.double().value(), metric.double().value())
            recovered += 1
    assert recovered > 80


def test_a_released_histogram_of_raw_logits_opens_with_a_warning_and_is_never_mixed():
    def new():
        return pm.AUROC("multiclass", 4, average="weighted", exact=False, scores="logits")

    name = "AUROC-multiclass-logits-weighted-False"
    with pytest.warns(UserWarning, match="raw logits"):
        old = pickle.loads(RELEASE["metrics"][name]["pickle"])
    resumed, fresh, batch = new(), new(), RELEASE["metrics"][name]["batch"]
    with pytest.warns(UserWarning, match="raw logits"):
        resumed.load_running_total(old.running_total())
    resumed.update(**batch), fresh.update(**batch)
    assert_same(resumed.value(), RELEASE["metrics"][name]["after"], 1e-6)
    with pytest.raises(ValueError, match="cannot be merged"):
        new().load_running_total(old.running_total(), fresh.running_total())
    resumed.reset()
    assert resumed(**batch) == fresh.value()


def test_every_released_class_and_function_unpickles_as_todays():
    for name, saved in RELEASE["names"].items():
        assert pickle.loads(saved) is operator.attrgetter(name)(pm)


def test_the_samples_hold_every_released_metric():
    released = [getattr(pm, name) for name in RELEASE["names"] if "." not in name]
    metrics = [c for c in released if inspect.isclass(c) and issubclass(c, pm.Metric)]
    saved = b"".join(sample["pickle"] for sample in RELEASE["metrics"].values())
    concrete = [cls.__name__ for cls in metrics if not inspect.isabstract(cls)]
    assert len(concrete) == 52
    assert [name for name in concrete if name.encode() not in saved] == []


def test_a_released_model_opens_with_its_collection_and_dtype():
    metrics = load("model")["metrics"]
    assert metrics.dtype == torch.float16
    assert metrics.value() == pytest.approx({"accuracy": 2 / 3, "f1_score": 2 / 3, "auroc": 0.75})
    metrics.update([0.875], [1])
    assert metrics["accuracy"].value() == 0.75


def test_released_lightning_adapters_open():
    pytest.importorskip("torchmetrics")
    logged = load("lightning")
    logged["one"].update(3)
    logged["all"].update([0.875], [1])
    assert (logged["one"].compute(), logged["all"]["accuracy"].compute()) == (5, 0.75)


def test_a_released_sampler_and_a_kept_all_gather_open():
    assert list(pickle.loads(RELEASE["sampler"])) == [1, 4]
    assert pickle.loads(RELEASE["all_gathered"]) == [1, 2]


def test_a_released_pickle_still_asks_for_the_process_group_that_it_lost(monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    with pytest.raises(RuntimeError, match="reduce_group again"):
        pickle.loads(RELEASE["had_a_group"]).value()


def test_a_released_pickle_opens_before_the_package_is_imported_and_loads_no_optional_library():
    optional = {"matplotlib", "sklearn", "scipy", "torchmetrics", "transformers"}
    code = (
        "import pickle, sys; pickle.load(sys.stdin.buffer).value();"
        f"print(sorted({optional} & set(sys.modules)))"
    )
    saved = RELEASE["metrics"]["MetricCollection"]["pickle"]
    assert subprocess.check_output([sys.executable, "-c", code], input=saved).strip() == b"[]"


def saved_metrics():
    return pm.MetricCollection(
        [pm.F1Score("binary"), pm.AUROC("binary"), pm.R2Score(), pm.LogLoss("binary")]
    )


def test_a_saved_total_of_format_1_opens():
    """It holds the scores 0.25, 0.75 and 0.5 for the targets 0, 1 and 1."""
    metrics = saved_metrics()
    metrics.load_running_total(torch.load(SAMPLES / "total-v1.pt", weights_only=True))
    metrics.update([0.75], [0])
    loss = -np.log([0.75, 0.75, 0.5, 0.25]).mean()
    expected = {"f1_score": 0.5, "auroc": 0.625, "r2_score": 0.0625, "log_loss": loss}
    assert {name: x.item() for name, x in metrics.value().items()} == pytest.approx(expected)


def test_a_total_of_another_metric_or_a_newer_format_is_refused():
    total = pm.Accuracy("multiclass", 3).running_total()
    with pytest.raises(ValueError, match=r"multiclass, 3.*multiclass, 4"):
        pm.Accuracy("multiclass", 4).load_running_total(total)
    with pytest.raises(ValueError, match="format 2"):
        pm.Accuracy("multiclass", 3).load_running_total(total | {"format": 2})
