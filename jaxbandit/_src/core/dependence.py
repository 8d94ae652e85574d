"""Which inputs of a function can reach which outputs, read from its traced program."""

import functools
from collections.abc import Callable
from typing import Any

import jax

Sources = frozenset[Any]
#: From an equation and the sources of its inputs, those of its outputs.
Step = Callable[[Any, list[Sources]], list[Sources]]


def trace_sources(function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
    """Return `follow(*sources)`, which gives the sources that may reach each output.

    `sources` are shaped like the arguments, with a frozenset for each leaf or whole subtree. The
    answer errs on the safe side: all that enters a loop or a branch reaches all that leaves it, and
    whatever calls the host may have seen everything.
    """
    program, outputs = jax.make_jaxpr(function, return_shape=True)(*arguments)

    def follow(*sources: Any) -> Any:
        given = jax.tree.leaves(jax.tree.broadcast(sources, arguments))
        step = functools.partial(_spread, frozenset().union(*given))
        return jax.tree.unflatten(jax.tree.structure(outputs), follow_program(program, given, step))

    return follow


def follow_program(program: Any, given: list[Sources], step: Step) -> list[Sources]:
    """The sources that may reach each output of a jaxpr, `given` those of its inputs."""
    program = getattr(program, "jaxpr", program)
    known = dict(zip(map(id, program.invars), given, strict=True))

    def sources_of(variables: Any) -> list[Sources]:
        return [known.get(id(variable), frozenset()) for variable in variables]

    for equation in program.eqns:
        outputs = step(equation, sources_of(equation.invars))
        known.update(zip(map(id, equation.outvars), outputs, strict=True))
    return sources_of(program.outvars)


def _spread(everything: Sources, equation: Any, inputs: list[Sources]) -> list[Sources]:
    name = equation.primitive.name
    if name == "jit":
        step = functools.partial(_spread, everything)
        return follow_program(equation.params["jaxpr"], inputs, step)
    opaque = equation.effects or "callback" in name
    return [everything if opaque else frozenset().union(*inputs)] * len(equation.outvars)
