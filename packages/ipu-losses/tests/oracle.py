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
    beta=0,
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
            loss = _kl(log_s, log_t) if beta == 1 else _kl(log_t, log_s)
            if 0 < beta < 1:
                log_m = (beta * log_t.exp() + (1 - beta) * log_s.exp()).log()
                loss = beta * _kl(log_t, log_m) + (1 - beta) * _kl(log_s, log_m)
        losses.append(counts * temperature**2 * loss)
    shape = logits.shape[:1] + logits.shape[2:]
    return _reduce(logits, losses, shape, sum(live), reduction, normalizer)


def _kl(log_p, log_q):
    return sum(p.exp() * (p - q) for p, q in zip(log_p, log_q) if p > -math.inf)


def logits_of(hidden, matrix, bias, softcap):
    """With the classes on dim 1."""
    logits = hidden @ matrix.T + (0 if bias is None else bias)
    return (logits if softcap is None else softcap * (logits / softcap).tanh()).movedim(-1, 1)


def log_probs(logits, target, temperature, entropy, ignore_index=-100, class_mask=None):
    real, picked, entropies = _real(class_mask, logits.shape[1]), [], []
    for x, label in zip(rows_of(logits), target.flatten().tolist()):
        log_p, counts = (x[real] / temperature).log_softmax(0), label != ignore_index
        picked.append(log_p[real.index(label)] if counts else 0.0)
        entropies.append(-(log_p.exp() * log_p).sum() if counts else 0.0)
    both = [_reduce(logits, each, target.shape, 0, "none", None) for each in (picked, entropies)]
    return torch.stack(both) if entropy else both[0]


def asymmetric_loss(
    logits,
    target,
    gamma_neg=4.0,
    gamma_pos=1.0,
    clip=0.05,
    eps=0.0,
    disable_torch_grad_focal_loss=False,
    smoothing=0.0,
    weight=None,
    pos_weight=None,
    ignore_index=-100,
    class_mask=None,
    reduction="mean",
    normalizer=None,
):
    classes = logits.shape[1]
    real, floor = _real(class_mask, classes), math.log(eps) if eps else -math.inf
    weight, pos_weight = _doubles(weight, classes), _doubles(pos_weight, classes)
    losses, count = [], 0
    for x, q, share in _rows(logits, target, ignore_index):
        for c in range(classes):
            if q is None or c not in real:
                losses.append(0.0)
                continue
            t, p = (1 - smoothing) * q[c] / share + smoothing / 2, x[c].sigmoid()
            m = (p - (clip or 0)).clamp_min(0)
            log_yes = torch.nn.functional.logsigmoid(x[c]).clamp_min(floor)
            loss = -_term(weight[c] * pos_weight[c] * t, log_yes)
            loss = loss - _term(weight[c] * (1 - t), (-m).log1p().clamp_min(floor))
            miss, gamma = t * (1 - p) + (1 - t) * m, t * gamma_pos + (1 - t) * gamma_neg
            focus = miss**gamma if miss > 0 else 0.0**gamma
            losses.append(
                share * loss * (focus.detach() if disable_torch_grad_focal_loss else focus)
            )
            count = count + share
    result = _reduce(logits, losses, logits.movedim(1, -1).shape, count, reduction, normalizer)
    return result.movedim(-1, 1) if reduction == "none" else result


def _overlap(
    score,
    logits,
    target,
    mode,
    batch=False,
    include_background=True,
    weight=None,
    ignore_index=-100,
    class_mask=None,
    reduction="mean",
    normalizer=None,
):
    """`score` maps true positives, false positives and false negatives to a fraction's parts."""
    classes, pixels = logits.shape[1], list(_rows(logits, target, ignore_index))
    real, weight = _real(class_mask, classes), _doubles(weight, classes)
    size, kept = math.prod(logits.shape[2:]), range(0 if include_background else 1, classes)
    groups = [pixels] if batch else [pixels[n * size : (n + 1) * size] for n in range(len(logits))]
    losses, count = [], 0
    for group in groups:
        live = [pixel for pixel in group if pixel[1] is not None]
        for c in kept:
            if c not in real or not live:
                losses.append(0.0)
                continue
            tp = fp = fn = 0
            for x, q, share in live:
                p = x[real].softmax(0)[real.index(c)] if mode == "multiclass" else x[c].sigmoid()
                tp, fp, fn = tp + p * q[c], fp + p * (share - q[c]), fn + (1 - p) * q[c]
            above, below = score(tp, fp, fn)
            losses.append(weight[c] * (1 - above / below) if below != 0 else 0.0)
            count += 1
    shape = (len(kept),) if batch else (len(logits), len(kept))
    return _reduce(logits, losses, shape, count, reduction, normalizer)


def dice_loss(logits, target, smooth, **options):
    def score(tp, fp, fn):
        return 2 * tp + smooth, 2 * tp + fp + fn + smooth

    return _overlap(score, logits, target, **options)


def tversky_loss(logits, target, alpha, beta, smooth, **options):
    def score(tp, fp, fn):
        return tp + smooth, tp + alpha * fp + beta * fn + smooth

    return _overlap(score, logits, target, **options)
