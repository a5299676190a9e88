"""What language-model training asks of the linear losses, beside plain torch and TRL."""

import pytest
import torch
import torch.nn.functional as F
from cases import library

import pentad.ipu_losses as losses


@pytest.fixture
def batch(device):
    torch.manual_seed(0)
    hidden = torch.randn(4, 6, 5, device=device, requires_grad=True)
    matrix = torch.randn(11, 5, device=device, requires_grad=True)
    return hidden, matrix, torch.randint(11, (4, 6), device=device)


def assert_same(ours, theirs, *leaves):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    gradients = [torch.autograd.grad(each.sum(), leaves) for each in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("shift", [True, 2, 6])
@pytest.mark.parametrize("kind", ["index", "mixed", "dense"])
def test_a_shift_predicts_later_tokens(path, batch, shift, kind):
    hidden, matrix, tokens = batch
    target = {
        "index": tokens,
        "mixed": losses.Mixed(tokens[..., None], torch.ones_like(tokens[..., None])),
        "dense": F.one_hot(tokens, 11).float(),
    }[kind]
    options = {"shift": shift, "reduction": "none", "path": path}
    ours = losses.linear_cross_entropy(hidden, matrix, target, **options)
    log_probs = F.linear(hidden, matrix)[:, :-shift].log_softmax(2)
    assert_same(ours, -log_probs.gather(2, tokens[:, shift:, None])[..., 0], hidden, matrix)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shift": -1}, "shift=-1"),
        ({"shift": True}, "pass both whole"),
        ({"softcap": 0.0}, "softcap=0.0"),
        ({"beta": 0.3}, "divergence='jsd'"),
        ({"divergence": "js"}, "divergence='js'"),
        ({"teacher_weight": torch.zeros(5, 2)}, "4 classes, but teacher_weight has 5"),
        ({"teacher_hidden": torch.zeros(3, 2, 2)}, "teacher_hidden has shape"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    teacher = {"teacher_hidden": torch.zeros(2, 3, 2), "teacher_weight": torch.zeros(4, 2)}
    given = {**teacher, "target": torch.zeros(2, 2).long(), **options}
    if "shift" not in options:
        del given["target"]
    with pytest.raises(ValueError, match=message):
        losses.linear_distillation_loss(torch.zeros(2, 3, 8), torch.zeros(4, 8), **given)


@pytest.mark.parametrize("divergence", ["kl", "reverse_kl", "jsd"])
def test_a_class_that_a_bias_forbids_adds_nothing(route, batch, divergence):
    hidden, matrix, tokens = batch
    bias = torch.zeros_like(matrix[:, 0]).masked_fill(matrix[:, 0] == matrix[-1, 0], -torch.inf)
    teacher = hidden.detach().flip(0), matrix.detach()

    def total(matrix, teacher_matrix, bias):
        options = {"bias": bias, "path": route}
        _, entropy = losses.linear_log_probs(hidden, matrix, tokens % 10, entropy=True, **options)
        options.update(teacher_bias=bias, divergence=divergence)
        operands = hidden, matrix, teacher[0], teacher_matrix
        return entropy.mean() + losses.linear_distillation_loss(*operands, **options)

    assert_same(total(matrix, teacher[1], bias), total(matrix[:10], teacher[1][:10], None), hidden)


def test_dpo_gives_trls_value(batch):
    trl = library("trl.trainer.utils")
    hidden, matrix, tokens = batch
    labels = tokens.clone()
    labels[:, :2] = -100

    def dpo(log_probs):
        with torch.no_grad():
            reference = log_probs(matrix + 0.1 * matrix.flip(0)).sum(1)
        chosen, rejected = (log_probs(matrix).sum(1) - reference).chunk(2)
        return -F.logsigmoid(0.1 * (chosen - rejected)).mean()

    def theirs(matrix):
        picked = trl.selective_log_softmax(F.linear(hidden, matrix)[:, :-1], tokens[:, 1:])
        return picked * (labels[:, 1:] != -100)

    ours = dpo(lambda matrix: losses.linear_log_probs(hidden, matrix, labels, shift=True))
    assert_same(ours, dpo(theirs), hidden, matrix)


def test_grpo_with_an_entropy_bonus_gives_trls_value(batch):
    trl = library("trl.trainer.utils")
    hidden, matrix, tokens = batch
    advantages, old = torch.randn_like(hidden[:, :1, 0]), torch.randn_like(hidden[..., 0]) - 3

    def grpo(log_probs, entropy):
        ratio = (log_probs - old).exp()
        gain = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
        return -(gain + 0.01 * entropy).mean()

    ours = losses.linear_log_probs(hidden, matrix, tokens, temperature=0.7, entropy=True)
    logits = F.linear(hidden, matrix) / 0.7
    theirs = trl.selective_log_softmax(logits, tokens), trl.entropy_from_logits(logits)
    assert_same(grpo(*ours), grpo(*theirs), hidden, matrix)


@pytest.mark.filterwarnings("ignore:You are importing from 'trl.experimental'")
@pytest.mark.parametrize("beta", [0.0, 0.3, 1.0])
def test_the_generalised_jensen_shannon_divergence_is_trls(batch, beta):
    gkd = library("trl.experimental.gkd")
    hidden, matrix, labels = batch
    labels[0, :3] = -100
    teacher = torch.randn_like(hidden[..., :3]), torch.randn_like(matrix[:, :3])
    options = {"beta": beta, "temperature": 2.0}
    ours = losses.linear_distillation_loss(
        hidden, matrix, *teacher, divergence="jsd", target=labels, **options
    )
    logits = F.linear(hidden, matrix), F.linear(*teacher)
    theirs = gkd.GKDTrainer.generalized_jsd_loss(*logits, labels, **options)
    assert_same(ours, theirs * 2.0**2, hidden, matrix)  # TRL leaves out the temperature's square.


@pytest.mark.parametrize("name", ["log_probs", "distillation"])
def test_nothing_of_the_logits_size_is_allocated(name):
    hidden, matrix = (torch.randn(n, 8, requires_grad=True) for n in (1200, 500))
    with torch.profiler.profile(profile_memory=True) as recorded:
        if name == "log_probs":
            tokens = torch.randint(500, (1200,))
            result = sum(losses.linear_log_probs(hidden, matrix, tokens, entropy=True))
        else:
            result = losses.linear_distillation_loss(hidden, matrix, -hidden, matrix, softcap=9.0)
        result.sum().backward()
    assert 0 < max(event.self_cpu_memory_usage for event in recorded.events()) <= 4 * 1200 * 500 / 5
