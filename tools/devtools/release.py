"""The check before a release: tag, version and changelog must agree."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

from packaging.version import InvalidVersion, Version

from devtools.packages import PACKAGES, ROOT, Package


def check(tag: str, root: Path = ROOT) -> Package:
    """The package that `tag` publishes. Raises `ValueError` if it is not ready."""
    name, _, version = tag.rpartition("-v")
    if name not in PACKAGES:
        raise ValueError(
            f"the tag {tag!r} is not <package>-v<version>, for one of {', '.join(PACKAGES)}"
        )
    package = dataclasses.replace(PACKAGES[name], root=root)
    if version != package.version:
        raise ValueError(f"the tag says {version}, but pyproject.toml says {package.version}")
    try:
        normal = Version(version).public
    except InvalidVersion:
        raise ValueError(f"{version!r} is not a valid version") from None
    if normal != version:
        raise ValueError(f"version {version} would be published as {normal}: write it that way")

    sections = changelog(package)
    headings = [heading for heading, _ in sections]
    if headings[:1] != [version]:
        found = f"starts with {headings[0]}" if headings else "has no `## <version>` heading"
        raise ValueError(f"the tag says {version}, but CHANGELOG.md {found}")
    if version in headings[1:]:
        raise ValueError(f"CHANGELOG.md lists {version} twice")
    if not sections[0][1].strip():
        raise ValueError(f"CHANGELOG.md says nothing under {version}")
    return package


def changelog(package: Package) -> list[tuple[str, str]]:
    """Each version in the package's changelog, from the top, with its notes."""
    text = (package.path / "CHANGELOG.md").read_text(encoding="utf-8-sig")
    parts = re.split(r"^## +\[?([^\s\]]+).*$", text, flags=re.MULTILINE)
    return list(zip(parts[1::2], parts[2::2], strict=True))
