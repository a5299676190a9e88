"""ResNet-50 in INT8: calibrated on two photographs, then asked about two others.

It downloads the model. The photographs come with scikit-image.
"""

import torch
from skimage import data
from torch.nn.functional import interpolate
from transformers import AutoModelForImageClassification

import pentad.trt_fx_converters as tfc

MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def prepare(photograph):
    image = torch.tensor(photograph).permute(2, 0, 1)[None] / 255
    return (interpolate(image, (224, 224), mode="bilinear", antialias=True) - MEAN) / DEVIATION


model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
calibration = [(prepare(data.astronaut()),), (prepare(data.rocket()),)]
network = tfc.convert(model, calibration[0], precision="int8", calibration=calibration)

for photograph in (data.chelsea(), data.coffee()):
    image = prepare(photograph)
    with torch.no_grad():
        results = {"float32": model(image).logits, "INT8": tfc.evaluate(network, image)[0]}
    for precision, logits in results.items():
        chance, label = logits[0].softmax(0).max(0)
        print(f"{precision:>8}  {chance:.0%}  {model.config.id2label[int(label)]}")

print(f"The engine has {len(tfc.build(network).plan) / 1e6:.0f} MB.")
