"""One driver for every algorithm, batched over runs and instances."""

from jaxbandit._src.simulation.runs import Runs, simulate

__all__ = ["Runs", "simulate"]
