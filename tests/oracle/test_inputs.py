"""Bad instances get a status and spoil nothing; bad arguments raise."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import Status

BERNOULLI = jb.BestArm(jb.Bernoulli())
GOOD = np.array([[0.6, 0.45, 0.3], [0.2, 0.7, 0.4], [0.1, 0.2, 0.9]])
BAD = np.array([[0.5, 0.5, 0.3], [0.5, np.nan, 0.3], [0.4, 1.2, 0.3]])


@pytest.mark.parametrize(
    "make_task",
    [lambda _: BERNOULLI, lambda threshold: jb.Thresholding(jb.Bernoulli(), threshold)],
    ids=["best_arm", "thresholding"],
)
def test_a_tie_a_nan_and_a_mean_out_of_range_spoil_nothing(make_task):
    def objective(means, threshold, counted):
        result = jb.oracle(make_task(threshold), means)
        terms = result.difficulty + 50 * result.weights[:, 0]
        return jnp.sum(jnp.where(counted, terms, 0)), result

    run = jax.jit(jax.grad(objective, (0, 1), has_aux=True))
    (by_means, by_threshold), result = run(np.concatenate([GOOD, BAD]), 0.5, np.ones(6, bool))
    (clean_means, clean_threshold), clean = run(np.concatenate([GOOD, GOOD]), 0.5, np.arange(6) < 3)

    assert result.status[3:].tolist() == [Status.TIED, Status.INVALID_INPUT, Status.INVALID_INPUT]
    assert result.converged.tolist() == [True] * 3 + [False] * 3
    np.testing.assert_array_equal(
        result.difficulty, [*clean.difficulty[:3], np.inf, np.nan, np.nan]
    )
    np.testing.assert_array_equal(result.weights[:3], clean.weights[:3])
    np.testing.assert_array_equal(by_means, clean_means)
    assert np.all(np.isfinite(by_means))
    assert by_threshold == clean_threshold


def test_check_names_the_indices_and_the_cause():
    with pytest.raises(jb.SolveError) as error:
        jb.oracle(BERNOULLI, np.concatenate([GOOD, BAD])).check()
    assert "tied at index 3: the answer is tied" in str(error.value)
    assert "invalid_input at index 4, 5: a number is not finite" in str(error.value)


@pytest.mark.full
@pytest.mark.parametrize(
    ("task", "options"),
    [
        (jb.BestArm(jb.Gaussian([1.0, -1.0, 1.0])), {}),
        (jb.BestArm(jb.Gaussian([1.0, np.inf, 1.0])), {}),
        (jb.Thresholding(jb.Bernoulli(), 1.0), {}),
        (jb.Thresholding(jb.Bernoulli(), 0.5), {"min_weight": jnp.asarray(0.4)}),
        (jb.HalfSpace(jb.Gaussian(), [0.0, 0.0, 0.0], 1.0), {}),
        (jb.HalfSpace(jb.Bernoulli(), [1.0, 1.0, -1.0], 2.0), {}),
        (BERNOULLI, {"mask": [False, True, False]}),
    ],
)
def test_an_impossible_problem_is_invalid(task, options):
    result = jb.oracle(task, GOOD[0], **options)
    assert result.status == Status.INVALID_INPUT
    assert np.isnan(result.difficulty)


def test_underflow_and_overflow_are_flagged(x64_off):
    means = np.array([[1e-25, 0.0], [1e25, 0.0], [1e-15, 0.0], [1.0, 0.0]], np.float32)
    result = jb.oracle(jb.BestArm(jb.Gaussian()), means)
    assert result.status[:2].tolist() == [Status.PRECISION_LIMIT] * 2
    truth = 8 / means[:, 0].astype(float) ** 2
    assert np.all(
        (np.asarray(result.lower, float) <= truth) & (truth <= np.asarray(result.upper, float))
    )
    assert result.converged[3]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jb.oracle(BERNOULLI, 0.5), ValueError, "arms along its last axis"),
        (lambda: jb.oracle(BERNOULLI, [0.5]), ValueError, "at least 2 arms"),
        (lambda: jb.oracle(BERNOULLI, ["a", "b"]), TypeError, "must be numbers"),
        (lambda: jb.oracle(jb.TopM(jb.Poisson(), 3), GOOD), ValueError, "at least 4 arms"),
        (lambda: jb.oracle(BERNOULLI, GOOD, setting="budget"), ValueError, "fixed_confidence"),
        (lambda: jb.oracle(BERNOULLI, GOOD, min_weight=0.4), ValueError, "between 0 and 1 / K"),
        (lambda: jb.oracle(BERNOULLI, GOOD, min_weight=-0.1), ValueError, "between 0 and 1 / K"),
        (lambda: jb.oracle(BERNOULLI, GOOD, mask=[True, True]), ValueError, "mask has shape"),
        (lambda: jb.oracle(BERNOULLI, GOOD, mask=[1, 1, 0]), TypeError, "must be boolean"),
        (lambda: jb.oracle(BERNOULLI, GOOD, solver="newton"), TypeError, "ProjectedGradient"),
        (lambda: jb.oracle(jb.Bernoulli(), GOOD), TypeError, "must be a task"),
        (lambda: jb.oracle(jb.BestArm(jb.Gaussian([1, 2])), GOOD), ValueError, "variance has"),
        (lambda: jb.BestArm(jb.Bernoulli), TypeError, "takes a family"),
        (lambda: jb.TopM(jb.Poisson(), 0), ValueError, "positive integer"),
        (lambda: jb.HalfSpace(jb.Poisson(), 1.0), ValueError, "one entry an arm"),
        (lambda: jb.ProjectedGradient(tolerance=0), ValueError, "positive scalar"),
        (lambda: jb.static_difficulty(BERNOULLI, GOOD, [0.5, 0.5]), ValueError, "one entry an arm"),
    ],
)
def test_wrong_arguments_raise_at_once(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_empty_batch_gives_empty_results():
    assert jb.oracle(BERNOULLI, np.zeros((0, 3))).weights.shape == (0, 3)


def test_importing_loads_no_command_line_library_and_changes_no_configuration():
    script = (
        "import sys, jax, jaxbandit; assert not jax.config.jax_enable_x64; "
        "print(*{'typer', 'rich', 'pandas', 'matplotlib', 'mpmath', 'hypothesis'} & {*sys.modules})"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == ""
