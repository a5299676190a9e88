"""From an exported program to a network, beside `torch.onnx.export` and NVIDIA's ONNX parser."""

import collections
import logging
import statistics
import tempfile
import warnings
from pathlib import Path

import _models
import tensorrt_rtx as trt
import torch

import pentad.trt_fx_converters as tfc
from devtools.bench import Suite, interleave
from pentad.trt_fx_converters._trt import LOGGER, create_network, logged_errors

THREADS = 2
PEER = "torch.onnx.export + NVIDIA's parser"
# These only hold, describe or relabel data. An attention is a pair of layers, counted once.
NOT_COMPUTE = {
    "CONSTANT",
    "SHAPE",
    "SHUFFLE",
    "SQUEEZE",
    "UNSQUEEZE",
    "IDENTITY",
    "ATTENTION_INPUT",
}


def through_onnx(exported, folder, optimize):
    """The definition, and the objects that keep it alive. Opset 23 has an attention node."""
    program = torch.onnx.export(exported, opset_version=23, optimize=optimize, verbose=False)
    program.save(path := Path(folder) / "model.onnx", external_data=True)
    builder, definition = create_network()
    parser = trt.OnnxParser(definition, LOGGER)
    with logged_errors():
        return (definition, builder, parser) if parser.parse_from_file(str(path)) else None


def compute_layers(definition):
    """By type, the layers that work on an input's values rather than on sizes or weights."""
    layers = [definition.get_layer(i) for i in range(definition.num_layers)]
    kinds = {layer: trt.ILayer.type.fget(layer).name for layer in layers}
    readers = collections.defaultdict(list)
    for layer in layers:
        for index in range(layer.num_inputs if kinds[layer] != "SHAPE" else 0):
            readers[layer.get_input(index)].append(layer)
    pending, reached = [definition.get_input(i) for i in range(definition.num_inputs)], set()
    while pending:
        for layer in set(readers.pop(pending.pop(), [])) - reached:
            reached.add(layer)
            pending += [layer.get_output(i) for i in range(layer.num_outputs)]
    return collections.Counter(kinds[x] for x in reached if kinds[x] not in NOT_COMPUTE)


def measure(suite, label, name, target, folder):
    case = _models.load(name)
    inputs = case.inputs(2, 16)
    exported = torch.export.export(case.model, inputs, dynamic_shapes=case.dynamic_shapes)

    network, optimized = tfc.convert(exported), through_onnx(exported, folder, optimize=True)
    for each in (network, optimized[0]):
        actual = tfc.evaluate(each, *inputs)[0]
        torch.testing.assert_close(actual, case.model(*inputs), rtol=1e-3, atol=1e-3)

    # The exporter is faster without its optimizer, but the parser may then refuse the graph.
    optimize = through_onnx(exported, folder, optimize=False) is None
    sides = [lambda: tfc.convert(exported), lambda: through_onnx(exported, folder, optimize)]
    timings = interleave(sides, rounds=3, warmup=0)
    note = "The front end alone: `torch.export` before it and TensorRT's builder after it are the "
    note += "same on both routes. Shapes are dynamic, and the exporter optimizes only if it must."
    suite.speedup(f"{label}: program to network", *timings, peer=PEER, target=target, note=note)

    ours, theirs = compute_layers(network.trt), compute_layers(optimized[0])
    beside = {"peer": PEER, "note": "The target is the peer's count, with its optimizer on."}
    suite.figure(f"{label}: compute layers", ours.total(), at_most=theirs.total(), **beside)
    own, other = (each["ATTENTION_OUTPUT"] + each["NORMALIZATION"] for each in (ours, theirs))
    if other:
        suite.figure(f"{label}: whole attentions and norms", own, at_least=other, **beside)


def deep(blocks):
    """A chain of residual blocks with a dynamic batch."""

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.linear = torch.nn.LayerNorm(32), torch.nn.Linear(32, 32)

        def forward(self, x):
            return x + self.linear(self.norm(x)).relu_().reshape(x.shape[0], -1)

    model = torch.nn.Sequential(*(Block() for _ in range(blocks)))
    return torch.export.export(model, (torch.randn(2, 32),), dynamic_shapes=({0: _models.BATCH},))


def main():
    warnings.simplefilter("ignore")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    torch.set_num_threads(THREADS)
    peers = ["torch", "onnxscript", "tensorrt-rtx"]
    with Suite(peers, THREADS) as suite, torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        short, long = deep(40), deep(400)
        timings = interleave([lambda: tfc.convert(short), lambda: tfc.convert(long)], rounds=9)
        ratio = statistics.median(timings[1]) / statistics.median(timings[0])
        suite.figure(
            "time for ten times the depth", ratio, "x", at_most=12, note="40 and 400 blocks"
        )
        measure(suite, "ResNet-50", _models.RESNET, 2.5, folder)
        measure(suite, "DistilBERT", _models.DISTILBERT, 1.5, folder)


if __name__ == "__main__":
    main()
