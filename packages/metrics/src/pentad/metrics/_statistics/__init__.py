"""Mergeable statistics and float64 arithmetic that several families share."""
