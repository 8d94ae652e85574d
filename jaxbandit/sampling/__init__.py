"""Random streams, and sums of rewards that are right in the tails."""

from jaxbandit.sampling.history import History
from jaxbandit.sampling.streams import Stream

__all__ = ["History", "Stream"]
