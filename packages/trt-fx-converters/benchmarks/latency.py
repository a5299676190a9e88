"""The latency of engines on a GPU, beside eager PyTorch and Torch-TensorRT.

Without a GPU it measures nothing. Torch-TensorRT is tied to one CUDA build of torch, so install it
yourself beside this package; without it, only eager is compared.
"""

import copy
import importlib.util

import _models
import torch

import pentad.trt_fx_converters as tfc
from devtools.bench import Suite

CALLS = 20


def timed(module, inputs):
    def run():
        for _ in range(CALLS):
            result = module(*inputs)
        torch.cuda.synchronize()
        return result

    return run


def measure(suite, label, model, inputs, with_torch_tensorrt):
    """Every side runs the same half-precision model, as a CUDA graph if it has a switch for one."""
    engine = tfc.build(tfc.convert(model, inputs))
    engine.cuda_graph = True
    ours = timed(engine, inputs)

    def compare(peer, module):
        theirs = timed(module, inputs)
        suite.compare(
            label,
            ours,
            theirs,
            peer=peer,
            check=lambda: (ours() - theirs()).float().norm() < 0.02 * theirs().float().norm(),
            note=f"float16; the times are of {CALLS} calls",
        )

    compare("eager PyTorch", model)
    if with_torch_tensorrt:
        import torch_tensorrt

        exported = torch.export.export(copy.deepcopy(model), inputs)
        compiled = torch_tensorrt.dynamo.compile(exported, list(inputs), min_block_size=1)
        with torch_tensorrt.runtime.enable_cudagraphs(compiled) as graphed:
            compare("Torch-TensorRT", graphed)


def main():
    if not torch.cuda.is_available():
        print("Engine latency was not measured: it needs an NVIDIA GPU and a CUDA build of torch.")
        return
    has_peer = importlib.util.find_spec("torch_tensorrt") is not None
    if not has_peer:
        print("Torch-TensorRT is not installed, so it is left out.")
    with Suite(["torch", *["torch-tensorrt"] * has_peer]) as suite, torch.no_grad():
        for label, case in _models.untrained().items():
            model = case.model.cuda().half()
            for batch in (1, 32):
                given = case.inputs(batch, 128)
                inputs = tuple((x.half() if x.is_floating_point() else x).cuda() for x in given)
                title = f"{label}, batch {batch}, {torch.cuda.get_device_name()}"
                measure(suite, title, model, inputs, has_peer)


if __name__ == "__main__":
    main()
