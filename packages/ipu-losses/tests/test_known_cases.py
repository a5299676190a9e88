"""Values worked out by hand, and arguments that must be refused."""

import math
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import tensor
from torch.utils._python_dispatch import TorchDispatchMode

import pentad.ipu_losses as losses
from pentad.ipu_losses import Mixed

LN2 = math.log(2)


@pytest.mark.parametrize(
    ("logits", "target", "options", "expected"),
    [
        (tensor([[-math.inf, 0]]), tensor([[0.0, 1]]), {}, 0),
        (
            tensor([[0.0, 0, 9]]),
            tensor([0]),
            {"class_mask": tensor([True, True, False]), "label_smoothing": 0.1},
            LN2,
        ),
        (
            tensor([[1, 2], [3, 0.4]]),
            tensor([-100, 1]),
            {"weight": tensor([0.2, 0.3]), "label_smoothing": 0.1},
            2.5405,
        ),
        (torch.zeros(70000, 2).half(), torch.zeros(70000).long(), {}, LN2),
        (torch.zeros(2), tensor(1), {}, LN2),
        (torch.zeros(2), tensor([0.5, 0.5]), {}, LN2),
        (torch.zeros(1, 200), tensor([156], dtype=torch.uint8), {}, math.log(200)),
    ],
)
def test_cross_entropy_gives_the_value_worked_out_by_hand(path, logits, target, options, expected):
    result = losses.cross_entropy(logits, target, path=path, **options)
    assert result.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("gamma", [0.01, 0.5, 2.0])
def test_focal_gradient_is_zero_on_a_certain_answer(path, gamma):
    logits = tensor([[100.0, 0, 0]], requires_grad=True)
    losses.focal_loss(logits, tensor([0]), gamma=gamma, path=path).backward()
    torch.testing.assert_close(logits.grad, torch.zeros(1, 3))


def test_binary_cross_entropy_takes_one_integer_target_per_logit(path):
    logits = tensor([0.0, math.nan, math.inf, -math.inf], requires_grad=True)
    loss = losses.binary_cross_entropy(logits, tensor([1, -100, 1, 0]), path=path)
    loss.backward()
    assert loss.item() == pytest.approx(LN2 / 3)
    torch.testing.assert_close(logits.grad, tensor([-0.5 / 3, 0, 0, 0]))


@pytest.mark.parametrize("normalizer", [None, 0, tensor(0)])
def test_a_mean_over_no_weight_is_zero_even_of_an_infinite_loss(path, device, normalizer):
    logits = tensor([[0.0, -math.inf]], device=device, requires_grad=True)
    labels, weight = tensor([0], device=device), tensor([0.0, 1.0], device=device)
    loss = losses.cross_entropy(
        logits, labels, weight=weight, label_smoothing=0.1, normalizer=normalizer, path=path
    )
    loss.backward()
    assert loss.item() == 0
    assert logits.grad.tolist() == [[0, 0]]


def test_micro_batches_with_a_normalizer_add_up_to_the_batch(path):
    logits, labels = torch.randn(7, 4), tensor([0, -100, -100, 3, 1, 2, -100])
    parts = [
        losses.cross_entropy(x, y, normalizer=(labels >= 0).sum(), path=path)
        for x, y in zip(logits.split(3), labels.split(3))
    ]
    torch.testing.assert_close(sum(parts), F.cross_entropy(logits, labels))


def test_autocast_does_not_lower_the_precision(path):
    hidden, matrix, labels = torch.randn(9, 8), torch.randn(5, 8), torch.randint(5, (9,))
    matrix.requires_grad_()
    expected = F.cross_entropy(F.linear(hidden, matrix), labels)
    with torch.autocast("cpu"):
        got = losses.linear_cross_entropy(hidden, matrix, labels, path=path)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x, matrix) for x in (got, expected)))


