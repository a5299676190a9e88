"""`compat` beside the real TorchMetrics."""

import copy
import inspect
import pickle
import re

import pytest
import stand_ins
import torch
from twins import TWINS, assert_same, find, libraries
from twins.audio import gap, sources
from twins.clustering import two_by_two
from twins.image import GENERATIVE, Pooled, images

from pentad.metrics import compat
from pentad.metrics.compat._core._modules import ROOT
from pentad.metrics.compat._core._twin import function_name

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.xdist_group("integrations")]


@pytest.fixture(autouse=True)
def absent_libraries(monkeypatch):
    stand_ins.install(monkeypatch)


DOMAINS = sorted(
    x.__name__.removeprefix(f"{ROOT}.") for x in compat._DOMAINS if x is not compat.wrappers
)
CLASSES = [f"{domain}.{name}" for domain in DOMAINS for name in getattr(compat, domain).__all__]
FUNCTIONS = [
    f"functional.{domain}.{name}"
    for domain in DOMAINS
    for name in getattr(getattr(compat.functional, domain, None), "__all__", [])
]


def sample(twins):
    """By default, classification runs a case of each class and every third of the others."""
    kept = {id(twin) for twin in {twin.path: twin for twin in twins}.values()}
    for number, twin in enumerate(twins):
        is_deep = twin.path.startswith("classification") and number % 3 and id(twin) not in kept
        yield pytest.param(twin, marks=[pytest.mark.deep] if is_deep else [], id=str(twin))


@pytest.mark.parametrize("twin", list(sample(TWINS)))
def test_batches_give_what_torchmetrics_gives_for_all_the_data_at_once(twin):
    ours, theirs = (find(library, twin.path)(**twin.options) for library in libraries())
    assert type(ours).__name__ == type(theirs).__name__
    batch = twin.batch()
    theirs.update(*copy.deepcopy(batch))
    expected = theirs.compute()
    assert_same(ours(*batch), expected)
    ours.reset()
    ours.update(*(column[:5] for column in batch))
    ours = pickle.loads(pickle.dumps(ours))
    ours._native.load_running_total(ours._native.running_total())
    ours.update(*(column[5:] for column in batch))
    assert_same(ours.compute(), expected)

    cls, domain = find(ROOT, twin.path), twin.path.partition(".")[0]
    name = function_name(ours._row)
    name = name if cls is type(ours) else name.partition("_")[2]
    if name and twin.draw is not two_by_two:  # On which TorchMetrics' function raises.
        functions = [find(library, f"functional.{domain}.{name}") for library in libraries()]
        taken = inspect.signature(functions[1]).parameters
        options = {key: x for key, x in twin.options.items() if key in taken}
        batch = batch[:2] if domain == "retrieval" else batch
        assert_same(*(function(*batch, **options) for function in functions))


@pytest.mark.parametrize("path", GENERATIVE)
def test_distances_between_features_are_torchmetrics(path):
    def program(library):
        metric = find(library, path)(Pooled(), **GENERATIVE[path], reset_real_features=False)
        metric.update(real, real=True), metric.update(real, real=False)
        metric.reset()
        metric.update(fake[:5] * 2, False), metric.update(fake[5:], False)
        return metric.compute()

    real, fake = images()
    assert_same(*map(program, libraries()))


def test_the_best_permutation_is_torchmetrics():
    def program(library):
        functions = find(library, "functional.audio")
        scores, order = functions.permutation_invariant_training(preds, target, gap, power=2)
        return scores, order, functions.pit_permutate(preds, order)

    preds, target = sources()
    assert_same(*map(program, libraries()))


def test_every_class_is_compared():
    assert {twin.path for twin in TWINS} | set(GENERATIVE) | {
        f"aggregation.{name}" for name in ("RunningMean", "RunningSum", "CatMetric")
    } == set(CLASSES)


def described(function):
    found = inspect.signature(function).parameters.values()
    return [(p.name, p.default) for p in found if p.name not in ("self", "cls", "kwargs")]


