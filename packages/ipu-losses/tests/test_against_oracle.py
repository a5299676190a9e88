"""Both paths of every loss give the float64 oracle's values and gradients."""

import math
from unittest import mock

import oracle
import pytest
import torch
import torch.nn.functional as F
from cases import assert_matches, class_weights, move, problems, smoothings
from hypothesis import given, settings
from hypothesis import strategies as st

import pentad.ipu_losses as losses
from pentad.ipu_losses import Mixed
from pentad.ipu_losses._fused_linear import operands as linear

pytestmark = pytest.mark.usefixtures("quiet_about_axes")
temperatures = st.sampled_from([0.5, 1.0, 4.0])
broad = settings(max_examples=2 * settings().max_examples)


def check(name, logits, target, options, path, device):
    assert_matches(
        lambda x: getattr(losses, name)(
            x, move(target, device), path=path, **move(options, device)
        ),
        lambda x: getattr(oracle, name)(x, target, **options),
        [logits],
        device,
    )


def weight_and_smoothing(data, classes):
    return {"weight": data.draw(class_weights(classes)), "label_smoothing": data.draw(smoothings)}


@broad
@given(problems(), st.sampled_from([0.0, 0.01]), st.data())
def test_cross_entropy(route, device, problem, z_loss, data):
    logits, target, options = problem
    options.update(weight_and_smoothing(data, logits.shape[1]), z_loss=z_loss)
    check("cross_entropy", logits, target, options, route, device)


@broad
@given(problems(fewest=2), st.sampled_from([0.0, 0.5, 1.0, 2.0]), st.data())
def test_focal_loss(route, device, problem, gamma, data):
    logits, target, options = problem
    alpha = data.draw(st.just(0.25) | class_weights(logits.shape[1]))
    options.update(weight_and_smoothing(data, logits.shape[1]), gamma=gamma, alpha=alpha)
    if logits.dtype != torch.float64 and gamma == 0.5:
        # Where p rounds to 1 in float32, the square root of 1 - p magnifies that rounding.
        logits = torch.where(logits.isfinite(), logits / 4, logits)
    check("focal_loss", logits, target, options, route, device)


@broad
@given(problems(fewest=2), st.data())
def test_binary_cross_entropy(path, device, problem, data):
    logits, target, options = problem
    options.update(weight_and_smoothing(data, logits.shape[1]))
    options["pos_weight"] = data.draw(class_weights(logits.shape[1]))
    check("binary_cross_entropy", logits, target, options, path, device)


@broad
@given(
    problems(fewest=2), st.sampled_from([0.0, 0.5, 2.0]), st.sampled_from([None, 0.25]), st.data()
)
def test_sigmoid_focal_loss(path, device, problem, gamma, alpha, data):
    logits, target, options = problem
    options.update(weight_and_smoothing(data, logits.shape[1]), gamma=gamma, alpha=alpha)
    check("sigmoid_focal_loss", logits, target, options, path, device)


@broad
@given(problems(fewest=2), st.data())
def test_asymmetric_loss(path, device, problem, data):
    logits, target, options = problem
    for name, values in {
        "gamma_neg": [0.0, 4.0],
        "gamma_pos": [0.0, 1.0],
        "clip": [None, 0.05],
        "eps": [0.0, 0.01],
        "smoothing": [0.0, 0.1],
        "disable_torch_grad_focal_loss": [False, True],
    }.items():
        options[name] = data.draw(st.sampled_from(values))
    options["weight"] = data.draw(class_weights(logits.shape[1]))
    options["pos_weight"] = data.draw(class_weights(logits.shape[1]))
    check("asymmetric_loss", logits, target, options, path, device)


@broad
@given(problems(fewest=2), st.sampled_from(["multiclass", "multilabel"]), st.data())
def test_dice_and_tversky_losses(path, device, problem, mode, data):
    logits, target, options = problem
    logits = logits.contiguous() if data.draw(st.booleans()) else logits  # as the C++ takes them
    options.update(mode=mode, weight=data.draw(class_weights(logits.shape[1])))
    options.update(batch=data.draw(st.booleans()), include_background=data.draw(st.booleans()))
    options["smooth"] = data.draw(st.sampled_from([0.0, 1e-2, 1.0]))
    if data.draw(st.booleans()):
        check("dice_loss", logits, target, options, path, device)
    else:
        check("tversky_loss", logits, target, {"alpha": 0.2, "beta": 0.9, **options}, path, device)


