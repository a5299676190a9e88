"""The evaluator against ONNX's own expected outputs."""

import fnmatch

import pytest

pytest.importorskip("onnx")

import onnx_cases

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
def test_onnx_cases_give_their_expected_outputs(module, expect_verdicts):
    found = []
    for case in onnx_cases.cases(module):
        try:
            found.append(onnx_cases.run(case))
        except (AssertionError, RuntimeError) as error:
            assert is_explained(case.name), f"{case.name}: {error}"
            found.append("explained mismatch")
    expect_verdicts("onnx", module, found)
    assert "right" in found or module not in SAMPLE
