"""Moves tensors between the ranks of a mesh, and counts the bytes."""

from ._base import Alone, Receive, Send, Transport, Wait
from ._select import connect

__all__ = ["Alone", "Receive", "Send", "Transport", "Wait", "connect"]
