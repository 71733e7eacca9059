"""The planner: describe a program as a graph, compile it under a remat policy, and run the plan."""

from ullage._compiled_stats import MemoryStats
from ullage._plan import Buffer, Plan, PlanWarning, Step
from ullage._program import Graph
from ullage._tensors import Tensor

__all__ = ["Buffer", "Graph", "MemoryStats", "Plan", "PlanWarning", "Step", "Tensor"]
