"""The oracle agrees with torch.nn.functional wherever both have an answer."""

import oracle
import torch
import torch.nn.functional as F
from cases import assert_matches, class_weights, problems, smoothings
from hypothesis import assume, given
from hypothesis import strategies as st

plain = problems(dtypes=[torch.float64], kinds=("index", "dense"), hostile=False)


@given(plain, smoothings, st.data())
def test_cross_entropy_is_torchs(problem, smoothing, data):
    logits, target, drawn = problem
    weight = data.draw(class_weights(logits.shape[1]))
    options = {
        "weight": None if weight is None else weight.double(),
        "reduction": drawn["reduction"],
        "label_smoothing": smoothing,
    }
    if target.is_floating_point():
        target = target.double()
    else:
        target, options["ignore_index"] = target.long(), drawn["ignore_index"]
    assume(logits.numel() and F.cross_entropy(logits, target, **options).isfinite().all())
    assert_matches(
        lambda x: F.cross_entropy(x.contiguous(), target, **options),
        lambda x: oracle.cross_entropy(x, target, **options),
        [logits],
    )


@given(st.integers(1, 4), st.integers(1, 4), st.sampled_from(["mean", "sum", "none"]))
def test_binary_cross_entropy_is_torchs(rows, classes, reduction):
    target = torch.rand(rows, classes).double()
    options = {name: torch.rand(classes).double() for name in ("weight", "pos_weight")}
    assert_matches(
        lambda x: F.binary_cross_entropy_with_logits(x, target, reduction=reduction, **options),
        lambda x: oracle.binary_cross_entropy(x, target, reduction=reduction, **options),
        [torch.randn(rows, classes).double()],
    )


@given(st.integers(1, 4), st.integers(1, 4), st.sampled_from([0.5, 3.0]))
def test_distillation_is_torchs_kl_divergence(rows, classes, t):
    teacher = torch.randn(rows, classes).double()
    assert_matches(
        lambda x: (
            t
            * t
            * F.kl_div((x / t).log_softmax(1), (teacher / t).softmax(1), reduction="batchmean")
        ),
        lambda x: oracle.distillation_loss(x, teacher, t),
        [torch.randn(rows, classes).double()],
    )
