"""Public architectures, small and with random weights, as Transformers builds them by default."""

import subprocess
import sys

import pytest
import torch
from torch.export import Dim

import pentad.trt_fx_converters as tfc

pytestmark = pytest.mark.download

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TEXT = {**SIZES, "vocab_size": 99, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 8}
PAIRED = {"vocab_size": 99, "d_model": 32, "encoder_layers": 1, "decoder_layers": 1}
PAIRED |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
PAIRED |= {"encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "pad_token_id": 0}
PATCHES = {**SIZES, "image_size": 32, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}

# By `model_type`: the kind of input, and the settings.
ZOO = {
    **dict.fromkeys(
        ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi3", "olmo2"),
        ("causal", DECODER),
    ),
    **dict.fromkeys(("starcoder2", "stablelm", "cohere"), ("causal", DECODER)),
    **dict.fromkeys(("gpt2", "gpt_neox", "bloom", "falcon"), ("causal", TEXT)),
    "opt": ("causal", {**TEXT, "ffn_dim": 48, "word_embed_proj_dim": 32}),
    "mixtral": ("causal", {**DECODER, "num_local_experts": 4}),
    "qwen3_moe": (
        "causal",
        {**DECODER, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    ),
    **dict.fromkeys(("bert", "roberta", "electra", "deberta-v2", "modernbert"), ("text", TEXT)),
    "albert": ("text", {**TEXT, "embedding_size": 16}),
    "distilbert": ("text", {**TEXT, "hidden_dim": 48}),
    "clip_text_model": ("text", TEXT),
    "t5": ("paired", {"vocab_size": 99, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1}),
    "bart": ("paired", PAIRED),
    **dict.fromkeys(("vit", "dinov2", "clip_vision_model", "beit"), ("image", PATCHES)),
    "resnet": ("image", {**STAGES, "embedding_size": 8}),
    "convnext": ("image", {**STAGES, "num_stages": 2}),
    "swin": (
        "image",
        {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
    ),
    "mobilenet_v2": ("image", {"depth_multiplier": 0.25, "initializer_range": 0.3}),
    "efficientnet": (
        "image",
        {"width_coefficient": 1.0, "depth_coefficient": 0.25, "hidden_dim": 1280},
    ),
}


def model_and_inputs(name):
    transformers = pytest.importorskip("transformers")
    kind, settings = ZOO[name]
    config = transformers.AutoConfig.for_model(name, **settings)
    config.use_cache = False
    auto = transformers.AutoModelForCausalLM if kind == "causal" else transformers.AutoModel

    def inputs(batch):
        if kind == "image":
            return {"pixel_values": torch.randn(batch, 3, 32, 32)}
        ids = torch.randint(3, 99, (batch, 7))
        given = {"input_ids": ids, "attention_mask": (torch.arange(7) < 5).long().repeat(batch, 1)}
        return given | ({"decoder_input_ids": ids[:, :4].clone()} if kind == "paired" else {})

    return auto.from_config(config).eval(), inputs


@pytest.mark.parametrize("name", ZOO)
def test_it_converts_whole_verifies_and_builds(name):
    model, inputs = model_and_inputs(name)
    example = inputs(2)
    shapes = {key: {0: Dim.DYNAMIC(min=1, max=8)} for key in example}
    exported = torch.export.export(model, (), example, dynamic_shapes=shapes)
    report = tfc.verify(exported, inputs(3))
    assert report.ok, report
    tfc.build(tfc.convert(exported))


def test_the_command_reads_a_saved_program_of_a_transformers_model(tmp_path):
    model, inputs = model_and_inputs("bert")
    torch.export.save(torch.export.export(model, (), inputs(2)), tmp_path / "bert.pt2")
    code = "from pentad.trt_fx_converters._cli import main; raise SystemExit(main())"
    command = [sys.executable, "-c", code, "verify", tmp_path / "bert.pt2", "--weights", "int8"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "Quantized" in done.stdout, done.stdout + done.stderr