@pytest.mark.parametrize("path", CLASSES + FUNCTIONS)
def test_signatures_defaults_and_module_paths_are_torchmetrics(path):
    ours, theirs = (find(library, path) for library in libraries())
    home = theirs.__module__.removeprefix("torchmetrics.")
    assert find(ROOT, f"{home}.{theirs.__name__}") is ours
    if inspect.isclass(ours):
        assert getattr(compat, ours.__name__) is compat.image.TOP_LEVEL.get(ours.__name__, ours)
        method = "__init__" if issubclass(ours, compat.Metric) else "__new__"
        if (
            method == "__init__"
            and theirs.higher_is_better is not None
            and not re.search("Preserved|Fairness|GroupStat", path)
        ):
            assert ours.higher_is_better == theirs.higher_is_better
        ours, theirs = getattr(ours, method), getattr(theirs, method)
    mine, expected = described(ours), described(theirs)
    # Some of its classes take this last one through **kwargs.
    assert mine in (expected, [*expected, ("zero_division", 0)])


def test_the_functions_of_fairness_are_torchmetrics():
    def program(library):
        preds, target, groups = batch
        functions = find(library, "functional.classification")
        return [
            functions.binary_fairness(preds, target, groups),
            functions.demographic_parity(preds, groups),
            functions.equal_opportunity(preds, target, groups, 0.3),
        ]

    batch = next(twin for twin in TWINS if "Fairness" in twin.path).batch()
    assert_same(*map(program, libraries()))


def own_metrics(library):
    cat = find(library, "utilities.data.dim_zero_cat")

    class Spread(find(library, "Metric")):
        def __init__(self):
            super().__init__()
            self.add_state("total", torch.tensor(0.0), "sum", persistent=True)
            self.add_state("most", torch.tensor(-9.0), "max")
            self.add_state("seen", [], "cat")

        def update(self, preds, target, scale=1):
            self.total += scale * preds.sum()
            self.most = torch.maximum(self.most, preds.max())
            self.seen.append(target)

        def compute(self):
            return {"mean": self.total / len(cat(self.seen)), "most": self.most}

    class Percent(find(library, "classification.BinaryAccuracy")):
        def update(self, preds, target):
            super().update(1 - preds, target)

        def compute(self):
            return 100 * super().compute()

    return Spread(), Percent()


def collection_program(library):
    find_ = lambda path: find(library, path)  # noqa: E731
    precision, recall = find_("Precision")("binary"), find_("Recall")("binary")
    inner = find_("MetricCollection")({"p": precision, "r": recall}, postfix="!")
    harmonic = 2 / (1 / precision.clone() + 1 / recall.clone())
    members = [*own_metrics(library), find_("AUROC")("binary"), inner, harmonic]
    metrics = find_("MetricCollection")(members, prefix="a/").clone(prefix="b/")
    torch.manual_seed(0)
    found = []
    for _ in range(2):
        found.append(metrics(torch.rand(16), torch.arange(16) % 2, scale=2))
        metrics.update(torch.rand(16), torch.arange(16) % 2)
        found += [metrics.compute(), metrics["Percent"].compute(), dict(metrics.state_dict())]
        metrics.reset()
    return found


def test_a_collection_of_twins_subclasses_and_arithmetic_gives_torchmetrics_results():
    assert_same(*map(collection_program, libraries()))


def test_a_collection_takes_the_catalogues_metrics_and_torchmetrics_own():
    import pentad.metrics as pm

    members = {name: find(name, "SumMetric")() for name in (*libraries(), pm.__name__)}
    metrics = compat.MetricCollection({k.replace(".", "_"): x for k, x in members.items()})
    metrics.update(torch.ones(2))
    assert list(metrics(torch.ones(1)).values()) == [1, 1, 1]
    assert list(metrics.compute().values()) == [3, 3, 3]


