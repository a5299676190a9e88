"""Training loops as torch's manual writes them, each beside its twin on `torch.nn`'s layers."""

import copy
import json

import pytest
import torch
from _common import SAMPLES, contents
from _torch_twins import (
    batches,
    loss_of,
    optimizer_for,
    ours,
    plain_loop,
    rows_of,
    twin_of,
    weights_of,
)
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import pentad.sparse_embedding.torch as se

LOOPS = {}


def loop(function):
    LOOPS[function.__name__] = function


@loop
def accumulating(model, optimizer):
    for number, batch in enumerate(batches(6), 1):
        (loss_of(model, batch) / 3).backward()
        clip_grad_norm_(model.parameters(), 0.2)
        if number % 3 == 0:
            optimizer.step()
            model.zero_grad(set_to_none=number == 6)


@loop
def with_a_closure_and_no_zero_grad(model, optimizer):
    for batch in batches():
        optimizer.step(lambda: loss_of(model, batch).backward())  # noqa: B023
    optimizer.step()


@loop
def with_gradients_that_are_thrown_away(model, optimizer):
    for batch, other in zip(batches(), batches(size=2), strict=True):
        loss_of(model, other).backward()
        model.zero_grad()
        loss = loss_of(model, batch)
        torch.autograd.grad(loss, model.head.weight, retain_graph=True)
        loss.backward(inputs=[model.head.bias], retain_graph=True)
        loss.backward(retain_graph=True), loss.backward()
        optimizer.step()


@loop
def scaling_the_loss(model, optimizer):
    scaler = torch.amp.GradScaler("cpu", growth_interval=2)
    for number, batch in enumerate(batches(6)):
        optimizer.zero_grad()
        # In one step, only a table's gradient overflows.
        extra = model.items(batch[0]).sum() * (1e37 if number == 2 else 0)
        scaler.scale(loss_of(model, batch) + extra).backward()
        scaler.unscale_(optimizer)
        clip_grad_norm_(model.parameters(), 0.5)
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2**17


@loop
def scheduled_and_resumed(model, optimizer):
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    for batch in batches():
        plain_loop(model, optimizer, [batch])
        scheduler.step()
    resumed = optimizer_for(model)
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    plain_loop(model, resumed)


@loop
def rolled_back_by_distributed_checkpoints_state(model, optimizer):
    plain_loop(model, optimizer)
    weights, state = copy.deepcopy(get_state_dict(model, optimizer))
    plain_loop(model, optimizer)
    set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=state)
    plain_loop(model, optimizer)


@loop
def compiled(model, optimizer):
    plain_loop(torch.compile(model, backend="aot_eager"), optimizer)


@pytest.mark.filterwarnings("error:.*(table|scheduler)")
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_trains_as_its_twin(name):
    twin = twin_of(model := ours())
    for each in model, twin:
        LOOPS[name](each, optimizer_for(each))
    assert_close(weights_of(model), weights_of(twin))


@pytest.mark.deep
@pytest.mark.parametrize("order", [1, 2])
def test_a_step_that_is_compiled_whole_clips_the_rows(order):
    twin = twin_of(model := ours())

    def step(model, optimizer, batch):
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        clip_grad_norm_(model.parameters(), 0.1, order)
        optimizer.step()

    for each, run in (model, torch.compile(step, backend="aot_eager")), (twin, step):
        optimizer = optimizer_for(each)
        for batch in batches():
            run(each, optimizer, batch)
    assert_close(weights_of(model), weights_of(twin))


def by_hand(change):
    return lambda model: [change(parameter) for parameter in model.parameters()]


