"""Metrics as a user writes them. The saved pickles name this module."""

import numpy as np
import torch

import pentad.metrics as pm


def pinball_loss(target, preds, *, sample_weight=None, alpha):
    """A function of scikit-learn's form, which needs no scikit-learn."""
    errors = target - preds
    return np.average(np.maximum(alpha * errors, (alpha - 1) * errors), weights=sample_weight)


class Echo(pm.TensorMetric):
    def __init__(self, **options):
        super().__init__("echo", **options)

    def forward(self, value, **others):
        self.seen = value, others
        return value


class Median(pm.TensorMetric):
    def forward(self, value):
        return value

    def aggregate(self, *tensors):
        return torch.stack(tensors).median()


class OwnSync(pm.TensorMetric):
    def forward(self, value):
        return value

    def ddp_sync(self, tensor):
        return super().ddp_sync(tensor)


class KeepsArguments(pm.NumpyMetric):
    def forward(self, value):
        return value.sum()

    @staticmethod
    def output_convert(self, data, output):
        self.data = data
        return super().output_convert(self, data, output)