def test_persistent_states_pass_through_a_state_dict():
    first, second = ({"own": own_metrics(ROOT)[0], "twin": compat.SumMetric()} for _ in "12")
    first, second = compat.MetricCollection(first), compat.MetricCollection(second)
    first["own"].update(torch.ones(2), torch.ones(2)), first["twin"].update(3.0)
    assert list(first.state_dict()) == ["own.total"]
    first.persistent(True)
    second.load_state_dict(first.state_dict())
    assert_same(
        second.compute(),
        {"mean": torch.tensor(1), "most": torch.tensor(1), "twin": torch.tensor(3)},
    )


def test_a_cast_model_leaves_states_wide_and_a_replica_reaches_them():
    metrics = torch.nn.ModuleList([own_metrics(ROOT)[0], compat.SumMetric()]).half()
    own, twin = (metric._replicate_for_data_parallel() for metric in metrics)
    own(torch.tensor([1e5]), torch.ones(1)), twin.update(2.0)
    assert (metrics[0].compute()["mean"], metrics[1].compute()) == (1e5, 2)


def test_a_twins_options_are_read_but_not_set():
    metric = compat.F1Score("multiclass", num_classes=3)
    assert (metric.num_classes, metric.average) == (3, "micro")
    with pytest.raises(AttributeError, match="average is fixed"):
        metric.average = "macro"


def test_the_bootstrap_gives_the_standard_error_of_a_mean():
    metric = compat.BootStrapper(compat.MeanMetric(), 400, quantile=0.5, raw=True)
    found = metric(torch.arange(100) % 2)
    assert found.pop("raw").shape == (400,)
    assert found == pytest.approx({"mean": 0.5, "std": 0.05, "quantile": 0.5}, abs=0.01)


def test_a_call_of_a_metric_of_ones_own_carries_its_gradient():
    def gradient(library):
        preds, metric = torch.ones(2, requires_grad=True), own_metrics(library)[0]
        metric(preds, torch.ones(2))["mean"].backward()
        return preds.grad

    assert_same(*map(gradient, libraries()))


def test_empty_extremes_helpers_and_the_old_psnr_are_torchmetrics():
    def program(library):
        images, labels = (torch.ones(1, 1, 2, 2), torch.zeros(1, 1, 2, 2)), torch.tensor([[0, 2]])
        with pytest.raises(RuntimeError, match="same shape"):
            find(library, "utilities.checks._check_same_shape")(labels, images[0])
        with pytest.warns(UserWarning, match="careful"):
            find(library, "utilities.rank_zero_warn")("careful")
        return [
            int(find(library, "__version__").split(".")[0]),
            *(find(library, name)().compute() for name in ("MaxMetric", "MinMetric")),
            find(library, "PeakSignalNoiseRatio")()(*images),
            find(library, "functional.peak_signal_noise_ratio")(*images),
            find(library, "utilities.data.to_onehot")(labels),
            find(library, "utilities.data.select_topk")(labels.float()),
        ]

    assert_same(*map(program, libraries()))


@pytest.mark.parametrize(
    "statement",
    [
        "from {}.text import BERTScore",
        "from {}.text.bert import BERTScore",
        "from {}.functional.text import bert_score",
        "import {}.multimodal",
        "import {} as tm; tm.text.BERTScore",
    ],
)
def test_what_compat_lacks_says_where_to_get_it(statement):
    with pytest.raises((ImportError, AttributeError), match="from torchmetrics itself"):
        exec(statement.format(ROOT))
    assert not hasattr(compat.text, "BERTScore")


@pytest.mark.parametrize("shares", [True, False])
def test_compute_groups_are_torchmetrics(shares):
    def groups(library):
        members = [find(library, x)("binary") for x in ("Precision", "AUROC", "Recall")]
        metrics = find(library, "MetricCollection")(members, compute_groups=shares)
        metrics.update(torch.tensor([0.2, 0.7]), torch.tensor([0, 1]))
        return metrics.compute_groups

    ours, theirs = map(groups, libraries())
    assert ours == theirs