@pytest.mark.parametrize(
    "between",
    [
        lambda model: None,
        lambda model: clip_grad_norm_(model.parameters(), 0.1),
        lambda model: clip_grad_norm_(model.parameters(), 0.1, 1),
        lambda model: clip_grad_norm_(model.parameters(), 0.01, "inf", foreach=True),
        lambda model: clip_grad_value_(model.parameters(), 0.01),
        lambda model: [
            clip(model.parameters(), 0.02) for clip in (clip_grad_value_, clip_grad_norm_)
        ],
        by_hand(lambda parameter: parameter.grad.data.clamp_(-0.01, 0.02)),
        by_hand(lambda parameter: setattr(parameter, "grad", parameter.grad / -4)),
        by_hand(lambda parameter: parameter.grad.div_(parameter.grad.square().sum().sqrt())),
    ],
)
def test_clipping_and_scaling_reach_the_rows(between, device):
    twin = twin_of(model := ours())
    plain_loop(model.to(device), optimizer_for(model), between=between, device=device)
    plain_loop(twin, optimizer_for(twin), between=between)
    assert_close(weights_of(model), weights_of(twin))


def checkpointed(function, reentrant):
    one = torch.ones((), requires_grad=True)
    return lambda ids: checkpoint(lambda x: x * function(ids), one, use_reentrant=reentrant)


@pytest.mark.parametrize("default", [None, 0.5])
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_counts_and_trains_once(reentrant, default):
    model, plain = (ours(access_threshold=3, serving_default_value=default) for _ in range(2))
    model.features = checkpointed(model.features, reentrant)
    for each in model, plain:
        plain_loop(each, optimizer_for(each), [*batches(2), *batches(2)])
    assert_close(weights_of(model), weights_of(plain))
    counts = [next(se.scan(each.tags)).counts.tolist() for each in (model, plain)]
    assert counts[0] == counts[1]


def test_a_recomputation_that_is_ambiguous_is_refused():
    twice = checkpointed(se.Embedding(1, access_threshold=2), reentrant=True)
    with pytest.raises(RuntimeError, match="cannot tell apart"):
        (twice(torch.tensor(1)) + twice(torch.tensor(1))).backward()


def test_a_backward_pass_that_raises_leaves_no_gradient():
    twin = twin_of(model := ours())
    early = model.items(torch.tensor([1]))
    early.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (early.sum() + model.items(torch.tensor([2])).sum()).backward()
    for each in model, twin:
        plain_loop(each, optimizer_for(each))
    assert_close(weights_of(model), weights_of(twin))


def test_a_copy_of_a_model_with_its_optimizer_trains_on_alike():
    plain_loop(model := ours(), optimizer := optimizer_for(model))
    other, others = copy.deepcopy((model, optimizer))
    plain_loop(model, optimizer), plain_loop(other, others)
    assert torch.equal(weights_of(model), weights_of(other))


def test_groups_and_state_that_dense_gets_later_are_the_wrappers_too():
    model = ours()
    optimizer = se.Optimizer(model, dense := torch.optim.SGD([model.head.weight], 0.1))
    optimizer.add_param_group({"params": [model.head.bias], "lr": 0.2})
    dense.load_state_dict(dense.state_dict())
    optimizer.param_groups[1]["lr"] = 0.7
    assert [group["lr"] for group in dense.param_groups] == [0.1, 0.7]


def test_a_stock_optimizer_that_is_given_a_table_is_refused_before_it_steps():
    before = weights_of(model := ours())
    with pytest.raises(RuntimeError, match=r"Adam was given a table's parameter"):
        plain_loop(model, torch.optim.Adam(model.parameters()))
    with pytest.raises(RuntimeError, match="stepping dense alone"):
        plain_loop(model, optimizer_for(model).dense)
    assert torch.equal(weights_of(model), before)


@pytest.mark.parametrize("held", [False, True])
def test_a_table_that_is_never_stepped_is_an_error(held):
    model = ours()
    forget = se.Optimizer(model).zero_grad if held else lambda: None
    with pytest.raises(RuntimeError, match="never stepped"):
        plain_loop(model, torch.optim.SGD(model.head.parameters()), batches(22), lambda _: forget())


