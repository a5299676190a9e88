"""Runs models that were written without this package."""
