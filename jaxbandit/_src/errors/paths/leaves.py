"""Differentiating in some of a pytree's leaves."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxbandit._src.numerics.elementary import without_derivative


class Leaves(NamedTuple):
    """A pytree, and which of its leaves are chosen."""

    tree: Any
    chosen: tuple[bool, ...]

    @classmethod
    def floats(cls, tree: Any) -> "Leaves":
        """Those that can have derivatives."""
        kinds = map(jnp.result_type, jax.tree.leaves(tree))
        return cls(tree, tuple(jnp.issubdtype(kind, jnp.floating) for kind in kinds))

    @classmethod
    def moving(cls, tree: Any, tangents: Any) -> "Leaves":
        """Those that have a tangent, in a `custom_jvp` rule with symbolic zeros."""
        pairs = zip(cls.floats(tree).chosen, jax.tree.leaves(tangents), strict=True)
        return cls(tree, tuple(real and not isinstance(dot, SymbolicZero) for real, dot in pairs))

    @property
    def values(self) -> list[Array]:
        """The chosen leaves."""
        return self.of(self.tree)

    def of(self, other: Any) -> list[Array]:
        """The same leaves of another tree."""
        pairs = zip(jax.tree.leaves(other), self.chosen, strict=True)
        return [leaf for leaf, chosen in pairs if chosen]

    def replaced(self, values: list[Array]) -> Any:
        """The tree with these in the place of the chosen leaves."""
        leaves, rest = jax.tree.leaves(self.tree), iter(values)
        pairs = zip(leaves, self.chosen, strict=True)
        leaves = [next(rest) if chosen else leaf for leaf, chosen in pairs]
        return jax.tree.unflatten(jax.tree.structure(self.tree), leaves)

    def gradient(self, function: Callable[[Any], Array]) -> list[Array]:
        """That of a function of the tree."""
        return jax.grad(lambda values: function(self.replaced(values)))(self.values)

    def along(self, gradient: list[Array], primals: Any, tangents: Any, like: Array) -> Array:
        """The tangent of `like`, whose axes lead the gradient's. Its own derivatives are NaN."""
        pairs = zip(without_derivative(gradient, self.of(primals)), self.of(tangents), strict=True)
        parts = (jnp.sum((a * b).reshape(*like.shape, -1), axis=-1) for a, b in pairs)
        return sum((part.astype(like.dtype) for part in parts), jnp.zeros_like(like))
