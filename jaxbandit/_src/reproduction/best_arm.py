"""The paper's claims on the best of many Gaussian arms: H_Delta and Theorem 8."""

import math

import numpy as np

from jaxbandit._src.reproduction.claims import Claim, Figure, Results
from jaxbandit.algorithms import SuccessiveRejects
from jaxbandit.allocation import h_delta, oracle
from jaxbandit.bounds import constructions, load_certificate, verify_certificate
from jaxbandit.families import Gaussian
from jaxbandit.plots import plot_bounds, plot_hard_instance
from jaxbandit.rates import gaussian_worst_ratio
from jaxbandit.tasks import BestArm

_MOST_ARMS = 145
_SIZES = (2, 3, 5, 10, 30, 100, _MOST_ARMS)


def gaussian_best_arm() -> Results:
    """All instances are padded to one shape, so that the oracle is compiled once."""
    random = np.random.default_rng(8)
    shape = (_MOST_ARMS - 1, _MOST_ARMS)
    mask = np.arange(_MOST_ARMS) < np.arange(2, _MOST_ARMS + 1)[:, None]
    exact, proxy = _difficulties(random.normal(size=shape), mask)
    quantity = "H / H_Delta over 144 random instances of 2 to 145 arms"
    yield Claim("Section 2", f"The least {quantity}", np.min(exact / proxy), ">=", 1)
    yield Claim("Section 2", f"The largest {quantity}", np.max(exact / proxy), "<=", 2, 1e-12)

    bounds, steps = {}, []
    for size in _SIZES:
        _, means, alternatives = constructions.linear_gaps(size)
        padding = ((0, _MOST_ARMS - size), (0, _MOST_ARMS - size))
        mask = np.broadcast_to(np.arange(_MOST_ARMS) < size, shape)
        exact, proxy = _difficulties(np.pad(alternatives, padding, "edge"), mask)
        moves = np.sum((alternatives - means) ** 2, axis=1) / 2
        bounds[size] = np.sum(1 / (exact[: size - 1] * moves))
        steps.append(np.max(proxy[: size - 1] * moves / np.arange(2, size + 1)))
        quantity = f"Corollary 4 on the construction, K = {size}, against (3/80) log K"
        yield Claim("Theorem 8", quantity, bounds[size], ">=", 3 / 80 * math.log(size))
    quantity = "The same at K = 145: enough arms leave no complexity"
    yield Claim("Theorem 8", quantity, bounds[_MOST_ARMS], ">", 1)

    source = "Theorem 8, proof"
    quantity = "The largest H_Delta(lambda_j) KL(mu_j, lambda_jj) / j on those constructions"
    yield Claim(source, quantity, np.max(steps), "<=", 8)
    arms = np.arange(2, 10**6 + 1)
    integral = np.log((arms + 1) / 2)
    quantity = "The least (1/2 + ... + 1/K) / (log(K + 1) - log 2) for K up to 1e6"
    yield Claim(source, quantity, np.min(np.cumsum(1 / arms) / integral), ">=", 1)
    factors, quantity = integral / 8 / np.log(arms), "(log(K + 1) - log 2) / (8 log K)"
    slip = "The last step needs K >= 3. At K = 2 the sum before it, 1/16, gives the theorem."
    yield Claim(source, f"{quantity} at K = 2", factors[0], ">=", 3 / 40, slip=slip)
    yield Claim(
        source, f"The least {quantity} for K from 3 to 1e6", factors[1:].min(), ">=", 3 / 40
    )

    small, large = (gaussian_worst_ratio(SuccessiveRejects(), size) for size in (100, 100**2))
    quantity = "The worst ratio of Successive Rejects at K = 100^2 over that at 100: of order log K"
    yield Claim("Section 4.1", quantity, large / small, "=", 2, 0.05)
    certificates = {
        size: load_certificate(f"gaussian-best-arm-{size}") for size in (3, 4, 5, 10, 30)
    }
    proved = {size: verify_certificate(each) for size, each in certificates.items()}
    for size in (3, 4, 5):
        quantity = f"The bound that a stored certificate proves for K = {size}: no complexity"
        yield Claim("Conclusion, conjecture", quantity, proved[size], ">", 1)
    yield Figure(
        "gaussian-bounds",
        "Theorem 8 beside a later bound, and those that the stored certificates prove.",
        lambda ax: plot_bounds(proved, ax=ax),
    )
    yield Figure(
        "hard-instance",
        "The instance and the alternatives that prove the paper's conjecture for three arms.",
        lambda ax: plot_hard_instance(certificates[3], ax=ax),
    )


def _difficulties(means: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    exact = oracle(BestArm(Gaussian()), means, mask=mask).check().difficulty
    return np.asarray(exact), np.asarray(h_delta(means, mask=mask))
