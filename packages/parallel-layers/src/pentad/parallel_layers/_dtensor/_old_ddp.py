"""Names the cause where an older torch's DDP would fail on sharded parameters."""

from functools import cache

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel

from .._torch_compat import BEFORE_2_13, spec_of
from ._tensor import GridTensor


@cache
def watch_old_ddp() -> None:
    if BEFORE_2_13:
        register_module_module_registration_hook(_refuse_shards)


def _refuse_shards(parent: nn.Module, _: str, child: nn.Module | None) -> None:
    if not isinstance(parent, DistributedDataParallel) or child is None:
        return
    if any(type(p) is GridTensor and not spec_of(p).is_replicated() for p in child.parameters()):
        raise ValueError(
            "DistributedDataParallel needs torch 2.13 to hold sharded parameters; upgrade, or use "
            "FSDP2. In place of Transformers' Trainer or Accelerate, use "
            "pentad.parallel_layers.hf.Trainer"
        )
