"""Work on long arrays is a loop, whose results are those of the unrolled code and of XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxbandit as jb
from jaxbandit._src.kernels import rolling
from tests.kernels.comparison import assert_same, by_xla, check, drawn, kernel_of


def tangled(rows, limit):
    """Loops of two sizes feed each other, within and outside a loop and a branch."""
    fixed = jnp.exp(rows) * 3 - 1

    def step(state):
        count, values = state
        wide = jnp.log1p(jnp.abs(values[:, None] * fixed)) + fixed
        narrow = jnp.tanh(wide.sum(axis=1)) * values + count
        return count + 1, lax.cond(narrow[0] > 1, jnp.log, lambda x: x, jnp.abs(narrow) + 1)

    last = lax.while_loop(lambda state: state[0] < limit, step, (0.0, rows[:, 0]))[1]
    return last, fixed.reshape(-1) > 0


def test_rolled_code_is_shorter_and_has_the_same_bits(monkeypatch):
    draw = np.random.default_rng(0)
    given = draw.normal(size=(37, 5, 3)), draw.integers(0, 4, 37).astype(float)
    found, sizes = [], []
    for fewest in (2, 1000):
        monkeypatch.setattr(rolling, "_FEWEST_ROLLED", fewest)
        kernel = kernel_of(lambda *item: tangled(*item), *given, fuse_products=True)
        sizes.append(int(jb.last_path().reason.split()[-2].replace(",", "")))
        found.append(jax.vmap(kernel)(*given))
    assert_same(*found)
    assert_same(found[0], by_xla(tangled, *given), ulps=1000)
    assert sizes[0] < sizes[1] / 2


@pytest.mark.parametrize("reverse", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_long_scan_makes_its_rows_in_a_loop(reverse):
    def running(rows, shared):
        def add(total, row):
            total = jnp.where(row[0] > total, total + row[1], total * 3 - row[0])
            return total, (row + total, total > 0, shared)

        return lax.scan(add, shared, rows, reverse=reverse)

    check(running, drawn(0, "int32", 100, 2), drawn(1, "int32"), alone=3)


def test_a_large_matrix_product_is_a_loop():
    check(jnp.matmul, drawn(0, "int32", 2, 20, 13), drawn(1, "int32", 2, 13, 9), alone=2)
    assert int(jb.last_path().reason.split()[-2].replace(",", "")) < 2 * 20 * 13 * 9
