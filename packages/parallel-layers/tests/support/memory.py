"""Measures the most bytes that tensors hold at once."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class PeakMemory(TorchDispatchMode):
    """Adds up, after every operator, the live storages that it has seen an operator make."""

    def __init__(self, *held):
        super().__init__()
        self.peak, self._storages = 0, weakref.WeakValueDictionary()
        self._note(held)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        # FSDP resizes storages, so all sizes are read anew, unless little has been added.
        if self._note(result) > self.peak / 2000:
            self.peak = max(self.peak, sum(each.nbytes() for each in self._storages.values()))
        return result

    def _note(self, values):
        added = 0
        with torch._C.DisableTorchFunction():
            for tensor in tree_leaves(values):
                while (inner := _inner(tensor)) is not None:
                    tensor = inner
                if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta:
                    storage = tensor.untyped_storage()
                    added += storage.nbytes() * (id(storage) not in self._storages)
                    self._storages[id(storage)] = storage
        return added


def _inner(tensor):
    """What a DTensor, or the result of an asynchronous collective, wraps."""
    return getattr(tensor, "_local_tensor", getattr(tensor, "elem", None))