def test_long_accumulation_and_a_frozen_table_are_no_error():
    model = ours()
    model.tags.requires_grad_(False)
    optimizer = optimizer_for(model)
    for batch in batches(40):
        loss_of(model, batch).backward()
    optimizer.step()
    assert [layer.table.stats()["step"] for layer in (model.items, model.tags)] == [1, 0]


def test_what_cannot_reach_the_rows_is_refused():
    model, [batch] = ours(), batches(1)
    optimizer = optimizer_for(model)
    with pytest.raises(RuntimeError, match=r"autograd\.grad cannot"):
        torch.autograd.grad(loss_of(model, batch), list(model.parameters()))
    with pytest.raises(RuntimeError, match="penalty"):
        (loss_of(model, batch) + sum(p.square().sum() for p in model.parameters())).backward()
    before = contents(model.items.table)
    with pytest.raises(RuntimeError, match="changed in another way"):
        plain_loop(model, optimizer, [batch], by_hand(lambda parameter: parameter.grad.add_(0.1)))
    assert contents(model.items.table) == before
    with pytest.raises(AttributeError, match="no weight"):
        model.items.weight = nn.Parameter(torch.zeros(3, 4))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_tracing_is_refused():
    with pytest.raises(RuntimeError, match="trace"):
        torch.jit.trace(se.Embedding(2), torch.tensor([1]))


def test_an_average_of_parameters_is_refused():
    average = torch.optim.swa_utils.AveragedModel(model := ours())
    plain_loop(model, optimizer_for(model))
    average.update_parameters(model)
    with pytest.raises(RuntimeError, match="does not reach its rows"):
        loss_of(average, next(batches()))


@pytest.mark.parametrize("bounds", [(-1, 1), (0, None)])
def test_a_constraint_on_all_parameters_is_refused_until_the_state_is_loaded(bounds):
    plain_loop(model := ours(), optimizer_for(model))
    before, [batch] = rows_of(model.items), batches(1)
    by_hand(lambda parameter: parameter.data.clamp_(*bounds))(model)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="table 'items' was initialized"):
            loss_of(model, batch)
    model.load_state_dict(model.state_dict())
    assert torch.equal(rows_of(model.items), before)


def test_weight_decay_works_for_all_but_a_table_and_says_so():
    twin = twin_of(model := ours(optimizer=se.SGD(0.1)))
    with pytest.warns(UserWarning, match=r"weight_decay=1 cannot reach .* '(items|tags)'"):
        optimizer = se.Optimizer(model, torch.optim.SGD(model.parameters(), 0.1, weight_decay=1))
    plain_loop(model, optimizer)
    groups = [{"params": [twin.items.weight, twin.tags.weight]}]
    groups.append({"params": twin.head.parameters(), "weight_decay": 1})
    plain_loop(twin, torch.optim.SGD(groups, 0.1))
    assert_close(weights_of(model), weights_of(twin))
    optimizer.param_groups[-1]["weight_decay"] = 1
    with pytest.raises(ValueError, match="'tags'"):
        optimizer.step()


def test_a_state_dict_that_does_not_fit_names_the_table_by_its_path():
    with pytest.raises(ValueError, match="table 'items': the checkpoint has the optimizer"):
        ours(optimizer=se.Adam()).load_state_dict(ours().state_dict())


def test_a_checkpoint_notes_the_padding_and_the_scheduled_rate_for_tensorflow(tmp_path):
    options = {"optimizer": se.SGD(0.5), "initializer": nn.init.ones_, "padding_idx": 0}
    optimizer = se.Optimizer(layer := se.Embedding(1, name="sample", **options))
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    layer(torch.tensor([0, 7])).sum().backward()
    optimizer.step(), scheduler.step(), se.save(layer, tmp_path)
    for folder in tmp_path, SAMPLES / "from-pytorch-padded":
        noted = json.loads((folder / "manifest.json").read_text())["tables"]["sample"]["torch"]
        assert noted == {"padding_keys": [0], "padding_keys_mask": True, "learning_rate": 0.25}
