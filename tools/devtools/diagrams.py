"""Draws each package's subsystems from the import contract that `lint` holds it to."""

from __future__ import annotations

from devtools.packages import PACKAGES, Package


def draw(package: Package) -> str:
    source = package.path.joinpath("src", *package.module.split("."))

    def entry(name: str) -> str:
        if (source / name / "__init__.py").exists():
            return f"{name}/"
        return (source / f"{name}.py").resolve(strict=True).name

    layers = package.pyproject["tool"]["importlinter"]["contracts"][0]["layers"]
    rows = ["  ".join(entry(name.strip()) for name in layer.split("|")) for layer in layers]
    arrows = ["│"] * (len(rows) - 1) + ["▼"]
    return "\n".join([package.module, *map("{}  {}".format, arrows, rows)])


def draw_all() -> str:
    return "```text\n" + "\n\n".join(map(draw, PACKAGES.values())) + "\n```\n"
