"""The built-in converters, by family. Importing a module registers its converters."""

from . import activations, products, shapes

__all__ = ["activations", "products", "shapes"]
