"""The time and memory that `causal_lm` takes to convert and build SmolLM2-135M, on the CPU."""

import sys
import time

import _models
import _resident
import torch
import transformers

import pentad.trt_fx_converters as tfc
from devtools.bench import Suite

PRECISIONS = {
    "float32": None,
    "fp16": "fp16",
    "INT8 weights": tfc.Quantization("int8"),
    "INT4 weights": tfc.Quantization("int4"),
}
NOTE = "max_length=2048, in a fresh process. The memory is the peak, with the model itself"


def build(label):
    model = transformers.AutoModelForCausalLM.from_pretrained(_models.SMOLLM, dtype=torch.float32)

    def work():
        start = time.perf_counter()
        engine = tfc.causal_lm(model, 2048, precision=PRECISIONS[label])
        return time.perf_counter() - start, len(engine.plan)

    (seconds, size), added = _resident.peak_over_weights(model, work)
    return seconds, 1 + added, size / sum(weight.nbytes for weight in model.parameters())


def main():
    with Suite(["torch", "transformers", "tensorrt-rtx"]) as suite:
        for label in sys.argv[1:] or PRECISIONS:
            seconds, memory, size = _resident.in_fresh_process(build, label)
            peer = "the float32 weights"
            suite.figure(f"{label}: convert and build", seconds, "s", at_most=300, note=NOTE)
            suite.figure(f"{label}: memory", memory, "x", at_most=6, peer=peer, note=NOTE)
            suite.figure(f"{label}: size of the plan", size, "x", peer=peer)


if __name__ == "__main__":
    main()