@broad
@given(problems(kinds=("index", "mixed"), fewest=2), temperatures)
def test_distillation_loss(path, device, problem, temperature):
    logits, target, options = problem
    teacher = torch.where(logits.isfinite(), torch.randn(logits.shape).to(logits), logits)
    options.update(temperature=temperature, target=target)
    check("distillation_loss", logits, teacher, options, path, device)


@broad
@given(problems(hostile=False), st.booleans(), st.sampled_from([0.0, 0.01]), st.data())
def test_linear_cross_entropy(route, device, problem, with_bias, z_loss, data):
    logits, target, options = problem
    classes, shape = logits.shape[1], logits.shape[:1] + logits.shape[2:]
    # An accelerator rounds half-precision logits, as `F.linear` does; a test below covers that.
    dtype = logits.dtype if device == "cpu" else torch.promote_types(logits.dtype, torch.float32)
    options.update(weight_and_smoothing(data, classes), z_loss=z_loss)
    softcap = data.draw(st.sampled_from([None, 1.5]))
    hidden = torch.randn(*shape, 3)
    rows = oracle.dense_rows(target, classes, options["ignore_index"])
    ignored = torch.tensor([q is None for q in rows], dtype=torch.bool).reshape(*shape, 1)
    operands = [hidden.masked_fill(ignored, math.nan), torch.randn(classes, 3)]
    operands += [torch.randn(classes)] * with_bias
    dense = isinstance(target, torch.Tensor) and target.is_floating_point()
    last = move(target.movedim(1, -1) if dense else target, device)

    def ours(h, w, b=None):
        given = {"bias": b, "softcap": softcap, "path": route, **move(options, device)}
        return losses.linear_cross_entropy(h, w, last, **given)

    def expected(h, w, b=None):
        logits = oracle.logits_of(h.masked_fill(ignored, 0), w, b, softcap)
        return oracle.cross_entropy(logits, target, **options)

    assert_matches(ours, expected, [x.to(dtype) for x in operands], device)


def layer_for(problem, device, data, width):
    """Operands whose logits have the problem's shape, with NaN in its ignored rows."""
    logits, target, options = problem
    classes, shape = logits.shape[1], logits.shape[:1] + logits.shape[2:]
    dtype = logits.dtype if device == "cpu" else torch.promote_types(logits.dtype, torch.float32)
    rows = oracle.dense_rows(target, classes, options["ignore_index"])
    ignored = torch.tensor([q is None for q in rows], dtype=torch.bool).reshape(*shape, 1)
    hidden = torch.randn(*shape, width).masked_fill(ignored, math.nan)
    operands = [x.to(dtype) for x in (hidden, torch.randn(classes, width), torch.randn(classes))]
    softcap = data.draw(st.sampled_from([None, 1.5]))

    def exact(h, w, b):
        return oracle.logits_of(h.masked_fill(ignored, 0), w, b, softcap)

    return operands, softcap, exact


def with_some_frozen(ours, expected, operands, device, data):
    learned = data.draw(st.sampled_from([1, 3]))
    frozen = operands[learned:]
    assert_matches(
        lambda *given: ours(*given, *(x.to(device) for x in frozen)),
        lambda *given: expected(*given, *(x.double() for x in frozen)),
        operands[:learned],
        device,
    )


@given(problems(kinds=("index",), hostile=False), st.booleans(), temperatures, st.data())
def test_linear_log_probs(route, device, problem, entropy, temperature, data):
    _, target, options = problem
    options = {k: v for k, v in options.items() if k in ("ignore_index", "class_mask")}
    options.update(temperature=temperature, entropy=entropy)
    operands, softcap, exact = layer_for(problem, device, data, 3)

    def ours(h, w, b):
        given = {"bias": b, "softcap": softcap, "path": route, **move(options, device)}
        result = losses.linear_log_probs(h, w, target.to(device), **given)
        return torch.stack(result) if entropy else result

    def expected(*layer):
        return oracle.log_probs(exact(*layer), target, **options)

    with_some_frozen(ours, expected, operands, device, data)


