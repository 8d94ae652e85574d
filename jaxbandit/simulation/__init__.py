"""One driver for every algorithm, batched over runs and instances."""

from jaxbandit.simulation.driver import Runs, simulate

__all__ = ["Runs", "simulate"]
