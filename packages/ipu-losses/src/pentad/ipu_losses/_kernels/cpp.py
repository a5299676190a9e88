"""The C++ back end, for a CPU. `rows.h` and `pixels.h` are the other side of this interface."""

from __future__ import annotations

import ctypes
import itertools
import struct
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from pentad.ipu_losses._core.targets import check_labels
from pentad.ipu_losses._kernels.interface import STATISTICS, Backward, RowTargets
from pentad.ipu_losses._torch_compat import openmp_entry

LIBRARY = Path(__file__).parents[1] / "_row_kernels.so"
_TYPES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2}
_pack = struct.Struct("qqPqq PPqq Pqq PPPdd PPqPqdq Pqq").pack
_pack_pixels = struct.Struct("qqqPqq PPPqd PPP Pqq").pack
_DONE, _OUT_OF_MEMORY = -1, -2
_TILE, _SUMS = 512, 4


class Pixels(NamedTuple):
    """Contiguous logits, `[N, C, S]`, and int64 labels, `[N, 1, S]`, or a float32 or uint8 mask."""

    logits: Tensor
    target: Tensor
    softmax: bool
    ignore_index: int  # among labels
    ignore_value: float  # in a mask; NaN for none


class CppBackend:
    name = "cpp"

    def __init__(self) -> None:
        library = ctypes.CDLL(str(LIBRARY))
        self._sums, self._gradient = library.pentad_row_sums, library.pentad_row_gradient
        self._sums.restype = self._gradient.restype = ctypes.c_int64
        self._pixels = library.pentad_pixel_sums, library.pentad_pixel_gradient
        self._pixels[0].restype = self._pixels[1].restype = ctypes.c_int64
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

    def pixel_sums(self, pixels: Pixels) -> Tensor | None:
        """`[N, 4, C]`, or None if the target holds a value that it may not."""
        images, classes, size = pixels.logits.shape
        shape = images, -(-size // _TILE), _SUMS, classes
        sums = pixels.logits.new_empty(shape, dtype=torch.float32)
        return sums.sum(1) if self._over_pixels(False, pixels, sums.data_ptr(), 0, 0) else None

    def pixel_gradient(self, pixels: Pixels, upstream: Tensor) -> Tensor:
        out, upstream = torch.empty_like(pixels.logits), upstream.contiguous()
        self._over_pixels(True, pixels, 0, out.data_ptr(), upstream.data_ptr())
        return out

    def _over_pixels(self, gradient: bool, pixels: Pixels, *places: int) -> bool:
        logits, target, softmax, ignore_index, ignore_value = pixels
        kinds = torch.int64, torch.float32, torch.uint8
        call = _pack_pixels(
            *logits.shape,
            logits.data_ptr(),
            _TYPES[logits.dtype],
            softmax,
            *(target.data_ptr() if target.dtype == kind else 0 for kind in kinds),
            ignore_index,
            ignore_value,
            *places,
            self._parallel,
            torch.get_num_threads(),
            self.instruction_set,
        )
        status: int = self._pixels[gradient](call)
        if status == _OUT_OF_MEMORY:
            raise MemoryError(f"there is no memory for a tile of {logits.shape[1]} classes")
        return status == _DONE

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
