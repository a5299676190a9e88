"""The base classes, the running total, the cross-rank read, and checks of input."""
