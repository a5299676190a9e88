"""Small models of many architectures, all with the same sizes, and what their blocks send."""

import contextlib
import io
from typing import NamedTuple

import torch
from torch import nn

import pentad.parallel_layers as pl
from support.existing_models import perturbed, same_results
from support.oracle import randint, randn

BATCH, TOKENS, VOCABULARY = 2, 17, 61


class Sizes(NamedTuple):
    dim: int = 64
    heads: int = 4
    kv_heads: int = 2
    hidden: int = 128
    experts: int = 4


EVEN, UNEVEN = Sizes(), Sizes(dim=48, heads=6, kv_heads=3, hidden=52, experts=5)


class Architecture(NamedTuple):
    """A model type of Transformers, the class that builds it, and its pairs in a layer."""

    model_type: str
    auto: str = "AutoModelForCausalLM"
    pairs: int = 2
    options: dict = {}  # noqa: RUF012


def _encoder(model_type, **options):
    return Architecture(model_type, "AutoModel", options=options)


def _decoder(model_type, **options):
    return Architecture(model_type, options=options)


_LATENT = {"q_lora_rank": 16, "kv_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8}
ARCHITECTURES = {
    "Llama": _decoder("llama"),
    "Mistral": _decoder("mistral"),
    "Qwen3": _decoder("qwen3"),
    "Gemma 3": _decoder("gemma3_text"),
    "Phi": _decoder("phi"),
    "Phi-3": _decoder("phi3"),
    "GLM-4": _decoder("glm4"),
    "GPT-2": _decoder("gpt2"),
    "GPT-J": _decoder("gptj", rotary_dim=4),
    "GPT-NeoX": _decoder("gpt_neox"),
    "OPT": _decoder("opt"),
    "Falcon": _decoder("falcon"),
    "Falcon, grouped": _decoder("falcon", new_decoder_architecture=True),
    "Bloom": _decoder("bloom"),
    "MPT": _decoder("mpt"),
    "OLMo 2": _decoder("olmo2"),
    "StableLM": _decoder("stablelm", qk_layernorm=True, use_parallel_residual=True),
    "Starcoder2": _decoder("starcoder2"),
    "Cohere": _decoder("cohere", use_qk_norm=True),
    "T5": Architecture("t5", "AutoModelForSeq2SeqLM", 5, {"decoder_start_token_id": 1}),
    "BART": Architecture("bart", "AutoModelForSeq2SeqLM", 5),
    "Whisper": Architecture(
        "whisper", "AutoModelForSpeechSeq2Seq", 5, {"max_source_positions": TOKENS}
    ),
    "CLIP": Architecture("clip", "AutoModel", 4),
    "BERT": _encoder("bert"),
    "DistilBERT": _encoder("distilbert"),
    "ModernBERT": _encoder("modernbert"),
    "DeBERTa-v2": _encoder("deberta-v2"),
    "ViT": _encoder("vit"),
    "DINOv2": _encoder("dinov2"),
    "nn.Transformer": Architecture("torch", pairs=5),
}
MIXTURES = {
    "Mixtral": _decoder("mixtral"),
    "Qwen3-MoE": _decoder("qwen3_moe"),
    "DeepSeek-V3": Architecture(
        "deepseek_v3",
        pairs=3,
        options=_LATENT
        | {"v_head_dim": 8, "first_k_dense_replace": 0, "n_group": 1, "topk_group": 1},
    ),
    "GPT-OSS": _decoder("gpt_oss"),
}


def _settings(sizes, layers):
    """The sizes, under every name that some configuration has for them."""
    names = {
        "hidden_size d_model n_embd dim word_embed_proj_dim embedding_size": sizes.dim,
        "num_attention_heads num_heads n_head n_heads": sizes.heads,
        "encoder_attention_heads decoder_attention_heads": sizes.heads,
        "num_key_value_heads num_kv_heads": sizes.kv_heads,
        "head_dim d_kv": sizes.dim // sizes.heads,
        "intermediate_size moe_intermediate_size ffn_dim d_ff n_inner hidden_dim": sizes.hidden,
        "encoder_ffn_dim decoder_ffn_dim ffn_hidden_size": sizes.hidden,
        "num_hidden_layers num_layers n_layer n_layers num_decoder_layers": layers,
        "encoder_layers decoder_layers": layers,
        "num_local_experts num_experts n_routed_experts": sizes.experts,
        "num_experts_per_tok patch_size": 2,
        "image_size num_mel_bins projection_dim": 8,
        "max_position_embeddings n_positions max_target_positions max_seq_len": 32,
        "vocab_size": VOCABULARY,
        "pad_token_id": 0,
        "bos_token_id eos_token_id cls_token_id sep_token_id decoder_start_token_id": 1,
    }
    return {name: value for group, value in names.items() for name in group.split()}


def configuration(architecture, sizes=EVEN, layers=1, **options):
    import transformers

    def fitted(kind):
        given = {k: v for k, v in _settings(sizes, layers).items() if k in vars(kind())}
        return given | {name: fitted(type(getattr(kind(), name))) for name in parts(kind)}

    def parts(kind):
        return [name for name in kind.sub_configs if name in ("text_config", "vision_config")]

    kind = transformers.CONFIG_MAPPING[architecture.model_type]
    given = fitted(kind) | architecture.options | options
    if "kv_lora_rank" in given:
        given |= {"num_key_value_heads": sizes.heads, "head_dim": given["qk_rope_head_dim"]}
    if architecture.model_type == "falcon" and not given.get("new_decoder_architecture"):
        del given["num_kv_heads"]
    return kind(**given)


def build(name, sizes=EVEN, layers=1, **options):
    import transformers

    architecture = name if isinstance(name, Architecture) else (ARCHITECTURES | MIXTURES)[name]
    torch.manual_seed(0)
    if architecture.model_type == "torch":
        model = nn.Transformer(
            sizes.dim, sizes.heads, layers, layers, sizes.hidden, batch_first=True
        )
    else:
        config = configuration(architecture, sizes, layers, **options)
        model = getattr(transformers, architecture.auto).from_config(config)
    return model.eval()


def call(model):
    """The model's main output on a batch with padding."""
    ids = randint(VOCABULARY - 2, BATCH, TOKENS) + 2
    dtype = next(model.parameters()).dtype
    if isinstance(model, nn.Transformer):
        x, y = (
            randn(BATCH, TOKENS, model.d_model, seed=s).to(dtype).requires_grad_() for s in (0, 1)
        )
        return model(x, y, tgt_mask=model.generate_square_subsequent_mask(TOKENS, dtype=dtype))
    mask = torch.arange(TOKENS) < TOKENS - 3 * torch.arange(BATCH)[:, None]
    text = {"input_ids": ids, "attention_mask": mask.long()}
    images = {"pixel_values": randn(BATCH, 3, 8, 8).to(dtype)}
    sound = {"input_features": randn(BATCH, 8, 2 * TOKENS).to(dtype)}
    inputs = {"input_ids": text, "pixel_values": images, "input_features": sound}
    given = text | images if model.config.model_type == "clip" else inputs[model.main_input_name]
    if model.config.is_encoder_decoder:
        given["decoder_input_ids"] = ids.flip(1)
    return model(**given)[0]


def described(model):
    with contextlib.redirect_stdout(io.StringIO()):
        return pl.describe(model)


def step_bytes(model, grid, forward=call):
    before = grid.bytes_sent
    forward(model).sum().backward()
    return grid.bytes_sent - before


def layer_bytes(setup, name, change=lambda model, grid: pl.parallelize(model, grid)):
    """What one more layer adds to a step, and the share of the parameters that are sharded."""
    grid = setup.grid()
    small, large = (change(build(name, layers=layers), grid) for layers in (1, 2))
    return step_bytes(large, grid) - step_bytes(small, grid), described(large).sharded_fraction


def llama_bytes(pairs, ranks=2):
    """Each pair all-reduces its output and its input's gradient, in float32."""
    return pairs * 2 * (2 * (ranks - 1) * BATCH * TOKENS * EVEN.dim * 4 // ranks)


def equals_dense(setup, name, sizes=UNEVEN, **options):
    # Many models compute their norms, softmax or RoPE in float32 whatever their dtype.
    dense = perturbed(build(name, sizes, 2, **options).double())
    if hasattr(dense, "set_experts_implementation"):
        dense.set_experts_implementation("eager")  # the default takes no float64
    return same_results(dense, setup.grid(), call, tolerance=1e-3)
