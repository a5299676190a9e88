"""The export of a model as a SavedModel of stock operators, and its updates while it serves."""
