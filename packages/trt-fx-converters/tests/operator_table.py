"""Writes the manual's table of operators from the registry."""

import torch

from pentad.trt_fx_converters._lowering.registry import CONVERTERS

_FROM_SHAPES = "Computed from the shapes, as traced on contiguous inputs."
WITHOUT_LAYERS = {
    "aten::sym_is_contiguous": _FROM_SHAPES,
    "aten::sym_numel": "",
    "aten::sym_size.int": "",
    "aten::sym_storage_offset": _FROM_SHAPES,
    "aten::sym_stride.int": _FROM_SHAPES,
}
MISSING = {
    "aten::nonzero": "The shape of its result depends on values, which TensorRT-RTX cannot build."
}
INTRODUCTION = """# Operators

{covered} of the {total} forward overloads of Core ATen convert, and {others} other operators have a
converter of their own. An operator that is not listed is decomposed by torch's own rule, if it has
one, and converts when its parts do: that covers `einsum`, LSTM and GRU, the losses, `pixel_shuffle`
and many more. `support` gives the answer for your model. The [general limits](limits.md) on dtypes,
ranks and shapes hold for every row.

<!-- Generated: run the tests with PENTAD_UPDATE_DOCS=1. -->
"""


def core_overloads():
    def is_core(name):
        packet, _, overload = name.removeprefix("aten::").partition(".")
        return (
            torch.Tag.core in getattr(getattr(torch.ops.aten, packet), overload or "default").tags
        )

    names = [n for n in torch._C._dispatch_get_all_op_names() if n.startswith("aten::")]
    return {name for name in names if "backward" not in name and is_core(name)}


def _table(title, column, notes):
    """One row for the overloads of an operator that have the same note."""
    rows = {}
    for key, note in sorted(notes.items()):
        name = key.removeprefix("aten::")
        rows.setdefault((name.partition(".")[0], note), []).append(f"`{name}`")
    lines = [
        f"| {', '.join(names)} | {note.replace('*', chr(92) + '*')} |"
        for (_, note), names in rows.items()
    ]
    return "\n".join([f"## {title}", "", f"| operator | {column} |", "|---|---|", *lines, ""])


def page():
    core = core_overloads()
    limits = {key: entries[0].limits for key, entries in CONVERTERS.items()} | WITHOUT_LAYERS
    covered = {key: note for key, note in limits.items() if key in core}
    others = {key: note for key, note in limits.items() if key not in core}
    return "\n".join(
        [
            INTRODUCTION.format(covered=len(covered), total=len(core), others=len(others)),
            _table("Missing from Core ATen", "reason", {k: MISSING[k] for k in core - set(limits)}),
            _table("Core ATen", "limits", covered),
            _table("Other operators", "limits", others),
        ]
    )
