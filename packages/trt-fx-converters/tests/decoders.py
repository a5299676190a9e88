"""Small Transformers decoders with random weights."""

import torch
import transformers

VOCABULARY = 97
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_GROUPED = {"num_key_value_heads": 2, "head_dim": 16}
OPTIONS = {
    "llama": {**_GROUPED, "num_hidden_layers": 2, "tie_word_embeddings": True},
    "gpt2": {},
    "mistral": {**_GROUPED, "sliding_window": 4},
    "qwen3": _GROUPED,
    "phi3": {"num_key_value_heads": 2, "partial_rotary_factor": 0.5},
}
OTHERS = {
    "qwen2": {"num_key_value_heads": 1},
    "gemma2": {**_GROUPED, "sliding_window": 4, "num_hidden_layers": 2},
    "gemma3_text": {**_GROUPED, "sliding_window": 4},
    "gpt_neox": {},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 64},
    "olmo2": {"num_key_value_heads": 2},
    "cohere": {"num_key_value_heads": 2},
    "starcoder2": {"num_key_value_heads": 2},
    "falcon": {},
    "gptj": {"rotary_dim": 8},
    "mixtral": {**_GROUPED, "num_local_experts": 3},
}


def build(name="llama", **options):
    torch.manual_seed(0)
    sizes = {**_SIZES, **(OPTIONS | OTHERS).get(name, {}), **options}
    config = transformers.AutoConfig.for_model(name, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def prompts(*lengths):
    """Padded on the left."""
    generator, longest = torch.Generator().manual_seed(sum(lengths)), max(lengths)
    mask = torch.arange(longest) >= longest - torch.tensor(lengths)[:, None]
    tokens = torch.randint(3, VOCABULARY, mask.shape, generator=generator)
    return {"input_ids": tokens * mask, "attention_mask": mask.long()}
