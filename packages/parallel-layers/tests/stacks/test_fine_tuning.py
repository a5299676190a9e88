"""LoRA, losses on sharded logits and sequence parallelism, beside one process."""

import copy

import pytest
import torch
from support.architectures import BATCH, TOKENS, UNEVEN, VOCABULARY, build, call, layer_bytes
from support.existing_models import perturbed
from support.oracle import Setup, close, deep, randint
from support.processes import on_processes
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor

import pentad.parallel_layers as pl

pytestmark = pytest.mark.usefixtures("transformers")

PAIR, SEQUENCE = Setup("1d", (2,), transport="shm"), Setup("1d", (2,), True, "shm")
SQUARE = Setup("2d", (2, 2), transport="shm")


@pytest.fixture(scope="module")
def peft():
    return pytest.importorskip("peft")


def with_lora(model, **options):
    import peft

    torch.manual_seed(1)
    options = {"r": 4, "target_modules": "all-linear", "init_lora_weights": False} | options
    return peft.get_peft_model(model, peft.LoraConfig(**options)).eval()


def lora_before(model, grid):
    return pl.parallelize(with_lora(model), grid)


def lora_after(model, grid):
    return with_lora(pl.parallelize(model, grid))


def fine_tune(setup, name, adapt, folder, options):
    model = perturbed(build(name, UNEVEN).double())
    if setup is None:
        model = with_lora(model, **options)
    elif adapt is lora_before:
        model = pl.parallelize(with_lora(model, **options), setup.grid())
    else:  # PEFT takes a mesh axis of this name for a sign that it should use the shards' sizes
        axis = "tensor" if "embed_tokens" in options.get("target_modules", ()) else "tp"
        mesh = init_device_mesh("cpu", (setup.world_size,), mesh_dim_names=(axis,))
        grid = pl.Grid(setup.mode, mesh=mesh, sequence_parallel=setup.sequence_parallel)
        model = with_lora(pl.parallelize(model, grid), **options)
    assert setup is None or all(isinstance(p, DTensor) for p in model.parameters())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    call(model).square().mean().backward()
    optimizer.step()
    model.save_pretrained(folder)
    return call(model).detach(), call(model.merge_and_unload()).detach()


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(
    ("setup", "name", "adapt", "options"),
    [
        (PAIR, "Phi-3", lora_after, {"modules_to_save": ["lm_head"]}),
        (SEQUENCE, "Llama", lora_before, {}),
        deep(PAIR, "GPT-2", lora_after, {}),
        deep(PAIR, "Llama", lora_after, {"use_dora": True}),
        deep(PAIR, "Llama", lora_after, {"target_modules": ["embed_tokens", "lm_head", "v_proj"]}),
        deep(SQUARE, "Llama", lora_after, {}),
        deep(SQUARE, "T5", lora_before, {}),
    ],
)
def test_lora_trains_merges_and_opens_in_stock_peft(setup, name, adapt, options, peft, tmp_path):
    expected, _ = fine_tune(None, name, adapt, tmp_path / "stock", options)
    arguments = setup, name, adapt, tmp_path / "ours", options
    trained, merged = on_processes(setup.world_size, fine_tune, *arguments)[1]
    opened = peft.PeftModel.from_pretrained(
        perturbed(build(name, UNEVEN).double()), tmp_path / "ours"
    )
    for actual in (trained, merged, call(opened)):
        close(actual, expected, tolerance=1e-4)


@pytest.mark.parametrize("adapt", [lora_before, lora_after])
def test_lora_keeps_the_pairs(adapt, peft):
    without, _ = on_processes(2, layer_bytes, PAIR, "Llama")[0]
    assert on_processes(2, layer_bytes, PAIR, "Llama", adapt)[0][0] <= 1.25 * without


def adapt_an_embedding_on_an_axis_called_tp():
    grid = pl.Grid("1d", mesh=init_device_mesh("cpu", (2,), mesh_dim_names=("tp",)))
    with pytest.raises(ValueError, match="add the adapters before parallelize"):
        with_lora(pl.parallelize(build("Llama"), grid), target_modules=["embed_tokens"])


