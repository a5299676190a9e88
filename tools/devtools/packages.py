"""The five packages, and what their `pyproject.toml` files declare."""

from __future__ import annotations

import dataclasses
import importlib.util
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


@dataclasses.dataclass(frozen=True)
class Package:
    """A folder under `packages/`.

    Attributes:
        targets: the hardware targets that it has tests for.
        extra: the extra that brings its framework, where that comes in several flavours.
        frameworks: the modules that it cannot be imported without, each with its flavours.
        second: a submodule that serves another framework. That, the extra which brings it and
            its page of the manual all have this name. It is tested in an environment of its own.
    """

    name: str
    targets: tuple[str, ...]
    extra: str = ""
    frameworks: tuple[tuple[str, ...], ...] = (("torch",),)
    second: str = ""
    root: Path = ROOT

    @property
    def gpu_target(self) -> str:
        return "tensorrt" if "tensorrt" in self.targets else "cuda"

    @property
    def path(self) -> Path:
        return self.root / "packages" / self.name

    @property
    def distribution(self) -> str:
        return f"pentad-{self.name}"

    @property
    def module(self) -> str:
        return f"pentad.{self.name.replace('-', '_')}"

    @property
    def pyproject(self) -> dict[str, Any]:
        return read_pyproject(self.path)

    @property
    def version(self) -> str:
        return str(self.pyproject["project"]["version"])

    @property
    def settings(self) -> dict[str, Any]:
        """Its `[tool.pentad]` table."""
        return dict(self.pyproject.get("tool", {}).get("pentad", {}))

    def second_front_end(self) -> Package:
        """The same package, installed for its `second` framework alone, if it has one."""
        if not self.second:
            return self
        return dataclasses.replace(self, extra=self.second, frameworks=((self.second,),), second="")

    def lacks(self) -> list[str]:
        """The frameworks that this Python would need to import it."""
        absent = [each for each in self.frameworks if not any(map(importlib.util.find_spec, each))]
        return [" or ".join(flavours) for flavours in absent]

    def requirements(self) -> list[str]:
        """What a working install needs."""
        project = self.pyproject["project"]
        extra = project["optional-dependencies"][self.extra] if self.extra else []
        return [*project.get("dependencies", []), *extra]

    def scripts(self, folder: str) -> dict[str, Path]:
        """Its benchmarks or examples, by name."""
        return {path.stem: path for path in sorted((self.path / folder).glob("[!_]*.py"))}

    def own_group(self, script: Path) -> str | None:
        """The self-pinned dependency group of a script that cannot use the shared pins."""
        groups = self.settings.get("environments", {})
        group: str | None = groups.get(script.relative_to(self.path).as_posix())
        return group


PACKAGES = {
    package.name: package
    for package in (
        Package("parallel-layers", ("cpu", "cuda")),
        Package("sparse-embedding", ("cpu", "cuda"), "cpu", (("tensorflow",), ("keras",)), "torch"),
        Package(
            "trt-fx-converters",
            ("cpu", "tensorrt"),
            "rtx",
            (("torch",), ("tensorrt", "tensorrt_rtx")),
        ),
        Package("ipu-losses", ("cpu", "cuda", "ipu")),
        Package("metrics", ("cpu", "cuda")),
    )
}


def read_pyproject(folder: Path) -> dict[str, Any]:
    return tomllib.loads((folder / "pyproject.toml").read_text())


def group(name: str, folder: Path = ROOT) -> list[str]:
    """The requirements of a dependency group, with included groups expanded."""
    requirements = []
    for entry in read_pyproject(folder).get("dependency-groups", {}).get(name, []):
        requirements += [entry] if isinstance(entry, str) else group(entry["include-group"], folder)
    return requirements
