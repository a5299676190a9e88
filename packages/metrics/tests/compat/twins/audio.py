"""The twins of the audio metrics."""

import torch

from twins.case import FLAG, add


def sources():
    target = torch.randn(8, 3, 20) + 1
    return target + torch.randn_like(target), target


def spectra():
    return tuple(torch.complex(x, x.flip(1)) for x in sources())


def crowd():
    return tuple(torch.randn(2, 6, 8, 4))


def gap(preds, target, power=1):
    return (preds - target).abs().pow(power).flatten(1).mean(1)


for name in ("SignalNoise", "ScaleInvariantSignalDistortion"):
    add(f"audio.{name}Ratio", [sources], zero_mean=FLAG)
add("audio.ScaleInvariantSignalNoiseRatio", [sources])
add("audio.ComplexScaleInvariantSignalNoiseRatio", [spectra], zero_mean=FLAG)
add("audio.SourceAggregatedSignalDistortionRatio", [sources], scale_invariant=FLAG, zero_mean=FLAG)
add(
    "audio.PermutationInvariantTraining",
    [sources],
    metric_func=[gap],
    mode=["speaker-wise", "permutation-wise"],
    eval_func=["max", "min"],
    power=[2],
)
add("audio.PermutationInvariantTraining", [crowd], metric_func=[gap], eval_func=["min"])
