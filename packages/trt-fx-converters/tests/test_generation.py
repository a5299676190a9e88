"""`causal_lm` gives Transformers' own tokens, from one engine over a KV cache."""

import copy
import functools

import pytest
import torch
from helpers import layers
from simulated_gpu import Gpu

import pentad.trt_fx_converters as tfc
from pentad.trt_fx_converters._cli import main
from pentad.trt_fx_converters._evaluator import Evaluator
from pentad.trt_fx_converters._generation.inputs import for_step

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.xdist_group("generation")

from decoders import OPTIONS, OTHERS, VOCABULARY, build, prompts  # noqa: E402


@functools.cache
def pair(name="llama"):
    model = build(name)
    return model, tfc.causal_lm(model, 24, 4, runtime="evaluator")


def assert_generates(engine, model, inputs, **options):
    results = []
    for each in (engine, model):
        torch.manual_seed(0)
        results.append(each.generate(**inputs, **options).cpu())
    assert torch.equal(*results)
    return results[0]


@pytest.mark.parametrize(
    "name", [*OPTIONS, *(pytest.param(each, marks=pytest.mark.deep) for each in OTHERS)]
)
def test_greedy_tokens_are_the_models_own(name):
    model, engine = pair(name)
    for lengths in ((9, 3, 1), (1,), (2, 2)):
        assert_generates(engine, model, prompts(*lengths), max_new_tokens=8)
    if name in OPTIONS:
        depth = model.config.num_hidden_layers
        kinds = "KV_CACHE_UPDATE", "ATTENTION_OUTPUT", "ROTARY_EMBEDDING"
        counts = [len(layers(engine.network, kind)) for kind in kinds]
        assert counts == [2 * depth, depth, 0 if name == "gpt2" else 2 * depth]


@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True, "temperature": 0.8, "top_p": 0.9, "num_return_sequences": 2},
        {"num_beams": 2},
        {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "use_cache": True},
    ],
)
def test_every_way_of_decoding_is_transformers_own(options):
    assert_generates(*pair()[::-1], prompts(5, 3), max_new_tokens=7, **options)


def test_stop_tokens_and_streaming():
    (model, engine), inputs, streamed = pair(), prompts(4), []
    stop = model.generate(**inputs, max_new_tokens=3)[0, -1].item()
    streamer = type("Streamer", (), {"put": streamed.append, "end": lambda _: None})()
    stopped = assert_generates(engine, model, inputs, max_new_tokens=20, eos_token_id=stop)
    engine.generate(**inputs, max_new_tokens=20, eos_token_id=stop, streamer=streamer)
    assert len(stopped[0]) <= 7 and torch.equal(
        torch.cat([x.flatten() for x in streamed]), stopped[0]
    )


def test_a_second_call_does_not_see_the_firsts_cache():
    model, engine = pair()
    first = engine.generate(**prompts(6), max_new_tokens=2)
    for each in engine.state.values():
        each.fill_(torch.nan)
    assert_generates(engine, model, {"input_ids": first}, max_new_tokens=4)


def test_the_limits_can_be_reached_and_not_passed():
    model, engine = pair()
    assert_generates(engine, model, prompts(23, 1, 2, 3), max_new_tokens=1)
    for inputs, options, message in [
        (prompts(20), {"max_new_tokens": 5}, "come to 25.*max_length=24"),
        (prompts(22), {"max_length": 30, "min_length": 30}, "max_length=24"),
        (prompts(30), {}, "max_length=24"),
        (prompts(2, 2, 2, 2, 2), {}, "max_batch=4"),
        (prompts(2, 2, 2), {"num_beams": 2}, "6 sequences.*max_batch=4"),
        ({"input_ids": torch.tensor([[VOCABULARY]])}, {}, "its own tokenizer"),
        (prompts(2), {"guidance_scale": 2.0}, "guidance_scale needs the model"),
        (prompts(2), {"output_hidden_states": True}, "output_hidden_states needs the model"),
    ]:
        with pytest.raises(ValueError, match=message):
            engine.generate(**inputs, **options)


@pytest.mark.parametrize("precision", [None, "fp16", tfc.Quantization("int8")])
def test_a_step_does_the_same_work_after_any_prefix_and_copies_no_cache(precision):
    model, length = build(num_hidden_layers=1), 512
    network = tfc.causal_lm(model, length, precision=precision, runtime="evaluator").network
    evaluator, state = Evaluator(network, with_state=True), list(network.state.values())
    updates = {layer.get_output(0) for layer in layers(network, "KV_CACHE_UPDATE")}

    def work(prefix):
        tokens, values = torch.ones(1, prefix + 1, dtype=torch.long), {}
        evaluator.run([*for_step(tokens, tokens, prefix, length), *state], values.__setitem__)
        large = {t for t, x in values.items() if x.numel() >= state[0].numel()}
        assert {t for t in large if not t.is_network_input} == updates
        products = layers(network, "MATRIX_MULTIPLY")
        return sum(
            values[p.get_output(0)].numel() * values[p.get_input(0)].shape[-1] for p in products
        )

    weights = sum(each.weight.numel() for each in model.modules() if type(each) is torch.nn.Linear)
    assert weights <= work(1) == work(500) <= weights + model.config.head_dim
    assert state[0].dtype == (torch.float32 if precision is None else torch.float16)


