"""Targets and layouts as people have them. Values are torch's, or worked out by hand."""

import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn, tensor

import pentad.ipu_losses as losses
from pentad.ipu_losses import Mixed

LN2 = math.log(2)
BCE = F.binary_cross_entropy_with_logits
close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("error:The classes are taken")
BY_TARGET = ["cross_entropy", "focal_loss", "binary_cross_entropy", "sigmoid_focal_loss"]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("shape", "target"),
    [((3, 1), [0, 0, 0]), ((3, 1), [[0.0], [1], [0]]), ((3,), [0, 1, 0]), ((1, 1, 2), [[0, 0]])],
)
def test_softmax_focal_loss_of_one_logit_a_sample_names_the_sigmoid_one(path, shape, target):
    with pytest.raises(ValueError, match="sigmoid_focal_loss"):
        losses.focal_loss(torch.zeros(shape), tensor(target), path=path)


def test_distillation_over_one_class_warns():
    with pytest.warns(UserWarning, match="always 0"):
        losses.distillation_loss(torch.randn(3, 1), torch.randn(3, 1))


@pytest.mark.parametrize("alpha", [0.25, -1])
def test_sigmoid_focal_loss_is_retinanets_and_reduces_nothing(path, alpha):
    x, y = torch.randn(2, 5, 3), torch.randint(2, (2, 5, 3))
    right = torch.where(y == 1, x.sigmoid(), 1 - x.sigmoid())
    balance = torch.where(y == 1, alpha, 1 - alpha) if alpha > 0 else 1
    expected = -balance * (1 - right) ** 1.5 * right.log()
    for target in (y, y.float(), y.bool()):
        close(losses.sigmoid_focal_loss(x, target, alpha, 1.5, path=path), expected)
    close(losses.sigmoid_focal_loss(x, y, alpha, 1.5, "mean", path=path), expected.mean())


@pytest.mark.parametrize("name", [*BY_TARGET, "distillation_loss"])
@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("kind", ["index", "mixed", "dense"])
def test_classes_may_lie_on_any_axis(path, name, dim, kind):
    x, dense, labels = torch.randn(2, 3, 4), torch.rand(2, 3, 4), torch.randint(4, (2, 3, 2))
    options = {"class_mask": torch.ones(4, dtype=torch.bool), "reduction": "none", "path": path}
    if name == "distillation_loss" or kind == "dense":
        flat, moved = dense.reshape(6, 4), dense.movedim(-1, dim)
    elif kind == "index":
        flat, moved = labels[..., 0].reshape(6), labels[..., 0]
    else:
        moved = Mixed(labels, dense[..., :2] / 2)
        flat = Mixed(*(each.reshape(6, 2) for each in moved))
    expected = getattr(losses, name)(x.reshape(6, 4), flat, **options)
    expected = (
        expected.view(2, 3) if expected.dim() == 1 else expected.view(x.shape).movedim(-1, dim)
    )
    close(getattr(losses, name)(x.movedim(-1, dim), moved, dim=dim, **options), expected)


CUBE, BOX = torch.zeros(2, 3, 3), torch.zeros(2, 3, 5)
LABELS = torch.zeros(2, 3, dtype=torch.int64)


@pytest.mark.parametrize(
    ("name", "logits", "target", "options", "warns"),
    [
        ("distillation_loss", BOX, BOX, {}, True),
        ("distillation_loss", BOX, BOX, {"target": torch.zeros(2, 5).long()}, False),
        ("distillation_loss", BOX, BOX, {"class_mask": torch.ones(3).bool()}, False),
        ("cross_entropy", CUBE, LABELS, {}, True),
        ("cross_entropy", BOX, BOX, {}, True),
        ("cross_entropy", BOX, BOX, {"weight": torch.ones(3)}, False),
        ("cross_entropy", BOX, torch.zeros(2, 5).long(), {}, False),
        ("focal_loss", CUBE, LABELS, {}, True),
        ("binary_cross_entropy", CUBE, CUBE, {"pos_weight": torch.ones(3)}, True),
        ("binary_cross_entropy", CUBE, LABELS, {}, True),
        ("binary_cross_entropy", BOX, BOX, {"label_smoothing": 0.1}, True),
        ("binary_cross_entropy", CUBE, CUBE, {"label_smoothing": 0.1}, False),
        ("binary_cross_entropy", CUBE, CUBE, {"pos_weight": torch.ones(1)}, False),
        ("binary_cross_entropy", BOX, BOX, {"pos_weight": torch.ones(3)}, False),
        ("binary_cross_entropy", BOX, BOX, {"pos_weight": torch.ones(5)}, False),
        ("sigmoid_focal_loss", CUBE, CUBE, {}, False),
    ],
)
def test_it_warns_where_the_last_axis_fits_and_would_differ(name, logits, target, options, warns):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        close(*(getattr(losses, name)(logits, target, **options, **d) for d in ({}, {"dim": 1})))
    assert ["dim=-1" in str(each.message) for each in caught] == [True] * warns


