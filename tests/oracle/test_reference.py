"""The oracle against 424 problems solved at 80 digits, and against itself on awkward ones."""

import jax
import numpy as np
import pytest

import jaxbandit as jb
from tests.helpers import reference
from tests.oracle.cases import batches, random_batch, solve_all

CASES = reference("oracle")["cases"]
pytestmark = pytest.mark.usefixtures("either_path")
FAMILY_NAMES = ("gaussian", "bernoulli", "poisson", "exponential")
TASK_NAMES = ("best_arm", "top_m", "thresholding", "positivity", "half_space")


def subset(task_name, seed, count):
    """The cases of a few of a task's compilations."""
    groups = [group for key, group in batches(CASES).items() if key[1] == task_name]
    groups = sorted(groups, key=len, reverse=True)[:8]
    chosen = np.random.default_rng(seed).choice(len(groups), count, replace=False)
    return [case for index in chosen for case in groups[index]]


def selections(seed, counts):
    """A seeded subset for the default run, and every case for --full."""
    chosen = []
    for name, count in zip(TASK_NAMES, counts, strict=True):
        cases = [case for case in CASES if case["task"]["name"] == name]
        chosen.append(pytest.param(subset(name, seed, count), id=f"{name}-subset"))
        chosen.append(pytest.param(cases, id=f"{name}-all", marks=pytest.mark.full))
    return chosen


def solved(cases, dtype, **options):
    """Each case with its result. `pytest -s` shows the figures that the manual quotes."""
    pairs = list(solve_all(cases, dtype, **options))
    errors = [abs(float(r.difficulty) / case["difficulty"] - 1) for case, r in pairs if r.converged]
    print(f"{len(errors)} of {len(pairs)} converged, worst error {max(errors, default=0):.1e}")
    return pairs


def assert_sound(case, result, tolerance):
    assert float(result.lower) <= case["difficulty"] <= float(result.upper), case["id"]
    if result.converged:
        assert float(result.difficulty) == pytest.approx(case["difficulty"], rel=tolerance, abs=0)


@pytest.mark.parametrize("cases", selections(0, (4, 1, 2, 2, 2)))
def test_float64_is_within_1e_8_with_the_weights(cases):
    for case, result in solved(cases, np.float64):
        assert_sound(case, result, 1e-8)
        if "nonconvex" in case["tags"]:
            assert result.status == jb.Status.NOT_CERTIFIED
            continue
        assert result.converged, case["id"]
        if case["weights_unique"]:
            np.testing.assert_allclose(result.weights, case["weights"], rtol=1e-7, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("cases", selections(1, (2, 1, 1, 1, 1)))
def test_float32_is_within_1e_4(cases, x64_off):
    for case, result in solved(cases, np.float32):
        assert_sound(case, result, 1e-4)
        assert result.converged or "nonconvex" in case["tags"], case["id"]


@pytest.mark.slow
@pytest.mark.parametrize("cases", selections(2, (2, 1, 1, 1, 1)))
def test_projected_gradient_converges_or_says_so(cases):
    for case, result in solved(cases, np.float64, solver=jb.ProjectedGradient()):
        assert_sound(case, result, 1e-6)
        if case["task"]["name"] in ("best_arm", "thresholding"):
            assert result.converged, case["id"]


@pytest.mark.slow
def test_a_nonconvex_case_is_bracketed_and_not_certified():
    cases = [case for case in CASES if "nonconvex" in case["tags"]]
    for case, result in solved(cases, np.float64):
        assert result.status == jb.Status.NOT_CERTIFIED
        assert 0 < result.lower <= case["difficulty"] <= result.upper < np.inf


def awkward_combinations():
    quick = ("bernoulli", "best_arm", "fixed_budget")
    for family in FAMILY_NAMES:
        for task in TASK_NAMES:
            for setting in ("fixed_budget", "fixed_confidence"):
                marks = () if (family, task, setting) == quick else pytest.mark.full
                yield pytest.param(family, task, setting, marks=marks)


@pytest.mark.slow
@pytest.mark.parametrize(("family_name", "task_name", "setting"), list(awkward_combinations()))
def test_float32_brackets_hold_the_float64_value(family_name, task_name, setting):
    task, means, mask = random_batch(0, family_name, task_name, 500)
    double, single = (
        jax.tree.map(np.asarray, jb.oracle(task, means.astype(dtype), setting=setting, mask=mask))
        for dtype in (np.float64, np.float32)
    )
    assert single.weights.dtype == np.float32
    posed = ~np.isin(double.status, [jb.Status.TIED, jb.Status.NOT_CERTIFIED])
    assert double.converged[posed].mean() > 0.99
    assert single.converged[posed].mean() > 0.97
    solved = double.converged
    assert np.all(single.lower[solved] <= double.upper[solved])
    assert np.all(single.upper[solved] >= double.lower[solved])