@pytest.mark.parametrize(
    ("precision", "limit"),
    [("fp16", 0.01), ("int8", 0.15), (tfc.Quantization("int4"), 0.3)],
)
def test_reduced_precision_keeps_the_logits(precision, limit):
    model, inputs = build(num_hidden_layers=1, initializer_range=0.05), prompts(8, 5)
    calibration = [prompts(40, 9, 30)] if precision == "int8" else None
    engine = tfc.causal_lm(model, 16, 2, precision, calibration=calibration, runtime="evaluator")
    result = engine.generate(
        **inputs, max_new_tokens=4, output_logits=True, return_dict_in_generate=True
    )
    mask = torch.nn.functional.pad(inputs["attention_mask"], (0, 4), value=1)
    expected = model(result.sequences, mask, (mask.cumsum(1) - 1).clamp(min=0)).logits[:, 7:-1]
    assert 0 < (torch.stack(result.logits, 1) - expected).norm() / expected.norm() < limit
    assert engine.generate(**prompts(3), max_new_tokens=2).shape == (1, 5)
    assert {len(each) for each in engine.state.values()} == {2}
    assert precision == "fp16" or len(engine.network.quantized) >= 6


@pytest.mark.parametrize(("precision", "width"), [(None, 4), ("fp16", 2)])
def test_the_plan_holds_the_weights_once(precision, width):
    model = build(num_hidden_layers=1, hidden_size=512, intermediate_size=4096, vocab_size=8192)
    plan = tfc.causal_lm(model, 16, precision=precision).plan
    assert 1 < len(plan) / (width * model.num_parameters()) < 1.2  # the rest is kernels


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.target("tensorrt"))])
def test_a_saved_engine_generates(tmp_path, monkeypatch, real, graphs):
    model, evaluated = pair("mistral")
    evaluated.save(tmp_path / "model.engine")
    engine = copy.deepcopy(tfc.CausalLM.load(tmp_path / "model.engine"))
    engine.cuda_graph = graphs
    assert engine.generation_config.eos_token_id == 2 and engine.max_length == 24
    if not real:
        gpu = Gpu(evaluated.network, monkeypatch)
        monkeypatch.setattr(tfc.CausalLM, "device", torch.device("cpu"))
    assert_generates(engine, model, prompts(6, 2), max_new_tokens=5)
    assert real or [context.profile for context in gpu.contexts] == [1, 0]


def test_what_cannot_work_is_named():
    with pytest.raises(ValueError, match=r"MambaForCausalLM keeps .*keys and values"):
        tfc.causal_lm(build("mamba"), 16)
    with pytest.raises(ValueError, match="positions serve at most 32"):
        tfc.causal_lm(build("gpt2", n_positions=32), 33)
    with pytest.raises(ValueError, match=r"eval\(\)"):
        tfc.causal_lm(build().train(), 16)
    with pytest.raises(TypeError, match="AutoModelForCausalLM"):
        tfc.causal_lm(build().model, 16)
    peeks = build()
    peeks.model.norm.register_forward_hook(lambda _, __, x: x + x.mean(1, keepdim=True))
    with pytest.raises(ValueError, match="does not work over a static KV cache"):
        tfc.causal_lm(peeks, 16)


def test_the_command_builds_a_folder_and_generates(tmp_path, monkeypatch, capsys):
    tokenizers = pytest.importorskip("tokenizers")
    monkeypatch.chdir(tmp_path)
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, unk_token="w3")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words))
    model = build("gpt2")
    for each in (model, tokenizer):
        each.save_pretrained("tiny-v1.5")
    assert main(["build", "tiny-v1.5", "--max-length", "16", "--precision", "fp16"]) == 0
    assert main(["inspect", "tiny-v1.5.engine"]) == 0
    assert "state.cache.0.keys: float16[1, 4, 16, 16]" in capsys.readouterr().out
    asked = ["w7", "--max-new-tokens", "5"]
    assert main(["generate", "tiny-v1.5", *asked, "--runtime", "evaluator"]) == 0
    expected = model.generate(torch.tensor([[7]]), max_new_tokens=5)[0, 1:]
    assert capsys.readouterr().out.strip() == tokenizer.decode(expected)
    status = main(["generate", "tiny-v1.5.engine", *asked])
    assert status == 0 if torch.cuda.is_available() else "NVIDIA GPU" in capsys.readouterr().err


@pytest.mark.download
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
@pytest.mark.parametrize(
    "runtime", ["evaluator", pytest.param("tensorrt", marks=pytest.mark.target("tensorrt"))]
)
def test_a_pretrained_model_gives_its_own_greedy_tokens(name, runtime):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    texts = ["A list comprehension in Python is", "The capital"]
    engine = tfc.causal_lm(model, 64, 2, runtime=runtime)
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    assert_generates(engine, model, inputs, max_new_tokens=24)
