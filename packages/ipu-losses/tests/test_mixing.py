import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from pentad.ipu_losses import cutmix, mixup, sample_lam

sizes = st.lists(st.integers(1, 9), min_size=1, max_size=3)


def dense(target, classes):
    return (F.one_hot(target.labels, classes) * target.weights[..., None]).sum(-2)


@given(
    st.integers(1, 6),
    sizes,
    st.booleans(),
    st.sampled_from([[mixup], [cutmix], [cutmix, mixup]]),
)
def test_each_label_weighs_what_its_image_contributes(device, rows, spatial, per_row, steps):
    # Image n is lit in channel n alone, so that a channel's mean is that image's share.
    images = torch.eye(rows).reshape(rows, rows, *[1] * len(spatial)).expand(-1, -1, *spatial)
    images, target = images.to(device), torch.arange(rows, device=device)
    for step in steps:
        images, target = step(images, target, sample_lam(1.0, rows if per_row else None))
    torch.testing.assert_close(dense(target, rows), images.flatten(2).mean(2))


def test_mixup_keeps_lam_of_each_row():
    images, target = mixup(
        torch.tensor([0.0, 8, 16]), torch.arange(3), torch.tensor([1, 0.5, 0.25])
    )
    assert images.tolist() == [0, 4, 10]
    assert target.labels.tolist() == [[0, 2], [1, 0], [2, 1]]


@pytest.mark.parametrize(("lam", "pasted"), [(1.0, 0), (0.75, 16), (0.0, 64)])
def test_a_centred_box_has_the_area_asked_for(lam, pasted):
    images = torch.arange(2, dtype=torch.uint8).reshape(2, 1, 1, 1).expand(2, 1, 8, 8)
    mixed, _ = cutmix(images, torch.arange(2), lam, center=torch.tensor([0.5, 0.5]))
    assert mixed.dtype == torch.uint8
    assert mixed[0].sum() == pasted


@pytest.mark.parametrize("alpha", [1e-3, 0.2, 4.0])
def test_lam_has_the_moments_of_its_beta_distribution(alpha):
    lam = sample_lam(alpha, 40000, generator=torch.Generator().manual_seed(0))
    assert lam.mean().item() == pytest.approx(0.5, abs=0.01)
    assert lam.var().item() == pytest.approx(1 / (8 * alpha + 4), rel=0.03)


@pytest.mark.parametrize("mix", [mixup, cutmix])
@pytest.mark.parametrize("lam", [1.5, torch.tensor(-0.1), torch.rand(2), torch.rand(3, 1)])
def test_a_bad_lam_is_named(mix, lam):
    with pytest.raises(ValueError, match="lam"):
        mix(torch.zeros(3, 1, 2, 2), torch.arange(3), lam)
