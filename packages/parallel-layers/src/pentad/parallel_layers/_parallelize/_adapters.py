"""Shards the adapters that PEFT adds to a model after `parallelize`.

That must happen as they are added, since an optimizer will hold their parameters by the time that
the model is next called. Other new modules stay plain, and that call compares their values.
"""

from functools import cache
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from .._dtensor import layout_of
from .._modules import base_of, features_of, is_from, is_transposed
from .._saving import guard_save_pretrained
from ._forward import forward_of, runtime_of
from ._install import install
from ._plan import ShardingPlan

# While a layer has this attribute, PEFT sizes its adapters for the whole weight. Without it, it
# would size them for the shard on a mesh axis that is called "tp".
_WHOLE_SIZES = "_hf_tp_plan"


@cache
def watch_for_adapters() -> None:
    """Have torch report each module that is put into another."""
    register_module_module_registration_hook(_on_registration)


def _on_registration(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if child is None:
        return
    holder = forward_of(parent)
    if holder is not None and holder.adapts is not None and not runtime_of(child):
        plan = ShardingPlan()
        _plan_adapter(plan, *holder.adapts, child)
        install(holder.runtime, child, plan)
    elif is_from("peft", child) and not runtime_of(child):
        if runtime := next(filter(None, map(runtime_of, child.modules())), None):
            _adopt(runtime, child)
            if runtime.grid.mesh is not None:
                guard_save_pretrained(parent)
    elif (
        name == "base_layer"
        and is_from("peft", parent)
        and runtime_of(child)
        and features_of(child)
    ):
        vars(child)[_WHOLE_SIZES] = "colwise"  # an embedding's adapters PEFT would then shard


def _adopt(runtime: Any, layer: nn.Module) -> None:
    base, plan = base_of(layer), ShardingPlan()
    vars(base).pop(_WHOLE_SIZES, None)
    sizes = getattr(layer, "in_features", None), getattr(layer, "out_features", None)
    if isinstance(base, nn.Embedding) and None not in sizes and sizes != base.weight.shape:
        raise ValueError(
            f"PEFT sized an adapter for the shard {list(sizes)} of an embedding, because a mesh "
            "axis is called 'tp'; add the adapters before parallelize, or rename that axis"
        )
    for kind, adapters in layer.named_children():
        for adapter in adapters.children():
            _plan_adapter(plan, kind, base, adapter)
    install(runtime, layer, plan)
    note_adapters(layer)


def note_adapters(model: nn.Module) -> None:
    """Tell each container of adapters which layer they adapt, for those that are added later."""
    for layer in model.modules():
        if (base := base_of(layer)) is not layer:
            for kind, adapters in layer.named_children():
                if isinstance(adapters, nn.ModuleDict) and (forward := forward_of(adapters)):
                    forward.adapts = kind, base


def _plan_adapter(plan: ShardingPlan, kind: str, base: Any, adapter: nn.Module) -> None:
    forward = forward_of(base)
    if forward is not None and features_of(base) and (layout := layout_of(base.weight)):
        plan.add_adapter(kind, adapter, forward.role, layout[:: -1 if is_transposed(base) else 1])
