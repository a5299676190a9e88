"""The engine file.

    magic (8 bytes) | format version (u32) | header length (u32) | payload length (u64)
    | header (JSON) | payload | SHA-256 of all that comes before

Integers are little-endian. The header describes the inputs and outputs, and the TensorRT that built
the plan. In version 1 the payload is the plan. Version 2 adds state, whose initial values follow
the plan, several profiles, and a language model's settings. An engine with none is written as 1.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import secrets
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from .._signature import Axis, Port, Signature, dtype_name

FORMAT_VERSION = 2
_MAGIC = b"\x89PTDTRT\n"
_PREFIX = struct.Struct("<8sIIQ")
_DIGEST_SIZE = 32
# A header may lack these, and "targets".
_OF_ARGUMENTS = ("keywords", "keywords_in_order", "truncates")


@dataclasses.dataclass(frozen=True)
class Contents:
    plan: bytes = dataclasses.field(repr=False)
    signature: Signature
    precision: str | None
    library: str
    library_version: str
    targets: tuple[str, ...] = ()
    initial: tuple[torch.Tensor | None, ...] = dataclasses.field(default=(), repr=False)
    generation: dict[str, Any] | None = None


def write(path: str | os.PathLike[str], contents: Contents) -> None:
    signature = contents.signature
    initial = [
        b"" if each is None else each.reshape(-1).view(torch.uint8).numpy().tobytes()
        for each in contents.initial
    ]
    newer = {
        "state": [_encode(port) for port in signature.state],
        "initial_bytes": list(map(len, initial)),
        "in_place": signature.in_place,
        "profiles": [list(map(_encode, ports)) for ports in signature.profiles],
        "generation": contents.generation,
    }
    version = FORMAT_VERSION if any(newer.values()) else 1
    header = json.dumps(
        {
            "library": contents.library,
            "library_version": contents.library_version,
            "precision": contents.precision,
            "inputs": [_encode(port) for port in signature.inputs],
            "outputs": [_encode(port) for port in signature.outputs],
            "fixed": signature.fixed,
            **({"targets": contents.targets} if contents.targets else {}),
            **{
                k: v for k in _OF_ARGUMENTS if (v := getattr(signature, k)) != getattr(Signature, k)
            },
            **(newer if version > 1 else {}),
        }
    ).encode()
    payload = [contents.plan, *initial]
    parts = [_PREFIX.pack(_MAGIC, version, len(header), sum(map(len, payload))), header, *payload]
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    write_whole(path, [*parts, digest.digest()])


def write_whole(path: str | os.PathLike[str], parts: Iterable[bytes]) -> None:
    """Replaces the file in one step, so that a failure leaves the old one."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with draft.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> Contents:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        prefix = file.read(_PREFIX.size)
        if not prefix or not _MAGIC.startswith(prefix[: len(_MAGIC)]):
            raise ValueError(f"{path} is not an engine file: {_guess(prefix)}")
        if len(prefix) < _PREFIX.size:
            raise ValueError(f"{path} is truncated: it ends after {size} bytes")
        _, version, header_size, plan_size = _PREFIX.unpack(prefix)
        if not 1 <= version <= FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {version}, and this release reads 1 to "
                f"{FORMAT_VERSION}: upgrade pentad-trt-fx-converters"
            )
        expected = _PREFIX.size + header_size + plan_size + _DIGEST_SIZE
        if size != expected:
            fault = "truncated" if size < expected else "damaged"
            raise ValueError(f"{path} is {fault}: it has {size} bytes, and should have {expected}")
        header, plan = file.read(header_size), file.read(plan_size)
        digest = hashlib.sha256(prefix + header)
        digest.update(plan)
        if digest.digest() != file.read():
            raise ValueError(f"{path} is damaged: its checksum does not match its contents")
    try:
        fields = json.loads(header)
        inputs, outputs = ([_decode(p) for p in fields[side]] for side in ("inputs", "outputs"))
        given = {name: fields[name] for name in _OF_ARGUMENTS if name in fields}
        signature = Signature(inputs, outputs, dict(fields["fixed"]), **given)
        signature.keywords = tuple(signature.keywords)
        built = fields["precision"], fields["library"], fields["library_version"]
        contents = Contents(plan, signature, *built, tuple(fields.get("targets", ())))
        return contents if version == 1 else _with_state(contents, fields)
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: its header cannot be read ({error!r})") from error


def _with_state(contents: Contents, fields: dict[str, Any]) -> Contents:
    signature, payload = contents.signature, contents.plan
    signature.state, signature.in_place = (
        tuple(map(_decode, fields["state"])),
        tuple(fields["in_place"]),
    )
    signature.profiles = tuple(tuple(map(_decode, ports)) for ports in fields["profiles"])
    end = len(payload) - sum(fields["initial_bytes"])
    plan, initial = payload[:end], list[torch.Tensor | None]()
    for port, size in zip(signature.state, fields["initial_bytes"], strict=True):
        raw, end = bytearray(payload[end : end + size]), end + size
        shape: Any = port.shape
        initial.append(torch.frombuffer(raw, dtype=port.dtype).view(shape) if size else None)
    generation = fields["generation"]
    return dataclasses.replace(contents, plan=plan, initial=tuple(initial), generation=generation)


def _guess(start: bytes) -> str:
    if not start:
        return "it is empty"
    if start.startswith(b"PK"):
        return "it is a zip archive. If it is an exported program, convert and build it first"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Run `git lfs pull`"
    return "Engine.save did not write it. A bare TensorRT plan opens with TensorRT's own runtime"


def _encode(port: Port) -> dict[str, Any]:
    shape = [axis._asdict() if isinstance(axis, Axis) else axis for axis in port.shape]
    return {"name": port.name, "dtype": dtype_name(port.dtype), "shape": shape, "path": port.path}


def _decode(fields: dict[str, Any]) -> Port:
    dtype = vars(torch)[fields["dtype"]]
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"{fields['dtype']} is no dtype")
    shape = tuple(Axis(**axis) if isinstance(axis, dict) else int(axis) for axis in fields["shape"])
    return Port(fields["name"], dtype, shape, fields["path"])
