"""pycocotools, and the definitions of box overlaps and panoptic quality as plain loops."""

import collections
import contextlib
import io
import math

import numpy as np
from optional import coco as datasets
from optional import cocoeval, rle


def _dataset(images, ids, classes, kind, pooled):
    objects = []
    for image_id, image in zip(ids, images, strict=True):
        for row, (left, top, right, bottom) in enumerate(image["boxes"].tolist()):
            found = {
                "id": len(objects) + 1,
                "image_id": image_id,
                "bbox": [left, top, right - left, bottom - top],
            }
            found["category_id"] = 0 if pooled else int(image["labels"][row])
            found["area"] = (right - left) * (bottom - top)
            if "masks" in image:
                found["segmentation"] = rle.encode(np.asfortranarray(image["masks"][row], np.uint8))
                if kind == "segm" or "scores" not in image:
                    found["area"] = image["masks"][row].sum()
            names = {"scores": "score", "iscrowd": "iscrowd", "area": "area"}
            objects.append(
                found | {new: image[old][row].item() for old, new in names.items() if old in image}
            )
    dataset = datasets.COCO()
    dataset.dataset = {
        "images": [{"id": each, "height": 35, "width": 37} for each in ids],
        "categories": [{"id": each} for each in ([0] if pooled else classes)],
        "annotations": objects,
    }
    dataset.createIndex()
    return dataset


def evaluation(preds, target, kind="bbox", pooled=False, **parameters):
    ids = [image.get("image_id", row) for row, image in enumerate(target)]
    classes = sorted({int(label) for image in preds + target for label in image["labels"]})
    with contextlib.redirect_stdout(io.StringIO()):
        run = cocoeval.COCOeval(
            *(_dataset(x, ids, classes, kind, pooled) for x in (target, preds)), kind
        )
        vars(run.params).update(parameters)
        run.evaluate(), run.accumulate(), run.summarize()
    return run, classes


def coco(preds, target, weight, options):
    if weight is not None:  # It has no weights. Each sample stands for a number of copies.
        if "image_id" in target[0]:
            return None
        preds, target = (
            [x for x, w in zip(side, weight, strict=True) for _ in range(int(4 * w))]
            for side in (preds, target)
        )
    kinds, limits = (
        options.get("iou_type", ["bbox"]),
        options.get("max_detection_thresholds", [1, 10, 100]),
    )
    sizes, found = ["small", "medium", "large"], {}
    for kind in kinds:
        run, classes = evaluation(
            preds, target, kind, options.get("average") == "micro", maxDets=limits
        )
        keys = [
            "map",
            *(f"map_{x}" for x in [50, 75, *sizes]),
            *(f"mar_{x}" for x in limits + sizes),
        ]
        own = dict(zip(keys, run.stats, strict=True))
        shown = options.get("class_metrics")
        own["map_per_class"] = run.eval["precision"][..., 0, -1].mean((0, 1)) if shown else -1
        own["mar_100_per_class"] = run.eval["recall"][..., 0, -1].mean(0) if shown else -1
        found |= {f"{kind}_" * (len(kinds) > 1) + key: x for key, x in own.items()}
    return found | {"classes": classes}


def overlap(kind, a, b):
    """Of two `xyxy` boxes."""
    (aw, ah), (bw, bh) = ((x[2] - x[0], x[3] - x[1]) for x in (a, b))
    iou = rle.iou([[a[0], a[1], aw, ah]], [[b[0], b[1], bw, bh]], [0]).item()
    width, height = max(a[2], b[2]) - min(a[0], b[0]), max(a[3], b[3]) - min(a[1], b[1])
    centres = [((x[0] + x[2]) / 2, (x[1] + x[3]) / 2) for x in (a, b)]
    diou = iou - (math.dist(*centres) / math.hypot(width, height)) ** 2
    v = 4 / math.pi**2 * (math.atan(aw / ah) - math.atan(bw / bh)) ** 2
    giou = iou - 1 + (aw * ah + bw * bh) / (1 + iou) / (width * height)
    return {"iou": iou, "giou": giou, "diou": diou, "ciou": diou - (v and v * v / (1 - iou + v))}[
        kind
    ]


def mean_overlap(kind):
    def oracle(preds, target, weight, options):
        rows = []
        for given, true, share in zip(
            preds, target, [1] * len(preds) if weight is None else weight, strict=True
        ):
            sizes = len(given["boxes"]), len(true["boxes"])
            rows += [(0, share)] * (0 if all(sizes) else sum(sizes))
            rows += [
                (overlap(kind, given["boxes"][i], true["boxes"][j]), share)
                for i, j in np.ndindex(sizes)
                if given["labels"][i] == true["labels"][j] or not options["respect_labels"]
            ]
        return {kind: np.average([x for x, _ in rows], weights=[w for _, w in rows]) if rows else 0}

    return oracle


def panoptic(is_modified):
    def segments(image, options):
        found = collections.defaultdict(set)
        for point, (category, instance) in enumerate(image.reshape(-1, 2).tolist()):
            known = category in options["things"] + options["stuffs"]
            found[(category, instance * (category in options["things"])) if known else None].add(
                point
            )
        return found.pop(None, set()), found

    def oracle(preds, target, weight, options):
        above, below = collections.Counter(), collections.Counter()
        for given, true, share in zip(
            preds, target, [1] * len(preds) if weight is None else weight, strict=True
        ):
            (_, given), (void, true) = segments(given, options), segments(true, options)
            loose = options["stuffs"] * is_modified
            for (category, _), points in true.items():
                ious = {
                    k: len(x & points) / len((x | points) - void)
                    for k, x in given.items()
                    if k[0] == category
                }
                best = max(ious, key=ious.get, default=None)
                is_hit = category in loose or ious.get(best, 0) > 0.5
                above[category] += share * is_hit * ious.get(best, 0)
                below[category] += share if is_hit else share / 2
                if is_hit:
                    given.pop(best, None)
            for (category, _), points in given.items():
                if category not in loose and len(points & void) <= len(points) / 2:
                    below[category] += share / 2
        return np.mean([above[c] / below[c] for c in below]) if below else None

    return oracle
