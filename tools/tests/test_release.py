import io
import tarfile
import zipfile

import pytest

from devtools import archives, release
from devtools.packages import Package

NOTES = "# Changelog\n\n## 1.2.0\n\n- New.\n\n## 1.1.0\n\n- Old.\n"


def checkout(root, version="1.2.0", changelog=NOTES):
    folder = root / "packages" / "trt-fx-converters"
    folder.mkdir(parents=True)
    (folder / "pyproject.toml").write_text(f'[project]\nversion = "{version}"\n')
    (folder / "CHANGELOG.md").write_bytes(changelog.encode())
    return root


@pytest.mark.parametrize(
    "changelog", [NOTES, "\ufeff" + NOTES.replace("\n", "\r\n"), "## [1.2.0] - 2030-01-01\n- New."]
)
def test_a_tag_that_agrees_names_its_package(tmp_path, changelog):
    root = checkout(tmp_path, changelog=changelog)
    assert release.check("trt-fx-converters-v1.2.0", root).name == "trt-fx-converters"


@pytest.mark.parametrize("tag", ["", "v1.2.0", "converters-v1.2.0", "trt-fx-converters-1.2.0"])
def test_a_tag_of_another_form_is_refused(tmp_path, tag):
    with pytest.raises(ValueError, match="is not <package>-v<version>"):
        release.check(tag, checkout(tmp_path))


@pytest.mark.parametrize(
    ("tag", "version", "changelog", "cause"),
    [
        ("1.3.0", "1.2.0", NOTES, "pyproject.toml says 1.2.0"),
        ("1.1.0", "1.1.0", NOTES, "starts with 1.2.0"),
        ("1.2.0", "1.2.0", "## Unreleased\n- More.\n" + NOTES, "starts with Unreleased"),
        ("1.2.0", "1.2.0", "## 1.2.01\n- New.", "starts with 1.2.01"),
        ("1.2.0", "1.2.0", "Nothing yet.", "no `## <version>` heading"),
        ("1.2.0", "1.2.0", "## 1.2.0\n\n## 1.1.0\n- Old.", "says nothing"),
        ("1.2.0", "1.2.0", NOTES + NOTES, "twice"),
        ("1.02", "1.02", NOTES, "published as 1.2"),
        ("new", "new", NOTES, "not a valid version"),
    ],
)
def test_a_disagreement_is_named(tmp_path, tag, version, changelog, cause):
    with pytest.raises(ValueError, match=cause):
        release.check(f"trt-fx-converters-v{tag}", checkout(tmp_path, version, changelog))


METADATA = (
    "Name: pentad-trt-fx-converters\nVersion: 1.2.0\nLicense-Expression: Apache-2.0\n"
    "Summary: x\nRequires-Python: >=3.11\n"
)
WHEEL = {
    "pentad/trt_fx_converters/py.typed": "",
    "x.dist-info/METADATA": METADATA,
    "x.dist-info/licenses/LICENSE": "",
}


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({}, None),
        ({"pentad/__init__.py": ""}, "holds pentad/__init__.py"),
        ({"pentad/trt_fx_converters/py.typed": None}, "py.typed"),
        ({"x.dist-info/licenses/LICENSE": None}, "LICENSE"),
        ({"x.dist-info/METADATA": METADATA.replace("1.2.0", "1.1.0")}, "Version is '1.1.0'"),
        ({"x.dist-info/METADATA": METADATA + "Requires-Dist: pentad-metrics\n"}, "sibling"),
    ],
)
def test_a_wheel_is_held_to_its_contents(tmp_path, change, problem):
    wheel, sdist = tmp_path / "x-1-py3-none-any.whl", tmp_path / "x.tar.gz"
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in (WHEEL | change).items():
            if text is not None:
                archive.writestr(name, text)
    with tarfile.open(sdist, "w:gz") as archive:
        for name in ("x/LICENSE", "x/README.md"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    package = Package("trt-fx-converters", (), root=checkout(tmp_path))
    found = archives.problems(package, wheel, sdist)
    assert [problem in each for each in found] == ([True] if problem else [])