def test_labels_that_fit_only_the_last_axis_name_dim():
    with pytest.raises(ValueError, match="pass dim=-1"):
        losses.cross_entropy(BOX, LABELS)
    close(losses.CrossEntropyLoss(dim=-1)(BOX, LABELS), tensor(math.log(5)))


@pytest.mark.parametrize("name", ["cross_entropy", "binary_cross_entropy"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_a_row_mixed_with_an_ignored_one_counts_by_its_share(path, name, smoothing):
    loss, options = getattr(losses, name), {"label_smoothing": smoothing, "path": path}
    _, target = losses.mixup(torch.zeros(2), tensor([0, -100]), 0.5)
    close(loss(torch.zeros(2, 2), target, **options), tensor(LN2))
    # The mean is that of the two unmixed sums, weighed by lam, over the labels that are real.
    x, labels = torch.randn(5, 3), tensor([0, -100, -100, 2, 1])
    _, target = losses.mixup(x, labels, 0.3)
    sums = [loss(x, y, reduction="sum", **options) for y in (labels, labels.roll(1))]
    count = 3 * (3 if name == "binary_cross_entropy" else 1)
    close(loss(x, target, **options), (0.3 * sums[0] + 0.7 * sums[1]) / count)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool, torch.float32])
@pytest.mark.parametrize("shapes", [((3, 1), (3,)), ((3,), (3, 1)), ((1, 1, 3), (1, 3))])
def test_with_one_logit_a_sample_a_label_is_its_target(path, dtype, shapes):
    x = tensor([2, -1, 0.5])
    for labels in ([0, 0, 0], [1, 0, 1]):
        given = tensor(labels).to(dtype).reshape(shapes[1])
        got = losses.binary_cross_entropy(x.reshape(shapes[0]), given, path=path)
        close(got, BCE(x, tensor(labels).float()))


def test_binary_labels_may_be_mixed(path):
    x, (_, target) = torch.randn(3, 1), losses.mixup(torch.zeros(3), tensor([0, 1, 1]), 0.75)
    close(losses.binary_cross_entropy(x, target, path=path), BCE(x[:, 0], tensor([0.25, 0.75, 1])))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8, torch.int64])
@pytest.mark.parametrize("name", ["binary_cross_entropy", "sigmoid_focal_loss"])
def test_a_mask_of_any_dtype_may_hold_ignore_index(path, name, dtype):
    x, mask = torch.randn(2, 1, 9, 9), tensor([0, 1, 255])[torch.randint(3, (2, 1, 9, 9))]
    real, loss = mask != 255, getattr(losses, name)
    x = x.masked_fill(~real, math.nan).requires_grad_()
    got = loss(x, mask.to(dtype), ignore_index=255, reduction="mean", path=path)
    expected = loss(x[real], mask[real].float(), reduction="mean")
    close(got, expected)
    close(*(torch.autograd.grad(each, x) for each in (got, expected)))


@pytest.mark.parametrize("name", ["weight", "pos_weight"])
@pytest.mark.parametrize("shape", [(), (1,), (5,), (3, 1), (3, 5), (2, 1, 1), (2, 3, 5)])
def test_a_weight_broadcasts_as_in_torch(path, name, shape):
    x, labels, options = torch.randn(2, 3, 5), torch.randint(3, (2, 5)), {name: torch.rand(shape)}
    dense = F.one_hot(labels, 3).movedim(-1, 1).float()
    x.requires_grad_()
    for target in (dense, labels):
        both = (
            losses.binary_cross_entropy(x, target, path=path, **options),
            BCE(x, dense, **options),
        )
        close(*both)
        close(*(torch.autograd.grad(each, x) for each in both))


