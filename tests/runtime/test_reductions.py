"""A NaN marks a failure, so no reduction that decides a result may pass over it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._src.runtime.programs import as_written, called, evaluate
from jaxbandit._src.runtime.reductions import arm_max, arm_min, max_or_nan, min_or_nan
from jaxbandit.tasks import Closest, Pieces


@pytest.mark.parametrize(("ours", "numpys"), [(min_or_nan, np.min), (max_or_nan, np.max)])
def test_a_nan_survives_a_large_reduction(ours, numpys):
    values = np.random.default_rng(0).normal(size=(100_000, 4)).astype(np.float32)
    values[::7, 1], values[::5, 2], values[::3, 3] = np.nan, np.inf, -np.inf
    np.testing.assert_array_equal(jax.jit(jax.vmap(ours))(values), numpys(values, axis=1))


@pytest.mark.parametrize(("ours", "jaxs"), [(min_or_nan, jnp.min), (max_or_nan, jnp.max)])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_derivatives_are_jaxs_with_ties_too(ours, jaxs, axis):
    values = np.random.default_rng(0).integers(1, 4, (5, 4)).astype(float)
    found, expected = (
        jax.hessian(lambda x, f=f: jnp.sum(f(x**2, axis) ** 2)) for f in (ours, jaxs)
    )
    np.testing.assert_allclose(jax.jit(found)(values), jax.jit(expected)(values), rtol=1e-14)


@pytest.mark.parametrize(("ours", "jaxs"), [(arm_min, jnp.min), (arm_max, jnp.max)])
@pytest.mark.parametrize(("axis", "keepdims"), [(0, True), (1, False), (-1, True)])
def test_many_arms_have_jaxs_extremes_and_derivatives(ours, jaxs, axis, keepdims):
    rng = np.random.default_rng(0)
    values, among = rng.integers(1, 9, (40, 35)).astype(float), rng.random((40, 35)) < 0.7
    changes, initial = rng.random((40, 35)), np.inf if ours is arm_min else -np.inf
    found = jax.jvp(lambda x: ours(x, among, axis, keepdims=keepdims), [values], [changes])
    expected = jax.jvp(
        lambda x: jaxs(x, axis, keepdims=keepdims, where=among, initial=initial),
        [values],
        [changes],
    )
    np.testing.assert_allclose(found, expected, rtol=1e-14, strict=True)


@pytest.mark.parametrize(
    ("ours", "place"),
    [
        (min_or_nan, 7),
        (max_or_nan, 6),
        (lambda values: arm_min(values, True), 7),
        (lambda values: arm_max(values, True), 6),
    ],
    ids=["min_or_nan", "max_or_nan", "arm_min", "arm_max"],
)
def test_the_derivative_holds_where_no_entry_equals_the_extreme(ours, place):
    """So it is when XLA computes the entries twice, as it does with AVX-512."""

    def step(equation, operands):
        if (program := called(equation)) is not None:
            return evaluate(program, operands, step)
        if equation.primitive.name == "eq" and operands[0].dtype.kind == "f":
            operands = [jnp.nextafter(operands[0], 0), operands[1]]
        return as_written(equation, operands)

    values = jnp.roll(jnp.arange(1.0, 41.0), 7)
    (found,) = evaluate(jax.make_jaxpr(jax.grad(ours))(values), [values], step)
    np.testing.assert_array_equal(found, np.eye(40)[place])


@pytest.mark.parametrize(("ours", "place"), [(arm_min, 0), (arm_max, 39)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_nan_that_is_passed_over_takes_no_slope(ours, place, axis):
    values, slopes = np.tile(np.arange(40.0), (2000, 1)), np.tile(np.eye(40)[place], (2000, 1))
    values[:, 5] = np.nan
    gradient = jax.jit(jax.grad(lambda x: ours(x, True, axis).sum()))
    with jax.numpy_rank_promotion("raise"):
        found = gradient(np.moveaxis(values, 1, axis))
    np.testing.assert_array_equal(found, np.moveaxis(slopes, 1, axis))


def test_a_piece_that_fails_is_not_left_out_of_a_large_batch():
    class Signs(jb.Task):
        def answer(self, means, mask):
            return means > 0

        def is_tied(self, means, mask):
            return jnp.any(mask & (means == 0))

        def pieces(self, means, mask):
            return Pieces(jnp.arange(means.size)[:, None], mask)

        def closest(self, means, mask, arms, weights, setting):
            prices = jnp.where(means < 1, jnp.nan, means**2 / 2)
            return Closest(0 * means[arms], prices[arms])

    means = np.tile(np.float32([[2, 3, 4, 5], [0.5, 3, 4, 5]]), (50_000, 1))
    found = jb.static_difficulty(Signs(jb.Gaussian()), means, np.full(4, 0.25))
    np.testing.assert_allclose(found, np.tile([2, np.nan], 50_000), rtol=1e-6)
