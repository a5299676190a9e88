"""Metrics of generated text and of language models."""
