"""What a class is known to have: a fast solver, an exact error, a rate, tilts.

Nothing is guessed. A capability is declared for a class, and a subclass keeps it only while it
keeps the behaviour that it rests on. Without it the library is slower, flags its result or refuses.
"""

import dataclasses
import inspect
from collections.abc import Collection
from typing import Any, TypeVar

C = TypeVar("C", bound=type)

#: Overriding these changes which inputs are accepted, or the speed, but no result.
_HARMLESS = {
    *("name", "cpu_chunk_size", "tasks", "ranges", "check", "check_budget", "least_budget"),
    *("is_valid", "min_arms", "deciding_gaps", "contains", "lower", "upper", "_abc_impl"),
    *("check_instance", "check_task_budget"),
}


def defining_class(cls: type, *names: str) -> type:
    """The class itself, or its nearest base, that writes any of these attributes."""
    return next(base for base in cls.__mro__ if vars(base).keys() & names)


def keeps(cls: type, owner: type, behaviour: Collection[str]) -> bool:
    """Whether a class has these attributes as `owner` has. Writing an abstract one is no change."""

    def original(name: str) -> Any:
        found = inspect.getattr_static(owner, name, None)
        if not getattr(found, "__isabstractmethod__", False):
            return found
        versions = (vars(base)[name] for base in reversed(cls.__mro__) if name in vars(base))
        return next((v for v in versions if not getattr(v, "__isabstractmethod__", False)), found)

    return issubclass(cls, owner) and all(
        inspect.getattr_static(cls, name, None) is original(name) for name in behaviour
    )


class Capability:
    """Something that only some families, tasks or algorithms have.

    Args:
        rests_on: the attributes that a subclass must keep.
        all_but: if given, it must also keep every other attribute but these.
    """

    def __init__(
        self, rests_on: Collection[str] = (), *, all_but: Collection[str] | None = None
    ) -> None:
        self._rests_on, self._all_but = rests_on, all_but
        self._declared: dict[type, tuple[Any, set[str]]] = {}
        self._known: dict[type, Any] = {}

    def declare(self, cls: C, value: Any = True, *, despite: Collection[str] = ()) -> C:
        """Vouch for a class, before it is first used. This works as a class decorator too.

        Args:
            cls: the class.
            value: what `of` gives for it.
            despite: further attributes that its subclasses may override.
        """
        behaviour = set(self._rests_on)
        if self._all_but is not None:
            fields = {field.name for field in dataclasses.fields(cls)}
            own = {name for name in dir(cls) if not name.startswith("__")}
            behaviour |= own - fields - _HARMLESS - set(self._all_but)
        self._declared[cls] = value, behaviour - set(despite)
        self._known.clear()
        return cls

    def __contains__(self, cls: type) -> bool:
        """Whether it was declared for this very class."""
        return cls in self._declared

    def of(self, node: object) -> Any:
        """What was declared for this object's class, or None if it does not hold for it."""
        if (cls := type(node)) not in self._known:
            claims = (
                (base, *self._declared[base]) for base in cls.__mro__ if base in self._declared
            )
            kept = (value for owner, value, behaviour in claims if keeps(cls, owner, behaviour))
            self._known[cls] = next(kept, None)
        return self._known[cls]


#: How a task's answer comes from a history, and how it is judged.
_JUDGING = ("estimate_means", "empirical_answer", "is_correct")

#: Of a family: the built-in one whose distributions it has.
law = Capability(["sample_sum"], all_but=())
#: Of a family: the built-in one whose sampler draws its rewards.
sampler = Capability(["natural", "dispersion"])
#: Of a task: the function that solves its games faster than the general method.
solver = Capability(all_but=_JUDGING)
#: Of a task: that its `solver` hands a few games on to a slow method, which can be `postponed`.
fallback = Capability(all_but=_JUDGING)
#: Of a task: the function that answers for many runs at once, from exact empirical means.
exact_answer = Capability(all_but=("pieces", "closest", "is_tied", "is_correct"))
#: Of a task: the built-in one that stands for it in a certificate.
certificate = Capability(all_but=())
#: Of an algorithm: that its pulls are fixed before it sees any reward, up to their rounding.
static = Capability(all_but=("recommend",))
#: Of an algorithm: that it reads a history with all its digits, and alike from any origin.
centred = Capability(all_but=())
#: Of an algorithm: that it is an index rule, whose runs have a faster loop.
index_loop = Capability(all_but=("recommend", "index", "constants", "plan", "vectorised"))
#: Of an algorithm and a task: that `exact_log_error` covers them.
exact_error = Capability(all_but=())
#: Of an algorithm: the function `(task, means, algorithm, mask)` that gives its difficulty.
rate = Capability(all_but=())
#: Of an algorithm: the tilts that cover its cheapest ways to err.
tilts = Capability(all_but=())
#: Of a task: that its pieces are the ways in which its empirical answer errs, on which the rates
#: and the tilts of static allocations rest. Every task has it that keeps the default judging.
errors_are_pieces = Capability(_JUDGING)
