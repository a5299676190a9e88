"""Partitions a graph between engines and torch, and joins the parts into one module."""
