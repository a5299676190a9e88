"""The C++ back end, for a CPU. `native/rows.h` is the other side of this interface."""

from __future__ import annotations

import ctypes
import itertools
import struct
from pathlib import Path

import torch
from torch import Tensor

from pentad.ipu_losses._core.targets import check_labels
from pentad.ipu_losses._kernels.interface import STATISTICS, Backward, RowTargets
from pentad.ipu_losses._torch_compat import openmp_entry

LIBRARY = Path(__file__).parents[1] / "_row_kernels.so"
_TYPES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2}
_pack = struct.Struct("qqPqq PPqq Pqq PPPdd PPqPqdq Pqq").pack
_DONE = -1


class CppBackend:
    name = "cpp"

    def __init__(self) -> None:
        library = ctypes.CDLL(str(LIBRARY))
        self._sums, self._gradient = library.pentad_row_sums, library.pentad_row_gradient
        self._sums.restype = self._gradient.restype = ctypes.c_int64
        library.pentad_instruction_set.restype = ctypes.c_char_p
        names = (library.pentad_instruction_set(ctypes.c_int64(i)) for i in itertools.count())
        self.instruction_sets = [name.decode() for name in itertools.takewhile(bool, names)]
        self.instruction_set = 0
        self._parallel = openmp_entry()

    def sums(self, logits: Tensor, targets: RowTargets) -> Tensor:
        statistics = logits.new_empty(logits.shape[0], STATISTICS, dtype=torch.float32)
        if self._sums(self._call(logits, targets, statistics, 0, 0, 0, 0, 0, 0)) != _DONE:
            assert targets.labels is not None
            check_labels("target", targets.labels, logits.shape[1], targets.ignore_index)
        return statistics

    def gradient(self, logits: Tensor, targets: RowTargets, given: Backward) -> None:
        out, statistics, upstream, factor, first_class = given
        places = out.data_ptr(), out.stride(0), upstream.data_ptr(), sum(upstream.stride())
        call = self._call(logits, targets, statistics, *places, factor, first_class)
        if self._gradient(call) != _DONE:
            raise MemoryError(f"there is no memory for a row of {logits.shape[1]} classes")

    def _call(
        self, logits: Tensor, targets: RowTargets, statistics: Tensor, *places: float
    ) -> bytes:
        labels, shares, dense, weight, class_spread, padding, kept, spread, ignore_index = targets
        return _pack(
            *logits.shape,
            *_matrix(logits),
            0 if labels is None else labels.data_ptr(),
            0 if shares is None else shares.data_ptr(),
            0 if labels is None else labels.shape[1],
            ignore_index,
            *((0, 0, 0) if dense is None else _matrix(dense)),
            0 if weight is None else weight.data_ptr(),
            0 if class_spread is None else class_spread.data_ptr(),
            0 if padding is None else padding.data_ptr(),
            kept,
            spread,
            statistics.data_ptr(),
            *places,
            self._parallel,
            torch.get_num_threads(),
            self.instruction_set,
        )


def _matrix(tensor: Tensor) -> tuple[int, int, int]:
    return tensor.data_ptr(), tensor.stride(0), _TYPES[tensor.dtype]
