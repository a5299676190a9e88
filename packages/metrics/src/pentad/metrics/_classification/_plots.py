"""Pictures of curves and tables. matplotlib is imported only here, and only when drawing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Plot: TypeAlias = "tuple[Any, Axes]"

_MOST_ANNOTATED = 20


def _canvas(ax: Axes | None, title: str) -> Plot:
    if ax is None:
        try:
            from matplotlib import pyplot
        except ImportError as error:
            raise ImportError("plot() needs matplotlib: install pentad-metrics[plot]") from error
        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_title(title)
    return ax.figure, ax


def _names(labels: Sequence[str] | None, count: int) -> list[str]:
    if labels is not None and len(labels) != count:
        raise ValueError(f"labels has {len(labels)} names, but {count} are needed")
    return [str(name) for name in (range(count) if labels is None else labels)]


def matrix(title: str, table: Any, ax: Axes | None, labels: Sequence[str] | None) -> Plot:
    rows = _names(labels, len(table))
    figure, ax = _canvas(ax, title)
    if table.ndim == 3:
        table, columns = (
            table.reshape(-1, 4),
            ["true neg.", "false pos.", "false neg.", "true pos."],
        )
        ax.set(ylabel="label")
    else:
        columns = rows
        ax.set(xlabel="predicted", ylabel="true")
    image = ax.imshow(table, cmap="Blues", vmin=0, aspect="auto")
    if len(rows) > _MOST_ANNOTATED:
        figure.colorbar(image, ax=ax)
        if labels is None and columns is rows:
            return figure, ax
    ax.set_xticks(range(len(columns)), columns, rotation=90 * (max(map(len, columns)) > 10))
    ax.set_yticks(range(len(rows)), rows)
    for (row, column), cell in np.ndenumerate(table if len(rows) <= _MOST_ANNOTATED else []):
        text = str(cell) if table.dtype.kind == "i" else f"{cell:.3g}"
        color = "white" if cell > table.max() / 2 else "black"
        ax.text(column, row, text, ha="center", va="center", color=color, fontsize="small")
    return figure, ax


def curves(
    title: str, first: Any, second: Any, roc: bool, ax: Axes | None, labels: Sequence[str] | None
) -> Plot:
    names = _names(labels, len(first))
    figure, ax = _canvas(ax, title)
    for name, a, b in zip(names, first, second, strict=True):
        x, y = (each.cpu().numpy() for each in ((a, b) if roc else (b, a)))
        if roc:
            area = f"AUC = {np.trapezoid(np.r_[0, y, 1], np.r_[0, x, 1]):.3f}"
        else:
            area = f"AP = {-np.diff(x) @ np.nan_to_num(y[:-1]):.3f}"
        label = area if labels is None and len(names) == 1 else f"{name} ({area})"
        ax.plot(x, y, label=label, drawstyle="default" if roc else "steps-post")
    if roc:
        _diagonal(ax)
        ax.set(xlabel="false positive rate", ylabel="true positive rate")
    else:
        ax.set(xlabel="recall", ylabel="precision", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    if labels is not None or len(names) <= _MOST_ANNOTATED:
        ax.legend(fontsize="small")
    return figure, ax


def reliability(title: str, confidence: Any, frequency: Any, weight: Any, ax: Axes | None) -> Plot:
    figure, ax = _canvas(ax, title)
    ax.plot(confidence, frequency)
    ax.scatter(confidence, frequency, s=10 + 200 * weight / weight.sum())
    _diagonal(ax)
    ax.set(xlabel="mean confidence (area: share of the samples)", ylabel="observed frequency")
    return figure, ax


def _diagonal(ax: Axes) -> None:
    ax.plot([0, 1], [0, 1], color="grey", linestyle=":", linewidth=1)
