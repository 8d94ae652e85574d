"""Running any algorithm on real rewards."""

from jaxbandit._src.experiment.live import Experiment, load_experiment, start

__all__ = ["Experiment", "load_experiment", "start"]
