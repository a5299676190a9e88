"""Retrieval and ranking metrics, over queries."""
