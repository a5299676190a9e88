"""The expected verdicts of the sweeps, so that a new refusal fails as a wrong number does.

`verdicts/<sweep>.txt` lists each case that has a sample which is not right, with its samples'
verdicts in order. Run the sweep with PENTAD_UPDATE_VERDICTS=1 to rewrite the cases that ran.
"""

import collections
import functools
import itertools
import os
from pathlib import Path

import pytest
import torch

FOLDER = Path(__file__).with_name("verdicts")
UPDATE = bool(os.environ.get("PENTAD_UPDATE_VERDICTS"))
# Other versions have other operators and samples. A wrong number or a crash fails on any.
ON_PINNED_TORCH = torch.__version__.startswith("2.13.")
pinned_torch_only = pytest.mark.skipif(not ON_PINNED_TORCH, reason="lists torch 2.13's operators")


@functools.cache
def expected(sweep):
    path = FOLDER / f"{sweep}.txt"
    lines = path.read_text().splitlines() if path.exists() else []
    return dict(line.split(": ") for line in lines)


def summary(found):
    """Such as "2 right, 1 refused", or None if every sample is right."""
    runs = [f"{len(list(run))} {verdict}" for verdict, run in itertools.groupby(found)]
    return ", ".join(runs) if set(found) - {"right"} else None


def check(sweep, case, found):
    if ON_PINNED_TORCH and not UPDATE:
        assert summary(found) == expected(sweep).get(case), (
            f"the verdicts of {case} have changed. If that is meant, set PENTAD_UPDATE_VERDICTS=1"
        )


def report(results):
    """A line of totals for each sweep, from (sweep, case, verdicts) records."""
    sweeps = collections.defaultdict(dict)
    for sweep, case, found in results:
        sweeps[sweep][case] = found
    for sweep, cases in sorted(sweeps.items()):
        if UPDATE:
            known = expected(sweep) | {case: summary(found) for case, found in cases.items()}
            lines = [f"{case}: {text}\n" for case, text in sorted(known.items()) if text]
            (FOLDER / f"{sweep}.txt").write_text("".join(lines))
        counts = collections.Counter(itertools.chain(*cases.values()))
        parts = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
        yield f"{sweep}: {counts.total()} in all; {parts}"
