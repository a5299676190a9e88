import os

import pytest
from _common import HAS_TENSORFLOW, HAS_TORCH
from _front_end import FORMS, make_table

# Each framework has an environment of its own, and `behaviour/` runs in both.
collect_ignore = [] if HAS_TORCH else ["pytorch"]
if HAS_TENSORFLOW:
    import tensorflow as tf

    # Logical CPU devices stand in for accelerators. They must be set before TensorFlow starts.
    [cpu] = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 3)
else:
    names = os.listdir(os.path.dirname(__file__))
    collect_ignore += ["stacks", *(name for name in names if name.startswith("test_"))]


def _cases(forms):
    on_gpu = [
        pytest.param((form, "GPU:0"), id=f"{form}-cuda", marks=pytest.mark.target("cuda"))
        for form in forms
        if "device" in FORMS[form]
    ]
    return [pytest.param((form, "CPU:1"), id=form) for form in forms] + on_gpu


def _maker(request, tmp_path):
    form, device = request.param
    return lambda dim=2, **options: make_table(dim, form, tmp_path / "ssd", device, **options)


@pytest.fixture(params=_cases(FORMS))
def make(request, tmp_path):
    """Makes tables in each arrangement of tiers."""
    return _maker(request, tmp_path)


@pytest.fixture(params=_cases(["growing", list(FORMS)[-1]]))
def make_either(request, tmp_path):
    """The same for the two code paths alone: rows in memory, and in every tier that there is."""
    return _maker(request, tmp_path)
