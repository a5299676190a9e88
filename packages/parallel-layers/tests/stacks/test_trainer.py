"""`hf.Trainer` on a grid, beside the stock `Trainer` on one process."""

import pytest
import torch
import torch.distributed as dist
from support.existing_models import perturbed, transformer
from support.oracle import randint, randn
from support.processes import on_processes
from torch import nn
from torch.distributed.device_mesh import init_device_mesh

import pentad.parallel_layers as pl
from pentad.parallel_layers._parallelize._accelerate import refuse_accelerate

pytestmark = pytest.mark.usefixtures("transformers", "accelerate")


@pytest.fixture(scope="module")
def accelerate():
    return pytest.importorskip("accelerate")


def examples(count):
    rows = randint(22, count, 6, seed=count) + 1
    return [
        {"input_ids": ids, "labels": ids.masked_fill(torch.arange(6) < index % 4, -100)}
        for index, ids in enumerate(rows)
    ]


class Regressor(nn.Module):
    def __init__(self, kit):
        super().__init__()
        self.table, self.head = kit.Embedding(23, 5), kit.Linear(5, 3)
        self.double().load_state_dict({k: randn(*v.shape) for k, v in self.state_dict().items()})

    def forward(self, input_ids, labels):
        logits = self.head(self.table(input_ids))
        return {"loss": (logits.sum(-1) - labels.clamp(min=0)).square().mean(), "logits": logits}


def make_trainer(
    folder, mode, replicas=1, stock=False, layers=False, dropout=0.0, lora=False, **options
):
    import transformers

    grid = None
    if not stock or mode:
        mesh = None
        if replicas > 1:
            shape = replicas, dist.get_world_size() // replicas
            mesh = init_device_mesh("cpu", shape, mesh_dim_names=("data", "tensor"))["tensor"]
        grid = pl.Grid(mode, mesh=mesh, seed=0)
    if layers:
        with grid or torch.device("cpu"):
            model = Regressor(pl if grid else nn)
    else:
        model = perturbed(transformer("LlamaForCausalLM", attention_dropout=dropout))
        model = pl.parallelize(model, grid) if grid else model
    if lora:
        import peft

        torch.manual_seed(0)
        model = peft.get_peft_model(model, peft.LoraConfig(r=2, task_type="CAUSAL_LM"))
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=4 // replicas,
        per_device_eval_batch_size=4 // replicas,
        gradient_accumulation_steps=2,
        max_steps=4,
        learning_rate=0.01,
        adam_epsilon=1e-3,
        max_grad_norm=0.5,
        logging_steps=1,
        save_steps=1,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
        **options,
    )
    return (transformers.Trainer if stock else pl.hf.Trainer)(
        model=model,
        args=arguments,
        train_dataset=examples(16),
        eval_dataset=examples(8),
        compute_metrics=lambda prediction: {"rows": len(prediction.predictions)},
    )


def run(folder, mode, options, resume=None):
    trainer = make_trainer(folder, mode, **options)
    trainer.train(resume)
    steps = [[log["loss"], log["grad_norm"]] for log in trainer.state.log_history if "loss" in log]
    scores, predicted = trainer.evaluate(), trainer.predict(examples(7))
    # With replicas, the loss of an evaluation is a mean over other batches than on one process.
    loss = scores["eval_loss"] if options.get("replicas", 1) == 1 else None
    weights = pl.full_state_dict(trainer.model)
    return steps, scores["eval_rows"], torch.tensor(predicted.predictions), weights, loss


def same(actual, expected):
    parts = 4 if actual[-1] is None else 5
    torch.testing.assert_close(actual[:parts], expected[:parts], rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def stock(transformers, accelerate, tmp_path_factory):
    return run(tmp_path_factory.mktemp("stock"), None, {"stock": True})


def test_training_evaluating_and_resuming_on_other_numbers_of_ranks(stock, tmp_path):
    for actual in on_processes(2, run, tmp_path / "a", "1d", {}):
        same(actual, stock)
    middle = str(tmp_path / "a/checkpoint-1")
    same(on_processes(3, run, tmp_path / "b", "2d", {}, middle)[2], stock)
    same(run(tmp_path / "c", None, {"stock": True}, str(tmp_path / "b/checkpoint-2")), stock)


def test_tensor_with_data_parallelism(stock, tmp_path):
    for actual in on_processes(4, run, tmp_path, "1d", {"replicas": 2}):
        same(actual, stock)


def test_dropout_continues_after_a_resume_and_the_best_model_is_loaded(tmp_path):
    options = {"dropout": 0.3, "eval_strategy": "steps", "load_best_model_at_end": True}
    expected = run(tmp_path / "a", None, options)
    resumed = on_processes(2, run, tmp_path / "b", "1d", options, str(tmp_path / "a/checkpoint-1"))
    same(resumed[1], expected)


def test_a_model_of_our_layers(tmp_path):
    expected = run(tmp_path / "a", None, {"stock": True, "layers": True})
    same(on_processes(2, run, tmp_path / "b", "1d", {"layers": True})[1], expected)


def use_stock_parts(folder, layers):
    import accelerate

    for call in ("train", "evaluate"):
        trainer = make_trainer(folder, "1d", stock=True, layers=layers)
        with pytest.raises(ValueError, match=r"hf\.Trainer"):
            getattr(trainer, call)()
    model = make_trainer(folder, "1d", stock=True, layers=layers).model
    loader = torch.utils.data.DataLoader(examples(8), 2)
    with pytest.raises(ValueError, match=r"hf\.Trainer"):
        model, loader = accelerate.Accelerator(cpu=True).prepare(model, loader)
        model(**next(iter(loader)))


@pytest.mark.parametrize("layers", [False, True])
def test_the_stock_trainer_and_accelerator_name_ours(layers, tmp_path):
    on_processes(2, use_stock_parts, tmp_path, layers)


def test_on_gpus_accelerate_names_ours_before_it_refuses_dtensors(accelerate):
    model = nn.Linear(2, 2)
    refuse_accelerate(model)  # as parallelize does there
    with pytest.raises(ValueError, match=r"hf\.Trainer"):
        accelerate.Accelerator(cpu=True).prepare(model)


def logits_in_training(folder):
    trainer, seen = make_trainer(folder, "1d", save_strategy="no"), set()
    trainer.model.register_forward_hook(
        lambda _, __, output: seen.add(output.logits.to_local().shape[-1])
    )
    trainer.train()
    return seen


def test_no_rank_holds_the_whole_logits_in_training(tmp_path):
    assert on_processes(2, logits_in_training, tmp_path) == [{12}, {11}]


@pytest.mark.deep
@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_lora_trains_and_resumes(tmp_path):
    pytest.importorskip("peft")
    expected = run(tmp_path / "stock", None, {"stock": True, "lora": True})
    same(on_processes(2, run, tmp_path, "1d", {"lora": True})[0], expected)
    resume = str(tmp_path / "checkpoint-2")
    same(on_processes(2, run, tmp_path / "on", "1d", {"lora": True}, resume)[0], expected)
