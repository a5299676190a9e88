"""Draws batches: dicts of arrays or lists, with a row per sample.

Every number is exact in bfloat16 and float16, and the grids are coarse, so that ties are common.
"""

import numpy as np

CLASSES, LABELS = 4, 3
WORDS = ["the", "cat", "Cat", "sat,", "3.5", "a-b", "1-2", "it's", "&amp;", "(x)", "end.", "é", " "]


def _grid(rng, shape, low, high):
    steps = rng.choice([2, 16])
    return rng.integers(low * steps, high * steps + 1, shape) / steps


def _labels(rng, shape, classes):
    """Some classes are absent."""
    return rng.choice(rng.permutation(classes)[: max(rng.integers(1, 3 * classes), 1)], shape)


def classification(task, kind="probs", extra=(), ignore=None):
    def draw(rng, n):
        shape = (n, LABELS, *extra) if task == "multilabel" else (n, *extra)
        classes = CLASSES if task == "multiclass" else 2
        target = _labels(rng, shape, classes)
        scores = (n, CLASSES, *extra) if task == "multiclass" else shape
        if kind == "labels":
            preds = _labels(rng, shape, classes)
        elif kind == "logits":
            preds = _grid(rng, scores, -4, 4)
        elif task == "multiclass":
            preds = np.moveaxis(rng.multinomial(8, [1 / CLASSES] * CLASSES, shape) / 8, -1, 1)
        else:
            preds = _grid(rng, scores, 0, 1)
        if ignore is not None:
            target[rng.random(shape) < 0.3] = ignore
        return {"preds": preds, "target": target}

    return draw


def reals(*shape, low=-8, high=8):
    return lambda rng, n: {k: _grid(rng, (n, *shape), low, high) for k in ("preds", "target")}


def values(rng, n):
    return {"value": _grid(rng, (n, 2), -8, 8)}


def queries(grades=2):
    return lambda rng, n: {
        "preds": _grid(rng, n, -1, 1) if rng.random() < 0.7 else rng.permutation(n) / 2,
        "target": rng.integers(0, grades, n) * (rng.random(n) < 0.7),
        "indexes": rng.choice([-5, 0, 7, 2**40], n),
    }


def tokens(rng, n):
    target = rng.integers(0, 5, (n, 3))
    target[rng.random((n, 3)) < 0.2] = -100
    return {"preds": _grid(rng, (n, 3, 5), -4, 4), "target": target}


def _sentence(rng):
    return " ".join(rng.choice(WORDS[: rng.choice([2, len(WORDS)])], rng.integers(1, 9))) + " the"


def text(references=None):
    def draw(rng, n):
        def truth():
            return [_sentence(rng) for _ in range(references)] if references else _sentence(rng)

        return {"preds": [_sentence(rng) for _ in range(n)], "target": [truth() for _ in range(n)]}

    return draw


def take(batch, rows):
    rows = np.asarray(rows, int)
    return {k: [x[r] for r in rows] if isinstance(x, list) else x[rows] for k, x in batch.items()}
