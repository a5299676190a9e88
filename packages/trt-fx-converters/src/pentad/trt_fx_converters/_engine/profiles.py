"""Optimization profiles: the ranges of input shapes that an engine's kernels are chosen for."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from .._signature import Axis, Port, Signature

# For some inputs by name, the least, the usual and the greatest shape.
Profiles: TypeAlias = Sequence[Mapping[str, Sequence[Sequence[int]]]] | None


def with_profiles(signature: Signature, profiles: Profiles) -> Signature:
    if profiles is None:
        return signature
    if isinstance(profiles, Mapping) or not profiles:
        raise TypeError(
            "profiles must be a list, each like {'x': (min_shape, opt_shape, max_shape)}"
        )
    return dataclasses.replace(signature, profiles=tuple(_read(signature, p) for p in profiles))


def _read(signature: Signature, given: Mapping[str, Sequence[Sequence[int]]]) -> tuple[Port, ...]:
    ports, spans = {port.name: port for port in signature.inputs}, dict[Any, Axis]()
    for name, shapes in given.items():
        if name not in ports:
            raise ValueError(f"a profile names {name!r}, but the inputs are {', '.join(ports)}")
        whole = ports[name].shape
        if len(shapes) != 3 or any(
            not hasattr(s, "__len__") or len(s) != len(whole) for s in shapes
        ):
            raise ValueError(
                f"a profile gives {shapes} for {ports[name]}: give three shapes, (min, opt, max)"
            )
        for index, (axis, low, best, high) in enumerate(zip(whole, *shapes, strict=True)):
            least, most = (axis, axis) if isinstance(axis, int) else (axis.low, axis.high or high)
            if not least <= low <= best <= high <= most:
                raise ValueError(
                    f"a profile gives ({low}, {best}, {high}) for axis {index} of {ports[name]}, "
                    "which must rise, and lie within the bounds of the conversion's dynamic_shapes"
                )
            if isinstance(axis, Axis):
                span = Axis(low, best, high, axis.name)
                if spans.setdefault(axis.name or (name, index), span) != span:
                    raise ValueError(
                        f"a profile gives axis {index} of {name!r} other lengths than an axis of "
                        "another input, but the two are always equally long"
                    )

    def narrowed(port: Port, index: int, axis: Axis) -> Axis:
        return spans.get(axis.name or (port.name, index), axis)

    return tuple(port.with_axes(narrowed) for port in signature.all_inputs)


def at_least(signature: Signature, least: int) -> Signature:
    """With no dynamic axis shorter than `least`, unless it is tuned for a shorter length."""

    def raised(port: Port) -> Port:
        return port.with_axes(
            lambda _, __, axis: axis._replace(low=max(axis.low, min(least, axis.best)))
        )

    return dataclasses.replace(
        signature,
        inputs=list(map(raised, signature.inputs)),
        state=tuple(map(raised, signature.state)),
        profiles=tuple(tuple(map(raised, each)) for each in signature.profiles),
    )


def add(builder: Any, config: Any, signature: Signature) -> list[Any]:
    """Adds TensorRT's objects, whose shapes `set_shapes` can change later."""
    if not any(isinstance(axis, Axis) for port in signature.inputs for axis in port.shape):
        return []
    made = [builder.create_optimization_profile() for _ in signature.all_profiles]
    set_shapes(made, signature)
    for each in made:
        config.add_optimization_profile(each)
    return made


def set_shapes(made: Sequence[Any], signature: Signature) -> None:
    for profile, ports in zip(made, signature.all_profiles, strict=False):
        for port in ports:
            if any(isinstance(axis, Axis) for axis in port.shape):
                rows = [axis[:3] if isinstance(axis, Axis) else (axis,) * 3 for axis in port.shape]
                profile.set_shape(port.name, *zip(*rows, strict=True))
