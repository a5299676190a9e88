"""From the distinct ids' rows to a lookup's result: the gather, pooling, and their gradient."""

from __future__ import annotations

import dataclasses
from typing import Any, NoReturn

import tensorflow as tf

from .._binding.deduplication import deduplicate
from .._binding.library import HOST, TICKET_SIZE, empty, ops, or_empty, shaped
from .._core.native_table import READ, TRAIN
from .fetch import Found, Request

COMBINERS = (None, "sum", "mean", "sqrtn")


@dataclasses.dataclass(frozen=True)
class Bags:
    """Bag b is `weights[i] * rows[inverse[i]]`, summed for i from `splits[b]` to `splits[b + 1]`.

    Without `splits`, each id gives a row of the result.
    """

    inverse: tf.Tensor
    splits: tf.Tensor | None
    weights: tf.Tensor | None

    def expand_on_host(
        self, table: tf.Tensor, anchor: tf.Tensor | None, keys: tf.Tensor, found: Found
    ) -> tf.Tensor:
        """In one fused operator. With the table's `anchor`, its gradient trains the rows."""
        with tf.device(HOST):
            result = ops.pentad_emit(
                table,
                empty(tf.float32) if anchor is None else anchor,
                keys,
                found.flags,
                found.rows,
                self.inverse,
                empty(tf.int64) if self.splits is None else self.splits,
                empty(tf.float32) if self.weights is None else self.weights,
                trains=anchor is not None,
                weighted=self.weights is not None,
            )
        return shaped(result, None, found.rows.shape[1])

    def expand(self, rows: tf.Tensor) -> tf.Tensor:
        """In stock operators, which run on any device."""
        if self.splits is not None and self.weights is None:
            bags, count = _bag_of_each(self.splits), tf.size(self.splits) - 1
            return tf.sparse.segment_sum(rows, self.inverse, bags, num_segments=count)
        # Unlike that of tf.gather, this gradient is dense.
        each = tf.sparse.segment_sum(rows, self.inverse, tf.range(tf.size(self.inverse)))
        return each if self.weights is None else self._sum(each * self.weights[:, None])

    def normalize(self, sums: tf.Tensor, combiner: str | None) -> tf.Tensor:
        if self.splits is None or combiner == "sum":
            return sums
        if self.weights is None:
            totals = tf.cast(self.splits[1:] - self.splits[:-1], tf.float32)
        else:
            totals = self._sum(self.weights if combiner == "mean" else self.weights**2)
        # The root of zero has no gradient, so a weightless bag never reaches it.
        weightless = tf.equal(totals, 0)
        totals = tf.where(weightless, 1.0, totals)
        divisors = totals if combiner == "mean" else tf.sqrt(totals)
        return tf.math.divide_no_nan(sums, tf.where(weightless, 0.0, divisors)[:, None])

    def _sum(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(
            values, _bag_of_each(self.splits), tf.size(self.splits) - 1
        )


def fetch_result(
    request: Request, train: bool, anchor: tf.Tensor | None, bags: Bags | None
) -> tf.Tensor:
    """Unweighted bags, straight from a table on this host. Without any, the keys may repeat."""
    result, _ = ops.pentad_fetch_result(
        request.store.handle,
        or_empty(anchor, tf.float32),
        request.keys,
        or_empty(request.counts, tf.int32),
        or_empty(request.times, tf.int64),
        request.settings(),
        TRAIN if train else READ,
        or_empty(bags and bags.inverse, tf.int32),
        or_empty(bags and bags.splits, tf.int64),
        empty(tf.float32),
        trains=anchor is not None,
        distinct=bags is not None,
    )
    return shaped(result, None, request.store.config.dim)


def _bag_of_each(splits: tf.Tensor) -> tf.Tensor:
    return tf.searchsorted(splits[1:], tf.range(splits[-1]), side="right")


@tf.RegisterGradient("PentadEmit")
def _push(op: tf.Operation, gradient: Any) -> list[tf.Tensor | None]:
    """Leaves the rows' gradient pending in the core, and gives the anchor a ticket for it."""
    table, _, keys, flags, rows, inverse, splits, weights = op.inputs
    unwanted = getattr(op, "skip_input_indices", None) or ()
    gradient = tf.convert_to_tensor(gradient)
    gradients: list[tf.Tensor | None] = [None] * len(op.inputs)
    with tf.device(HOST):
        if op.get_attr("trains") and 1 not in unwanted:
            ticket = ops.pentad_push(table, keys, flags, inverse, splits, weights, gradient)
            gradients[1] = shaped(ticket, TICKET_SIZE)
        if op.get_attr("weighted") and 7 not in unwanted:
            products = tf.gather(gradient, _bag_of_each(splits)) * tf.gather(rows, inverse)
            gradients[7] = tf.reduce_sum(products, axis=1)
    return gradients


@tf.RegisterGradient("PentadFetchResult")
def _push_result(op: tf.Operation, gradient: Any, _: Any) -> list[tf.Tensor | None]:
    table, _, keys, *_, inverse, splits, weights = op.inputs
    gradients: list[tf.Tensor | None] = [None] * len(op.inputs)
    if not op.get_attr("trains") or 1 in (getattr(op, "skip_input_indices", None) or ()):
        return gradients
    flags, gradient = op.outputs[1], tf.convert_to_tensor(gradient)
    with tf.device(HOST):
        if not op.get_attr("distinct"):
            inverse, keys, _, _ = deduplicate(keys, counted=False)
            flags = tf.math.unsorted_segment_max(shaped(flags, None), inverse, tf.size(keys))
        ticket = ops.pentad_push(table, keys, flags, inverse, splits, weights, gradient)
        gradients[1] = shaped(ticket, TICKET_SIZE)
    return gradients


@tf.RegisterGradient("PentadPush")
@tf.RegisterGradient("PentadPushOnDevice")
def _refuse(op: tf.Operation, *gradients: Any) -> NoReturn:
    raise ValueError(
        "a table's gradient cannot be differentiated again. Take the gradient with respect to the "
        "looked-up rows instead"
    )


for _name in dir(ops):
    if _name.startswith("Pentad") and not _name.startswith(
        ("Emit", "FetchResult", "Attach", "Push"), 6
    ):
        tf.no_gradient(_name)
