"""The engine file.

    magic (8 bytes) | format version (u32) | header length (u32) | plan length (u64)
    | header (JSON) | plan | SHA-256 of all that comes before

Integers are little-endian. The header describes the inputs and outputs, and the TensorRT that built
the plan.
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

FORMAT_VERSION = 1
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


def write(path: str | os.PathLike[str], contents: Contents) -> None:
    signature = contents.signature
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
        }
    ).encode()
    front = _PREFIX.pack(_MAGIC, FORMAT_VERSION, len(header), len(contents.plan)) + header
    digest = hashlib.sha256(front)
    digest.update(contents.plan)
    write_whole(path, [front, contents.plan, digest.digest()])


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
        if version != FORMAT_VERSION:
            raise ValueError(
                f"{path} has format version {version}, and this release reads {FORMAT_VERSION}: "
                "upgrade pentad-trt-fx-converters"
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
        return Contents(plan, signature, *built, tuple(fields.get("targets", ())))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: its header cannot be read ({error!r})") from error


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
