"""The evaluator against ONNX's own expected outputs, and on what TensorRT leaves undefined."""

import collections
import fnmatch

import onnx_cases
import pytest
import torch

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters._trt import trt

# The cases whose TensorRT layers do not mean what the ONNX node means, by their cause.
EXPLAINED = {
    "The parser passes a negative index on, which TensorRT's layers leave undefined.": [
        "center_crop_pad_crop_negative_axes_hwc_expanded",
        "constant_pad_negative_axes",
        "gather_elements_negative_indices",
        "gather_negative_indices",
        "gathernd_selected_kv_int32_indices",
        "negative_pad_axes",
        "scatter_elements_with_negative_indices",
        "slice_negative_axes",
    ],
    "The parser takes Trilu to be lower by default. With upper=1 written out, these match.": [
        "triu",
        "triu_neg",
        "triu_one_row",
        "triu_out_neg_out",
        "triu_out_pos",
        "triu_pos",
        "triu_square",
        "triu_square_neg",
    ],
    "The parser drops an attribute or an input: a window, key lengths, or the CRD mode.": [
        "attention_4d_*causal_nonpad_*",
        "attention_*_window",
        "spacetodepth_crd_mode_example",
    ],
    "A row that is wholly masked is zeros in ONNX, and NaN from a softmax.": [
        "attention_23_boolmask_fullymasked_row_nan_robustness"
    ],
    "Rounding up, TensorRT keeps a last window that starts in the padding, and ONNX drops it.": [
        "averagepool_2d_ceil_last_window_starts_on_pad",
        "maxpool_2d_ceil_output_size_reduce_by_one",
    ],
    "The expected output is one random draw.": ["bernoulli_seed_expanded"],
    "The parser raises to the power without taking magnitudes first.": [
        "globallppool_1d_p3",
        "globallppool_3d",
    ],
    "The parser's Hamming coefficient is 0.54, where ONNX has 25/46 or the case's own.": [
        "hammingwindow",
        "hammingwindow_alpha_beta",
        "hammingwindow_symmetric",
    ],
    "The parser's formula underflows or overflows, as this case is made to show.": [
        "logsoftmax_large_finite_gap",
        "reduce_log_sum_exp_float16_large_sum",
    ],
    "The parser wraps around the whole axis, and ONNX around what cropping leaves.": [
        "negative_pad_wrap"
    ],
    "The parser quantizes to int8 where ONNX asks for uint8.": [
        "quantizelinear",
        "quantizelinear_axis",
        "quantizelinear_blocked_asymmetric",
    ],
    "ONNX steps by the scale, the evaluator by the ratio of lengths. Converters give lengths.": [
        "resize_downsample_scales_cubic",
        "resize_downsample_scales_cubic_A_n0p5_exclude_outside",
        "resize_downsample_scales_linear",
    ],
    "Results that should be 0 are up to 1e-4: rounding in a float32 convolution.": [
        "stft",
        "stft_with_window",
    ],
}
# The layers that converters make. The parser takes none of ONNX's quantization cases as they are
# meant, so PT2E graphs check those layers against torch.
SAMPLE = {
    *("add", "attention", "averagepool", "cast", "clip", "concat", "conv", "convtranspose"),
    *("cumsum", "div", "elu", "erf", "expand", "gather", "gatherelements"),
    *("gelu", "gemm", "gridsample", "layernormalization", "matmul", "maxpool", "pad", "rangeop"),
    *("reducemax", "reducesum", "reshape", "resize", "scatterelements", "shape"),
    *("slice", "softmax", "squeeze", "topk", "transpose", "unsqueeze", "where"),
}


def is_explained(name):
    patterns = [pattern for cases in EXPLAINED.values() for pattern in cases]
    return any(fnmatch.fnmatch(name, f"test_{pattern}") for pattern in patterns)


@pytest.mark.parametrize(
    "module",
    [pytest.param(m, marks=[] if m in SAMPLE else pytest.mark.deep) for m in onnx_cases.MODULES],
)
def test_onnx_cases_give_their_expected_outputs(module, tally):
    counts = collections.Counter()
    for case in onnx_cases.cases(module):
        try:
            counts[onnx_cases.run(case)] += 1
        except (AssertionError, RuntimeError) as error:
            assert is_explained(case.name), f"{case.name}: {error}"
            counts["explained mismatch"] += 1
    tally("ONNX node cases", counts)
    assert counts["right"] or module not in SAMPLE


def test_an_index_out_of_range_names_its_node():
    network = tfc.convert(torch.nn.Embedding(4, 2), (torch.tensor([1]),))
    with pytest.raises(RuntimeError, match=r"embedding.*index 4 is outside an axis of length 4"):
        tfc.evaluate(network, torch.tensor([4]))


def test_a_layer_that_it_lacks_is_refused_by_name():
    network = tfc.Network()
    x, bounds = network.input("x", (1, 2, 3)), network.input("bounds", (1, 2, 1), torch.int32)
    network.output(network.trt.add_ragged_softmax(x, bounds).get_output(0))
    with pytest.raises(RuntimeError, match="a RAGGED_SOFTMAX layer"):
        tfc.evaluate(network, torch.zeros(1, 2, 3), torch.ones(1, 2, 1, dtype=torch.int32))


def test_each_layer_is_rounded_to_its_own_dtype():
    network = tfc.Network()
    x = network.input("x", (1,), torch.float16)
    one = network.constant(torch.ones(1, dtype=torch.float16))
    total = network.trt.add_elementwise(x, one, trt.ElementWiseOperation.SUM).get_output(0)
    network.output(
        network.trt.add_elementwise(total, x, trt.ElementWiseOperation.SUB).get_output(0)
    )
    assert tfc.evaluate(network, torch.tensor([2048.0]).half())[0].item() == 0


def test_outputs_share_no_memory_with_inputs_or_weights():
    network, x = tfc.Network(), torch.zeros(2)
    network.output(network.input("x", (2,)))
    network.output(network.constant(x))
    for output in tfc.evaluate(network, x):
        output.add_(1)
    assert not any(each.any() for each in tfc.evaluate(network, x))
