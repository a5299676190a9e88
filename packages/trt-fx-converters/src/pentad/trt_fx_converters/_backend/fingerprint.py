"""Tells whether weights still have the values that an engine was built with."""

from __future__ import annotations

import hashlib
import threading
import weakref
from collections.abc import Collection, Hashable

import torch

from .._torch_compat import is_unwritten, watch_for_writes

# The mark of `watch_for_writes` belongs to the memory, so all graphs share what it vouches for.
_DIGESTS: weakref.WeakKeyDictionary[torch.UntypedStorage, bytes] = weakref.WeakKeyDictionary()
_LOCK = threading.Lock()


def fingerprint(weights: Collection[torch.Tensor]) -> Hashable:
    """It reads a storage only if that may have been written since it last did, and then once."""
    storages = [weight.untyped_storage() for weight in weights]
    with _LOCK:
        for storage, weight in dict(zip(storages, weights, strict=True)).items():
            if storage not in _DIGESTS or not is_unwritten(weight):
                whole = torch.empty(0, dtype=torch.uint8, device=weight.device).set_(storage)
                _DIGESTS[storage] = hashlib.sha256(whole.to("cpu", copy=True).numpy().data).digest()
                watch_for_writes(weight)
        return tuple(
            (_DIGESTS[storage], weight.storage_offset(), weight.stride())
            for storage, weight in zip(storages, weights, strict=True)
        )
