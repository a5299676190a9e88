"""Writes a model as a SavedModel of stock operators."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from .._core import checks
from .._distributed.workers import Workers
from .._lookup.context import EXPORTING
from .._table.table import Folder, Table
from .feed import Feed
from .served_table import ServedTable
from .updates import Updates


def export(
    model: Any,
    directory: Folder,
    *,
    input_signature: Sequence[Any] | None = None,
    updatable: bool = False,
    quantize: str | None = None,
) -> Feed | None:
    """Writes a SavedModel that needs nothing but TensorFlow, with a copy of each table's rows.

    It gives the model's outputs in inference, for unknown ids too. Call it as `serve`, or through
    its `serving_default` signature. All workers call this, and worker 0 writes the one model.

    Args:
        model: a Keras model or layer, or a function of tensors that does lookups.
        directory: where to write.
        input_signature: a `tf.TensorSpec`, or a structure of them, for each argument. A model that
            starts with `keras.Input` needs none.
        updatable: adds the signature `update`, which takes what the feed gives while the model
            serves, and `status`.
        quantize: `"int8"` stores each row as bytes and one scale.

    Returns:
        With `updatable`, the feed of this export's updates.

    Examples:
        >>> import tempfile
        >>> import pentad.sparse_embedding as se
        >>> model = keras.Sequential([keras.Input((), dtype="int64"), se.Embedding(4)])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     se.export(model, folder)
        ...     served = tf.saved_model.load(folder)
        >>> served.serve([1, 2, 3]).shape
        TensorShape([3, 4])
    """
    if not callable(model):
        raise TypeError(f"model={model!r} is not a Keras model or a function")
    if not isinstance(directory, str | os.PathLike):
        raise TypeError(f"directory={directory!r} is not a path")
    checks.flag("updatable", updatable)
    checks.choice("quantize", quantize, (None, "int8"))
    if not tf.executing_eagerly():
        raise RuntimeError(
            "export must be called outside tf.function. From a TF1 graph, use "
            "tf.compat.v1.saved_model, whose result needs this package"
        )
    signature = _signature_of(model) if input_signature is None else list(input_signature)
    # A tf.function would reuse a graph that was traced on the live tables.
    function = getattr(model, "python_function", model)
    options = {"training": False} if isinstance(model, keras.layers.Layer) else {}
    copies: dict[int, ServedTable] = {}

    def copy_of(table: Table) -> Any:
        if id(table) not in copies:
            copies[id(table)] = ServedTable(table, quantize, updatable)
        return copies[id(table)].fetch

    def serve(*inputs: Any) -> Any:
        token = EXPORTING.set(copy_of)
        try:
            return function(*inputs, **options)
        finally:
            EXPORTING.reset(token)

    root = tf.Module()
    root.serve = tf.function(serve, input_signature=signature)
    graph = root.serve.get_concrete_function()
    _check_stock(graph)
    root.weights = list(graph.variables)
    root.resources = [
        owner()
        for handle in graph.captured_inputs
        if (owner := getattr(handle, "_parent_trackable", None)) is not None
    ]
    tables, feed, signatures = list(copies.values()), None, {}
    workers = max(
        (t.source._store.workers for t in tables), key=lambda w: w.count, default=Workers()
    )
    if updatable:
        feed = Feed(tables, graph.variables, workers)
        updates = Updates(tables, graph.variables, feed._id)
        root.resources += updates.resources()
        root.serve = updates.between(root.serve, signature)
        root.update, root.status = updates.update, updates.status
        signatures = {"update": updates.signature(), "status": updates.status}
    signatures["serving_default"] = _flat_signature(root.serve, signature)
    with workers.together():
        if workers.rank == 0:
            tf.saved_model.save(root, os.fspath(directory), signatures)
    return feed


def _signature_of(model: Any) -> list[Any]:
    if getattr(model, "input_signature", None) is not None:
        return list(model.input_signature)
    functional = getattr(model, "_functional", model)
    if not isinstance(functional, keras.Function):
        raise ValueError(
            "input_signature is needed for a model that does not start with keras.Input: give a "
            "list with a tf.TensorSpec for each argument"
        )
    return [keras.tree.map_structure(_spec_of, functional.input)]


def _spec_of(tensor: keras.KerasTensor) -> tf.TypeSpec:
    if tensor.ragged:
        return tf.RaggedTensorSpec(tensor.shape, tensor.dtype)
    if tensor.sparse:
        return tf.SparseTensorSpec(tensor.shape, tensor.dtype)
    return tf.TensorSpec(tensor.shape, tensor.dtype, tensor.name)


def _flat_signature(serve: Any, signature: list[Any]) -> Any:
    """A signature gives dense tensors by name, so a ragged output is padded with zeros."""

    def serving_default(*inputs: Any) -> dict[str, tf.Tensor]:
        outputs = serve(*inputs)
        flat = not isinstance(outputs, dict) or any(map(tf.nest.is_nested, outputs.values()))
        if flat:
            outputs = {f"output_{i}": value for i, value in enumerate(tf.nest.flatten(outputs))}
        return {
            name: value.to_tensor() if isinstance(value, tf.RaggedTensor) else value
            for name, value in outputs.items()
        }

    return tf.function(serving_default, input_signature=signature, autograph=False)


def _check_stock(function: Any) -> None:
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    if any(node.op.startswith("Pentad") for node in nodes):
        raise ValueError(
            "model uses a live table: it calls a tf.function that was traced before, or a table "
            "method other than a lookup. Remove that from the model to export it"
        )
