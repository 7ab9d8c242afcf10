# Emissions of Poisson and multinomial counts.
#
# The terms of x log(rate) - rate - log(x!) grow as x log x, but their sum does not. So a row with
# a large count takes the saddle-point form (Loader 2000): the log-density that x would have at a
# rate of x, less a deviance that is small when the result is. Multinomial counts are Poisson ones
# at the rates trials * share, given their total.
#
# Uses: vector, arrays, tile, emission.

cdef enum:
    N_FACTORIALS = 1024
    LARGE_COUNT = 16384  # below this, the plain form is good to about 5e-11 in each column
    STIRLING_FROM = 32  # from here, four terms of Stirling's series are good to 3e-17

cdef extern from *:
    """
    #define MOST_COUNT 9e18 /* fits an int64 */
    #define LOG_ZERO (-1e300) /* a finite stand-in for log 0 keeps 0 log 0 = 0 */
    """
    const double MOST_COUNT, LOG_ZERO

cdef double log_factorials[N_FACTORIALS]
log_factorials[:] = [math.lgamma(count + 1) for count in range(N_FACTORIALS)]


cdef inline double log_factorial(double n) noexcept nogil:
    if n < N_FACTORIALS:
        return log_factorials[<Py_ssize_t> n]
    return (n + 0.5) * log(n) - n + 0.5 * LOG_2PI + (1 - 1 / (30 * n * n)) / (12 * n)  # Stirling


cdef inline vec log_peaks(vec counts, vec* log_counts) noexcept nogil:
    """The Poisson log-density of each count at a rate equal to it. Also writes their logarithms."""
    cdef vec positive = vmax(counts, splat(1)), inverse = splat(1) / positive
    cdef vec z = inverse * inverse, logs = vlog(positive)
    cdef vec series = (1 / 12. - z * (1 / 360. - z * (1 / 1260. - z * (1 / 1680.)))) * inverse
    cdef double peaks[8]
    cdef double count
    cdef int i
    log_counts[0] = logs
    (<vec*> peaks)[0] = -0.5 * (LOG_2PI + logs) - series
    for i in range(LANES):
        count = lane(counts, i)
        if count < STIRLING_FROM:
            peaks[i] = count * lane(logs, i) - count - log_factorial(count)
    return (<vec*> peaks)[0]


cdef inline vec deviance(vec count, vec surplus, vec log_ratio) noexcept nogil:
    """count log(count / rate) - surplus, given surplus = count - rate and that logarithm."""
    cdef vec s = surplus / (2.0 * count - surplus)  # the logarithm is 2 atanh(s)
    cdef vec near = s * (surplus + count * (s * s) * atanh_remainder(s * s))
    return if_greater(splat(ATANH_RANGE * ATANH_RANGE), s * s, near, count * log_ratio - surplus)


cdef inline vec with_true_zeros(vec score) noexcept nogil:
    """Turn a log-density that took in LOG_ZERO into -inf."""
    return if_greater(score, splat(LOG_ZERO / 10), score, splat(-INFINITY))


cdef double excess_over_one(const double* shares, Py_ssize_t n) noexcept nogil:
    """sum(shares) - 1, with each addition's rounding error carried along (Knuth's two-sum)."""
    cdef double total = -1, error = 0, following, added
    cdef Py_ssize_t j
    for j in range(n):
        following = total + shares[j]
        added = following - total
        error += (total - (following - added)) + (shares[j] - added)
        total = following
    return total + error


