"""Hand-written simulators that `simulate` is timed against. Each returns (wrong, counts) by run."""

import numba
import numpy as np
from scipy import stats

_NUMPY_CHUNK = 2048
_LANES = 256


def numpy_successive_rejects(seed, means, pulls, num_runs, *, tables):
    """Vectorised over runs, drawing for the survivors only, with ties broken at random.

    With `tables` a draw is one look-up in an alias table, and otherwise NumPy's own binomial.
    """
    generator, num_arms = np.random.default_rng(seed), len(means)
    fresh = np.diff(pulls, prepend=0)
    aliases = [_alias_tables(count, means) for count in fresh] if tables else None
    wrong, counts = np.empty(num_runs, bool), np.full((num_runs, num_arms), pulls[-1], np.int32)
    for start in range(0, num_runs, _NUMPY_CHUNK):
        size = min(_NUMPY_CHUNK, num_runs - start)
        runs = np.arange(size)
        arms = np.repeat(np.arange(num_arms), size).reshape(num_arms, size)
        sums = np.zeros((num_arms, size), np.int32)
        for phase, count in enumerate(fresh):
            words = generator.bit_generator.random_raw(arms.shape).view(np.uint32)
            draw, other = words[:, :size], words[:, size:]
            if tables:
                bits, edges, values = aliases[phase]
                cell = (arms << bits) + (other >> np.uint32(32 - bits))
                sums += values.take(2 * cell + (draw < edges.take(cell)))
            else:
                sums += generator.binomial(count, means[arms]).astype(np.int32)
            # One integer holds the sum, 15 random bits for ties, and the row.
            keys = (sums << 20) | (other.view(np.int32) & 0xFFFE0)
            keys |= np.arange(len(arms), dtype=np.int32)[:, None]
            loser = keys.min(axis=0) & 31
            counts[start + runs, arms[loser, runs]] = pulls[phase]
            arms[loser, runs], sums[loser, runs] = arms[-1], sums[-1]
            arms, sums = arms[:-1], sums[:-1]
        wrong[start : start + size] = arms[0] != np.argmax(means)
    return wrong, counts


def _alias_tables(count, means):
    """Walker's tables of Binomial(count, mean), one after another, each 2^bits cells long."""
    bits = max(int(count).bit_length(), 1)
    edges, values = [], []
    for masses in stats.binom.pmf(np.arange(2**bits), count, means[:, None]) * 2**bits:
        masses, alias = masses.tolist(), list(range(2**bits))
        small = [cell for cell, mass in enumerate(masses) if mass < 1]
        large = [cell for cell, mass in enumerate(masses) if mass >= 1]
        while small and large:
            cell = small.pop()
            alias[cell] = large[-1]
            masses[large[-1]] -= 1 - masses[cell]
            if masses[large[-1]] < 1:
                small.append(large.pop())
        edges += masses
        values += [value for cell in range(2**bits) for value in (alias[cell], cell)]
    edges = np.clip(np.array(edges) * 2.0**32, 0, 2**32 - 1).astype(np.uint32)
    return bits, edges, np.array(values, np.int32)


