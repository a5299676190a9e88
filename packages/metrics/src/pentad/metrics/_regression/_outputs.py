"""Shape checks for multi-output regression."""

from __future__ import annotations

from torch import Tensor


def check_outputs(target: Tensor, outputs: int) -> None:
    if outputs > 1 and target.shape[1:] != (outputs,):
        raise ValueError(
            f"num_outputs={outputs} needs shape (N, {outputs}), not {tuple(target.shape)}"
        )


def check_same_outputs(earlier: int, later: int) -> None:
    if earlier != later:
        raise ValueError(f"this batch has {later} outputs, but earlier ones had {earlier}")


def check_columns(target: Tensor, outputs: int) -> None:
    if target.dim() > 2:
        raise ValueError(
            f"preds has shape {tuple(target.shape)}, but must have (N,) or (N, outputs)"
        )
    check_outputs(target, outputs)
