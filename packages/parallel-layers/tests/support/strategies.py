"""What the property tests draw."""

from hypothesis import settings
from hypothesis import strategies as st

from support.oracle import ALONE, Setup

_PLANES = [(1, 2), (2, 1), (2, 2), (2, 3), (3, 2), (3, 3), (2, 4)]
_CUBES = [(2, 2, 2), (1, 2, 2), (2, 1, 2), (2, 2, 1), (3, 1, 1)]
if not settings().derandomize:  # the deep profile; a test costs in proportion to its ranks
    _CUBES += [(2, 3, 2), (3, 2, 2), (2, 2, 3)]

setups = st.sampled_from(
    [
        *(Setup(mode, shape) for shape in _CUBES for mode in ("3d", "2.5d")),
        *(Setup("2d", shape) for shape in _PLANES),
        *(Setup("1d", (size,), split) for size in (1, 2, 3, 5, 8) for split in (False, True)),
        ALONE,
    ]
)
sizes = st.integers(1, 13)
leading = st.lists(st.integers(1, 5), max_size=3).map(tuple)
