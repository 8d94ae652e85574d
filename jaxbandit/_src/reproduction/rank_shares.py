"""The claims of docs/rank-shares.md that need no long search."""

import jax
import numpy as np

from jaxbandit._src.reproduction.claims import Claim, Results
from jaxbandit.algorithms import RankShares
from jaxbandit.bounds import load_certificate, verify_certificate
from jaxbandit.families import Bernoulli
from jaxbandit.simulation import simulate
from jaxbandit.tasks import BestArm

_RUNS = 20_000


def meets_the_lower_bound() -> Results:
    """The shares come from a recursion, and the bounds from a search that knows nothing of it."""
    for size in (3, 4, 5, 10, 30):
        bound = verify_certificate(load_certificate(f"gaussian-best-arm-{size}"))
        quantity = f"1 / (2 x the best rank's share) for K = {size}, against the certified bound"
        ratio = 0.5 / RankShares().shares_for(size)[0]
        yield Claim("The minimax shares", quantity, ratio, "=", bound, 1e-4)
    task, means = BestArm(Bernoulli()), [0.5, 0.42, 0.4, 0.4, 0.35, 0.35]
    runs = simulate(jax.random.key(0), task, means, RankShares(), budget=600, num_runs=_RUNS)
    quantity = "Its error on the six arms of Audibert, Bubeck and Munos, from 20,000 runs"
    yield Claim("Algorithms compared", quantity, 1 - np.mean(runs.correct), "=", 0.130, 0.01)
