"""COCO's summary of boxes, from each library's own form of the data in memory to the 12 numbers."""

import contextlib
import importlib
import io
import sys
import time

import numpy as np
import torch
from _sides import THREADS

import pentad.metrics as pm
from devtools.bench import Suite

IMAGES, DETECTIONS, CLASSES, BATCH = int(sys.argv[1]) if sys.argv[1:] else 5000, 100, 80, 16
# Each peer's data set, its evaluator, and our target.
PEERS = {
    "pycocotools": ("pycocotools.coco:COCO", "pycocotools.cocoeval:COCOeval", 10),
    "faster-coco-eval": ("faster_coco_eval:COCO", "faster_coco_eval:COCOeval_faster", None),
    "hotcoco": ("hotcoco:COCO", "hotcoco:COCOeval", None),
}


def image(rng, image_id):
    """About seven objects, as in COCO. A third of the detections lie near one."""

    def boxes(count):
        return np.hstack([rng.uniform(0, 400, (count, 2)), np.exp(rng.uniform(2, 5.5, (count, 2)))])

    count = 1 + rng.poisson(6)
    true, labels = boxes(count), rng.choice(rng.integers(1, CLASSES + 1, 3), count)
    near, is_near = rng.integers(count, size=DETECTIONS), rng.random(DETECTIONS) < 1 / 3
    moved = true[near] + rng.normal(0, 0.08, (DETECTIONS, 4)) * np.tile(true[near, 2:], 2)
    given = {
        "boxes": np.where(is_near[:, None], moved, boxes(DETECTIONS)).astype(np.float32),
        "labels": np.where(is_near, labels[near], rng.integers(1, CLASSES + 1, DETECTIONS)),
        "scores": (rng.random(DETECTIONS) * np.where(is_near, 1, 0.4)).astype(np.float32),
    }
    target = {"boxes": true, "labels": labels, "iscrowd": rng.random(count) < 0.02}
    given, target = ({k: torch.from_numpy(x) for k, x in side.items()} for side in (given, target))
    return given, target | {"image_id": image_id}


def dataset(images):
    objects = []
    for image_id, each in enumerate(images):
        own, name = ("scores", "score") if "scores" in each else ("iscrowd", "iscrowd")
        for box, label, x in zip(
            *(each[k].tolist() for k in ("boxes", "labels", own)), strict=True
        ):
            found = {
                "id": len(objects) + 1,
                "image_id": image_id,
                "category_id": label,
                "bbox": box,
            }
            objects.append(found | {"area": box[2] * box[3], "iscrowd": 0} | {name: x * 1})
    return {
        "images": [{"id": i, "width": 640, "height": 640} for i in range(len(images))],
        "categories": [{"id": c, "name": str(c)} for c in range(1, CLASSES + 1)],
        "annotations": objects,
    }


def ours(preds, target):
    metric = pm.MeanAveragePrecision("xywh").double()
    for start in range(0, len(preds), BATCH):
        metric.update(preds[start : start + BATCH], target[start : start + BATCH])
    return [x.item() for x in list(metric.value().values())[:12]]


def theirs(peer, datasets):
    """Loading and indexing the data are not timed."""
    load, evaluator = (
        getattr(importlib.import_module(module), name)
        for module, name in (path.split(":") for path in PEERS[peer][:2])
    )
    indexed = [load() if peer == "pycocotools" else load(each) for each in datasets]
    for each, content in zip(indexed if peer == "pycocotools" else [], datasets, strict=False):
        each.dataset = content
        each.createIndex()

    def run():
        evaluation = evaluator(*indexed, "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        return list(evaluation.stats)[:12]

    return run


def timed(run, *args):
    start = time.perf_counter()
    return run(*args), time.perf_counter() - start


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    preds, target = zip(*(image(rng, i) for i in range(IMAGES)), strict=True)
    datasets = dataset(target), dataset(preds)
    with Suite(["torch", "numpy", *PEERS], THREADS) as suite:
        for peer, (*_, goal) in PEERS.items():
            with contextlib.redirect_stdout(io.StringIO()):
                run = theirs(peer, datasets)
                rounds = [(timed(ours, preds, target), timed(run)) for _ in range(2 if goal else 3)]
            np.testing.assert_allclose(rounds[0][0][0], rounds[0][1][0], 0, 1e-6)
            seconds = ([each[side][1] for each in rounds] for side in (0, 1))
            title = f"mAP, {IMAGES:,} images of {DETECTIONS} boxes, beside {peer}"
            suite.speedup(title, *seconds, peer=peer, target=goal)