def test_an_adapter_that_peft_sized_for_a_shard_is_refused(peft):
    on_processes(2, adapt_an_embedding_on_an_axis_called_tp)


def load_two_adapters(folder):
    import peft

    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=("tp",))  # PEFT then cuts shards itself
    model = pl.parallelize(perturbed(build("Phi-3")), pl.Grid("1d", mesh=mesh))
    model = peft.PeftModel.from_pretrained(model, folder / "2")
    model.load_adapter(folder / "3", "other")
    assert all(isinstance(p, DTensor) for p in model.parameters())
    return [model.set_adapter(name) or call(model).detach() for name in ("default", "other")]


def test_stock_adapters_load_onto_a_sharded_model(peft, tmp_path):
    expected = []
    for rank in (2, 3):
        model = with_lora(perturbed(build("Phi-3")), r=rank)
        model.save_pretrained(tmp_path / str(rank))
        expected.append(call(model))
    actual = on_processes(2, load_two_adapters, tmp_path)[1]
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def loss_on_shards(setup, name):
    dense, grid = perturbed(build(name, UNEVEN).double()), setup.grid()
    ids = randint(VOCABULARY, BATCH, TOKENS)
    batch = {"input_ids": ids, "labels": ids.masked_fill(ids % 5 == 0, -100)}
    expected, sent = dense(**batch), []
    expected.loss.backward()
    for gather_logits in (True, False):
        model = pl.parallelize(copy.deepcopy(dense), grid, gather_logits=gather_logits)
        before, output = grid.bytes_sent, model(**batch)
        output.loss.backward()
        sent.append(grid.bytes_sent - before)
        assert type(output.loss) is torch.Tensor
        assert isinstance(output.logits, DTensor) != gather_logits
        close(output.loss, expected.loss, tolerance=1e-4)
        close(output.logits, expected.logits, tolerance=1e-4)
        for ours, theirs in zip(model.parameters(), dense.parameters(), strict=True):
            close(ours.grad, theirs.grad, tolerance=1e-4)
    options = {"input_ids": ids[:, :3], "max_new_tokens": 3, "do_sample": False}
    assert model.generate(**options).tolist() == dense.generate(**options).tolist()
    return sent[0] - sent[1], output.logits.to_local().nbytes


@pytest.mark.parametrize(
    ("setup", "name"),
    [(SEQUENCE, "Llama"), (SQUARE, "GPT-2"), deep(PAIR, "T5"), deep(PAIR, "Bloom")],
)
def test_a_loss_from_labels_never_needs_the_whole_logits(setup, name):
    for saved, shard in on_processes(setup.world_size, loss_on_shards, setup, name):
        assert saved == shard * (setup.world_size - 1)


def saved_bytes(setup):
    model, storages = pl.parallelize(build("Llama", layers=2), setup.grid()), {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(randint(VOCABULARY, 4, 32))
    shards = (p.to_local() if setup.mode else p for p in model.parameters())
    weights = {shard.untyped_storage().data_ptr() for shard in shards}
    return sum(storage.nbytes() for at, storage in storages.items() if at not in weights)


def test_sequence_parallelism_shards_all_that_backward_keeps():
    alone = saved_bytes(Setup(None, ()))
    without, with_it = (on_processes(2, saved_bytes, setup)[0] for setup in (PAIR, SEQUENCE))
    assert with_it <= 0.55 * alone < without


def pissa(setup):
    options = {"init_lora_weights": "pissa"}
    before = pl.parallelize(with_lora(build("Llama"), **options), setup.grid())
    with pytest.raises(ValueError, match="add those before parallelize"):
        with_lora(pl.parallelize(build("Llama"), setup.grid()), **options)
    return call(before).detach()


def test_an_adapter_that_starts_from_the_weights_comes_first(peft):
    close(on_processes(2, pissa, PAIR)[1], call(build("Llama")), tolerance=1e-4)
