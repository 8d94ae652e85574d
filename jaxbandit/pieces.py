"""The layout of a task's alternatives."""

from jaxbandit._src.core.pieces import Closest, Pieces

__all__ = ["Closest", "Pieces"]
