// APT and Successive Rejects on Bernoulli arms: a thread a run, with ties broken at random.
// ARMS (at most 32) and THREADS come from the compiler's command line.

#define UNROLL _Pragma("unroll")
#define INLINE static __device__ __forceinline__

struct Words {
    unsigned at[4];
};

// Philox-4x32 with 10 rounds (Salmon et al., 2011).
INLINE Words philox(unsigned seed, unsigned run, unsigned counter) {
    unsigned a = run, b = counter, c = 0, d = 0, first_key = seed, second_key = 0;
    UNROLL for (int round = 0; round < 10; ++round) {
        unsigned long long left = 0xD2511F53ULL * a, right = 0xCD9E8D57ULL * c;
        a = unsigned(right >> 32) ^ b ^ first_key, b = unsigned(right);
        c = unsigned(left >> 32) ^ d ^ second_key, d = unsigned(left);
        first_key += 0x9E3779B9u, second_key += 0xBB67AE85u;
    }
    return {{a, b, c, d}};
}

// The place of one of the set bits, drawn uniformly. What is left in `word` is still uniform.
INLINE int pick_any(unsigned candidates, unsigned &word) {
    unsigned long long product = (unsigned long long)word * unsigned(__popc(candidates));
    word = unsigned(product);
    _Pragma("unroll 1") for (unsigned rank = unsigned(product >> 32); rank; --rank)
        candidates &= candidates - 1;
    return __ffs(candidates) - 1;
}

// `edges` holds each mean times 2^32. The budget is below 2^16.
extern "C" __global__ void __launch_bounds__(THREADS)
apt(int num_runs, unsigned seed, int budget, float threshold, const unsigned *__restrict__ edges,
    bool *__restrict__ wrong, int *__restrict__ counts) {
    // An arm's pulls and successes share a word. Registers cannot be indexed by the pulled arm,
    // so each thread keeps these in a column of shared memory, free of bank conflicts.
    __shared__ unsigned tallies[ARMS][THREADS];
    long long run = blockIdx.x * THREADS + threadIdx.x;
    if (run >= num_runs) return;
    float indices[ARMS];
    UNROLL for (int arm = 0; arm < ARMS; ++arm) indices[arm] = -1, tallies[arm][threadIdx.x] = 0;

    for (int first = 0; first < budget; first += 4) {
        Words words = philox(seed, unsigned(run), first);
        UNROLL for (int step = 0; step < 4; ++step) {
            if (first + step >= budget) break;
            float least = indices[0];
            unsigned tied = 0, word = words.at[step];
            UNROLL for (int arm = 1; arm < ARMS; ++arm) least = fminf(least, indices[arm]);
            UNROLL for (int arm = 0; arm < ARMS; ++arm) if (indices[arm] == least) tied |= 1u << arm;
            int pulled = pick_any(tied, word);
            unsigned tally = tallies[pulled][threadIdx.x] += 0x10000u + (word < edges[pulled]);
            float count = float(tally >> 16), surplus = float(tally & 0xFFFFu) - count * threshold;
            // A correctly rounded quotient, so that equal indices stay equal.
            float index = __fdiv_rn(surplus * surplus, count);
            UNROLL for (int arm = 0; arm < ARMS; ++arm) if (arm == pulled) indices[arm] = index;
        }
    }

    unsigned coins = philox(seed, unsigned(run), budget).at[0];
    bool mistaken = false;
    UNROLL for (int arm = 0; arm < ARMS; ++arm) {
        unsigned tally = tallies[arm][threadIdx.x];
        float surplus = float(tally & 0xFFFFu) - float(tally >> 16) * threshold;
        bool above = surplus == 0 ? (coins >> arm) & 1 : surplus > 0;
        mistaken |= above != (edges[arm] > unsigned(threshold * 4294967296.0f));
        counts[run * ARMS + arm] = tally >> 16;
    }
    wrong[run] = mistaken;
}

// `pulls` is each survivor's total by the end of each phase. `tables` has 256 cells for each phase
// and arm, of which the first 2^bits[phase] are Walker's alias table of that phase's successes:
// a cell's upper 24 bits are its edge, and its lowest 8 its alias.
extern "C" __global__ void __launch_bounds__(THREADS)
successive_rejects(int num_runs, unsigned seed, int best, const int *__restrict__ pulls,
                   const int *__restrict__ bits, const unsigned *__restrict__ tables,
                   bool *__restrict__ wrong, int *__restrict__ counts) {
    long long run = blockIdx.x * THREADS + threadIdx.x;
    if (run >= num_runs) return;
    // The survivors come first, each as 256 times its successes plus its arm.
    unsigned survivors[ARMS];
    UNROLL for (int arm = 0; arm < ARMS; ++arm) survivors[arm] = arm;

    UNROLL for (int phase = 0; phase < ARMS - 1; ++phase) {
        const int alive = ARMS - phase, width = bits[phase];
        unsigned least = ~0u, tied = 0, loser = 0, tie_word = 0;
        Words words = {};
        UNROLL for (int place = 0; place <= alive; ++place) {
            if (place % 4 == 0) words = philox(seed, unsigned(run), 64 * phase + place);
            unsigned word = tie_word = words.at[place % 4], cell = word >> (32 - width);
            if (place == alive) break;
            unsigned entry = tables[(phase * ARMS + (survivors[place] & 0xFFu)) * 256 + cell];
            survivors[place] += (((word << width) | 0xFFu) < entry ? cell : entry & 0xFFu) << 8;
            least = survivors[place] < least ? survivors[place] : least;
        }
        UNROLL for (int place = 0; place < alive; ++place)
            if (survivors[place] <= (least | 0xFFu)) tied |= 1u << place;
        int dropped = pick_any(tied, tie_word);
        UNROLL for (int place = 0; place < alive; ++place) {
            loser = place == dropped ? survivors[place] : loser;
            survivors[place] = place == dropped ? survivors[alive - 1] : survivors[place];
        }
        counts[run * ARMS + (loser & 0xFFu)] = pulls[phase];
    }
    int winner = survivors[0] & 0xFFu;
    counts[run * ARMS + winner] = pulls[ARMS - 2];
    wrong[run] = winner != best;
}
