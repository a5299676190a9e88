import os
import re

from devtools import diagrams
from devtools.packages import ROOT


def test_the_manuals_diagrams_match_the_folders():
    page = ROOT / "docs" / "development.md"
    place = r"(?<=<!-- subsystems -->\n).*?(?=<!-- end -->)"
    current, count = re.subn(place, diagrams.draw_all(), page.read_text(), flags=re.DOTALL)
    if os.environ.get("PENTAD_UPDATE_DOCS"):
        page.write_text(current)
    assert count == 1 and page.read_text() == current, "rerun with PENTAD_UPDATE_DOCS=1"
