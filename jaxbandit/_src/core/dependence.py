"""Which inputs of a function can reach which outputs, read from its traced program."""

from collections.abc import Callable
from typing import Any

import jax

Sources = frozenset[Any]


def trace_sources(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """Return `follow(*sources)`, which gives the sources that may reach each output.

    `sources` are shaped like the arguments, with a frozenset for each leaf or whole subtree. The
    answer errs on the safe side: all that enters a loop or a branch reaches all that leaves it, and
    whatever calls the host may have seen everything.
    """
    program, outputs = jax.make_jaxpr(function, return_shape=True)(*arguments)

    def follow(*sources: Any) -> Any:
        given = jax.tree.leaves(jax.tree.broadcast(sources, arguments))
        reached = follow_program(program, given, frozenset().union(*given))
        return jax.tree.unflatten(jax.tree.structure(outputs), reached)

    return follow


def follow_program(program: Any, given: list[Sources], everything: Sources) -> list[Sources]:
    """The sources that may reach each output of a closed jaxpr, `given` those of its inputs."""
    known = dict(zip(map(id, program.jaxpr.invars), given, strict=True))

    def sources_of(variables: Any) -> list[Sources]:
        return [known.get(id(variable), frozenset()) for variable in variables]

    for equation in program.jaxpr.eqns:
        inputs, name = sources_of(equation.invars), equation.primitive.name
        if name == "jit":
            outputs = follow_program(equation.params["jaxpr"], inputs, everything)
        else:
            opaque = equation.effects or "callback" in name
            outputs = [everything if opaque else frozenset().union(*inputs)] * len(equation.outvars)
        known.update(zip(map(id, equation.outvars), outputs, strict=True))
    return sources_of(program.jaxpr.outvars)
