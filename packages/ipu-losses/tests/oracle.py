"""The losses in float64, one row at a time, straight from their definitions."""

import math

import torch

from pentad.ipu_losses import Mixed


def rows_of(tensor):
    """[N, C, ...] as [rows, C]."""
    return tensor.movedim(1, -1).reshape(-1, tensor.shape[1])


def dense_rows(target, classes, ignore_index):
    """Each row's distribution, or None for an ignored row."""
    if isinstance(target, torch.Tensor) and target.is_floating_point():
        return list(rows_of(target.double()))
    if isinstance(target, torch.Tensor):
        target = Mixed(target[..., None], torch.ones(*target.shape, 1))
    width, result = target.labels.shape[-1], []
    one_hot = torch.eye(classes, dtype=torch.float64)
    for labels, weights in zip(*(t.reshape(-1, width) for t in target)):
        kept = [(int(k), w.double()) for k, w in zip(labels, weights) if k != ignore_index]
        if len(kept) < width and all(w == 0 for _, w in kept):
            result.append(None)
        else:
            result.append(sum(one_hot[k] * w for k, w in kept))
    return result


def row_shares(target, classes, ignore_index):
    """The share of each row's weight that is not on an ignored label."""
    rows = dense_rows(target, classes, ignore_index)
    if not isinstance(target, Mixed):
        return [0 if q is None else 1 for q in rows]
    labels, weights = (t.reshape(-1, t.shape[-1]) for t in target)
    return [
        0 if q is None else q.sum() / w.double().sum() if ignore_index in k else 1
        for q, k, w in zip(rows, labels, weights)
    ]


def _rows(logits, target, ignore_index):
    arguments = target, logits.shape[1], ignore_index
    return zip(rows_of(logits.double()), dense_rows(*arguments), row_shares(*arguments))


def _term(weight, log_prob):
    return 0.0 if weight == 0 and log_prob == -math.inf else weight * log_prob


def _real(class_mask, classes):
    return [c for c in range(classes) if class_mask is None or class_mask[c]]


def _doubles(tensor, classes):
    return torch.ones(classes, dtype=torch.float64) if tensor is None else tensor.double()


def _reduce(anchor, losses, shape, count, reduction, normalizer):
    zero = anchor[:0].sum().double()  # keeps a constant result in the graph
    losses = torch.stack([zero + x for x in losses]) if losses else zero.expand(0)
    if reduction == "none":
        return losses.reshape(shape)
    if reduction == "sum":
        return losses.sum()
    count = count if normalizer is None else normalizer
    return losses.sum() / count if count != 0 else zero


def cross_entropy(
    logits,
    target,
    weight=None,
    ignore_index=-100,
    label_smoothing=0.0,
    z_loss=0.0,
    class_mask=None,
    reduction="mean",
    normalizer=None,
    gamma=0.0,
    alpha=None,
):
    classes, e = logits.shape[1], label_smoothing
    real, weight = _real(class_mask, classes), _doubles(weight, classes)
    alpha = torch.as_tensor(1.0 if alpha is None else alpha, dtype=torch.float64).expand(classes)
    indices = isinstance(target, torch.Tensor) and not target.is_floating_point()
    losses, count = [], 0
    for x, q, share in _rows(logits, target, ignore_index):
        loss = 0.0
        if q is not None:
            partition = x[real].logsumexp(0)
            loss = share * z_loss * partition**2
            for c in real:
                log_p = x[c] - partition
                if gamma and -math.inf < log_p < 0:
                    log_p = log_p * (-log_p.expm1()) ** gamma
                elif gamma and log_p == 0:
                    log_p = log_p * 0
                t = alpha[c] * weight[c] * ((1 - e) * q[c] + share * e / len(real))
                loss = loss - _term(t, log_p)
            count = count + ((weight * q).sum() if indices else share)
        losses.append(loss)
    shape = logits.shape[:1] + logits.shape[2:]
    return _reduce(logits, losses, shape, count, reduction, normalizer)


def focal_loss(logits, target, gamma=2.0, **options):
    return cross_entropy(logits, target, gamma=gamma, **options)


def binary_cross_entropy(
    logits,
    target,
    weight=None,
    pos_weight=None,
    ignore_index=-100,
    label_smoothing=0.0,
    class_mask=None,
    reduction="mean",
    normalizer=None,
    alpha=None,
    gamma=0.0,
):
    classes, e = logits.shape[1], label_smoothing
    real, log_sigmoid = _real(class_mask, classes), torch.nn.functional.logsigmoid
    weight, pos_weight = _doubles(weight, classes), _doubles(pos_weight, classes)
    losses, count = [], 0
    for x, q, share in _rows(logits, target, ignore_index):
        for c in range(classes):
            if q is None or c not in real:
                losses.append(0.0)
                continue
            t = (1 - e) * q[c] / share + e / max(len(real), 2)
            yes = _term(weight[c] * pos_weight[c] * t, log_sigmoid(x[c]))
            loss = -yes - _term(weight[c] * (1 - t), log_sigmoid(-x[c]))
            miss = t * (-x[c]).sigmoid() + (1 - t) * x[c].sigmoid()
            if gamma:
                loss = loss * miss**gamma if miss > 0 else 0.0
            if alpha is not None:
                loss = loss * (alpha * t + (1 - alpha) * (1 - t))
            losses.append(share * loss)
            count = count + share
    shape = logits.movedim(1, -1).shape
    result = _reduce(logits, losses, shape, count, reduction, normalizer)
    return result.movedim(-1, 1) if reduction == "none" else result


sigmoid_focal_loss = binary_cross_entropy


def distillation_loss(
    logits,
    teacher_logits,
    temperature=1.0,
    target=None,
    ignore_index=-100,
    class_mask=None,
    reduction="mean",
    normalizer=None,
):
    classes = logits.shape[1]
    real, students = _real(class_mask, classes), rows_of(logits.double())
    live = [1] * len(students)
    if target is not None:
        live = row_shares(target, classes, ignore_index)
    losses = []
    for s, t, counts in zip(students, rows_of(teacher_logits.detach().double()), live):
        loss = 0.0
        if counts:
            log_s, log_t = ((x[real] / temperature).log_softmax(0) for x in (s, t))
            loss = sum(b.exp() * (b - a) for a, b in zip(log_s, log_t) if b > -math.inf)
        losses.append(counts * temperature**2 * loss)
    shape = logits.shape[:1] + logits.shape[2:]
    return _reduce(logits, losses, shape, sum(live), reduction, normalizer)
