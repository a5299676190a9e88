"""The cases of the aggregation metrics."""

import data
import numpy as np

import pentad.metrics as pm
from registry.case import add

add(pm.MeanMetric, data.values, lambda value, w, _: np.average(value.mean(1), weights=w))
add(pm.SumMetric, data.values, lambda value, w, _: (value.sum(1) * (1 if w is None else w)).sum())
add(pm.MinMetric, data.values, lambda value, *_: value.min())
add(pm.MaxMetric, data.values, lambda value, *_: value.max())
