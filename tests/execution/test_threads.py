"""Programs run entry by entry, against the same programs run by JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbandit._src.execution.registers import registers
from jaxbandit._src.execution.threads import Threads, entry_by_entry

ROWS = np.float32([[0.5, -2.0, 3.25, 0.0], [7.0, 7.0, -0.75, 1e-9], [-1.5, 2.0, 40.0, 9.0]])
TABLE = np.float32([3, 1, 4, 1, 5])


def by_threads(function, rows, *, fuse_products=True):
    def run(rows, zero):
        program = jax.make_jaxpr(function)(rows[0])
        threads = Threads(zero, fuse_products=fuse_products)
        (result,) = threads.run(program, [registers(rows.shape[1:], lambda at: rows[:, at[0]])])
        columns = jnp.stack([threads.column(entry) for entry in result.flat], -1)
        return columns.reshape(len(rows), *result.shape)

    return jax.jit(run)(rows, np.zeros(len(rows), np.int32))


PROGRAMS = {
    "moves": lambda x: jnp.concatenate([x.reshape(2, 2).T[1], x[1::2], jnp.split(x, 2)[0]]),
    "folds": lambda x: jnp.stack([(x[:, None] * x).sum(0).max(), x.min(), 1.0 * (x > 0).all()]),
    "places": lambda x: jnp.argmax(x) + 10 * jnp.argmax(x > 1) + jnp.arange(4),
    "tables": lambda x: jnp.take(TABLE, x.astype(int)) + jnp.take(x, x.astype(int), mode="clip"),
    "roots": lambda x: jnp.stack([jnp.sqrt(x), jnp.log1p(x), x**-2, x**0, x**3.0, x**0.3]),
    "whole numbers": lambda x: jnp.floor(x) + 100 * jnp.ceil(x) * jnp.isfinite(1 / x),
    "branches": lambda x: lax.switch(x[0].astype(int), [jnp.negative, jnp.square, jnp.abs], x),
    "a shared loop": lambda x: lax.fori_loop(0, 3, lambda i, y: y * x + i, x),
    "a loop of its own": lambda x: lax.while_loop(lambda y: y[2] < 50, lambda y: 2 * abs(y), x),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gives_what_jax_gives(name):
    expected = jax.jit(jax.vmap(PROGRAMS[name]))(ROWS)
    np.testing.assert_allclose(by_threads(PROGRAMS[name], ROWS), expected, rtol=4e-6)


def test_a_product_can_be_kept_from_fusing_with_a_sum():
    """At the threshold 0.3 that decides whether 3 successes in 10 are a tie."""
    rows = np.float32([[3, 10, 0.3], [6, 20, 0.3]])
    found = by_threads(lambda x: x[0] - x[1] * x[2], rows, fuse_products=False)
    np.testing.assert_array_equal(found, rows[:, 0] - rows[:, 1] * rows[:, 2])
    assert np.all(rows[:, 0] - np.float64(rows[:, 1]) * rows[:, 2] != found)


def test_what_it_cannot_do_is_named():
    with pytest.raises(NotImplementedError, match="`sort`"):
        by_threads(jnp.sort, ROWS)
    with pytest.raises(NotImplementedError, match="table of over 32"):
        by_threads(lambda x: jnp.take(np.arange(33), x[0].astype(int)), ROWS)


def test_exact_powers_stay_exact():
    rows = np.float32([[81, 0.25], [0.3, 1], [41, -1], [1000, 2], [49, 1.5], [7, 0]])
    exact = np.float32([3, 0.3, 1 / 41, 1e6, 343, 1])
    np.testing.assert_array_equal(by_threads(lambda x: x[0] ** x[1], rows), exact)


def test_rows_by_xla_keep_its_own_operations_and_may_close_over_a_tracer():
    def roots(offset):
        def add(own, shared):
            return jnp.sqrt(own) + shared * offset

        return entry_by_entry(add, squares, jnp.ones(()), jnp.int32(0))

    squares = np.arange(200.0).reshape(2, 100) ** 2
    np.testing.assert_array_equal(roots(0.0), np.sqrt(squares))
    np.testing.assert_array_equal(jax.jit(roots)(1.0), np.sqrt(squares) + 1)
