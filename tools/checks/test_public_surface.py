import os

from devtools import surface


def test_public_names_and_signatures_are_the_pinned_ones(front_end):
    """After an addition, rerun with PENTAD_UPDATE_API=1. A line that is lost breaks programs."""
    pinned, current = front_end.pinned, surface.describe(front_end.module, front_end.without)
    if os.environ.get("PENTAD_UPDATE_API"):
        pinned.write_text("\n".join(current) + "\n")
    assert current == pinned.read_text().splitlines()
