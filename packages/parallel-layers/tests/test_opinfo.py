"""torch's own samples of its operators give the dense values and gradients on our DTensors."""

from functools import partial

import pytest
from support.opinfo import sweep
from support.oracle import deep

import pentad.parallel_layers as pl

pytest.importorskip("expecttest")  # which torch's samples import

# The in-place forms of these resize their operand. Every other operator must be right.
REFUSED = {"addbmm", "as_strided", "as_strided.partial_views", "resize_", "resize_as_"}
# These once went wrong, here or on torch's DTensor, so the quick sample always has them.
SUSPECTS = ("batch_norm", "_loss", "cumsum", "squeeze", "resize_", "amax")


def every(step, index, name):
    return index % step == 0 or any(part in name for part in SUSPECTS)


@pytest.mark.parametrize(("ranks", "step", "samples"), [(2, 16, 2), deep(3, 1, 3)])
def test_no_operator_is_wrong_and_only_resizing_is_refused(ranks, step, samples):
    # On new ranks, since importing the samples changes torch's global settings.
    for verdicts in pl.launch(sweep, ranks, partial(every, step), samples):
        others = {name: verdict for name, verdict in verdicts.items() if verdict != "right"}
        print(f"{len(verdicts) - len(others)} of {len(verdicts)} operators are right")
        assert len(verdicts) > 600 // step
        assert {n: v for n, v in others.items() if "would change the shape" not in v} == {}
        assert others.keys() <= REFUSED
