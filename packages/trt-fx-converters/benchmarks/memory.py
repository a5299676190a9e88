"""The peak memory that a conversion adds, over the model's weights."""

import _models
import _resident

import pentad.trt_fx_converters as tfc
from devtools.bench import Suite


def added_by_conversion(name):
    case = _models.load(name)
    return _resident.peak_over_weights(
        case.model,
        lambda: tfc.convert(case.model, case.inputs(2, 16), dynamic_shapes=case.dynamic_shapes),
    )[1]


def main():
    with Suite(["torch", "tensorrt-rtx"]) as suite:
        for label, name in (("ResNet-50", _models.RESNET), ("DistilBERT", _models.DISTILBERT)):
            suite.figure(
                f"{label}: peak memory added",
                _resident.in_fresh_process(added_by_conversion, name),
                "x",
                at_most=1.5,
                peer="the model's weights",
                note="resident memory of a fresh process, from nn.Module to network",
            )


if __name__ == "__main__":
    main()
