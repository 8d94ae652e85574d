"""Work that does not fit in memory: in chunks, over devices and hosts, and resumable."""

from jaxbandit.sweeps.driver import sweep
from jaxbandit.sweeps.folder import SweepError
from jaxbandit.sweeps.jobs import BoundJob, OracleJob, SearchJob, SimulationJob
from jaxbandit.sweeps.results import SweepResults, load_sweep
from jaxbandit.sweeps.sources import RandomMeans, UniformMeans

__all__ = [
    "BoundJob",
    "OracleJob",
    "RandomMeans",
    "SearchJob",
    "SimulationJob",
    "SweepError",
    "SweepResults",
    "UniformMeans",
    "load_sweep",
    "sweep",
]
