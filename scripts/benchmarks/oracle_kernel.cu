// The fixed-budget oracle for Bernoulli best arm: a thread an instance, all state in registers.
// It is jaxbandit's Newton method with the same start, stopping rule and bracket, on unsorted arms.
// ARMS (at least 3) and THREADS come from the compiler's command line.

#define RIVALS (ARMS - 1)
#define EACH_RIVAL _Pragma("unroll") for (int j = 0; j < RIVALS; ++j)
#define INLINE static __device__ __forceinline__

constexpr int MAX_STEPS = 100;

// The power of 2 nearest to x / y, and y times that power.
INLINE int octaves_between(float x, float y, float &scaled) {
    int octaves = (__float_as_int(x) - __float_as_int(y) + (1 << 22)) >> 23;
    scaled = __int_as_float(__float_as_int(y) + octaves * (1 << 23));
    return octaves;
}

INLINE int octaves_between(double x, double y, double &scaled) {
    long long octaves = (__double_as_longlong(x) - __double_as_longlong(y) + (1LL << 51)) >> 52;
    scaled = __longlong_as_double(__double_as_longlong(y) + octaves * (1LL << 52));
    return int(octaves);
}

// Horner's rule for two series, with coefficients that the compiler works out.
template <typename T, int TERMS, int N = 0> INLINE T atanh_series(T square) {
    constexpr T coefficient = T(1.0 / (2 * N + 3));
    if constexpr (N + 1 == TERMS) return coefficient;
    else return coefficient + square * atanh_series<T, TERMS, N + 1>(square);
}

template <typename T, int TERMS, int N = 0, long long FACTORIAL = 2> INLINE T excess_series(T x) {
    constexpr T coefficient = T((N + 1.0) / FACTORIAL);
    if constexpr (N + 1 == TERMS) return coefficient;
    else return coefficient + x * excess_series<T, TERMS, N + 1, FACTORIAL * (N + 3)>(x);
}

template <typename T> struct Logs {
    T ratio;        // log(x / y)
    T entropy_gap;  // x log(x / y) - x + y
};

// Both keep their relative accuracy as x nears y, given an accurate difference x - y.
template <typename T> INLINE Logs<T> logs(T x, T y, T difference) {
    T scaled;
    int octaves = octaves_between(x, y, scaled);
    T z = (octaves ? x - scaled : difference) / (x + scaled);
    T excess = z * (z * z) * atanh_series<T, sizeof(T) == 8 ? 11 : 5>(z * z);
    T ratio = T(octaves) * T(0.6931471805599453) + 2 * (z + excess);
    return {ratio, octaves ? x * ratio - difference : difference * z + 2 * x * excess};
}

// Each rival's weight over the best arm's, from a model that is exact for Gaussian arms.
template <typename T> INLINE void start(const T *limits, const T *slopes, T *ratios) {
    T least = limits[0], root = 0, balance = 0, slope = 0, skews[RIVALS], closeness[RIVALS];
    EACH_RIVAL least = fmin(least, limits[j]);
    EACH_RIVAL {
        skews[j] = limits[j] / slopes[j];
        closeness[j] = least / limits[j];
        root += skews[j] * closeness[j] * closeness[j];
    }
    T odds = 1 / sqrt(root);
    EACH_RIVAL {
        T damping = 1 / (1 + odds * (1 - closeness[j])), part = odds * closeness[j] * damping;
        balance += skews[j] * part * part;
        slope += skews[j] * part * part * damping;
    }
    odds *= 1 + (sqrt(balance) - balance) / slope;
    EACH_RIVAL ratios[j] = skews[j] * odds * closeness[j] / (1 + odds * (1 - closeness[j]));
}

