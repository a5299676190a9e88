"""A fused model gives its own loss and gradients, in the stacks that people train it in."""

import copy
import inspect
import io
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from cases import library

from pentad.ipu_losses import fuse_lm_loss, unfuse_lm_loss

transformers = library("transformers")
pytestmark = pytest.mark.xdist_group("transformers")

from causal_models import OPTIONS, VOCABULARY, batch, build  # noqa: E402


def step(model, fused, **options):
    model.zero_grad()
    device = next(model.parameters()).device
    output = model(**{k: v.to(device) for k, v in batch().items()}, **options)
    assert (output.logits is None) == fused
    output.loss.backward()
    return output.loss, {k: p.grad for k, p in model.named_parameters() if p.grad is not None}


def assert_trains_alike(model, tolerance=1e-4, **options):
    own = step(model, False, **options)
    fused = step(fuse_lm_loss(model), True, **options)
    torch.testing.assert_close(fused, own, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", OPTIONS)
def test_each_architecture_keeps_its_loss_and_gradients(device, name):
    assert_trains_alike(build(name).to(device))


def test_the_options_of_a_call_are_the_models_own():
    assert_trains_alike(build(), num_items_in_batch=torch.tensor(5))
    assert_trains_alike(build(), shift_labels=batch(seed=1)["labels"])
    model, inputs = fuse_lm_loss(build()), batch()
    loss, logits, *_ = model(**inputs, return_dict=False)
    assert logits is None and loss.item() == pytest.approx(build()(**inputs).loss.item())


def test_under_autocast_and_in_bfloat16(device):
    with torch.autocast(device, torch.bfloat16):
        assert_trains_alike(build("gemma2").to(device), 5e-2)
    assert_trains_alike(build(initializer_range=0.1).to(device, torch.bfloat16), 5e-2)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("fuse_first", [False, True])
@pytest.mark.parametrize(
    "adapted",
    [
        {"target_modules": ["q_proj"]},
        {"target_modules": ["q_proj", "lm_head"], "lora_alpha": 3},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]},
    ],
)
def test_with_lora_and_gradient_checkpointing(adapted, fuse_first):
    peft = library("peft")

    def adapt(model):
        model.gradient_checkpointing_enable()
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights=False, **adapted)
        return peft.get_peft_model(model, config)

    fused = adapt(fuse_lm_loss(build("phi"))) if fuse_first else fuse_lm_loss(adapt(build("phi")))
    own = adapt(build("phi"))
    torch.testing.assert_close(step(fused, True), step(own, False), rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("bf16", [False, True])
def test_the_stock_trainer_gives_the_same_weights_and_metrics(tmp_path, bf16):
    library("accelerate")
    data = [dict(zip(("input_ids", "labels"), row), extra=0) for row in zip(*batch(8).values())]

    def train(model):
        arguments = transformers.TrainingArguments(
            tmp_path,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            num_train_epochs=1,
            optim="sgd",
            learning_rate=0.1,
            bf16=bf16,
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            model,
            arguments,
            train_dataset=data,
            compute_metrics=lambda each: {"mean_logit": each.predictions.mean()},
        )
        loss, metrics = trainer.train().training_loss, trainer.evaluate(data)
        trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)
        saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-2")
        return loss, metrics["eval_loss"], float(metrics["eval_mean_logit"]), saved.state_dict()

    model, tolerance = fuse_lm_loss(build()), 3e-2 if bf16 else 1e-4
    torch.testing.assert_close(train(model), train(build()), rtol=tolerance, atol=tolerance)
    assert model.train()(**batch()).logits is None
    assert unfuse_lm_loss(model)(**batch()).logits is not None


def test_under_ddp_and_fsdp2(tmp_path):
    script = Path(__file__).with_name("on_two_ranks.py")
    subprocess.run([sys.executable, script, tmp_path / "store"], check=True, timeout=240)


@pytest.mark.parametrize("whole", [True, pytest.param(False, marks=pytest.mark.deep)])
def test_a_compiled_model_trains_alike(whole):
    torch.compiler.reset()
    model = fuse_lm_loss(build("gemma2", intermediate_size=VOCABULARY))
    if not whole:
        model.model.norm.register_forward_hook(lambda *_: torch._dynamo.graph_break())
    compiled = torch.compile(model, backend="aot_eager", fullgraph=whole)
    loss, gradients = step(compiled, True)
    own = step(build("gemma2", intermediate_size=VOCABULARY), False)
    torch.testing.assert_close(
        (loss, *gradients.values()), (own[0], *own[1].values()), rtol=1e-4, atol=1e-4
    )


def test_all_else_is_as_before_and_it_can_be_undone():
    own, model, inputs = build(), fuse_lm_loss(fuse_lm_loss(build())), batch()
    assert model.training and inspect.signature(model.forward) == inspect.signature(own.forward)
    tokens = inputs["input_ids"]
    assert torch.equal(model(tokens).logits, own(tokens).logits)
    assert torch.equal(*(each.generate(tokens, max_new_tokens=3) for each in (model, own)))
    with torch.no_grad():
        assert torch.equal(model.eval()(**inputs).logits, own(**inputs).logits)
    assert vars(unfuse_lm_loss(model)).keys() == vars(own).keys()
    assert torch.equal(model(**inputs).logits, own(**inputs).logits)


def test_a_copy_is_fused_over_its_own_weights():
    model, file = fuse_lm_loss(build()), io.BytesIO()
    torch.save(model, file)
    copies = copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    expected = step(build(), False)
    model.resize_token_embeddings(VOCABULARY + 3, mean_resizing=False)
    for each in copies:
        torch.testing.assert_close(step(each, True), expected, rtol=1e-4, atol=1e-4)
    assert step(model, True)[0] > expected[0]


def test_what_needs_all_the_logits_is_refused_by_name():
    model = build()
    model.loss_function = lambda logits, **_: logits.logsumexp(-1).mean()
    with pytest.raises(ValueError, match=r"LlamaForCausalLM: it uses logsumexp"):
        fuse_lm_loss(model)
    assert model(**batch()).logits is not None
    with pytest.raises(ValueError, match="AutoModelForCausalLM"):
        fuse_lm_loss(model.model)


def test_a_loss_that_differs_on_a_small_input_is_refused():
    model = build()
    model.lm_head.register_forward_hook(lambda _, __, out: out * (1 + torch.is_tensor(out)))
    with pytest.raises(ValueError, match="on a small input its own loss is"):
        fuse_lm_loss(model)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: torch.arange(50.0) / 9 + torch.tensor(0.5) * x,
        lambda x: -2 * torch.tanh(x / 3),
        lambda x: x[torch.tensor([True, False, True, True]), 1:, :49].float(),
    ],
)
def test_other_ways_from_a_head_to_a_loss(change):
    def loss(logits, labels, **_):
        rows = change(logits)
        rows = rows.reshape(-1, rows.size(-1))
        target = torch.arange(rows.shape[0])
        return torch.nn.CrossEntropyLoss(label_smoothing=0.1)(rows, target)

    model = build("phi")
    own = step(model, False)
    fuse_lm_loss(model).loss_function = loss
    fused, changed = step(model, True), step(unfuse_lm_loss(model), False)
    torch.testing.assert_close(fused, changed, rtol=1e-4, atol=1e-4)
    assert fused[0] != own[0]
