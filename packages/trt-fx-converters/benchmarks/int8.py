"""How close a quantized ResNet-50's logits stay to float32's, on the evaluator."""

import _models
import torch

import pentad.trt_fx_converters as tfc
from devtools.bench import Suite

with Suite(["torch", "tensorrt-rtx"]) as suite, torch.no_grad():
    model = _models.load(_models.RESNET).model
    calibration, held_out = _models.photograph_crops(4)
    network = tfc.convert(model, (held_out[:4],), precision="int8", calibration=[(calibration,)])
    logits = torch.cat([tfc.evaluate(network, batch)[0] for batch in held_out.split(4)])
    expected = model(held_out)
    crops = f"the least of {len(held_out)} crops of 3 photographs, calibrated on 3 others"
    suite.figure(
        "INT8 ResNet-50: cosine similarity",
        torch.cosine_similarity(logits, expected).min(),
        at_least=0.98,
        peer="float32 logits",
        note=crops,
    )
    centred = (each - each.mean(1, keepdim=True) for each in (logits, expected))
    suite.figure(
        "the same, less each row's mean",
        torch.cosine_similarity(*centred).min(),
        peer="float32 logits",
        note="this model's logits share a large offset, which flatters the plain figure",
    )
