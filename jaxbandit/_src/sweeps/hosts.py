"""Keeping the processes of a `jax.distributed` sweep in step.

They exchange no arrays, only how each stage ended. That goes through the coordinator's key-value
store, since a collective operation would time out while a slower host finishes its share.
"""

import contextlib
import itertools
from collections.abc import Iterator

import jax

from jaxbandit._src.sweeps.folder import SweepError

# The wait ends anyway when a process dies: the coordinator then stops all the others.
_PATIENCE_MS = 365 * 24 * 3600 * 1000
_stages = itertools.count()


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A stage that all processes leave together. If it fails in one, it raises in all."""
    if jax.process_count() == 1:
        yield
        return
    try:
        yield
    except Exception as error:
        _exchange(f"failed: {error}")
        raise
    for process, outcome in enumerate(_exchange("done")):
        if outcome != "done":
            raise SweepError(f"process {process} of the sweep {outcome}")


def _exchange(outcome: str) -> list[str]:
    from jax._src.distributed import global_state  # JAX has no public name for its client.

    client, stage = global_state.client, f"jaxbandit/sweep/{next(_stages)}"
    assert client is not None
    client.key_value_set(f"{stage}/{jax.process_index()}", outcome)
    return [
        client.blocking_key_value_get(f"{stage}/{process}", _PATIENCE_MS)
        for process in range(jax.process_count())
    ]
