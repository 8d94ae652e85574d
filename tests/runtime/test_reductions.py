"""A NaN marks a failure, so no reduction that decides a result may pass over it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._src.runtime.reductions import max_or_nan, min_or_nan
from jaxbandit.tasks import Closest, Pieces


@pytest.mark.parametrize(("ours", "numpys"), [(min_or_nan, np.min), (max_or_nan, np.max)])
def test_a_nan_survives_a_large_reduction(ours, numpys):
    values = np.random.default_rng(0).normal(size=(100_000, 4)).astype(np.float32)
    values[::7, 1], values[::5, 2], values[::3, 3] = np.nan, np.inf, -np.inf
    np.testing.assert_array_equal(jax.jit(jax.vmap(ours))(values), numpys(values, axis=1))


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
