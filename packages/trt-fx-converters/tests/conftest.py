import collections
import logging
import resource

import pytest
import torch

from pentad.trt_fx_converters import _compile
from pentad.trt_fx_converters._engine.module import Engine
from pentad.trt_fx_converters._evaluator import evaluate
from pentad.trt_fx_converters._lowering import registry

# pytest would attach a handler to this logger, and torch would then describe every step of tracing.
logging.getLogger("torch.__trace").propagate = True
logging.getLogger("torch.__trace").setLevel(logging.WARNING)

MOST_MEMORY = 6 << 30


@pytest.fixture
def tally(record_property):
    """Counts verdicts under a title. The totals are printed after the run."""
    return lambda title, found: record_property("tally", (title, dict(collections.Counter(found))))


def pytest_terminal_summary(terminalreporter):
    totals = collections.defaultdict(collections.Counter)
    for report in terminalreporter.stats.get("passed", []):
        for title, counts in (value for key, value in report.user_properties if key == "tally"):
            totals[title].update(counts)
    for title, counts in sorted(totals.items()):
        parts = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
        terminalreporter.line(f"{title}: {counts.total()} in all; {parts}")


@pytest.fixture(scope="session", autouse=True)
def _limits():
    """A sample that asks for too much memory fails, and leaves the machine standing."""
    torch.set_num_threads(1)
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    # CUDA reserves far more address space than it uses.
    if not torch.cuda.is_available() and not 0 <= soft <= MOST_MEMORY:
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, hard))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def own_registry(monkeypatch):
    """Converters that a test registers are gone after it."""
    copy = {key: list(entries) for key, entries in registry.CONVERTERS.items()}
    monkeypatch.setattr(registry, "CONVERTERS", copy)


@pytest.fixture
def built(device, monkeypatch):
    """The networks that `compile` built. On the CPU, the evaluator runs them for the engines."""
    networks, real_build = [], _compile.build

    def build(network, **settings):
        engine = real_build(network, **settings)
        engine._contents.signature.number = len(networks)
        networks.append(network)
        return engine

    def execute(engine, tensors):
        return list(evaluate(networks[engine._contents.signature.number], *tensors))

    monkeypatch.setattr(_compile, "build", build)
    if device == "cpu":
        monkeypatch.setattr(Engine, "_execute", execute)
    return networks
