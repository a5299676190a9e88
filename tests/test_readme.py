"""Each of the README's examples is a program of its own."""

import pytest

from devtools import snippets
from devtools.packages import PACKAGES, ROOT

EXAMPLES = snippets.runnable((ROOT / "README.md").read_text())


@pytest.mark.parametrize("package", PACKAGES.values(), ids=PACKAGES)
def test_the_readme_shows_each_package_at_work(package, tmp_path):
    (example,) = [each for each in EXAMPLES if package.module in each]
    (script := tmp_path / "example.py").write_text(example)
    status, output = snippets.run(script, preload="torch")
    assert status == 0, output
