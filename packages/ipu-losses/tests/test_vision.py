"""The segmentation and multilabel losses beside MONAI's and timm's, on targets as people have."""

import importlib.metadata
import runpy

import pytest
import torch
import torch.nn.functional as F
from cases import library

import pentad.ipu_losses as losses


@pytest.fixture
def logits():
    torch.manual_seed(0)
    return torch.randn(3, 4, 30, 41, requires_grad=True)


def assert_same(ours, theirs, logits):
    torch.testing.assert_close(ours, theirs.reshape(ours.shape))
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), logits) for x in (ours, theirs)))


@pytest.mark.parametrize("mode", ["binary", "multiclass", "multilabel"])
@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("tversky", [False, True])
def test_they_give_monais_value(path, logits, mode, batch, tversky):
    monai = library("monai.losses")
    given = logits[:, :1] if mode == "binary" else logits
    options = {"batch": batch, "reduction": "none", "include_background": mode != "multilabel"}
    options.update({"alpha": 0.3, "beta": 0.7} if tversky else {})
    if mode == "multilabel":
        target = torch.rand(logits.shape)
    else:
        target = torch.randint(4 if mode == "multiclass" else 2, (3, 1, 30, 41)).float()
        target[:, :, :5], options["ignore_index"] = 255, 255
    multiclass = mode == "multiclass"
    peer = (monai.TverskyLoss if tversky else monai.DiceLoss)(
        to_onehot_y=multiclass, softmax=multiclass, sigmoid=not multiclass, **options
    )
    own = (losses.TverskyLoss if tversky else losses.DiceLoss)(mode=mode, path=path, **options)
    assert_same(own(given, target), peer(given, target), logits)


def test_each_form_of_a_mask_gives_one_loss(path, logits):
    labels = torch.randint(4, (3, 30, 41))
    expected, hot = losses.dice_loss(logits, labels), F.one_hot(labels, 4).movedim(-1, 1)
    for target in (labels.byte(), labels[:, None], labels.float(), hot, hot.bool(), hot.half()):
        torch.testing.assert_close(
            losses.dice_loss(logits, target, mode="multiclass", path=path), expected
        )
    last = losses.dice_loss(logits.movedim(1, -1), labels, dim=-1, path=path)
    assert_same(last, expected, logits)

    mask, one = labels > 1, logits[:, :1]
    expected = losses.dice_loss(one, mask[:, None].float())
    for x, target in ((one, mask), (one[:, 0], mask.long()), (one[:, 0], mask[:, None])):
        torch.testing.assert_close(losses.dice_loss(x, target, mode="binary", path=path), expected)


@pytest.mark.parametrize(
    ("classes", "target", "options", "message"),
    [
        (3, torch.zeros(2, 3, 4), {}, "mode='multilabel'"),
        (3, torch.full((2, 4), 255), {}, "label 255"),
        (3, torch.full((2, 4), 0.5), {}, "whole numbers"),
        (3, torch.zeros(2, 4), {"mode": "binary"}, "mode='multiclass'"),
        (1, torch.zeros(2, 4).long(), {"mode": "multiclass"}, "mode='binary'"),
        (1, torch.full((2, 4), 255.0), {}, "holds 255"),
        (1, torch.full((2, 4), 255).byte(), {}, "only 0 and 1"),
    ],
)
def test_a_mask_that_could_be_misread_is_named(classes, target, options, message):
    with pytest.raises(ValueError, match=message):
        losses.dice_loss(torch.zeros(2, classes, 4), target, **options)


def test_sums_over_millions_of_pixels_keep_their_precision(path):
    logits = torch.tensor([0.3, 0.0])[None, :, None].expand(1, 2, 3_000_000)
    got = losses.dice_loss(logits, torch.zeros(1, 3_000_000).long(), reduction="none", path=path)
    p = torch.tensor(0.3).sigmoid()
    torch.testing.assert_close(got[0, 0], 1 - 2 * p / (p + 1), rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gamma_pos": 0, "clip": None, "reduction": "sum"},
        {"disable_torch_grad_focal_loss": True, "smoothing": 0.1, "reduction": "mean"},
        {"weight": torch.arange(7.0), "pos_weight": torch.tensor(2.0), "reduction": "none"},
    ],
)
def test_the_asymmetric_loss_gives_timms_value(path, options):
    try:  # Loaded from its file, since importing timm needs torchvision.
        file = importlib.metadata.distribution("timm").locate_file("timm/loss/asymmetric_loss.py")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("timm is not installed")
    torch.manual_seed(0)
    logits, target = (3 * torch.randn(9, 7)).requires_grad_(), torch.rand(9, 7) < 0.3
    peer = runpy.run_path(str(file))["AsymmetricLossMultiLabel"](**options)
    ours = losses.AsymmetricLoss(path=path, **options)(logits, target)
    assert_same(ours, peer(logits, target), logits)


def test_a_positive_that_is_far_off_still_learns(path):
    logit = torch.tensor([[-50.0]], requires_grad=True)
    losses.asymmetric_loss(logit, torch.ones(1, 1), path=path).backward()
    assert logit.grad.item() == pytest.approx(-1)


def test_labels_with_a_channel_axis_are_class_indices(path, logits):
    labels = torch.randint(4, (3, 1, 30, 41))
    ours = losses.cross_entropy(logits, labels, path=path)
    assert_same(ours, F.cross_entropy(logits, labels[:, 0]), logits)


def test_a_binary_target_out_of_range_never_passes_in_silence():
    logits, mask = torch.zeros(2), torch.tensor([0, 255])
    assert losses.binary_cross_entropy(logits, mask, path="portable").isnan()
    with pytest.warns(UserWarning, match="holds 255"):
        losses.binary_cross_entropy(logits, mask.float())
    _, blended = losses.mixup(logits, mask.float(), 0.5)
    with pytest.raises(ValueError, match="as integers while it is mixed"):
        losses.binary_cross_entropy(logits, blended, ignore_index=255)


def test_the_sigmoid_focal_loss_takes_torchvisions_keywords():
    got = losses.sigmoid_focal_loss(inputs=torch.zeros(1), targets=torch.ones(1), alpha=-1)
    assert got.item() == pytest.approx(torch.tensor(2.0).log().item() / 4)


def test_a_second_derivative_through_the_kernels_is_the_formulas(logits):
    labels = torch.randint(5, (3, 30, 41))

    def curvature(path):
        loss = losses.dice_loss(logits, labels, ignore_index=4, path=path) * 1e3
        (gradient,) = torch.autograd.grad(loss, logits, create_graph=True)
        return gradient.square().sum()

    assert_same(curvature("fused"), curvature("portable"), logits)
