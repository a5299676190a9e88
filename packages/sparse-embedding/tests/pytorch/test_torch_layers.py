import copy
import gc
import gzip
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from _common import SAMPLES, contents
from _torch_twins import DIM, VOCABULARY, optimizer_for, ours, plain_loop, rows_of, weights_of
from torch import nn
from torch.testing import assert_close

import pentad.sparse_embedding.torch as se

FLAT, SQUARE = torch.tensor([3, 0, 3, 7, 0, 5]), torch.tensor([[1, 2, 0], [0, 0, 0], [2, 2, 9]])
STARTS = torch.tensor([0, 0, 2, 6])


def jagged(values, device="cpu"):
    offsets = torch.tensor([0, 0, 2, 6], device=device)
    return torch.nested.nested_tensor_from_jagged(values.to(device), offsets)


def check_against(layer, stock, device, *inputs, weights=None):
    """The result, one step of SGD at the rate 1, and the weights' gradient."""
    stock.weight.data = rows_of(layer) + 0
    results = []
    for module, place in (layer.to(device), device), (stock, "cpu"):
        given = (
            []
            if weights is None
            else [weights.detach().clone().requires_grad_(weights.requires_grad)]
        )
        result = module(*(None if x is None else x.to(place) for x in [*inputs, *given]))
        assert result.device.type == place
        result = result.values() if result.is_nested else result
        (
            result * torch.arange(result.numel(), device=place).view(result.shape).cos()
        ).sum().backward()
        results.append([result.cpu(), *(each.grad for each in given)])
    se.Optimizer(layer).step()
    assert_close(*results)
    assert_close(rows_of(layer), stock.weight - stock.weight.grad)


@pytest.mark.parametrize("padding_idx", [None, 0])
@pytest.mark.parametrize(
    "ids", [FLAT, FLAT.int()[::2], SQUARE.T, FLAT[0], SQUARE[:0], jagged(FLAT)]
)
def test_embedding_is_torchs(ids, padding_idx, device):
    layer = se.Embedding(DIM, padding_idx=padding_idx, optimizer=se.SGD(1.0))
    check_against(layer, nn.Embedding(VOCABULARY, DIM, padding_idx), device, ids)


@pytest.mark.parametrize("padding_idx", [None, 0])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize(
    ("inputs", "last"),
    [
        ([SQUARE], False),
        ([SQUARE.T], True),
        ([FLAT, STARTS], False),
        ([FLAT.int(), STARTS.int()], True),
        ([FLAT[:0], STARTS[:2]], False),
        ([jagged(FLAT)], False),
    ],
)
def test_embedding_bag_is_torchs(inputs, last, mode, padding_idx, device):
    options = {"mode": mode, "include_last_offset": last, "padding_idx": padding_idx}
    layer = se.EmbeddingBag(DIM, optimizer=se.SGD(1.0), **options)
    check_against(layer, nn.EmbeddingBag(VOCABULARY, DIM, **options), device, *inputs)


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("inputs", [(SQUARE, None), (FLAT, STARTS)])
def test_per_sample_weights_and_their_gradient_are_torchs(inputs, learned, device):
    layer = se.EmbeddingBag(DIM, "sum", padding_idx=0, optimizer=se.SGD(1.0))
    stock = nn.EmbeddingBag(VOCABULARY, DIM, mode="sum", padding_idx=0)
    weights = torch.linspace(-1, 2, inputs[0].numel()).view(inputs[0].shape)
    check_against(layer, stock, device, *inputs, weights=weights.requires_grad_(learned))


def test_only_a_training_call_adds_rows_and_eval_mode_still_trains_those_there_are():
    layer = se.Embedding(1, optimizer=se.SGD(1.0), initializer=nn.init.zeros_)
    with torch.no_grad():
        layer(torch.tensor([1]))
    layer.eval()(torch.tensor([1, 2])).sum().backward()
    se.Optimizer(layer).step()
    assert not layer.train().requires_grad_(False)(torch.tensor([3])).requires_grad
    assert contents(layer.table) == {1: [-1]}


