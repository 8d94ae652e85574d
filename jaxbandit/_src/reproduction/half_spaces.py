"""The paper's claims on Gaussian half-spaces: Lemmas 15 to 18 and Theorem 7."""

import math

import numpy as np

from jaxbandit._src.reproduction.claims import Claim, Results
from jaxbandit.allocation import oracle
from jaxbandit.bounds import constructions, load_certificate, verify_certificate
from jaxbandit.families import Gaussian
from jaxbandit.tasks import BestArm, HalfSpace, Positivity, Task, Thresholding

_DEVIATIONS = np.array([1.0, 2.0, 3.0])
#: (1, -2, 0.5), scaled as the paper asks: its product with the deviations has the 1-norm 1.
_NORMAL = np.array([1.0, -2.0, 0.5]) / 6.5


def half_spaces() -> Results:
    """Three arms of deviations (1, 2, 3), and a hyperplane through the origin."""
    family = Gaussian(_DEVIATIONS**2)
    task, means = HalfSpace(family, _NORMAL), np.array([-0.1, 0.2, 0.1])
    margin, rate = means @ _NORMAL, 1 / oracle(task, means).check().difficulty
    quantity = (
        "1 / H for deviations (1, 2, 3), a normal u along (1, -2, 0.5) and the means "
        "(-0.1, 0.2, 0.1), against (u . means)^2 / 2"
    )
    yield Claim("Lemma 15", quantity, rate, "=", margin**2 / 2, 1e-14)
    quantity = "The game's value, the alternative 1e7 times as far from the plane as the instance"
    across = constructions.across_hyperplane(_NORMAL, variance=_DEVIATIONS**2, depth=1e7)
    yield Claim("Lemma 16", quantity, _game_value(*across), "=", 1, 1e-6)

    printed = means - margin * _DEVIATIONS
    point = means - margin * _DEVIATIONS * np.sign(_NORMAL)
    quantity = "u . lambda at the proof's point, which must lie on the hyperplane"
    slip = "The point lacks the signs of u: arm k must move along sign(u_k) times its deviation."
    yield Claim("Lemma 17, proof", quantity, printed @ _NORMAL, "=", 0, 1e-14, slip)
    yield Claim("Lemma 17, mended", "The same with the signs", point @ _NORMAL, "=", 0, 1e-14)
    quantity = "Twice the largest divergence of an arm to that point, against (u . means)^2"
    yield Claim("Lemma 17", quantity, 2 * np.max(family.kl(point, means)), "=", margin**2, 1e-14)
    quantity = "That point's distance from the centre over the instance's, against sqrt(K) + 1"
    growth = np.linalg.norm(point / _DEVIATIONS) / np.linalg.norm(means / _DEVIATIONS)
    yield Claim("Lemma 17", quantity, growth, "<=", math.sqrt(3) + 1)

    epsilon = delta = 0.1
    depth = 2 * (1 + delta) * (1 + epsilon) / (delta * epsilon)
    inside = constructions.across_boundary(task, np.zeros(3), _NORMAL, depth=depth)
    quantity = (
        "An upper bound on the game's value, with the instance at the radius r'', the other at "
        "r' and epsilon = delta = 0.1, against (1 + epsilon)(1 + delta)^2"
    )
    yield Claim("Lemma 18", quantity, _game_value(*inside), "<=", (1 + epsilon) * (1 + delta) ** 2)
    total = np.sum((np.abs(_NORMAL) * _DEVIATIONS + epsilon) / (1 + epsilon))
    slip = "The perturbed weights sum to 1 only if they are divided by 1 + K epsilon."
    yield Claim("Lemma 18, proof", "The sum of the perturbed weights", total, "=", 1, 1e-14, slip)

    for name, other, corner, normal in (
        ("best arm", BestArm(family), [0, 0, -1e5], [1, -1, 0]),
        ("thresholding", Thresholding(family, 0.0), [0, 1e5, -1e5], [1, 0, 0]),
        ("positivity", Positivity(family, 0.0), [0, 1e5, 1e5], [1, 0, 0]),
    ):
        flat = constructions.across_boundary(other, corner, normal, depth=1e7)
        quantity = f"Theorem 3's bound for {name}, near a flat part of the boundary"
        yield Claim("Theorem 7", quantity, 1 / _game_value(*flat), ">=", 1, 1e-6)
    proved = verify_certificate(load_certificate("gaussian-half-space-3"))
    yield Claim("Lemma 16", "The bound that a stored certificate proves", proved, ">=", 1, 1e-5)


def _game_value(task: Task, means: np.ndarray, alternatives: np.ndarray) -> float:
    """Theorem 3's game against one alternative: all the weight goes to the arm that moves most."""
    difficulty = oracle(task, alternatives[0]).check().upper
    return float(difficulty * np.max(task.family.kl(means, alternatives[0])))
