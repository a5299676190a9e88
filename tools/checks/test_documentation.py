import doctest
import re

from devtools import release, snippets


def test_the_examples_in_docstrings_print_what_they_show(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.testmod(module, optionflags=flags).failed == 0


def test_the_code_on_a_page_runs_as_one_script(page, front_end, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(snippets.runnable(page.read_text())))
    status, output = snippets.run(script, preload=front_end.module)
    assert status == 0, output


def test_the_readme_has_an_example(package):
    assert snippets.runnable((package.path / "README.md").read_text())


def test_the_readme_has_no_link_that_is_dead_on_an_index(package):
    assert re.findall(r"\]\((?!https://)[^)]*\)", (package.path / "README.md").read_text()) == []


def test_the_changelogs_last_release_is_the_current_version(package):
    released = [name for name, _ in release.changelog(package) if name != "Unreleased"]
    assert released[0] == package.version
