"""Under `torch.compile` the row kernels are custom operators in one graph."""

import pytest
import torch
import torch.nn.functional as F

import pentad.ipu_losses as losses

pytestmark = [
    pytest.mark.skipif(torch.__version__ < "2.7", reason="it compiles the portable path"),
    pytest.mark.xdist_group("compile"),
]


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def step(function, *inputs):
    value = function(*inputs)
    leaves = [each for each in inputs if each.requires_grad]
    return value, torch.autograd.grad(value.square().sum(), leaves)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.deep)]
)
def test_one_graph_serves_any_batch_and_gives_torchs_answer(device, compiler, linear, reduction):
    options = {"label_smoothing": 0.1, "reduction": reduction}

    def ours(hidden, matrix, bias, labels):
        if linear:
            return losses.linear_cross_entropy(hidden, matrix, labels, bias=bias, **options)
        return losses.cross_entropy(F.linear(hidden, matrix, bias), labels, **options)

    def theirs(hidden, matrix, bias, labels):
        return F.cross_entropy(F.linear(hidden, matrix, bias), labels, **options)

    graphs = []

    def record(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend(compiler)(graph, inputs)

    compiled = torch.compile(ours, fullgraph=True, backend=record)
    for rows in (9, 13, 200):
        layer = [torch.randn(s, device=device, requires_grad=True) for s in ((rows, 4), (7, 4), 7)]
        labels = torch.randint(7, (rows,), device=device)
        labels[::3] = -100
        torch.testing.assert_close(
            step(compiled, *layer, labels), step(theirs, *layer, labels), rtol=1e-4, atol=1e-4
        )
    assert len(graphs) == 2 and all("pentad_losses" in code for code in graphs)


def test_compiling_keeps_the_logits_out_of_memory():
    hidden, matrix = (torch.randn(n, 8, requires_grad=True) for n in (1200, 500))
    compiled = torch.compile(losses.linear_cross_entropy, fullgraph=True, backend="aot_eager")
    labels = torch.randint(500, (1200,))
    compiled(hidden, matrix, labels).backward()
    with torch.profiler.profile(profile_memory=True) as recorded:
        compiled(hidden, matrix, labels).backward()
    largest = max(event.self_cpu_memory_usage for event in recorded.events())
    assert 0 < largest <= 4 * 1200 * 500 // 6


def test_a_label_out_of_range_is_named_and_a_warning_keeps_the_graph_whole():
    compiled = torch.compile(losses.cross_entropy, fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match="label 3"):
        compiled(torch.zeros(2, 3), torch.tensor([0, 3]))
    with pytest.warns(UserWarning, match="dim=-1"):
        compiled(torch.zeros(2, 3, 3), torch.zeros(2, 3).long())


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_holds_no_operator_of_ours(strict):
    example = torch.zeros(2, 3), torch.tensor([0, 1])
    exported = torch.export.export(losses.CrossEntropyLoss(), example, strict=strict)
    assert "pentad" not in exported.graph_module.code
