"""`Mixup`: its targets say what it did to the images, in a loop and in a loader's workers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

from pentad.ipu_losses import Mixed, Mixup


def painted(rows, device="cpu"):
    """Images whose channel `n` is lit in row `n`, so that a mean over pixels is the true target."""
    images = torch.eye(rows, device=device)[:, :, None, None].repeat(1, 1, 12, 10)
    return images, torch.arange(rows, device=device)


def dense(target, classes):
    return (F.one_hot(target.labels, classes) * target.weights.unsqueeze(-1)).sum(-2)


@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
@pytest.mark.parametrize("rows", [1, 4, 5])
@pytest.mark.parametrize(
    "options", [{}, {"mixup_alpha": 0, "cutmix_alpha": 1}, {"cutmix_minmax": (0.2, 0.8)}]
)
def test_the_target_is_each_images_share(device, mode, rows, options):
    mix, (images, labels) = Mixup(mode=mode, prob=0.8, seed=0, **options), painted(rows, device)
    masks = labels[:, None, None].repeat(1, 12, 10)
    for _ in range(8):
        mixed, target = mix(images, labels)
        torch.testing.assert_close(dense(target, rows), mixed.mean((2, 3)))
        own = target.weights[:, 0]
        assert mode == "elem" or torch.equal(own, own.flip(0))
        assert mode != "batch" or (own == own[0]).all()
        mixed, target = mix(images, masks)
        hot = dense(target, rows) if isinstance(target, Mixed) else F.one_hot(target, rows).float()
        torch.testing.assert_close(hot.movedim(-1, 1), mixed)
    assert torch.equal(images, painted(rows, device)[0])


def test_the_draws_follow_their_probabilities():
    images = torch.cat([torch.ones(4000, 1, 20, 20), torch.zeros(4000, 1, 20, 20)])
    mix = Mixup(2.0, 0, prob=0.6, switch_prob=0.25, mode="elem", cutmix_minmax=(0.3, 0.5), seed=0)
    pixels = mix(images, torch.zeros(8000).long())[0][:4000].flatten(1)
    low, high, lam = pixels.amin(1), pixels.amax(1), pixels.mean(1)
    cut, blended = low != high, (low == high) & (high < 1)
    assert (cut.float().mean(), blended.float().mean()) == pytest.approx((0.15, 0.45), abs=0.025)
    assert (lam[blended].mean(), lam[blended].var()) == pytest.approx((0.5, 0.05), rel=0.08)
    assert lam[cut].mean() == pytest.approx(1 - 0.4**2, abs=0.01)


def test_with_timms_arguments_the_target_is_dense_and_smoothed():
    images, target = Mixup(0.8, 1.0, label_smoothing=0.1, num_classes=4)(*painted(4))
    torch.testing.assert_close(target, images.mean((2, 3)) * 0.9 + 0.025)
    with pytest.raises(ValueError, match="pass label_smoothing to the loss"):
        Mixup(label_smoothing=0.1)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
@pytest.mark.parametrize("seed", [None, 3])
def test_each_worker_and_epoch_draws_anew_and_a_seed_repeats_them(seed):
    def two_epochs(global_seed):
        torch.manual_seed(global_seed)
        mix = copy.deepcopy(Mixup(seed=seed))
        loader = DataLoader(TensorDataset(*painted(8)), 2, num_workers=2, collate_fn=mix)
        return [target.weights[0, 0].item() for _ in range(2) for _, target in loader]

    first = two_epochs(0)
    assert len(set(first)) == 8 and two_epochs(0 if seed is None else 1) == first


@pytest.mark.filterwarnings("ignore:.*fork")
def test_switching_it_off_reaches_running_workers():
    mix = Mixup()
    data = TensorDataset(*painted(2))
    loader = DataLoader(data, 2, num_workers=1, collate_fn=mix, persistent_workers=True)
    assert [torch.equal(images, data.tensors[0]) for images, _ in loader] == [False]
    mix.mixup_enabled = False
    assert [torch.equal(images, data.tensors[0]) for images, _ in loader] == [True]


def test_a_mixed_target_moves_as_a_tensor_does():
    target = Mixup()(*painted(2))[1].to("meta", torch.float16, non_blocking=True)
    assert [(x.is_meta, x.dtype) for x in target] == [(True, torch.int64), (True, torch.float16)]


def test_a_dense_target_is_smoothed_as_timms_is_by_default():
    target = Mixup(num_classes=5, prob=0)(*painted(2))[1]
    assert target[0].tolist() == pytest.approx([0.92, 0.02, 0.02, 0.02, 0.02])


def test_input_that_would_be_misread_is_named():
    images, labels = painted(3)
    with pytest.raises(ValueError, match="num_classes=2"):
        Mixup(num_classes=2)(images, labels)
    with pytest.raises(TypeError, match="not dicts"):
        Mixup()([{"image": images[0], "label": 0}] * 2)
    with pytest.warns(UserWarning, match="channels are last"):
        Mixup(0, 1.0)(images.permute(0, 2, 3, 1), labels)
