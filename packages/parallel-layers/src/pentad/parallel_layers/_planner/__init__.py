"""Predicts each mode's traffic, memory and step time, without ranks."""

from ._plan import Estimate, plan

__all__ = ["Estimate", "plan"]
