"""timm's recipe for mixup and CutMix, as one object that draws its own random numbers."""

from __future__ import annotations

import random
from typing import Any, Literal, Mapping, Sequence

import torch
from torch import Tensor
from torch.utils.data import default_collate, get_worker_info

from pentad.ipu_losses import _mixing as mixing
from pentad.ipu_losses._core import checks
from pentad.ipu_losses._core.paths import compute_dtype, is_on_host
from pentad.ipu_losses._core.targets import Mixed, labels_shape

_MOST_WORKERS = 1023


class Mixup:
    """Mixup, CutMix or a random choice of them, for a training loop or as a `collate_fn`.

    Call it with a batch's inputs and labels, or with a list of `(input, label)` samples. It returns
    new inputs, and a target as `mixup` does: a `Mixed` for integer labels. As in timm, the batch is
    mixed with its reverse; its size may be odd.

    Args:
        mixup_alpha: mixup draws `lam` from Beta(alpha, alpha). 0 switches it off.
        cutmix_alpha: the same for CutMix.
        prob: the probability of mixing at all.
        switch_prob: where both are on, the probability of CutMix.
        mode: what gets a draw of its own: the `"batch"`, each `"pair"` or each `"elem"`.
        cutmix_minmax: the least and the greatest side of a box, as fractions of the image's. It
            switches CutMix on, in place of `cutmix_alpha`.
        num_classes: makes the target dense, `[N, C]`, as timm's is, for a loss that needs that.
        label_smoothing: of that dense target; by default 0.1, as in timm. For a `Mixed`, pass it to
            the loss.
        per_pixel: whether the labels are segmentation masks, as in `cutmix`.
        seed: makes the draws repeatable, and different for each loader worker and each call. Left
            out, they come from torch's generator, which a loader seeds anew in each worker.

    Attributes:
        mixup_enabled: set it to `False` to stop mixing, in running workers too.

    Examples:
        >>> import torch
        >>> from pentad.ipu_losses import Mixup
        >>> images, target = Mixup(0.8, 1.0, seed=0)(torch.rand(3, 1, 8, 8), torch.arange(3))
        >>> target.labels.tolist()
        [[0, 2], [1, 1], [2, 0]]
    """

    def __init__(
        self,
        mixup_alpha: float = 1.0,
        cutmix_alpha: float = 0.0,
        prob: float = 1.0,
        switch_prob: float = 0.5,
        mode: Literal["batch", "pair", "elem"] = "batch",
        *,
        cutmix_minmax: Sequence[float] | None = None,
        num_classes: int | None = None,
        label_smoothing: float | None = None,
        per_pixel: bool | None = None,
        seed: int | None = None,
    ) -> None:
        self.mixup_alpha, self.cutmix_alpha = mixup_alpha, cutmix_alpha
        self.prob, self.switch_prob, self.mode = prob, switch_prob, mode
        self.cutmix_minmax, self.per_pixel, self.seed = cutmix_minmax, per_pixel, seed
        if label_smoothing is None:
            label_smoothing = 0.0 if num_classes is None else 0.1
        self.num_classes, self.label_smoothing = num_classes, label_smoothing
        self._check()
        # Workers are copies that start anew in each epoch, so what must last is in shared memory.
        self._enabled = torch.ones((), dtype=torch.bool, device="cpu").share_memory_()
        self._calls = torch.zeros(_MOST_WORKERS + 1, dtype=torch.long, device="cpu").share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._enabled.share_memory_()
        self._calls.share_memory_()

    @property
    def mixup_enabled(self) -> bool:
        return bool(self._enabled)

    @mixup_enabled.setter
    def mixup_enabled(self, enabled: bool) -> None:
        self._enabled.fill_(enabled)

    def _check(self) -> None:
        checks.non_negative("mixup_alpha", self.mixup_alpha)
        checks.non_negative("cutmix_alpha", self.cutmix_alpha)
        for name in ("prob", "switch_prob", "label_smoothing"):
            checks.fraction(name, getattr(self, name))
        if self.mode not in ("batch", "pair", "elem"):
            raise ValueError(f"mode={self.mode!r} is not 'batch', 'pair' or 'elem'")
        sides = self.cutmix_minmax
        if sides is not None and (len(sides) != 2 or not 0 <= sides[0] <= sides[1] <= 1):
            raise ValueError(f"cutmix_minmax={sides} must be two fractions, the smaller first")
        if self.label_smoothing and self.num_classes is None:
            raise ValueError(
                "a Mixed target holds no smoothing: pass label_smoothing to the loss, or pass "
                "num_classes here for a dense target"
            )

    def __call__(self, inputs: Any, labels: Tensor | Mixed | None = None) -> tuple[Tensor, Any]:
        self._check()
        if labels is None:
            if isinstance(inputs, Mapping) or isinstance(inputs[0], Mapping):
                raise TypeError(
                    "Mixup takes (input, label) pairs, not dicts: collate the batch first, and "
                    "call it with the two tensors"
                )
            inputs, labels = inputs if isinstance(inputs[0], Tensor) else default_collate(inputs)
        assert labels is not None
        mixing.check_batch(labels_shape("labels", labels), mixing.batch_size(inputs))
        cuts = bool(self.cutmix_alpha or self.cutmix_minmax)
        axes = len(mixing.spatial_sizes(inputs)) if cuts else 0
        draws = self._draw(len(inputs), axes)
        own, center, reach = (each.to(inputs.device, compute_dtype(inputs)) for each in draws)

        mixed, partner = inputs, inputs.flip(0)
        target, others, share = labels, mixing.each_part(labels, lambda part: part.flip(0)), own
        is_mask = cuts and mixing.are_masks(labels, tuple(inputs.shape[2:]), self.per_pixel)
        if cuts:
            mixed, area = mixing.paste(inputs, partner, axes, center, reach)
            if is_mask:
                target = mixing.paste_masks(labels, others, axes, center, reach)
            else:
                share = own * (1 - area)
        if self.mixup_alpha:
            mixed = mixing.blend(mixed, partner, own)
        if self.mixup_alpha or not is_mask:
            target = mixing.mix_labels(target, others, share)
        return mixed, target if self.num_classes is None else self._dense(target, self.num_classes)

    def _generator(self) -> torch.Generator | None:
        if self.seed is None:
            return None
        worker = get_worker_info()
        slot = 0 if worker is None else 1 + worker.id % _MOST_WORKERS
        self._calls[slot] += 1
        stream = random.Random(f"{self.seed} {slot} {int(self._calls[slot])}")
        return torch.Generator().manual_seed(stream.getrandbits(63))

    def _draw(self, batch: int, axes: int) -> tuple[Tensor, Tensor, Tensor]:
        """For the batch or each row: mixup's `lam`, and the centre and half sides of the box."""
        generator = self._generator()
        count = {"batch": 1, "pair": (batch + 1) // 2, "elem": batch}[self.mode]

        def uniform(*shape: int) -> Tensor:
            return torch.rand(count, *shape, generator=generator, device="cpu")

        mixes = uniform() < (self.prob if self.mixup_enabled else 0)
        cuts = mixes & (
            uniform() < (0 if not axes else self.switch_prob if self.mixup_alpha else 1)
        )
        own = mixing.sample_lam(self.mixup_alpha, count, generator=generator)
        center = uniform(axes)
        if self.cutmix_minmax is None:
            lam = mixing.sample_lam(self.cutmix_alpha, count, generator=generator)
            reach = mixing.half_sides(lam, max(axes, 1)).expand(count, axes)
        else:
            least, most = self.cutmix_minmax
            reach = (least + (most - least) * uniform(axes)) / 2
            center = reach + center * (1 - 2 * reach)
        draws = own.masked_fill(cuts | ~mixes, 1), center, reach * cuts.unsqueeze(1)
        if self.mode != "pair":
            return draws
        own, center, reach = (torch.cat([each, each[: batch // 2].flip(0)]) for each in draws)
        return own, center, reach

    def _dense(self, target: Tensor | Mixed, classes: int) -> Tensor:
        if isinstance(target, Tensor) or target.labels.dim() != 2:
            raise ValueError(
                "num_classes needs one class index a row: leave it out for these labels"
            )
        if (
            is_on_host(target.labels)
            and not 0 <= target.labels.min() <= target.labels.max() < classes
        ):
            raise ValueError(
                f"labels run from {target.labels.min()} to {target.labels.max()}, but "
                f"num_classes={classes}"
            )
        dense = target.weights.new_zeros(len(target.labels), classes)
        dense.scatter_add_(1, target.labels.long(), target.weights)
        return dense * (1 - self.label_smoothing) + self.label_smoothing / classes
