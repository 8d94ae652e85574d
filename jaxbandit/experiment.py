"""Running any algorithm on real rewards."""

from jaxbandit._src.experiment.live import Experiment, start

__all__ = ["Experiment", "start"]
