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


def in_groups(rng, n):
    return classification("binary")(rng, n) | {"groups": rng.integers(2, size=n)}


def reals(*shape, low=-8, high=8):
    return lambda rng, n: {k: _grid(rng, (n, *shape), low, high) for k in ("preds", "target")}


def distributions(rng, n):
    return {"p": rng.multinomial(4, [1 / 3] * 3, n) / 2, "q": _grid(rng, (n, 3), 1, 4)}


def ensembles(rng, n):
    return {"preds": _grid(rng, (n, 3), -2, 2), "target": _grid(rng, n, -2, 2)}


def clusters(rng, n):
    return {"preds": 7 * _labels(rng, n, 5) - 9, "target": _labels(rng, n, 3)}


def features(rng, n):
    return {"imgs": _grid(rng, (n, 3), -2, 2), "real": rng.permutation(n) % 2}


def pictures(rng, n):
    return {"img": _grid(rng, (n, 2, 3, 4), 0, 1)}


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


def objects(rng, boxes, masks):
    found = {"boxes": boxes.astype(float), "labels": rng.choice([0, 3, 3, 90], len(boxes))}
    if masks:  # Coarse, and with holes, so that they differ from the boxes.
        y, x = np.mgrid[:140:4, :148:4]
        left, top, right, bottom = boxes.T[:, :, None, None]
        inside = (x >= left) & (x < right) & (y >= top) & (y < bottom)
        found["masks"] = inside & (rng.random(inside.shape) < 0.95)
    return found


def detections(ids=False, masks=False, ties=True, most=5):
    """Boxes on a grid, so that IoUs tie, and lie on thresholds, and areas on their ranges' ends."""

    def image(rng):
        corners = rng.choice([0, 8, 32], (rng.integers(most), 2))
        boxes = np.hstack([corners, corners + rng.choice([16, 32, 40, 96, 104], corners.shape)])
        true = objects(rng, boxes, masks) | {"iscrowd": rng.random(len(boxes)) < 0.15}
        if rng.random() < 0.3:
            true["area"] = rng.choice([500.0, 5e3, 5e4], len(boxes))
        if ids:
            true["image_id"] = int(rng.integers(2**40))
        near = rng.integers(len(boxes) + 1, size=rng.integers(most + 3))
        boxes = np.vstack([boxes, [0, 0, 32, 32]])[near] + rng.choice(
            [0, 0, 0, 4, 8], (len(near), 4)
        )
        given = objects(rng, boxes, masks)
        given["labels"] = np.where(
            near % 3 < 2, np.append(true["labels"], 7)[near], given["labels"]
        )
        return given | {
            "scores": _grid(rng, len(near), 0, 1) if ties else rng.random(len(near))
        }, true

    def draw(rng, n):
        images = [image(rng) for _ in range(n)]
        return {"preds": [p for p, _ in images], "target": [t for _, t in images]}

    return draw


def panoptic(rng, n):
    target = np.stack([rng.choice([0, 1, 5, 9], (n, 3, 1)), rng.integers(2, size=(n, 3, 1))], -1)
    target = target.repeat(3, 2)
    noise = np.stack([rng.choice([0, 1, 5], (n, 3, 3)), rng.integers(3, size=(n, 3, 3))], -1)
    is_wrong = (rng.random((n, 3, 3, 1)) < 0.3) | (target[..., :1] == 9)
    return {"preds": np.where(is_wrong, noise, target), "target": target}


def masks(layout, *shape, ignore=None):
    def draw(rng, n):
        preds, target = (_labels(rng, (n, *shape), CLASSES) for _ in "pt")
        if layout == "one-hot":
            preds, target = (rng.random((2, n, CLASSES, *shape)) < rng.choice([0.05, 0.5, 0.9])) * 1
        elif layout == "mixed":
            preds = _grid(rng, (n, CLASSES, *shape), 2, 6)
        if ignore:
            target[rng.random(target.shape) < 0.2] = ignore
        return {"preds": preds, "target": target}

    return draw


def summaries(rng, n):
    def summary():
        return "\n".join(
            _sentence(rng) + rng.choice([" running", " runs"]) for _ in range(rng.integers(1, 4))
        )

    return {
        "preds": [summary() for _ in range(n)],
        "target": [[summary(), summary()] for _ in range(n)],
    }


def answers(rng, n):
    drawn = text(2)(rng, n)
    return {
        "preds": [{"id": x, "prediction_text": x} for x in drawn["preds"]],
        "target": [{"id": x, "answers": {"text": y}} for x, y in zip(*drawn.values(), strict=True)],
    }


def tags(prefixes):
    choices = ["O", *(f"{prefix}-{kind}" for prefix in prefixes for kind in ("PER", "A-B"))]

    def draw(rng, n):
        target = [rng.choice(choices, rng.integers(1, 7)).tolist() for _ in range(n)]
        preds = [
            [x if rng.random() < 0.7 else str(rng.choice(choices)) for x in row] for row in target
        ]
        return {"preds": preds, "target": target}

    return draw


def take(batch, rows):
    rows = np.asarray(rows, int)
    return {k: [x[r] for r in rows] if isinstance(x, list) else x[rows] for k, x in batch.items()}
