"""Small Transformers models with random weights, each with its own way from head to loss."""

import torch
import transformers

VOCABULARY = 50
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.5,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
OPTIONS = {
    "llama": {"tie_word_embeddings": True},
    "phi": {},  # a bias
    "gemma2": {"final_logit_softcapping": 2.0, "head_dim": 8},
    "cohere": {"logit_scale": 0.3},
    "granite": {"logits_scaling": 4.0},
    "mixtral": {"output_router_logits": True, "num_local_experts": 3, "router_aux_loss_coef": 0.5},
    "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    "mamba": {"state_size": 4},  # its own shift and CrossEntropyLoss
}


def build(name="llama", **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        name, **{**_SIZES, **OPTIONS.get(name, {}), **options}
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    if getattr(model.get_output_embeddings(), "bias", None) is not None:
        torch.nn.init.normal_(model.get_output_embeddings().bias)
    return model


def batch(rows=4, seed=0):
    tokens = torch.randint(3, VOCABULARY, (rows, 7), generator=torch.Generator().manual_seed(seed))
    prompts = torch.arange(7) <= torch.arange(rows)[:, None] % 4
    return {"input_ids": tokens, "labels": tokens.masked_fill(prompts, -100)}
