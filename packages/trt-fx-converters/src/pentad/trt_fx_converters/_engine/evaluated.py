"""What `runtime="evaluator"` puts in the place of each engine."""

from __future__ import annotations

from typing import Any

import torch

from .._evaluator import Evaluator
from .._network import Network
from .module import Engine


class EvaluatedEngine(Engine):
    """A built engine whose calls compute its network on the CPU."""

    def __init__(self, engine: Engine, network: Network) -> None:
        super().__init__(engine._contents)
        self._network, self._evaluator = network, Evaluator(network, with_state=True)

    def _execute(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        with self._lock:
            results = self._evaluator.call(tensors, self._state)
        return [each.to(tensors[0].device) if tensors else each for each in results]

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(
            "a module compiled with runtime='evaluator' cannot be saved or copied, since "
            "TensorRT's networks cannot: save its engines, or compile it for runtime='tensorrt'"
        )


def check_runtime(runtime: str) -> None:
    if runtime not in ("tensorrt", "evaluator"):
        raise ValueError(f"runtime={runtime!r} is not 'tensorrt' or 'evaluator'")
