"""Predicts the traffic, memory and step time of each mode and of whole jobs, without ranks."""

from ._job import JobEstimate, plan_job
from ._plan import Estimate, plan

__all__ = ["Estimate", "JobEstimate", "plan", "plan_job"]
