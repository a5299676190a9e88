"""Moves tensors between the ranks of a mesh, on gloo, NCCL or shared memory, and counts bytes."""

from ._interface import Receive, Send, SingleProcessTransport, Transport
from ._rendezvous import meet
from ._select import connect

__all__ = ["Receive", "Send", "SingleProcessTransport", "Transport", "connect", "meet"]
