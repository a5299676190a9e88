"""The `tensorrt` flavour needs a GPU for anything, so its names are held to its stubs."""

import ast
import importlib.metadata
import re
from pathlib import Path

import pytest

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters._evaluator.kernels import KERNELS
from pentad.trt_fx_converters._trt import trt

# What the source uses only after it has found it there, or found that this is tensorrt-rtx.
GUARDED = set(
    """
    IAttention IAttentionOutputLayer AttentionNormalizationOp CausalMaskKind add_attention
    add_attention_v2 attention causal causal_kind decomposable mask norm_op
    IKVCacheUpdateLayer IRotaryEmbeddingLayer KVCacheMode add_kv_cache_update add_rotary_embedding
    ComputeCapability CudaGraphStrategy create_runtime_cache cuda_graph_strategy deserialize
    is_stream_capturable num_compute_capabilities set_compute_capability set_runtime_cache
    """.split()  # noqa: SIM905
)


@pytest.fixture(scope="module")
def stubs():
    """Each class's members, by its name."""
    pytest.importorskip("tensorrt_stubs")
    path = importlib.metadata.distribution("tensorrt-stubs").locate_file(
        "tensorrt_bindings/tensorrt.pyi"
    )
    parts = re.split(r"^class (\w+)", path.read_text(), flags=re.MULTILINE)  # It does not parse.
    member = re.compile(r"^    (?:def |class )?(\w+)[(:]", re.MULTILINE)
    return {
        name: set(member.findall(body)) for name, body in zip(parts[1::2], parts[2::2], strict=True)
    }


@pytest.fixture(scope="module")
def attributes():
    trees = [ast.parse(path.read_text()) for path in Path(tfc.__file__).parent.rglob("*.py")]
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)]


def test_each_class_and_enum_member_exists(stubs, attributes):
    paths = [
        re.fullmatch(r"(?:_trt\.)?trt\.([A-Z]\w+)\.?(\w*)", ast.unparse(n)) for n in attributes
    ]
    named = {each.groups() for each in paths if each} | {(name, "") for name, _ in KERNELS.values()}
    absent = {
        (c, m)
        for c, m in named
        if c not in GUARDED and (c not in stubs or (m and m not in stubs[c]))
    }
    assert len(named) > 60 and absent == set()


def test_each_method_and_attribute_exists(stubs, attributes):
    """Those that the source uses, of the installed flavour's interfaces."""
    kinds = ("INetworkDefinition", "IBuilderConfig", "IExecutionContext", "ICudaEngine", "ITensor")
    kinds += ("Builder", "Runtime", "IOptimizationProfile", *(name for name, _ in KERNELS.values()))
    used = {node.attr for node in attributes if not node.attr.startswith("_")} - GUARDED
    named = {
        (kind, name)
        for kind in kinds
        if kind in stubs
        for name in used & vars(getattr(trt, kind)).keys()
    }
    assert (
        len(named) > 100
        and {(kind, name) for kind, name in named if name not in stubs[kind]} == set()
    )
