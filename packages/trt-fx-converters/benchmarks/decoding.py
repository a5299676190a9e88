"""Tokens a second on a GPU, beside Transformers and Torch-TensorRT.

The model has SmolLM2-135M's sizes and random weights, so nothing is downloaded. Without a GPU it
measures nothing, and Torch-TensorRT is left out unless you install it.
"""

import copy
import importlib.util
import statistics

import torch
import transformers

import pentad.trt_fx_converters as tfc
from devtools.bench import Suite, interleave

PROMPT, NEW = 128, 128
SIZES = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}


def peers(model, with_torch_tensorrt):
    """Each one's `generate`, and its further options."""
    yield "Transformers", model.generate, {}
    yield (
        "Transformers, compiled",
        copy.deepcopy(model).generate,
        {"cache_implementation": "static"},
    )
    if with_torch_tensorrt:
        import torch_tensorrt  # noqa: F401 (registers the backend)

        config = transformers.CompileConfig(backend="tensorrt", mode=None, fullgraph=False)
        options = {"cache_implementation": "static", "compile_config": config}
        yield "Torch-TensorRT", copy.deepcopy(model).generate, options


def decoder(generate, tokens, **options):
    def run():
        lengths = {"min_new_tokens": NEW, "max_new_tokens": NEW}
        result = generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            output_logits=True,
            return_dict_in_generate=True,
            **lengths,
            **options,
        )
        return result.logits[0].float().cpu(), result.sequences.cpu()

    return run


def measure(suite, model, batch, with_torch_tensorrt):
    tokens = torch.randint(model.config.vocab_size, (batch, PROMPT), device=model.device)
    engine = tfc.causal_lm(model, PROMPT + NEW, batch)
    engine.cuda_graph = True
    ours = decoder(engine.generate, tokens)
    title = f"batch {batch}, {torch.cuda.get_device_name()}"
    note = f"float16, greedy; {NEW} new tokens after a prompt of {PROMPT}"
    for peer, generate, options in peers(model, with_torch_tensorrt):
        theirs = decoder(generate, tokens, **options)
        # Random weights leave near ties, so the logits are compared and not the tokens.
        torch.testing.assert_close(ours()[0], theirs()[0], rtol=0.05, atol=0.05)
        own, other = interleave([ours, theirs], rounds=3, warmup=1)
        suite.speedup(title, own, other, peer=peer, note=note)
    suite.figure(title, batch * NEW / statistics.median(own), "tokens/s", note=note)


def main():
    if not torch.cuda.is_available():
        print("Decoding was not measured: it needs an NVIDIA GPU and a CUDA build of torch.")
        return
    has_peer = importlib.util.find_spec("torch_tensorrt") is not None
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES)).eval().half().cuda()
    with Suite(["torch", "transformers", *["torch-tensorrt"] * has_peer]) as suite:
        for batch in (1, 8):
            measure(suite, model, batch, has_peer)


if __name__ == "__main__":
    main()
