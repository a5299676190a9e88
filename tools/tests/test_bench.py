import json
import shutil
from pathlib import Path

import pytest

from devtools import figures
from devtools.bench import Suite, interleave

SAMPLE = Path(__file__).with_name("results-v1.json")


def test_sides_that_disagree_are_never_timed():
    calls = []
    with pytest.raises(AssertionError, match="differs from that of peer"):
        Suite().compare("x", lambda: calls.append(1), list, peer="peer", check=lambda: False)
    assert not calls


def test_the_order_of_the_sides_alternates():
    calls = []
    interleave([lambda: calls.append("a"), lambda: calls.append("b")], rounds=3, warmup=0)
    assert "".join(calls) == "abbaab"


@pytest.mark.parametrize(("target", "verdict"), [(2, "met"), (2.01, "MISSED"), (None, "")])
def test_the_median_of_the_paired_ratios_is_held_against_the_target(target, verdict):
    # The ratios are 9, 1 and 2. The medians' ratio, 4.5, belongs to no round.
    row = Suite().speedup("x", [1, 2, 10], [9, 2, 20], peer="p", target=target)
    assert (row.value, row.result, row.verdict) == (2, "2.00x (1.50 to 5.50)", verdict)


def test_a_figure_is_held_against_its_bounds():
    verdicts = [Suite().figure("x", value, at_least=1, at_most=2).met for value in (0, 2, 3)]
    assert verdicts == [False, True, False]


@pytest.fixture
def page(tmp_path):
    (tmp_path / "metrics").mkdir()
    (tmp_path / "metrics.md").write_text(
        "Before.\n<!-- metrics/speed -->\nold\n<!-- end -->\nAfter."
    )
    return tmp_path / "metrics.md"


def test_saved_results_replace_their_table_and_leave_the_prose(page):
    shutil.copy(SAMPLE, page.parent / "metrics" / "speed.json")
    assert figures.rewrite(page.parent, page.parent) == ["metrics/speed"]
    text = page.read_text()
    assert text.startswith("Before.") and text.endswith("After.") and "old" not in text
    assert "at least 3x: **missed**" in text and "bench -- metrics speed" in text


def test_what_a_suite_writes_has_the_fields_of_the_saved_sample(tmp_path):
    suite = Suite()
    suite.figure("x", 1)
    suite.write(tmp_path / "out.json")
    new, old = (json.loads(path.read_text()) for path in (tmp_path / "out.json", SAMPLE))
    assert (new.keys(), new["rows"][0].keys()) == (old.keys(), old["rows"][0].keys())


def test_results_without_a_place_on_the_page_are_refused(page):
    shutil.copy(SAMPLE, page.parent / "metrics" / "other.json")
    with pytest.raises(ValueError, match="no place for metrics/other"):
        figures.rewrite(page.parent, page.parent)
