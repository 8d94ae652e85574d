"""The second-order solver of any game, against linear programming."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog

from jaxbandit import maxmin
from jaxbandit.tasks import Pieces

SIZE = 4


class MatrixGame(maxmin.Game):
    payoffs: jax.Array

    def prices(self, weights):
        return self.payoffs, None


def solve(payoffs):
    arms, real = jnp.broadcast_to(jnp.arange(SIZE), payoffs.shape), jnp.ones(SIZE, bool)
    game = MatrixGame(Pieces(arms, real), real, None, payoffs=payoffs)
    return maxmin.solve_to_second_order(game, payoffs.dtype)


@pytest.mark.slow
def test_an_arm_that_the_warm_up_crushed_comes_back():
    # That happens in about one of a thousand games.
    spreads = np.repeat([1, 3], 4000)[:, None, None]
    payoffs = np.exp(spreads * np.random.default_rng(0).normal(size=(8000, SIZE, SIZE)))
    found = jax.device_get(jax.jit(jax.vmap(solve))(payoffs))
    np.testing.assert_allclose(found.lower, found.upper, rtol=1e-9)
    for hard in np.argsort(found.steps)[-20:]:
        least_total = linprog(np.ones(SIZE), -payoffs[hard], -np.ones(SIZE)).fun
        assert found.value[hard] == pytest.approx(1 / least_total, rel=1e-7)