def test_a_weight_with_one_value_a_class_stays_on_dim(path):
    x, y, weight = torch.randn(2, 3, 3), torch.rand(2, 3, 3), torch.rand(3)
    for dim, shaped in ((1, weight[:, None]), (-1, weight)):
        got = losses.binary_cross_entropy(x, y, pos_weight=weight, dim=dim, path=path)
        close(got, BCE(x, y, pos_weight=shaped))


@pytest.mark.parametrize("mix", [losses.mixup, losses.cutmix])
@pytest.mark.parametrize("dtype", [torch.int64, torch.bool, torch.float32, torch.float64])
@pytest.mark.parametrize("name", BY_TARGET)
def test_one_hot_labels_mix_as_their_indices_do(path, mix, dtype, name):
    images, labels, x = torch.rand(4, 1, 6, 6), tensor([0, 2, 2, 1]), torch.randn(4, 3)
    results = []
    for given in (labels, F.one_hot(labels).to(dtype)):
        torch.manual_seed(1)
        target = mix(images, given, tensor([0.2, 0.4, 0.6, 0.8]))[1]
        results.append(getattr(losses, name)(x, target, label_smoothing=0.1, path=path))
    close(*results)


@pytest.mark.parametrize("sizes", [(9,), (6, 7), (3, 4, 5)])
def test_cutmix_pastes_a_mask_where_it_pastes_the_image(sizes):
    masks = torch.randint(5, (3, *sizes), dtype=torch.uint8)
    options = {"lam": tensor([0.2, 0.5, 0.7]), "center": torch.rand(3, len(sizes))}
    images, pasted = losses.cutmix(masks[:, None].float(), masks, **options)
    assert pasted.dtype == torch.uint8 and not torch.equal(pasted, masks)
    close(pasted.float(), images[:, 0])
    hot = F.one_hot(masks.long(), 5).movedim(-1, 1).float()
    assert torch.equal(losses.cutmix(images, hot, **options)[1].argmax(1), pasted.long())
    mixed = losses.cutmix(images, Mixed(masks[..., None], torch.ones(3, *sizes, 1)), **options)[1]
    assert torch.equal(mixed.labels[..., 0], pasted)


@pytest.mark.parametrize(("inputs", "labels"), [((2, 1, 4), (2, 4)), ((2, 1, 8, 8), (2, 4, 4))])
def test_labels_that_may_or_may_not_be_masks_need_a_word(inputs, labels):
    images, soft = torch.zeros(inputs), torch.zeros(labels).index_fill(0, tensor(0), 1)
    with pytest.raises(ValueError, match="per_pixel=True"):
        losses.cutmix(images, soft, 0.5)
    options = {
        "lam": 0.5 if len(inputs) == 3 else 0.75,
        "center": torch.full([len(inputs) - 2], 0.5),
    }
    mask, whole = (losses.cutmix(images, soft, per_pixel=p, **options)[1] for p in (True, False))
    assert mask.unique().tolist() == [0, 1] and whole[0].unique().tolist() == [options["lam"]]
    assert mask[0].mean() == options["lam"]


def test_class_loss_is_the_wrapped_loss():
    smoothing = losses.LabelSmoothing(wrapped := nn.NLLLoss(), 0.5)
    assert smoothing.class_loss is wrapped
    smoothing.class_loss = nn.NLLLoss(reduction="sum")
    assert smoothing.classification_loss(-torch.ones(4, 2), torch.zeros(4).long()) == 2


@pytest.mark.parametrize("loss", [losses.sigmoid_focal_loss, losses.asymmetric_loss])
def test_a_float_mask_of_0_and_255_is_refused(loss):
    with pytest.raises(ValueError, match="holds 255"):
        loss(torch.zeros(1, 2), tensor([[0.0, 255.0]]))
