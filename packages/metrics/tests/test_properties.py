"""Property tests. They alone need Hypothesis, which a GPU machine may lack."""

import data
import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from optional import jiwer, sacrebleu, sk, skimage
from registry import CASES, FRACTIONS, assert_same, draw, tensors, total

import pentad.metrics as pm
from pentad.metrics import functional
from pentad.metrics._core._catalogue import snake_case

pytestmark = pytest.mark.filterwarnings("ignore")
every_case = pytest.mark.parametrize("case", CASES, ids=str)
# All the cases share the time that one test would have, except under the deep profile.
usual = hypothesis.settings().max_examples
some = hypothesis.settings(max_examples=usual // 4 if usual > 100 else 6)
seeds, sizes = st.integers(0, 2**32), st.integers(1, 16)


@every_case
@some
@given(seed=seeds, size=sizes, weighted=st.booleans())
def test_it_equals_its_oracle(case, device, seed, size, weighted):
    _, batch = draw(case, seed, size, FRACTIONS if weighted else None)
    columns = [x for name, x in batch.items() if name != "weight"]
    expected = case.oracle(*columns, batch.get("weight"), case.options)
    hypothesis.assume(expected is not None)
    assert_same(case.build().to(device)(**tensors(batch, device)), expected, 1e-9)
    function = getattr(functional, snake_case(case.cls.__name__))
    assert_same(function(**tensors(batch, device), **case.options), expected, 1e-6)


@every_case
@some
@given(seed=seeds, size=sizes, weighted=st.booleans())
def test_batches_order_and_ranks_change_nothing(case, device, seed, size, weighted):
    rng, batch = draw(case, seed, size, [0, 1, 1, 1.5] if weighted else None)
    cuts = np.sort(rng.integers(0, size + 1, rng.integers(0, 25)))
    ranks = [case.build().to(device) for _ in range(3)]
    for rows in np.split(rng.permutation(size), cuts):
        part, metric = data.take(batch, rows), ranks[rng.integers(3) // rng.integers(1, 4)]
        if weighted and (part["weight"] == 1).all():
            del part["weight"]
        (metric if rng.random() < 0.2 else metric.update)(**tensors(part, device))
    merged = case.build().to(device)
    merged.load_running_total(*(rank.running_total() for rank in ranks))
    assert_same(merged.value(), total(case, batch))


@every_case
@some
@given(seed=seeds, size=sizes)
def test_a_weight_repeats_a_sample_and_zero_leaves_out_whatever_it_holds(case, seed, size):
    _, batch = draw(case, seed, size, [0, 1, 2, 3])
    weight = batch.pop("weight")
    hypothesis.assume(weight.any())
    copies = [data.take(batch, np.flatnonzero(weight > copy)) for copy in range(3)]
    for number, each in enumerate(copies if case.by_query else []):
        each["indexes"] += 100 * number
    for column in batch.values():
        for row in np.flatnonzero(weight == 0):
            is_float = not isinstance(column, list) and column.dtype.kind == "f"
            column[row] = None if isinstance(column, list) else np.nan if is_float else -77
    assert_same(total(case, batch | {"weight": weight}), total(case, *copies))


@pytest.mark.parametrize("cls", [pm.AUROC, pm.AveragePrecision])
@given(
    seed=st.integers(0, 2**32),
    bins=st.sampled_from([2, 7, 4096]),
    scale=st.sampled_from([1e-4, 1, 1000]),
    scores=st.sampled_from(["probs", "logits"]),
)
def test_the_histogram_is_within_its_bound(cls, seed, bins, scale, scores):
    rng = np.random.default_rng(seed)
    target = np.append(rng.integers(0, 2, 40), [0, 1])
    preds = torch.tensor((rng.normal(size=42) + target * rng.choice([-9, 1, 9])) * scale)
    preds, weight = preds if scores == "logits" else preds.sigmoid(), rng.random(42)
    metric = cls("binary", exact=False, bins=bins, scores=scores)
    oracle = sk.roc_auc_score if cls is pm.AUROC else sk.average_precision_score
    error = abs(metric(preds, target, weight).item() - oracle(target, preds, sample_weight=weight))
    assert error <= metric.error_bound()


texts = st.text("ab1 .,-'\n\t&;(é", max_size=30)


@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=3))
def test_odd_text_is_read_as_the_oracles_read_it(pairs):
    preds, target = [p for p, _ in pairs], [t + " a" for _, t in pairs]
    assert functional.word_error_rate(preds, target) == pytest.approx(jiwer.wer(target, preds))
    assert functional.char_error_rate(preds, target) == pytest.approx(jiwer.cer(target, preds))
    expected = sacrebleu.corpus_bleu(preds, [target]).score / 100
    assert functional.bleu_score(preds, target) == pytest.approx(expected)


@given(st.sampled_from([3, 7, 11]), st.lists(st.integers(0, 17), min_size=2, max_size=3))
def test_ssim_reads_no_memory_beyond_its_images(window, extra):
    torch.manual_seed(0)
    a, b = torch.rand(2, 1, 2, *(window + each for each in extra), dtype=torch.float64)
    options = {"win_size": window, "use_sample_covariance": False, "channel_axis": 0}
    expected = skimage.structural_similarity(a[0].numpy(), b[0].numpy(), data_range=1, **options)
    metric = pm.StructuralSimilarityIndexMeasure(1.0, gaussian_kernel=False, kernel_size=window)
    torch.use_deterministic_algorithms(True)  # Fills fresh memory with NaN.
    try:
        found = metric.double()(a, b).item()
    finally:
        torch.use_deterministic_algorithms(False)
    assert found == pytest.approx(expected, abs=1e-12)
