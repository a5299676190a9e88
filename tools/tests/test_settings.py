import pytest

from devtools import changes, pip_settings, snippets
from devtools.packages import PACKAGES


def test_pips_settings_reach_uv_and_its_variables_beat_its_files():
    files = pip_settings.parse("global.find-links='/a'\ninstall.index-url='https://x.test/simple'")
    assert pip_settings.for_uv(files, {"PIP_FIND_LINKS": "/b /c"}) == {
        "UV_FIND_LINKS": "/b,/c",
        "UV_INDEX_URL": "https://x.test/simple",
    }


def test_what_the_user_set_for_uv_is_left_alone():
    assert pip_settings.for_uv({"find-links": "/a"}, {"UV_FIND_LINKS": "/b"}) == {}


def test_no_index_becomes_a_flag():
    assert pip_settings.flags({}, {"PIP_NO_INDEX": "1"}) == ["--no-index"]
    assert pip_settings.flags({"no-index": "true"}, {"PIP_NO_INDEX": "0"}) == []


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["packages/metrics/README.md", "docs/ipu-losses/index.md"], ["ipu-losses", "metrics"]),
        (["README.md", "docs/benchmarks.md", ""], []),
        (["constraints.txt"], list(PACKAGES)),
        (["tools/devtools/pytest_targets.py"], list(PACKAGES)),
    ],
)
def test_a_change_affects_the_packages_that_it_touches(paths, expected):
    assert changes.affected(paths) == expected


def test_only_python_blocks_that_are_not_excused_are_run():
    page = (
        "```sh\nls\n```\n```python\na = 1\n```\n<!-- not run: a GPU -->\n\n```python\nb\n```\n"
        "- item\n\n    ```python\n    c = 3\n    ```\n"
    )
    assert snippets.runnable(page) == ["a = 1\n", "c = 3\n"]
