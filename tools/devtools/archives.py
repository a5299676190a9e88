"""What a built wheel and sdist must hold."""

from __future__ import annotations

import email
import tarfile
import zipfile
from pathlib import Path

from devtools.packages import Package


def problems(package: Package, wheel: Path, sdist: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        info = next(name for name in names if name.endswith(".dist-info/METADATA"))
        metadata = email.message_from_bytes(archive.read(info))
    with tarfile.open(sdist) as source:
        sources = {name.partition("/")[2] for name in source.getnames()}

    folder = package.module.replace(".", "/") + "/"
    expected = {
        "Name": package.distribution,
        "Version": package.version,
        "License-Expression": "Apache-2.0",
    }
    found = [
        f"{field} is {metadata[field]!r}, not {value!r}"
        for field, value in expected.items()
        if metadata[field] != value
    ]
    found += [
        f"{field} is missing" for field in ("Summary", "Requires-Python") if not metadata[field]
    ]
    found += [
        f"it requires a sibling: {requirement}"
        for requirement in metadata.get_all("Requires-Dist", [])
        if requirement.startswith("pentad")
    ]
    licence = info.replace("METADATA", "licenses/LICENSE")
    found += [f"the wheel lacks {n}" for n in (f"{folder}py.typed", licence) if n not in names]
    found += [
        f"the wheel holds {name}, outside {folder}"
        for name in names
        if not name.startswith(folder) and not name.split("/")[0].endswith((".dist-info", ".libs"))
    ]
    found += [f"the sdist lacks {n}" for n in ("LICENSE", "README.md") if n not in sources]
    if "-py3-none-" not in wheel.name:
        found.append(f"{wheel.name} does not serve every Python")
    return found
