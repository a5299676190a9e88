"""The cases of the audio metrics."""

import data
from oracles import signals

import pentad.metrics as pm
from registry.case import add

for cls, shape, decibels, options in (
    (pm.SignalNoiseRatio, (8,), signals.ratio(), {}),
    (pm.ScaleInvariantSignalDistortionRatio, (8,), signals.ratio(True), {}),
    (pm.ScaleInvariantSignalNoiseRatio, (8,), signals.ratio(True, True), {}),
    (
        pm.SourceAggregatedSignalDistortionRatio,
        (2, 4),
        signals.ratio(True, True),
        {"zero_mean": True},
    ),
):
    add(cls, data.reals(*shape), signals.mean_where_defined(decibels), **options)
add(
    pm.PermutationInvariantTraining,
    data.reals(3, 4),
    signals.mean_where_defined(signals.best_order),
    "host",
    metric_func=pm.functional.signal_noise_ratio,
)
