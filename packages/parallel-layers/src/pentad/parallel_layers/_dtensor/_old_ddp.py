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
    ours = (each for each in child.parameters() if isinstance(each, GridTensor))
    if not all(spec_of(each).is_replicated() for each in ours):
        raise ValueError(
            "DistributedDataParallel needs torch 2.13 to hold sharded parameters; upgrade, or use "
            "FSDP2. In place of Transformers' Trainer or Accelerate, use "
            "pentad.parallel_layers.hf.Trainer"
        )
