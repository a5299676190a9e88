"""The benchmark harness: same answer first, then interleaved timings beside a target.

    with Suite(peers=["torchmetrics"], threads=2) as suite:
        suite.compare("update", ours, theirs, peer="TorchMetrics", target=1.5, check=same_value)
        suite.figure("collectives", count, "calls", at_most=2)

Leaving the block prints a table and writes `build/bench/<package>/<script>.json`.
"""

from __future__ import annotations

import dataclasses
import gc
import importlib.metadata
import importlib.util
import json
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

RESULTS = Path(__file__).resolve().parents[2] / "build" / "bench"
FORMAT_VERSION = 1
_SHORTEST_SAMPLE_SECONDS = 0.03


@dataclasses.dataclass(frozen=True)
class Row:
    """One line of results. `met` is None where there is no target."""

    name: str
    peer: str
    result: str
    detail: str
    target: str
    met: bool | None
    note: str
    value: float

    @property
    def verdict(self) -> str:
        return {None: "", True: "met", False: "MISSED"}[self.met]


def interleave(
    functions: Sequence[Callable[[], object]],
    rounds: int = 15,
    calls: int | Sequence[int] = 1,
    warmup: int = 2,
) -> list[list[float]]:
    """Seconds per call of each function, one sample a round.

    The order reverses every round, so that drift and a warm cache favour no side. The number of
    calls is fixed, so ranks that run collectives can all call this together.
    """
    counts = [calls] * len(functions) if isinstance(calls, int) else calls
    for function in functions:
        for _ in range(warmup):
            function()
    gc.collect()
    samples: list[list[float]] = [[] for _ in functions]
    order = list(range(len(functions)))
    for _ in range(rounds):
        for index in order:
            start = time.perf_counter()
            for _ in range(counts[index]):
                functions[index]()
            samples[index].append((time.perf_counter() - start) / counts[index])
        order.reverse()
    return samples


class Suite:
    """The results of one benchmark script.

    Args:
        peers: distributions whose versions are recorded.
        threads: the thread count that the script gave to every side.
    """

    def __init__(self, peers: Sequence[str] = (), threads: int | None = None) -> None:
        self.versions = {name: importlib.metadata.version(name) for name in peers}
        self.threads = threads
        self.rows: list[Row] = []

    def __enter__(self) -> Suite:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            script = Path(sys.argv[0]).resolve()
            self.write(RESULTS / script.parents[1].name / f"{script.stem}.json")
            if importlib.util.find_spec("rich"):  # Each row has been printed already.
                self.print()

    def compare(
        self,
        name: str,
        ours: Callable[[], object],
        theirs: Callable[[], object],
        *,
        peer: str,
        check: Callable[[], object],
        target: float | None = None,
        rounds: int = 15,
        calls: int | None = None,
        note: str = "",
    ) -> Row:
        """Times both sides, after `check` has shown that they give the same answer.

        `check` raises, or returns something false other than None, if they do not. Left out,
        `calls` is chosen for each side so that a sample is long enough to time.
        """
        agreed = check()
        if agreed is not None and not agreed:
            raise AssertionError(f"{name}: our answer differs from that of {peer}")
        sides = [ours, theirs]
        if calls is None:
            trial = interleave(sides, rounds=2, warmup=1)
            counts = [max(1, int(_SHORTEST_SAMPLE_SECONDS / min(each))) for each in trial]
            own, other = interleave(sides, rounds, counts, warmup=0)
        else:
            own, other = interleave(sides, rounds, calls)
        return self.speedup(name, own, other, peer=peer, target=target, note=note)

    def speedup(
        self,
        name: str,
        ours: Sequence[float],
        theirs: Sequence[float],
        *,
        peer: str,
        target: float | None = None,
        note: str = "",
    ) -> Row:
        """Records the median of the ratios of paired timings, and their quartiles."""
        own, other = statistics.median(ours), statistics.median(theirs)
        pairs = [b / a for a, b in zip(ours, theirs, strict=True)]
        low, ratio, high = (
            statistics.quantiles(pairs, n=4, method="inclusive") if pairs[1:] else pairs * 3
        )
        return self._add(
            Row(
                name=name,
                peer=peer,
                result=f"{ratio:.2f}x ({low:.2f} to {high:.2f})",
                detail=f"{_duration(own)} against {_duration(other)}",
                target="" if target is None else f"at least {target:.3g}x",
                met=None if target is None else ratio >= target,
                note=note,
                value=ratio,
            )
        )

    def figure(
        self,
        name: str,
        value: float,
        unit: str = "",
        *,
        at_most: float | None = None,
        at_least: float | None = None,
        peer: str = "",
        note: str = "",
    ) -> Row:
        """Records a figure that is no speed-up: bytes, a count, a ratio of sizes."""
        value = float(value)
        bounds = {}
        if at_least is not None:
            bounds[f"at least {_quantity(at_least, unit)}"] = value >= at_least
        if at_most is not None:
            bounds[f"at most {_quantity(at_most, unit)}"] = value <= at_most
        met = all(bounds.values()) if bounds else None
        return self._add(
            Row(name, peer, _quantity(value, unit), "", ", ".join(bounds), met, note, value)
        )

    def _add(self, row: Row) -> Row:
        self.rows.append(row)
        print(f"  {row.name} | {row.peer} | {row.result} {row.detail} {row.verdict}", flush=True)
        return row

    def print(self) -> None:
        from rich.console import Console
        from rich.table import Table

        table = Table("measure", "peer", "result", "time", "target", "")
        for row in self.rows:
            table.add_row(row.name, row.peer, row.result, row.detail, row.target, row.verdict)
        Console(markup=False, width=None if sys.stdout.isatty() else 160).print(table)

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        record = {
            "format": FORMAT_VERSION,
            "hardware": _hardware(),
            "python": platform.python_version(),
            "threads": self.threads,
            "versions": self.versions,
            "rows": [dataclasses.asdict(row) for row in self.rows],
        }
        path.write_text(json.dumps(record, indent=1))


def _quantity(value: float, unit: str) -> str:
    number = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{number}{unit}" if unit in ("", "x", "%") else f"{number} {unit}"


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.3g} us"


def _hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, {os.cpu_count()} cores"
