"""Which parameters a traced program shows to reach a jump."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax, nn
from jax.scipy import special, stats

from jaxbandit._src.core.jumps import jumping_leaves


@jax.custom_jvp
def straight_through(x):
    return jnp.round(x)


straight_through.defjvps(lambda tangent, *_: tangent)


def elu(x):
    """A user's, under the name of a continuous one."""
    return jnp.where(x > 0, 1.0, 0.0)


JUMPS = {
    "comparison": lambda a, x: x > a,
    "also smooth": lambda a, x: nn.softmax(a * x) * (x > a),
    "equality": lambda a, x: a * x == jnp.max(a * x),
    "floor": lambda a, x: jnp.floor(a * x),
    "ceil": lambda a, x: jnp.ceil(a * x),
    "round": lambda a, x: jnp.round(a * x, 1),
    "floor division": lambda a, x: x // a,
    "remainder": lambda a, x: x % a,
    "integer": lambda a, x: x[(2 * a).astype(int)],
    "sign": lambda a, x: jnp.sign(x - a),
    "quotient": lambda a, x: (x - a) / jnp.abs(x - a),
    "copysign": lambda a, x: jnp.copysign(1.0, x - a),
    "heaviside": lambda a, x: jnp.heaviside(x - a, 0.5),
    "argmax": lambda a, x: nn.one_hot(jnp.argmax(x + a * x**2), 3),
    "argsort": lambda a, x: x[jnp.argsort(x + a * x**2)],
    "sort by key": lambda a, x: lax.sort_key_val(x + a * x**2, x)[1],
    "top indices": lambda a, x: lax.top_k(x + a * x**2, 2)[1],
    "search": lambda a, x: jnp.searchsorted(x, a),
    "stopped": lambda a, x: a + lax.stop_gradient((x > a) - a),
    "own derivative": lambda a, x: straight_through(a * x),
    "checkpoint": jax.checkpoint(lambda a, x: jnp.floor(a * x)),
    "predicate": lambda a, x: lax.cond(x[0] > a, lambda: x, lambda: -x),
    "in a branch": lambda a, x: lax.cond(x[0] > 0, lambda: a * x, lambda: jnp.floor(a * x)),
    "next turn": lambda a, x: lax.fori_loop(0, 2, lambda _, c: (jnp.floor(c[1]), a * x), (x, x))[0],
    "loop's end": lambda a, x: lax.while_loop(lambda y: y[0] < a, lambda y: y + 1, x),
    "in a root": lambda a, x: lax.custom_root(
        lambda y: y - jnp.floor(a * x), x, lambda f, y: y - f(y), lambda _, y: y
    ),
    "host": lambda a, x: jax.pure_callback(np.floor, x, a * x),
    "borrowed name": lambda a, x: jax.jit(elu)(x - a),
    "first traced in a continuous function": lambda a, x: (
        optax.projections.projection_simplex(x) + jnp.count_nonzero(x > nn.relu(a))
    ),
}
SMOOTH = [nn.relu, nn.elu, nn.selu, nn.gelu, nn.leaky_relu, nn.hard_tanh, nn.softplus, nn.softmax]
SMOOTH += [nn.logsumexp, nn.standardize, jnp.abs, jnp.sort, jnp.median, jnp.std, jnp.nan_to_num]
SMOOTH += [nn.soft_sign, special.log_ndtr, stats.norm.cdf, optax.projections.projection_simplex]
CONTINUOUS = {each.__name__: lambda a, x, each=each: each(a * x) for each in SMOOTH} | {
    "jump in the others": lambda a, x: nn.softmax(a * x, where=x > x.min()),
    "unused": lambda a, x: (x > a, a * x)[1],
    "top values": lambda a, x: lax.top_k(a * x, 2)[0],
    "branch": lambda a, x: lax.cond(x[0] > 0, lambda: a * x, lambda: a * (x > 1)),
    "root": lambda a, x: lax.custom_root(
        lambda y: y - a * x, x, lambda f, y: y - f(y), lambda _, y: y
    ),
    "loop": lambda a, x: lax.fori_loop(0, 3, lambda i, y: nn.softmax(a * y + i), x),
}


@pytest.mark.parametrize("name", [*JUMPS, *CONTINUOUS])
def test_only_the_parameter_that_reaches_a_jump_is_named(name):
    def function(parameters, x):
        return parameters[1] * (JUMPS | CONTINUOUS)[name](parameters[0], x)

    assert jumping_leaves(function, (0.5, 2.0), np.arange(3.0)) == [name in JUMPS, False]