// `summary` gets the difficulty and the bracket's two ends, `size` apart. Returns whether the
// bracket closed.
template <typename T> INLINE bool solve(const T *row, T *weights, T *summary, long long size) {
    constexpr T tolerance = T(sizeof(T) == 8 ? 1e-10 : 1e-5);
    T means[ARMS], top = row[0];
    int best = 0;
#pragma unroll
    for (int arm = 0; arm < ARMS; ++arm) {
        means[arm] = row[arm];
        if (means[arm] > top) top = means[arm], best = arm;
    }
    // Count the best arm's rarer outcome, so that nothing below cancels.
    T rare = fmin(top, 1 - top), common = fmax(top, 1 - top);
    T whole_steps[RIVALS], whole_rises[RIVALS], ratios[RIVALS], costs[RIVALS], reaches[RIVALS];
    EACH_RIVAL {
        T mean = j < best ? means[j] : means[j + 1], gap = top - mean;
        Logs<T> successes = logs(top, mean, gap), failures = logs(1 - top, 1 - mean, -gap);
        T natural_gap = successes.ratio - failures.ratio;
        whole_steps[j] = top > T(0.5) ? natural_gap : -natural_gap;
        whole_rises[j] = successes.entropy_gap + failures.entropy_gap;
        costs[j] = gap * natural_gap - whole_rises[j];
    }
    start(costs, whole_rises, ratios);

    for (int steps = 0;; ++steps) {
        T balance = 0, mass = 1, dual_mass = 0, leverage = 0, weighted = 0, least_cost = T(1e30);
        EACH_RIVAL {
            T share = 1 / (1 + ratios[j]), step = ratios[j] * share * whole_steps[j];
            T factor = exp(step), series = excess_series<T, sizeof(T) == 8 ? 18 : 10>(step);
            bool small = fabs(step) < 1;
            T total = common + rare * factor, scale = 1 / total, point = rare * factor * scale;
            T excess = rare * scale * (small ? step * step * series : (step - 1) * factor + 1);
            T growth = small ? step * point - excess : point - rare * scale;
            T own_price = excess - logs(total, T(1), growth * total).entropy_gap * scale;
            T pull = whole_steps[j] * common, price = own_price - pull * growth + whole_rises[j];
            T bend = pull * whole_steps[j] * point * scale * share * share * share;
            T inverse = 1 / price;
            costs[j] = own_price + ratios[j] * price;
            reaches[j] = costs[j] * inverse;
            T own_leverage = bend * inverse * reaches[j] * reaches[j];
            balance += own_price * inverse;
            mass += ratios[j];
            dual_mass += inverse;
            leverage += own_leverage;
            weighted += own_leverage * costs[j];
            least_cost = fmin(least_cost, costs[j]);
        }
        // A tie gives NaN, which is neither open nor closed.
        T slack = fmax(balance, T(1)) * mass - (1 + tolerance) * dual_mass * least_cost;
        if (!(slack > 0) || steps == MAX_STEPS) {
            T own_weight = 1 / mass;
            weights[best] = own_weight;
            EACH_RIVAL weights[j + (j >= best)] = ratios[j] * own_weight;
            summary[0] = dual_mass / (1 + (balance - 1) * own_weight);
            summary[size] = dual_mass / fmax(balance, T(1));
            summary[2 * size] = mass / least_cost;
            return slack <= 0;
        }
        T inverse_level = (leverage - 2 * (sqrt(balance) - balance)) / weighted;
        EACH_RIVAL {
            T change = reaches[j] * (1 - costs[j] * inverse_level);
            T raised = ratios[j] + fmin(fabs(change), 15 * ratios[j]);
            ratios[j] = change > 0 ? raised : ratios[j] * (ratios[j] / raised);
        }
    }
}

#define ORACLE(name, T)                                                                       \
    extern "C" __global__ void __launch_bounds__(THREADS)                                     \
    name(int size, const T *__restrict__ means, T *__restrict__ weights,                      \
         T *__restrict__ summary, bool *__restrict__ converged) {                             \
        long long row = blockIdx.x * THREADS + threadIdx.x;                                   \
        if (row < size)                                                                       \
            converged[row] = solve(means + row * ARMS, weights + row * ARMS, summary + row, size); \
    }

ORACLE(oracle_float32, float)
ORACLE(oracle_float64, double)
