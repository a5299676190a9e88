"""Regression metrics: errors, explained variance, correlation and similarity."""