@given(problems(kinds=("index", "mixed"), hostile=False), temperatures, st.data())
def test_linear_distillation_loss(route, device, problem, temperature, data):
    _, target, options = problem
    divergence, beta = data.draw(st.sampled_from([("kl", 0), ("reverse_kl", 1), ("jsd", 0.3)]))
    options.update(temperature=temperature, target=target)
    operands, softcap, exact = layer_for(problem, device, data, 3)
    teacher, teacher_softcap, exact_teacher = layer_for(problem, device, data, 5)

    def ours(h, w, b):
        given = {"bias": b, "teacher_bias": teacher[2], "beta": beta if 0 < beta < 1 else None}
        given.update(softcap=softcap, teacher_softcap=teacher_softcap, divergence=divergence)
        theirs = [x.to(device) for x in teacher[:2]]
        return losses.linear_distillation_loss(
            h, w, *theirs, path=route, **move({**given, **options}, device)
        )

    def expected(*layer):
        theirs = exact_teacher(*(x.double() for x in teacher))
        return oracle.distillation_loss(exact(*layer), theirs, beta=beta, **options)

    with_some_frozen(ours, expected, operands, device, data)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_linear_cross_entropy_with_the_half_products_of_an_accelerator(route, device, reduction):
    torch.manual_seed(0)
    # Small integers, so that bfloat16 holds the logits exactly.
    operands = [torch.randint(-2, 3, s).bfloat16() for s in [(9, 4), (5, 4), (5,)]]
    target = torch.randint(5, (9,))
    with mock.patch.object(linear, "product_dtype", return_value=torch.bfloat16):
        assert_matches(
            lambda h, w, b: losses.linear_cross_entropy(
                h, w, target.to(device), bias=b, reduction=reduction, path=route
            ),
            lambda h, w, b: F.cross_entropy(F.linear(h, w, b), target, reduction=reduction),
            operands,
            device,
        )


@pytest.mark.parametrize("name", ["cross_entropy", "focal_loss", "binary_cross_entropy"])
@pytest.mark.parametrize("kind", ["dense", "mixed"])
def test_learned_targets_and_weights_get_their_gradients(path, name, kind):
    torch.manual_seed(0)
    labels = torch.randint(3, (4, 3))

    def using(module, **options):
        return lambda x, q, w: getattr(module, name)(
            x, q if kind == "dense" else Mixed(labels, q), weight=w, label_smoothing=0.1, **options
        )

    inputs = [torch.randn(4, 3).double(), torch.rand(4, 3).double() / 3, torch.rand(3).double()]
    assert_matches(using(losses, path=path), using(oracle), inputs)


def test_linear_cross_entropy_gives_a_learned_target_its_gradient(path):
    inputs = [torch.rand(shape).double() for shape in [(7, 2), (3, 2), (7, 3)]]
    assert_matches(
        lambda h, w, q: losses.linear_cross_entropy(h, w, q, path=path),
        lambda h, w, q: F.cross_entropy(F.linear(h, w), q),
        inputs,
    )


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, y, **k: losses.cross_entropy(x, y, label_smoothing=0.1, z_loss=0.1, **k),
        losses.focal_loss,
        losses.binary_cross_entropy,
        lambda x, y, **k: losses.distillation_loss(x, torch.eye(3).double(), target=y, **k),
        lambda x, y, **k: losses.linear_cross_entropy(x @ x, x, y, softcap=2.0, **k),
        lambda x, y, **k: sum(losses.linear_log_probs(x @ x, x, y, entropy=True, **k)).sum(),
        lambda x, y, **k: losses.linear_distillation_loss(
            x @ x, x, *[torch.eye(3).double()] * 2, divergence="jsd", target=y, **k
        ),
        losses.asymmetric_loss,
        lambda x, y, **k: losses.dice_loss(x, y, batch=True, **k),
    ],
)
def test_second_derivatives_match_finite_differences(path, loss):
    torch.manual_seed(0)
    x, labels = torch.randn(3, 3).double().requires_grad_(), torch.tensor([2, -100, 0])

    def penalised(x):
        (gradient,) = torch.autograd.grad(loss(x, labels, path=path), x, create_graph=True)
        return gradient.square().sum()

    assert torch.autograd.gradcheck(penalised, x)
    first = torch.autograd.grad(loss(x, labels, path=path), x, create_graph=True)
    torch.testing.assert_close(first, torch.autograd.grad(loss(x, labels, path=path), x))