@numba.njit(inline="always")
def _mix(state):
    """SplitMix64's output function (Steele, Lea and Flood, 2014)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


_STRIDE = np.uint64(0x9E3779B97F4A7C15)


@numba.njit(parallel=True, error_model="numpy")
def numba_apt(seed, means, threshold, budget, num_runs):
    """One run at a time on every core, updating only the pulled arm's index."""
    num_arms = len(means)
    edges = (means * 2.0**32).astype(np.uint64)
    wrong, counts = np.zeros(num_runs, np.bool_), np.zeros((num_runs, num_arms), np.int32)
    for run in numba.prange(num_runs):
        state = _mix(np.uint64(seed) * _STRIDE + np.uint64(run))
        own, surplus = counts[run], np.zeros(num_arms, np.float32)
        index, tied = np.full(num_arms, -1, np.float32), np.empty(num_arms + 1, np.int64)
        for _ in range(budget):
            state += _STRIDE
            word, least, ties = _mix(state), index[0], 0
            for arm in range(1, num_arms):
                least = min(least, index[arm])
            for arm in range(num_arms):
                tied[ties] = arm
                ties += index[arm] == least
            arm = tied[((word >> np.uint64(32)) * np.uint64(ties)) >> np.uint64(32)]
            own[arm] += 1
            surplus[arm] += np.float32((word & np.uint64(0xFFFFFFFF)) < edges[arm]) - threshold
            index[arm] = surplus[arm] * surplus[arm] / np.float32(own[arm])
        for arm in range(num_arms):
            state += _STRIDE
            above = surplus[arm] > 0 or (surplus[arm] == 0 and _mix(state) >> np.uint64(63) == 1)
            wrong[run] |= above != (means[arm] > threshold)
    return wrong, counts


@numba.njit(parallel=True, error_model="numpy")
def numba_apt_lanes(seed, means, threshold, budget, num_runs):
    """Many runs side by side on every core, without branches, so that the loops vectorise."""
    num_arms, one, zero = len(means), np.float32(1), np.float32(0)
    wrong, counts = np.zeros(num_runs, np.bool_), np.zeros((num_runs, num_arms), np.int32)
    for block in numba.prange(-(-num_runs // _LANES)):
        states = np.empty(_LANES, np.uint64)
        for lane in range(_LANES):
            states[lane] = _mix(np.uint64(seed) * _STRIDE + np.uint64(block * _LANES + lane))
        pulls = np.zeros((num_arms, _LANES), np.float32)
        surplus, index = np.zeros_like(pulls), np.full_like(pulls, -1)
        least, rank = np.full(_LANES, -1, np.float32), np.empty(_LANES, np.float32)
        ties, draw = np.empty_like(rank), np.empty_like(rank)
        for _ in range(budget):
            ties[:] = 0
            for arm in range(num_arms):
                own_index = index[arm]
                for lane in range(_LANES):
                    ties[lane] += one if own_index[lane] == least[lane] else zero
            for lane in range(_LANES):
                states[lane] += _STRIDE
                word = _mix(states[lane])
                draw[lane] = np.float32(np.int32(word >> np.uint64(40))) * np.float32(2.0**-24)
                share = np.float32(np.int32(word & np.uint64(0xFFFFF))) * np.float32(2.0**-20)
                rank[lane] = np.floor(share * ties[lane])
            ties[:] = np.inf  # Now the next step's least index.
            for arm in range(num_arms):
                _visit(
                    pulls[arm],
                    surplus[arm],
                    index[arm],
                    least,
                    rank,
                    draw,
                    ties,
                    means[arm],
                    threshold,
                )
            least, ties = ties, least
        for lane in range(min(_LANES, num_runs - block * _LANES)):
            for arm in range(num_arms):
                states[lane] += _STRIDE
                coin, side = _mix(states[lane]) >> np.uint64(63) == 1, surplus[arm, lane]
                above = side > 0 or (side == 0 and coin)
                wrong[block * _LANES + lane] |= above != (means[arm] > threshold)
                counts[block * _LANES + lane, arm] = pulls[arm, lane]
    return wrong, counts


@numba.njit(error_model="numpy")
def _visit(pulls, surplus, index, least, rank, draw, next_least, mean, threshold):
    one, zero = np.float32(1), np.float32(0)
    for lane in range(len(pulls)):
        tied = index[lane] == least[lane]
        chosen = tied & (rank[lane] == 0)
        rank[lane] -= one if tied else zero
        reward = (one if draw[lane] < mean else zero) - threshold
        count = pulls[lane] + (one if chosen else zero)
        total = surplus[lane] + (reward if chosen else zero)
        score = total * total / count
        score = score if count > 0 else -one
        pulls[lane], surplus[lane], index[lane] = count, total, score
        next_least[lane] = score if score < next_least[lane] else next_least[lane]
