"""Metrics within `torch.compile`, beside the same step in eager mode."""

import pytest
import torch
from registry import CASES, assert_same, draw, tensors, total

import pentad.metrics as pm

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.xdist_group("compile")]
NUMERIC = [case for case in CASES if case.is_numeric]
SAMPLE = [case for case in NUMERIC if case.cls in (pm.R2Score, pm.PearsonCorrCoef, pm.RetrievalMAP)]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    "case",
    [c if c in SAMPLE else pytest.param(c, marks=pytest.mark.deep) for c in NUMERIC],
    ids=str,
)
def test_an_update_compiles_into_one_graph_once(case, device):
    metric = case.build(validate=False).to(device)
    step = torch.compile(lambda batch: metric.update(**batch), backend="aot_eager", fullgraph=True)
    batch = draw(case, 0)[1]
    step(tensors(batch, device))
    with torch.compiler.set_stance("fail_on_recompile"):
        for _ in range(19):
            step(tensors(batch, device))
    assert_same(metric.value(), total(case, *[batch] * 20))


class Model(torch.nn.Module):
    def __init__(self, metrics, method):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.metrics, self.method = torch.nn.Linear(3, 1), metrics, method
        self.loss = pm.MeanMetric()

    def forward(self, features, target):
        preds = self.layer(features)
        loss = (preds[:, 0] - target).square().mean()
        getattr(self.metrics, self.method)(preds, target)
        self.loss.update(loss, weight=len(target))
        return loss


@pytest.mark.parametrize(
    ("library", "method", "backend"),
    [
        *(
            (x, y, "aot_eager")
            for x in ("pentad.metrics", "pentad.metrics.compat")
            for y in ("update", "__call__")
        ),
        pytest.param("pentad.metrics", "update", "inductor", marks=pytest.mark.deep),
    ],
)
def test_a_compiled_training_step_gives_eagers_values(library, method, backend):
    library, found = pytest.importorskip(library), []
    for compiles in (False, True):
        members = [library.R2Score(), library.PearsonCorrCoef(), library.ExplainedVariance()]
        model = Model(library.MetricCollection(members), method)
        step = torch.compile(
            model, backend=backend, fullgraph=method == "update", disable=not compiles
        )
        for offset in range(4):
            step(torch.randn(8, 3), torch.randn(8) + offset).backward()
        found.append([model.metrics.compute(), model.loss.compute()])
    assert_same(*found, 1e-5)


def test_resets_reads_and_functions_keep_their_place_in_a_compiled_function():
    metric = pm.R2Score()

    @torch.compile(backend="aot_eager")
    def step(preds, target):
        metric.reset()
        metric.update(preds[:2], target[:2])
        metric.update(preds[2:], target[2:])
        return metric.value(), pm.functional.r2_score(preds, target)

    assert step(torch.tensor([1.0, 2, 3]), torch.tensor([1.0, 2, 3])) == (1, 1)
    assert step(torch.tensor([1.0, 2, 4]), torch.tensor([1.0, 2, 3])) == (0.5, 0.5)
