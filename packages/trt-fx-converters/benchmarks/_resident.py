"""The resident memory of a fresh process, from Linux's /proc."""

import concurrent.futures
import ctypes
import gc
import multiprocessing
import re
from pathlib import Path

import torch

import pentad.trt_fx_converters as tfc


def in_fresh_process(function, *arguments):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def peak_over_weights(model, work):
    """What `work` gives, and the peak memory that it adds as a multiple of the model's weights."""
    weights = list(model.parameters())
    for weight in weights:  # else they would be read from a mapped file while converting
        weight.data = weight.data.clone()
    tfc.convert(torch.nn.Linear(1, 1), (torch.ones(1),))  # loads torch.export's and TensorRT's code
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # so that freed memory cannot be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status("VmRSS")
    result = work()
    return result, (_status("VmHWM") - before) / sum(weight.nbytes for weight in weights)


def _status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
