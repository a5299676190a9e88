"""Tells a user of Accelerate or the stock `Trainer` on GPUs what to use instead.

There, Accelerate refuses DTensors with advice that does not apply. On CPU ranks it goes on, and the
check of the inputs gives the advice.
"""

from torch import nn

# What `Accelerator.prepare_model` reads first.
_FLAG = "_is_accelerate_prepared"


class _Refusal:
    def __bool__(self) -> bool:
        raise ValueError(
            "Accelerate and Transformers' Trainer would wrap this sharded model in DDP and give "
            "its ranks different batches; use pentad.parallel_layers.hf.Trainer, or a loop of your "
            "own without accelerator.prepare"
        )


def refuse_accelerate(model: nn.Module) -> None:
    """Have `accelerator.prepare(model)` raise."""
    vars(model)[_FLAG] = _Refusal()


def allow_accelerate(model: nn.Module) -> None:
    """Undo `refuse_accelerate`."""
    if isinstance(vars(model).get(_FLAG), _Refusal):
        del vars(model)[_FLAG]
