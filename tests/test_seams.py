"""The packages import no sibling, so each must take what the others give, or say why not."""

import copy

import peft
import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import pentad.ipu_losses as losses
import pentad.metrics as pm
import pentad.parallel_layers as pl
import pentad.sparse_embedding.torch as se
import pentad.trt_fx_converters as tfc

VOCABULARY = 51
TOKENS = torch.arange(24).view(3, 8) * 7 % VOCABULARY


def llama():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, num_hidden_layers=1, initializer_range=0.2, **sizes
    )
    return transformers.LlamaForCausalLM(config).eval()


def close(actual, expected):
    torch.testing.assert_close(pl.gather(actual), expected, rtol=1e-4, atol=1e-4)


def sharded_logits_go_to_losses_and_metrics():
    dense = llama()
    model = pl.parallelize(copy.deepcopy(dense), pl.Grid("1d"), gather_logits=False)
    logits, expected = model(TOKENS).logits, dense(TOKENS).logits
    close(pm.functional.perplexity(logits, TOKENS), F.cross_entropy(expected.mT, TOKENS).exp())
    losses.cross_entropy(logits, TOKENS, dim=-1, label_smoothing=0.1).backward()
    F.cross_entropy(expected.mT, TOKENS, label_smoothing=0.1).backward()
    close(model.lm_head.weight.grad, dense.lm_head.weight.grad)


def a_sharded_head_goes_to_the_linear_losses():
    dense, hidden = llama(), torch.randn(3, 8, 32)
    model = pl.parallelize(copy.deepcopy(dense), pl.Grid("1d"))
    ours = losses.linear_cross_entropy(hidden, model.lm_head.weight, TOKENS)
    expected = F.cross_entropy(dense.lm_head(hidden).mT, TOKENS)
    (ours + expected).backward()
    close(ours, expected)
    close(model.lm_head.weight.grad, dense.lm_head.weight.grad)


def a_sharded_model_needs_no_fused_loss():
    for model in (
        losses.fuse_lm_loss(pl.parallelize(llama(), pl.Grid("1d"))),
        pl.parallelize(losses.fuse_lm_loss(llama()), pl.Grid("1d")),
    ):
        with pytest.raises(ValueError, match=r"sharded.*leave fuse_lm_loss out"):
            model(TOKENS, labels=TOKENS)


def a_sharded_model_is_gathered_before_it_is_converted():
    model = pl.parallelize(llama(), pl.Grid("1d"))
    with pytest.raises(ValueError, match="full_state_dict"):
        tfc.causal_lm(model, 16)
    with pl.Grid("1d"):
        layer = pl.Linear(4, 6)
    with pytest.raises(ValueError, match="full_state_dict"):
        tfc.convert(layer, (torch.ones(2, 4),))


def a_table_trains_under_sharded_layers():
    def train(mode):
        torch.manual_seed(0)
        table, dense = se.Embedding(4, optimizer=se.SGD(0.5)), nn.Sequential(nn.Linear(4, 6))
        dense = pl.parallelize(dense, pl.Grid(mode)) if mode else dense
        model = nn.Sequential(table, dense)
        optimizer = se.Optimizer(model, torch.optim.SGD(model.parameters(), lr=0.1))
        for _ in range(3):
            optimizer.zero_grad()
            model(TOKENS).square().mean().backward()
            optimizer.step()
        return model(TOKENS)

    close(train("1d"), train(None))
    with pytest.raises(RuntimeError, match="parameter of the table"):
        pl.parallelize(nn.Sequential(se.Embedding(4), nn.Linear(4, 6)), pl.Grid("1d"))(TOKENS)


def on_two_ranks():
    for seam in (
        sharded_logits_go_to_losses_and_metrics,
        a_sharded_head_goes_to_the_linear_losses,
        a_sharded_model_needs_no_fused_loss,
        a_sharded_model_is_gathered_before_it_is_converted,
        a_table_trains_under_sharded_layers,
    ):
        seam()
    return torch.distributed.get_rank()


def test_what_is_sharded_is_taken_by_the_others():
    assert pl.launch(on_two_ranks, 2) == [0, 1]


def test_a_table_stays_in_torch_beside_an_engine():
    model = nn.Sequential(se.Embedding(4), nn.Linear(4, 6))
    expected = model(TOKENS)
    fast = torch.compile(model.eval(), backend="pentad_trt", options={"runtime": "evaluator"})
    with torch.no_grad():
        close(fast(TOKENS), expected)
    with pytest.raises(RuntimeError, match="table"):
        tfc.convert(model, (TOKENS,))


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_a_fused_model_with_lora_generates_from_an_engine():
    """GPT-2's positions are absolute, so the padding must reach it through PEFT's wrapper."""
    torch.manual_seed(0)
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=VOCABULARY, **sizes))
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights=False)
    model = losses.fuse_lm_loss(peft.get_peft_model(model, config)).eval()
    engine = tfc.causal_lm(model, 16, 3, runtime="evaluator")
    mask = (torch.arange(8) >= torch.tensor([[0], [3], [5]])).long()
    options = {"input_ids": TOKENS, "attention_mask": mask, "max_new_tokens": 6, "pad_token_id": 0}
    assert engine.generate(**options).tolist() == model.generate(**options).tolist()


def test_a_loss_converts_to_a_network():
    inputs = torch.randn(6, 5), torch.arange(6) % 5
    network = tfc.convert(losses.CrossEntropyLoss(label_smoothing=0.1), inputs)
    close(tfc.evaluate(network, *inputs)[0], F.cross_entropy(*inputs, label_smoothing=0.1))


def test_a_metric_refuses_mixed_labels():
    images, target = losses.mixup(torch.randn(6, 5), torch.arange(6) % 5, 0.7)
    with pytest.raises((TypeError, ValueError), match="target"):
        pm.functional.accuracy(images, target, "multiclass", 5)
