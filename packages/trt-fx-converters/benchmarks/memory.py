"""The peak memory that a conversion adds, over the model's weights. It reads Linux's /proc."""

import concurrent.futures
import ctypes
import gc
import multiprocessing
import re
from pathlib import Path

import _models
import torch

import pentad.trt_fx_converters as tfc
from devtools.bench import Suite


def status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def added_by_conversion(name):
    case = _models.load(name)
    weights = list(case.model.parameters())
    for weight in weights:  # else they would be read from a mapped file while converting
        weight.data = weight.data.clone()
    tfc.convert(torch.nn.Linear(1, 1), (torch.ones(1),))  # loads torch.export's and TensorRT's code
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # so that freed memory cannot be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    tfc.convert(case.model, case.inputs(2, 16), dynamic_shapes=case.dynamic_shapes)
    return (status("VmHWM") - before) / sum(weight.nbytes for weight in weights)


def main():
    fresh = multiprocessing.get_context("spawn")
    with Suite(["torch", "tensorrt-rtx"]) as suite:
        for label, name in (("ResNet-50", _models.RESNET), ("DistilBERT", _models.DISTILBERT)):
            with concurrent.futures.ProcessPoolExecutor(1, fresh) as process:
                ratio = process.submit(added_by_conversion, name).result()
            suite.figure(
                f"{label}: peak memory added",
                ratio,
                "x",
                at_most=1.5,
                peer="the model's weights",
                note="resident memory of a fresh process, from nn.Module to network",
            )


if __name__ == "__main__":
    main()
