"""The cheapest way for Successive Rejects with recall to err, on arms of one dispersion."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.algorithms.recall import Events, all_events
from jaxbandit._src.errors.rates.overtaking import Ranked, separation

#: K (K - 1) events are costed, on K arms each.
MAX_RECALL_ARMS = 256
# Events are costed together up to this many entries, which bounds the memory.
_ENTRIES_AT_ONCE = 2**16


def check_recall(num_arms: int, own_dispersions: bool) -> None:
    """Raise unless `recall_rate` covers these arms."""
    if own_dispersions or num_arms > MAX_RECALL_ARMS:
        raise ValueError(
            f"with recall, the rate of SuccessiveRejects is limited to {MAX_RECALL_ARMS} arms with "
            "one variance for all; use find_error_path or estimate_error"
        )


def recall_rate(arms: Ranked, shares: Array) -> Array:
    """The least cost of an event, for the shares `(K - 1,)` of the phases."""
    size, num_arms = arms.means.size, jnp.sum(arms.mask, dtype=jnp.int32)
    ranks = jnp.arange(size, dtype=jnp.int32)
    events = Events(*(jnp.asarray(part, jnp.int32) for part in all_events(size)))  # type: ignore[arg-type]

    def cost(arms: Ranked, shares: Array, event: Events) -> Array:
        # The highest rivals are the cheapest to lift, so they take the larger share.
        places = jnp.where(ranks <= event.late, event.late_place, event.early_place)
        phases = num_arms - jnp.maximum(places.at[0].set(event.best), 2)
        weighted = arms._replace(precisions=arms.precisions * shares[jnp.maximum(phases, 0)])
        return separation(weighted, (ranks > 0) & (ranks < event.early_place), ranks == 0)[0]

    frozen = lax.stop_gradient((arms, shares))
    at_once = max(_ENTRIES_AT_ONCE // size, 1)
    costs = lax.map(lambda event: cost(*frozen, event), events, batch_size=at_once)
    cheapest = jnp.argmin(jnp.where(events.early_place <= num_arms, costs, jnp.inf))
    return cost(arms, shares, jax.tree.map(lambda part: part[cheapest], events))