def test_inputs_may_be_reused_before_the_backward_pass():
    layer = se.EmbeddingBag(
        1, "sum", include_last_offset=True, optimizer=se.SGD(1.0), initializer=nn.init.zeros_
    )
    inputs = torch.tensor([1, 2]), torch.tensor([0, 1, 2]), torch.tensor([2.0, 3.0])
    result = layer(*inputs).mul_(torch.tensor([[1.0], [10.0]]))
    for tensor in inputs:
        tensor.zero_()
    result.sum().backward(), se.Optimizer(layer).step()
    assert contents(layer.table) == {1: [-2], 2: [-30]}


@pytest.mark.parametrize(
    ("inputs", "times", "seen"),
    [
        ([[[1, 2], [3, 4]]], [10, 20], [10, 10, 20, 20]),
        ([[[1, 2], [3, 4]]], [[10, 20]], [10, 20, 10, 20]),
        ([[1, 2, 3, 4], [0, 3]], [10, 20], [10, 10, 10, 20]),
    ],
)
def test_a_timestamp_for_each_example_goes_with_its_bag(inputs, times, seen):
    (layer := se.EmbeddingBag(1))(*map(torch.tensor, inputs), timestamp=torch.tensor(times))
    [batch] = se.scan(layer)
    assert batch.last_seen[batch.ids.argsort()].tolist() == seen


def test_the_result_has_the_modules_dtype_and_the_rows_stay_float32():
    layer = se.Embedding(1, optimizer=se.SGD(2.0**-12), initializer=nn.init.ones_).bfloat16()
    (rows := layer(torch.tensor([1]))).sum().backward()
    se.Optimizer(layer).step()
    assert (rows.dtype, contents(layer.table)) == (torch.bfloat16, {1: [1 - 2.0**-12]})


def test_torchs_seed_repeats_the_initial_rows_and_a_tables_own_leaves_it_alone():
    assert_close(weights_of(ours()), weights_of(ours()), rtol=0, atol=0)
    assert not torch.equal(rows_of((model := ours()).items), rows_of(model.tags))
    state = torch.get_rng_state()
    se.Embedding(2, seed=5)
    assert torch.equal(state, torch.get_rng_state())


def through_state_dict(model, **options):
    torch.save(model.state_dict(), file := io.BytesIO())
    (other := ours(seed=1)).load_state_dict(torch.load(io.BytesIO(file.getvalue())), **options)
    return other


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "clone",
    [
        through_state_dict,
        lambda model: through_state_dict(model, assign=True),
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
    ],
)
def test_every_copy_has_its_own_rows_and_optimizer_state(clone):
    plain_loop(model := ours(), optimizer_for(model))
    other, before = clone(model), weights_of(model)
    plain_loop(other, optimizer_for(other))
    assert torch.equal(weights_of(model), before)
    plain_loop(model, optimizer_for(model))
    assert torch.equal(weights_of(other), weights_of(model))


def test_a_pickle_and_a_state_dict_of_format_1_still_open():
    """Both are of a layer whose id 7 took a gradient of 2, by Adagrad(1, 5, 0) from ones."""
    layer, state = pickle.loads(gzip.decompress((SAMPLES / "torch-1.pickle.gz").read_bytes()))
    other = se.EmbeddingBag(1, "sum", optimizer=se.Adagrad(1.0, 5.0, 0.0))
    other.load_state_dict({key: torch.from_numpy(value) for key, value in state.items()})
    for each in layer, other:
        each(torch.tensor([[7] * 4])).sum().backward(), se.Optimizer(each).step()
        assert_close(each(torch.tensor([[7], [8]])), torch.tensor([[1 - 2 / 3 - 4 / 5], [1]]))


