"""Metrics that wrap other metrics: collections, slices and bootstrap intervals."""
