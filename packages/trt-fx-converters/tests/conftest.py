import logging
import resource

import pytest
import torch
import verdicts

from pentad.trt_fx_converters import _compile
from pentad.trt_fx_converters._engine.module import Engine
from pentad.trt_fx_converters._evaluator import evaluate
from pentad.trt_fx_converters._lowering import registry

# pytest would attach a handler to this logger, and torch would then describe every step of tracing.
logging.getLogger("torch.__trace").propagate = True
logging.getLogger("torch.__trace").setLevel(logging.WARNING)

MOST_MEMORY = 6 << 30


@pytest.fixture
def expect_verdicts(record_property):
    """Holds the verdicts of one case of a sweep to those on file. Totals follow the run."""

    def expect(sweep, case, found):
        record_property("verdicts", (sweep, case, found))
        verdicts.check(sweep, case, found)

    return expect


def pytest_terminal_summary(terminalreporter, config):
    if hasattr(config, "workerinput"):  # An xdist worker sees only its share.
        return
    passed = terminalreporter.stats.get("passed", [])
    results = [value for each in passed for key, value in each.user_properties if key == "verdicts"]
    for line in verdicts.report(results):
        terminalreporter.line(line)


@pytest.fixture(scope="session", autouse=True)
def _limits(request):
    """A sample that asks for too much memory fails, and leaves the machine standing."""
    torch.set_num_threads(1)
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    # CUDA reserves far more address space than it uses, and pretrained models need more.
    is_large = torch.cuda.is_available() or request.config.getoption("--downloads")
    if not is_large and not 0 <= soft <= MOST_MEMORY:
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