def test_a_state_dict_that_is_damaged_or_has_no_rows_is_refused():
    (layer := se.Embedding(2))(torch.tensor([1]))
    before, state = contents(layer.table), layer.state_dict()
    state["table._extra_state"][-30] ^= 1
    with pytest.raises(se.DamagedError):
        layer.load_state_dict(state)
    with pytest.raises(ValueError, match="no rows"):
        layer.load_state_dict(se.Embedding(2, is_save=False).state_dict())
    assert contents(layer.table) == before


def test_a_table_without_a_name_is_saved_under_its_path(tmp_path):
    plain_loop(model := ours(), optimizer_for(model))
    se.save(torch.compile(model, backend="eager"), tmp_path)
    se.load(layer := se.Embedding(DIM, name="tags"), tmp_path)
    assert contents(layer.table) == contents(model.tags.table)


def test_the_disk_tiers_files_go_with_the_layer(tmp_path):
    model = ours(host_vocabulary_size=2, ssd_vocabulary_size=99, ssd_data_path=tmp_path)
    plain_loop(model, optimizer_for(model))
    assert any(path.is_file() for path in tmp_path.rglob("*"))
    del model
    gc.collect()
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


@pytest.mark.parametrize(
    ("named", "call"),
    [
        ("input", lambda: se.Embedding(2)(torch.tensor([1.0]))),
        ("input", lambda: se.Embedding(2)(["a"])),
        ("offsets", lambda: se.EmbeddingBag(2)(FLAT)),
        ("offsets", lambda: se.EmbeddingBag(2)(SQUARE, STARTS)),
        ("offsets", lambda: se.EmbeddingBag(2)(FLAT, [1, 2])),
        ("offsets", lambda: se.EmbeddingBag(2)(FLAT, [0, 7])),
        ("per_sample_weights", lambda: se.EmbeddingBag(2)(SQUARE, None, SQUARE * 1.0)),
        ("per_sample_weights", lambda: se.EmbeddingBag(2, "sum")(SQUARE, None, FLAT * 1.0)),
        ("timestamp", lambda: se.Embedding(2)(FLAT, timestamp=1.5)),
        ("timestamp", lambda: se.Embedding(2)(FLAT, timestamp=[1, 2])),
        ("mode", lambda: se.EmbeddingBag(1000, 32)),
        ("dim", lambda: se.Embedding(0)),
        ("max_norm", lambda: se.Embedding(2, max_norm=1.0)),
        ("optimizer", lambda: se.Embedding(2, optimizer=torch.optim.SGD)),
        ("learning_rate", lambda: se.Embedding(2, optimizer=se.SGD(lambda: 1))),
        ("value_dtype", lambda: se.Embedding(2, value_dtype=torch.float64)),
        ("initializer", lambda: se.Embedding(2, initializer=lambda blank: None)),
        ("process_group", lambda: se.Embedding(2, process_group="world")),
        ("rows", lambda: se.Table(2).assign([1], np.zeros((1, 3)))),
        ("URL", lambda: se.save(se.Table(2), "ram://tables")),
    ],
)
def test_a_bad_argument_is_refused_by_name(named, call):
    with pytest.raises((TypeError, ValueError), match=named):
        call()


def test_neither_tensorflow_nor_keras_is_imported_even_where_they_are_installed(tmp_path):
    for name in "tensorflow", "keras":
        (tmp_path / f"{name}.py").write_text(f"raise SystemExit('{name} was imported')")
    code = "import pentad.sparse_embedding.torch as se; print(se.Embedding(2)([1]).shape[1])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"2\n"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_cannot_write_over_its_parents_disk_tier(tmp_path):
    table = se.Table(1, host_vocabulary_size=1, ssd_vocabulary_size=9, ssd_data_path=tmp_path)
    table.assign([1, 2], [[1.0], [2.0]])

    def child():
        with pytest.raises(RuntimeError, match="spawn"):
            table.assign([1, 2], [[8.0], [9.0]])

    (process := torch.multiprocessing.get_context("fork").Process(target=child)).start()
    process.join()
    assert process.exitcode == 0 and table.items()[1].tolist() == [[1], [2]]