@cython.final
cdef class Counts(Emission):
    """Poisson counts with the given rates or, if `multinomial`, counts with those shares."""

    cdef const double[:, ::1] rates
    cdef bint multinomial
    cdef Py_ssize_t d
    cdef double* log_rates
    cdef double* excesses  # by how much each state's shares sum to more than one
    cdef const vec* x  # the tile's counts, with zero for a missing one
    cdef vec* filled  # where those are kept if the tile has gaps
    cdef vec* observed  # one where a cell is present
    cdef vec* base  # the part of the log-density that no state changes
    cdef vec* log_counts  # of one vector of rows, less the logarithm of their trials
    cdef vec* totals

    def __init__(self, rates, bint multinomial):
        self.rates, self.multinomial = rates, multinomial
        self.d = self.rates.shape[1]
        self.prepare(self.rates.shape[0], 4 * self.d)
        self.log_rates = self.memory.doubles(self.n_states * self.d)
        self.excesses = self.memory.doubles(self.n_states)
        self.filled = self.memory.vectors(self.d * PITCH)
        self.observed = self.memory.vectors(self.d * PITCH)
        self.base = self.memory.vectors(PITCH)
        self.log_counts = self.memory.vectors(self.d)
        self.read_rates()

    cdef void read_rates(self) noexcept nogil:
        """Derive what the densities need. Call it again if the rates have changed."""
        cdef Py_ssize_t k, j
        for k in range(self.n_states):
            for j in range(self.d):
                self.log_rates[k * self.d + j] = max(log(self.rates[k, j]), LOG_ZERO)
            if self.multinomial:
                self.excesses[k] = excess_over_one(&self.rates[k, 0], self.d)

    cdef int begin_sums(self) except -1:
        self.totals = self.memory.vectors(2 * self.n_states * self.d)
        return 0

    cdef void read(self, Tile tile) noexcept nogil:
        """Set `x` and `observed`. The tile keeps its NaN, which the next reader must see too."""
        cdef Py_ssize_t j, v
        self.x = tile.x
        if not tile.has_missing:
            return
        self.x = self.filled
        for j in range(self.d):
            for v in range(j * PITCH, j * PITCH + tile.n_vectors):
                self.observed[v] = if_greater(tile.x[v], splat(-INFINITY), splat(1), splat(0))
                self.filled[v] = if_greater(self.observed[v], splat(0), tile.x[v], splat(0))

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t v, j
        cdef vec largest
        self.read(tile)
        if tile.has_missing and self.multinomial:
            self.check_whole_rows(tile)
        self.compute_base(tile)
        self.score_plainly(tile)
        for v in range(tile.n_vectors):
            largest = self.x[v]
            for j in range(1, self.d):
                largest = vmax(self.x[j * PITCH + v], largest)
            if greater_lanes(largest, splat(LARGE_COUNT)):
                self.score_large_counts(tile, v, largest)
        return 0

    cdef int check_whole_rows(self, Tile tile) except -1 nogil:
        """A row without any count has no trials, and a density of one. No other gap has a total."""
        cdef const double* observed = <const double*> self.observed
        cdef Py_ssize_t i, j
        for i in range(tile.n_rows):
            for j in range(1, self.d):
                if observed[j * STRIDE + i] != observed[i]:
                    with gil:
                        raise ValueError(
                            "Multinomial counts cannot have missing values unless all of a row's "
                            f"are missing, but only some are at row {tile.start + i}."
                        )
        return 0

    cdef int compute_base(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t i, j
        cdef double count, trials, base
        for i in range(tile.n_rows):
            trials = base = 0
            for j in range(self.d):
                count = (<const double*> self.x)[j * STRIDE + i]
                if not (0 <= count < MOST_COUNT and <int64_t> count == count):
                    tile.refuse(i, j, "a negative or fractional count", "")
                trials += count
                base -= log_factorial(count)
            (<double*> self.base)[i] = base + log_factorial(trials) if self.multinomial else base
        return 0

    cdef void score_plainly(self, Tile tile) noexcept nogil:
        cdef vec score[STRIP]
        cdef Py_ssize_t k, j, v, s
        cdef double expected
        for k in range(self.n_states):
            expected = 0
            if not (self.multinomial or tile.has_missing):
                for j in range(self.d):
                    expected += self.rates[k, j]
            for v from 0 <= v < tile.n_vectors by STRIP:
                for s in range(STRIP):
                    score[s] = self.base[v + s] - expected
                for j in range(self.d):
                    for s in range(STRIP):
                        score[s] += self.log_rates[k * self.d + j] * self.x[j * PITCH + v + s]
                if tile.has_missing and not self.multinomial:
                    for j in range(self.d):
                        for s in range(STRIP):
                            score[s] -= self.rates[k, j] * self.observed[j * PITCH + v + s]
                for s in range(STRIP):
                    self.scores[k * PITCH + v + s] = with_true_zeros(score[s])

    cdef void score_large_counts(self, Tile tile, Py_ssize_t v, vec largest) noexcept nogil:
        """Score again, in the saddle-point form, the rows of vector `v` that have a large count."""
        cdef vec count, term, score, trials = splat(1), log_trials = splat(0), base = splat(0)
        cdef Py_ssize_t k, j, at
        if self.multinomial:
            trials = splat(0)
            for j in range(self.d):
                trials += self.x[j * PITCH + v]
            base -= log_peaks(trials, &log_trials)
        for j in range(self.d):
            base += log_peaks(self.x[j * PITCH + v], self.log_counts + j)
            self.log_counts[j] -= log_trials
        for k in range(self.n_states):
            score = base + trials * self.excesses[k]
            for j in range(self.d):
                count = self.x[j * PITCH + v]
                term = deviance(
                    count, vfma(trials, splat(-self.rates[k, j]), count),
                    self.log_counts[j] - self.log_rates[k * self.d + j],
                )
                score -= term * self.observed[j * PITCH + v] if tile.has_missing else term
            at = k * PITCH + v
            self.scores[at] = if_greater(
                largest, splat(LARGE_COUNT), with_true_zeros(score), self.scores[at]
            )

    cdef int accumulate(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k, j, n = tile.n_vectors
        cdef const vec* weights
        cdef vec exposure
        self.read(tile)
        for k in range(self.n_states):
            weights = self.scores + k * PITCH
            exposure = column_sum(weights, n)
            for j in range(self.d):
                if tile.has_missing:
                    exposure = column_product(weights, self.observed + j * PITCH, n)
                self.totals[2 * k * self.d + j] += column_product(weights, self.x + j * PITCH, n)
                self.totals[(2 * k + 1) * self.d + j] += exposure
        return 0

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        cdef Py_ssize_t i, j, k
        self.read(tile)
        for j in range(self.d):
            for i in range(tile.n_rows):
                if (<double*> self.observed)[j * STRIDE + i]:
                    continue
                for k in range(self.n_states):
                    out[(tile.start + i) * self.d + j] += (
                        (<double*> self.scores)[k * STRIDE + i] * self.rates[k, j]
                    )
        return 0

    cdef void export(self, double* totals, double* exposures) noexcept nogil:
        cdef Py_ssize_t k, j, d = self.d
        for k in range(self.n_states):
            for j in range(d):
                totals[k * d + j] = lane_sum(self.totals[2 * k * d + j])
                exposures[k * d + j] = lane_sum(self.totals[(2 * k + 1) * d + j])

    def sums(self):
        """Return each column's weighted total, then the weight that saw it, shape (2, K, d)."""
        result = np.empty((2, self.n_states, self.d))
        cdef double* out = cells_of(result, result.size)
        self.export(out, out + self.n_states * self.d)
        return result
