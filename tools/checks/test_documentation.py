import doctest
import subprocess
import sys

from devtools import release, snippets


def test_the_examples_in_docstrings_print_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.testmod(module, optionflags=flags).failed == 0


def test_the_code_on_a_page_runs_as_one_script(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(snippets.runnable(page.read_text())))
    run = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=900
    )
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_readme_has_an_example(package):
    assert snippets.runnable((package.path / "README.md").read_text())


def test_the_changelog_starts_with_the_current_version(package):
    assert release.check(f"{package.name}-v{package.version}") == package
