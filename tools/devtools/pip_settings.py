"""Carries the user's pip settings over to uv, which reads none of them."""

from __future__ import annotations

import ast
import functools
import shutil
import subprocess
import sys
from collections.abc import Mapping

# pip's name for a setting, uv's variable for it, and what separates the items of a list there.
_VARIABLES = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "constraint": ("UV_CONSTRAINT", " "),
    "cert": ("SSL_CERT_FILE", " "),
    "client-cert": ("SSL_CLIENT_CERT", " "),
    "proxy": ("ALL_PROXY", " "),
    "timeout": ("UV_HTTP_TIMEOUT", " "),
    "default-timeout": ("UV_HTTP_TIMEOUT", " "),
}


@functools.cache
def configured() -> dict[str, str]:
    """The settings that `pip install` would take from its configuration files."""
    for pip in ([sys.executable, "-m", "pip"], [shutil.which("pip3") or "pip"]):
        try:
            listing = subprocess.check_output(
                [*pip, "config", "list"], text=True, stderr=subprocess.DEVNULL
            )
        except (OSError, subprocess.CalledProcessError):
            continue
        return parse(listing)
    return {}


def parse(listing: str) -> dict[str, str]:
    """Reads the output of `pip config list`. The `install` section overrides `global`."""
    entries = [line.split("=", 1) for line in listing.splitlines() if "=" in line]
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.")
        for key, value in entries
        if key.startswith(section)
    }


def for_uv(files: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that make uv follow pip. One that the user has set for uv is left alone."""
    settings = dict(files) | {
        name.removeprefix("PIP_").lower().replace("_", "-"): value
        for name, value in environment.items()
        if name.startswith("PIP_")
    }
    variables = {
        variable: separator.join(settings[name].split())
        for name, (variable, separator) in _VARIABLES.items()
        if settings.get(name)
    }
    if "UV_HTTP_TIMEOUT" in variables:
        variables["UV_HTTP_TIMEOUT"] = str(round(float(variables["UV_HTTP_TIMEOUT"])))
    if "UV_EXTRA_INDEX_URL" in variables:
        # pip takes the best version over all indexes; uv would stop at the first that has any.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    return {name: value for name, value in variables.items() if name not in environment}


def flags(files: Mapping[str, str], environment: Mapping[str, str]) -> list[str]:
    """The settings that uv takes only on its command line."""
    no_index = environment.get("PIP_NO_INDEX", files.get("no-index", ""))
    return ["--no-index"] if no_index.lower() in ("1", "true", "yes", "on") else []
