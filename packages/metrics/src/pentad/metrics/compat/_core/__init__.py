"""The base class, and what turns the rows of a table into TorchMetrics' classes and functions."""
