"""A held value is stored, so that all its uses see one rounding of it."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit._src.runtime.hints import computed_once


def test_a_value_is_held_under_vmap_where_each_lane_has_its_own_word():
    held = jax.jit(jax.vmap(jax.vmap(lambda x, word: computed_once(3 * x + 1, word))))
    given = jnp.arange(6.0).reshape(2, 3), jnp.arange(6, dtype=jnp.uint32).reshape(2, 3)
    np.testing.assert_array_equal(held(*given), [[1, 4, 7], [10, 13, 16]])
    compiled = held.lower(*given).compile().as_text()
    assert "conditional(" in compiled or jax.default_backend() != "cpu"