def test_a_target_changed_before_backward_is_an_error():
    target = torch.full((2, 2), 0.5)
    loss = losses.cross_entropy(torch.randn(2, 2, requires_grad=True), target)
    target.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_fused_linear_holds_a_sixth_of_the_logits_and_skips_ignored_rows():
    class Watch(TorchDispatchMode):
        largest = multiplied = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                self.largest = max(self.largest, result.numel())
                if function.__name__.startswith("mm") and result.shape[1] == 500:
                    self.multiplied += result.shape[0]
            return result

    hidden, matrix = (torch.randn(n, 8, requires_grad=True) for n in (1200, 500))
    labels = torch.randint(500, (1200,))
    labels[::2] = -100
    with Watch() as watch:
        losses.linear_cross_entropy(hidden, matrix, labels).backward()
    assert watch.largest <= 1200 * 500 // 6
    assert watch.multiplied == 600


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"label_smoothing": 1.5}, ValueError, "label_smoothing=1.5"),
        ({"label_smoothing": math.nan}, ValueError, "label_smoothing"),
        ({"z_loss": -1}, ValueError, "z_loss"),
        ({"weight": torch.ones(3, 1)}, ValueError, "weight has shape"),
        ({"weight": torch.ones(1)}, ValueError, "weight has shape"),
        ({"class_mask": torch.ones(3)}, TypeError, "class_mask"),
        ({"reduction": "avg"}, ValueError, "reduction"),
        ({"reduction": "sum", "normalizer": 2}, ValueError, "normalizer"),
        ({"normalizer": torch.ones(2)}, ValueError, "normalizer"),
        ({"path": "fast"}, ValueError, "path"),
        ({"target": tensor([0, 3])}, ValueError, "target holds the label 3"),
        ({"target": tensor([0, -1])}, ValueError, "target holds the label -1"),
        ({"target": tensor([[0, 1]])}, ValueError, "target has shape"),
        ({"target": tensor([0.0, 1.0])}, ValueError, "target is floating-point"),
        ({"target": Mixed(tensor([[0], [1]]), torch.ones(2))}, ValueError, "target.weights"),
        ({"target": Mixed(tensor([[0], [7]]), torch.ones(2, 1))}, ValueError, "label 7"),
        ({"logits": torch.zeros(2, 3).long()}, TypeError, "logits"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        losses.cross_entropy(**{"logits": torch.zeros(2, 3), "target": tensor([0, 1]), **arguments})


@pytest.mark.parametrize(
    ("module", "function", "arguments", "options"),
    [
        ("CrossEntropyLoss", "cross_entropy", "xy", {"weight": torch.rand(3), "z_loss": 0.1}),
        ("FocalLoss", "focal_loss", "xy", {"alpha": torch.rand(3), "gamma": 1.0}),
        ("BinaryCrossEntropyLoss", "binary_cross_entropy", "xy", {"pos_weight": torch.rand(3)}),
        ("SigmoidFocalLoss", "sigmoid_focal_loss", "xy", {"alpha": 0.4, "reduction": "mean"}),
        ("DistillationLoss", "distillation_loss", "xw", {"temperature": 2.0}),
        ("LinearCrossEntropyLoss", "linear_cross_entropy", "xwy", {"label_smoothing": 0.2}),
    ],
)
def test_a_module_is_its_function(device, module, function, arguments, options):
    values = {"x": torch.randn(3, 3), "w": torch.randn(3, 3), "y": tensor([0, 2, 1])}
    inputs = [values[name] for name in arguments]
    loss = pickle.loads(pickle.dumps(getattr(losses, module)(**options))).to(device)
    got = loss(*(x.to(device) for x in inputs), normalizer=5)
    torch.testing.assert_close(
        got.cpu(), getattr(losses, function)(*inputs, normalizer=5, **options)
    )


def test_a_module_refuses_a_bad_option_when_it_is_made():
    with pytest.raises(ValueError, match="temperature=0"):
        losses.DistillationLoss(temperature=0)


def test_a_label_whose_probability_underflows_keeps_its_loss():
    logits = torch.tensor([[0.0, 200.0], [0.0, 0.0]], requires_grad=True)
    target = losses.Mixed(torch.tensor([[0], [1]]), torch.ones(2, 1))
    rows = losses.cross_entropy(logits, target, reduction="none")
    assert rows.tolist() == pytest.approx([200, math.log(2)])
    assert torch.autograd.grad(rows.sum(), logits)[0].tolist() == [[-1, 1], [0.5, -0.5]]
