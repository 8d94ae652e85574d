"""Random streams, and sums of rewards that are right in the tails."""

from jaxbandit._src.families.history import History
from jaxbandit._src.numerics.streams import Stream

__all__ = ["History", "Stream"]
