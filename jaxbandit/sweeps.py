"""Work that does not fit in memory: in chunks, over devices and hosts, and resumable."""

from jaxbandit._src.sweeps.driver import sweep
from jaxbandit._src.sweeps.finished_rows import SweepResults, load_sweep
from jaxbandit._src.sweeps.folder import SweepError
from jaxbandit._src.sweeps.jobs import BoundJob, OracleJob, SearchJob, SimulationJob
from jaxbandit._src.sweeps.sources import RandomMeans, UniformMeans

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
