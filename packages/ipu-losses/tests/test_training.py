"""The names that keep the conventions of Graphcore's image training."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from cases import assert_matches, class_weights, problems, smoothings
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn, tensor

from pentad.ipu_losses import (
    LabelSmoothing,
    TrainingModelWithLoss,
    identity_loss,
    weighted_nll_loss,
)
from pentad.ipu_losses._graphcore import nll

indexed = problems(dtypes=[torch.float64], kinds=["index"], hostile=False)


@given(st.integers(1, 5), st.integers(1, 4), st.lists(st.booleans(), min_size=1, max_size=3))
def test_weighted_nll_is_the_batch_mean_of_weighted_nlls(device, rows, classes, per_row):
    labels = [torch.randint(-1, classes, (rows,)) for _ in per_row]
    labels = [y.masked_fill(y < 0, -100) for y in labels]
    weights = [torch.rand(rows) if each else 0.25 for each in per_row]
    assert_matches(
        lambda x: weighted_nll_loss(x, [y.to(device) for y in labels], weights),
        lambda x: sum(
            w * F.nll_loss(x, y, reduction="none") for y, w in zip(labels, weights)
        ).mean(),
        [torch.randn(rows, classes).double()],
        device,
    )


def test_weighted_nll_skips_terms_without_weight():
    log_preds = tensor([[-math.inf, -2.0], [math.nan, math.nan]])
    labels = [tensor([0, -100]), tensor([1, -100])]
    assert weighted_nll_loss(log_preds, labels, [0.0, 1.0]) == 1


@pytest.mark.parametrize(
    ("weights", "message"), [([1.0, 1.0], "equally long"), ([torch.ones(2, 1)], r"weights\[0\]")]
)
def test_weighted_nll_refuses_weights_that_do_not_fit(weights, message):
    with pytest.raises(ValueError, match=message):
        weighted_nll_loss(torch.zeros(2, 3), [tensor([0, 1])], weights)


@given(indexed, smoothings, st.sampled_from([nn.NLLLoss, nn.CrossEntropyLoss]), st.data())
def test_the_parts_add_up_to_torchs_smoothed_loss(problem, smoothing, kind, data):
    logits, labels, drawn = problem
    labels, weight = labels.long(), data.draw(class_weights(logits.shape[1]))
    options = {name: drawn[name] for name in ("reduction", "ignore_index")}
    options["weight"] = None if weight is None else weight.double()
    parts = LabelSmoothing(kind(**options), smoothing).get_losses_list()
    model = TrainingModelWithLoss(nn.Identity(), parts)

    def expected(x):
        return F.cross_entropy(x, labels, label_smoothing=smoothing, **options)

    assume(logits.numel() and expected(logits).isfinite().all())
    assert len(parts) == 1 + (smoothing > 0)
    assert_matches(lambda x: model(x, labels)[0], expected, [logits.contiguous()])


@given(indexed)
def test_the_ipus_class_weighted_nll_is_torchs(problem):
    logits, labels, drawn = problem
    weight = torch.rand(logits.shape[1]).double() + 0.1
    loss = nn.NLLLoss(weight, ignore_index=drawn["ignore_index"], reduction=drawn["reduction"])
    assume((labels != loss.ignore_index).any())
    assert_matches(
        lambda x: nll._class_weighted_nll(loss, weight, x, labels),
        lambda x: loss(x, labels.long()),
        [logits.contiguous()],
    )


@pytest.mark.parametrize(
    ("loss", "logits", "labels", "expected"),
    [
        (None, tensor([[0.0, 0], [0, 10]]), tensor([0, -100]), 0.6931),
        (nn.NLLLoss(reduction="sum"), torch.zeros(4, 2), tensor([0, 1, 0, 1]), 2.7726),
    ],
)
def test_smoothing_follows_the_wrapped_loss(loss, logits, labels, expected):
    total = LabelSmoothing(loss, 0.1)(logits.log_softmax(1), labels)
    assert total.item() == pytest.approx(expected, abs=1e-4)


class WithCoefficients(nn.Module):
    def forward(self, x):
        return x, tensor(0.25)


def test_a_plain_callable_gets_the_models_pair_and_torchs_loss_does_not():
    def mixed(output, labels):
        log_preds, lam = output
        return weighted_nll_loss(log_preds, labels, [lam, 1 - lam])

    logits, labels = torch.randn(3, 4), [tensor([0, 1, 2]), tensor([3, 3, 0])]
    model = TrainingModelWithLoss(WithCoefficients(), LabelSmoothing(mixed, 0.1).get_losses_list())
    dense = 0.25 * F.one_hot(labels[0], 4) + 0.75 * F.one_hot(labels[1], 4)
    total, parts, _ = model(logits, labels)
    torch.testing.assert_close(total, F.cross_entropy(logits, dense, label_smoothing=0.1))
    torch.testing.assert_close(parts[1], -0.1 * logits.log_softmax(1).mean())
    assert model(logits) is logits

    model = TrainingModelWithLoss(WithCoefficients(), LabelSmoothing().get_losses_list())
    torch.testing.assert_close(model(logits, labels[0])[0], F.cross_entropy(logits, labels[0]))


def test_metrics_see_the_logits_without_gradients():
    def metric(logits, labels):
        return logits.requires_grad or torch.is_grad_enabled(), logits

    logits = torch.randn(2, 3, requires_grad=True)
    model = TrainingModelWithLoss(nn.Identity(), [nn.NLLLoss()], [metric])
    ((tracked, seen),) = model(logits, tensor([0, 1]))[2]
    assert not tracked
    assert torch.equal(seen, logits)


def test_class_weights_move_with_the_wrapper(device):
    weight, logits, labels = tensor([0.5, 2.0]), torch.randn(3, 2).half(), tensor([0, 1, 1])
    parts = LabelSmoothing(nn.NLLLoss(weight), 0.1).get_losses_list()
    model = copy.deepcopy(TrainingModelWithLoss(nn.Identity(), parts)).to(device, torch.half)
    assert [b.dtype for b in model.buffers()] == [torch.half]
    total = model(logits.to(device), labels.to(device))[0].cpu()
    torch.testing.assert_close(
        total, F.cross_entropy(logits.float(), labels, weight, label_smoothing=0.1)
    )


@pytest.mark.parametrize(("reduction", "expected"), [("none", [1, 3]), ("sum", 4), ("mean", 2)])
def test_identity_loss_is_the_plain_reduction(device, reduction, expected):
    assert identity_loss(tensor([1.0, 3.0], device=device), reduction).tolist() == expected
