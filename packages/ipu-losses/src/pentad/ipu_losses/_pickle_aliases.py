"""The modules in which pickles of earlier releases look for what has since moved."""

import sys

# A pickle names only public classes and functions, so the package itself can stand for each.
for _old in (
    "_binary",
    "_cross_entropy",
    "_distillation",
    "_linear",
    "_nll",
    "_targets",
    "_training",
):
    sys.modules[f"pentad.ipu_losses.{_old}"] = sys.modules["pentad.ipu_losses"]
