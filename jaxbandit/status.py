"""How the work on each instance of a batch ended."""

from jaxbandit._src.core.status import SolveError, Status

__all__ = ["SolveError", "Status"]
