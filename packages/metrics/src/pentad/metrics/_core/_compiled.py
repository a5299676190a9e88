"""`update` inside `torch.compile`: one opaque operator, which runs the eager code.

Tracing an update would recompile whenever the running total changed its form, and would turn
NumPy's arithmetic into torch's. The operator needs no graph break, and gives eager's result.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
from torch import Tensor

from pentad.metrics._torch_compat import eager

# An operator takes no Python object, so it finds its metric by a number.
_METRICS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _run(handle: Tensor, tensors: list[Tensor], keywords: str) -> None:
    names = keywords.split()
    split = len(tensors) - len(names)
    kwargs = dict(zip(names, tensors[split:], strict=True))
    _METRICS[int(handle)]._run("update", tuple(tensors[:split]), kwargs)


# It claims to write to the handle, so that the compiler neither drops nor reorders it. A CUDA
# graph would replay its kernels without its Python.
_LIBRARY = torch.library.Library("pentad_metrics", "FRAGMENT")
_LIBRARY.define(
    "update(Tensor(a!) handle, Tensor[] tensors, str keywords) -> ()",
    tags=(torch.Tag.cudagraph_unsafe,),
)
_LIBRARY.impl("update", _run, "CompositeExplicitAutograd")
torch.library.register_fake("pentad_metrics::update", lambda *_: None, lib=_LIBRARY)


@eager
def new_handle(metric: Any) -> Tensor:
    """What names `metric` to the operator: an input of the graph, so metrics can share one."""
    _METRICS[id(metric)] = metric
    with torch.inference_mode(False):
        return torch.full((), id(metric), dtype=torch.int64, device="cpu")


def record_update(handle: Tensor, args: Any, kwargs: dict[str, Any]) -> bool:
    """Puts an update into the graph that is being traced, if it has only tensors and numbers."""
    named = {name: value for name, value in kwargs.items() if value is not None}
    given = [*(args[:-1] if args and args[-1] is None else args), *named.values()]
    if not all(isinstance(value, (Tensor, int, float)) for value in given):
        return False
    torch.ops.pentad_metrics.update(handle, [_tensor(x) for x in given], " ".join(named))
    return True


def _tensor(value: Tensor | float) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach()
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else torch.int64)
