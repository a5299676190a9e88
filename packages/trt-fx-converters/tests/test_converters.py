"""Every converter, on torch's OpInfo samples: each is right and builds, or is refused by name."""

import functools
import operator
import os
from pathlib import Path

import operator_table
import opinfo_cases
import pytest
import torch
from direct_calls import CALLS, RANDOM, REWRITTEN, ROWS, SIZE_QUERIES
from helpers import Function, check, eager
from verdicts import pinned_torch_only

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters import _convert
from pentad.trt_fx_converters._graph import program as programs
from pentad.trt_fx_converters._graph import tracing
from pentad.trt_fx_converters._lowering.registry import CONVERTERS

TABLE = Path(__file__).parents[3] / "docs" / "trt-fx-converters" / "operators.md"
# The dtype, the most samples of one operator, and how each is run.
SWEEPS = {
    "float32": (torch.float32, None, {}),
    "dynamic": (torch.float32, 3, {"dynamic": True}),
    "weights": (torch.float32, 2, {"weights": True}),
    "core": (torch.float32, 2, {"core": True}),
    "float16": (torch.float16, 2, {}),
    "bfloat16": (torch.bfloat16, 1, {}),
    "int64": (torch.int64, 2, {}),
    "uint8": (torch.uint8, 1, {}),
    "bool": (torch.bool, 2, {}),
}
# The test of coverage reads what these leave in the caches, so one worker runs them all.
reaches_converters = pytest.mark.xdist_group("converters")


def outcomes(name, dtype, limit, **how):
    return [opinfo_cases.run(name, s, **how) for s in opinfo_cases.samples(name, dtype, limit)]


@functools.cache
def one_sample(name, on_gpu=False):
    dtypes = opinfo_cases.OPS[name].supported_dtypes("cpu")
    dtype = torch.float32 if torch.float32 in dtypes else torch.int64
    return outcomes(name, dtype, 1, on_gpu=on_gpu)


@functools.cache
def direct_call(name):
    """The operators whose converters it ran."""
    function, *inputs = CALLS[name]
    model, inputs = Function(function), tuple(inputs)
    first = {0: torch.export.Dim("rows", min=2, max=9)} if "sym_" in name else None
    exported = tracing.export(model, inputs, first and ((first,),))
    lowering = _convert.lower(programs.read(exported))
    actual = tfc.evaluate(lowering.network, *inputs)
    torch.testing.assert_close(actual, eager(model, inputs), rtol=1e-4, atol=1e-5)
    tfc.build(lowering.network)
    return lowering.used


@reaches_converters
@pytest.mark.parametrize("name", opinfo_cases.OPS)
def test_one_sample_of_each_operator(name, expect_verdicts):
    expect_verdicts("opinfo-one-sample", name, [each.verdict for each in one_sample(name)])


@pytest.mark.deep
@pytest.mark.parametrize("name", opinfo_cases.OPS)
@pytest.mark.parametrize("sweep", SWEEPS)
def test_all_samples(sweep, name, expect_verdicts):
    dtype, limit, how = SWEEPS[sweep]
    found = outcomes(name, dtype, limit, **how)
    expect_verdicts(f"opinfo-{sweep}", name, [each.verdict for each in found])


@pytest.mark.target("tensorrt")
@pytest.mark.parametrize("name", opinfo_cases.OPS)
def test_one_sample_on_a_gpu(name, expect_verdicts):
    found = one_sample(name, on_gpu=True)
    expect_verdicts("opinfo-one-sample", name, [each.verdict for each in found])


def test_a_crash_in_our_own_code_is_no_verdict(monkeypatch):
    monkeypatch.setattr(programs.fusion, "fuse", None)
    with pytest.raises(TypeError, match="not callable"):
        outcomes("abs", torch.float32, 1)


@reaches_converters
@pytest.mark.parametrize("name", CALLS)
def test_overloads_that_opinfo_does_not_reach(name):
    assert {key.partition("::")[2] for key in direct_call(name)} >= set(name.split())


@pytest.mark.parametrize("name", REWRITTEN)
def test_overloads_that_export_rewrites(name):
    check(REWRITTEN[name], (ROWS,))


@pytest.mark.parametrize("name", SIZE_QUERIES)
def test_a_size_query_follows_a_dynamic_axis(name):
    """torch.export answers these itself, so each is put into the graph by hand."""
    dynamic = (({1: torch.export.Dim("columns", max=9)},),)
    exported = tracing.export(Function(lambda x: x[1:] + 0.5), (ROWS,), dynamic)
    (add,) = exported.graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor)
    op, view = (
        operator.attrgetter(name if "." in name else f"{name}.default")(torch.ops.aten),
        add.args[0],
    )
    with exported.graph.inserting_before(add):
        query = exported.graph.call_function(op, (view, *SIZE_QUERIES[name]))
    query.meta["val"] = getattr(view.meta["val"], name[4:].removesuffix(".int"))(
        *SIZE_QUERIES[name]
    )
    add.args = (view, query)
    network, x = tfc.convert(exported), torch.randn(4, 9)
    torch.testing.assert_close(tfc.evaluate(network, x)[0], x[1:] + op(x[1:], *SIZE_QUERIES[name]))
    tfc.build(network)


@pytest.mark.parametrize("name", RANDOM)
def test_random_numbers_have_their_distribution(name):
    function, mean, deviation = RANDOM[name]
    network = tfc.convert(Function(function), (x := torch.zeros(3000),))
    drawn = tfc.evaluate(network, x)[0].float()
    assert (drawn.mean(), drawn.std()) == pytest.approx((mean, deviation), abs=deviation / 10)
    tfc.build(network)


@reaches_converters
@pinned_torch_only
def test_every_converter_and_core_overload_has_a_case_that_is_right():
    used = {f"aten::{name}" for name in (*RANDOM, *REWRITTEN, *SIZE_QUERIES)}
    used |= {"pentad_trt::update_cache", "pentad_trt::rotary_embedding"}  # in test_generation.py
    used = used.union(*map(direct_call, CALLS))
    used = used.union(*(each.used for name in opinfo_cases.OPS for each in one_sample(name)))
    assert operator_table.core_overloads() - used == set(operator_table.MISSING)
    tested = {CONVERTERS[key][0].function for key in used & CONVERTERS.keys()}
    assert [key for key, entries in CONVERTERS.items() if entries[0].function not in tested] == []


@pinned_torch_only
def test_the_manuals_table_of_operators_is_current():
    if os.environ.get("PENTAD_UPDATE_DOCS"):
        TABLE.write_text(operator_table.page())
    assert TABLE.read_text() == operator_table.page(), "rerun with PENTAD_UPDATE_DOCS=1"
