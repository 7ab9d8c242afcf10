# Emissions of Poisson and multinomial counts.
#
# Uses: vector, tile, emission.

cdef enum:
    N_FACTORIALS = 1024

cdef double log_factorials[N_FACTORIALS]
log_factorials[:] = [math.lgamma(count + 1) for count in range(N_FACTORIALS)]


cdef inline double log_factorial(double n) noexcept nogil:
    if n < N_FACTORIALS:
        return log_factorials[<Py_ssize_t> n]
    return (n + 0.5) * log(n) - n + 0.5 * LOG_2PI + (1 - 1 / (30 * n * n)) / (12 * n)  # Stirling


@cython.final
cdef class Counts(Emission):
    """Poisson counts with the given rates or, if `multinomial`, counts with those shares."""

    cdef const double[:, ::1] rates
    cdef bint multinomial
    cdef Py_ssize_t d
    cdef double* log_rates
    cdef const vec* x  # the tile's counts, with zero for a missing one
    cdef vec* filled  # where those are kept if the tile has gaps
    cdef vec* observed  # one where a cell is present
    cdef vec* base  # the part of the log-density that no state changes
    cdef vec* totals

    def __init__(self, rates, bint multinomial):
        self.rates, self.multinomial = rates, multinomial
        self.d = self.rates.shape[1]
        self.prepare(self.rates.shape[0], 4 * self.d)
        self.log_rates = self.memory.doubles(self.n_states * self.d)
        self.observed, self.base = self.memory.vectors(self.d * PITCH), self.memory.vectors(PITCH)
        self.filled = self.memory.vectors(self.d * PITCH)
        cdef Py_ssize_t k, j
        for k in range(self.n_states):
            for j in range(self.d):
                # A finite stand-in for log 0 keeps 0 log 0 = 0.
                self.log_rates[k * self.d + j] = max(log(self.rates[k, j]), -1e300)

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

    cdef int compute_base(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t i, j
        cdef double count, trials, base
        for i in range(tile.n_rows):
            trials = base = 0
            for j in range(self.d):
                count = (<const double*> self.x)[j * SPAN + i]
                if not (0 <= count < 9e18 and <int64_t> count == count):
                    tile.refuse(i, j, "a negative or fractional count", "")
                trials += count
                base -= log_factorial(count)
            (<double*> self.base)[i] = base + log_factorial(trials) if self.multinomial else base
        return 0

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef vec score[STRIP]
        cdef Py_ssize_t k, j, v, s
        cdef double expected
        self.read(tile)
        self.compute_base(tile)
        for k in range(self.n_states):
            expected = 0
            for j in range(0 if self.multinomial or tile.has_missing else self.d):
                expected += self.rates[k, j]
            for v from 0 <= v < tile.n_vectors by STRIP:
                for s in range(STRIP):
                    score[s] = self.base[v + s] - expected
                for j in range(self.d):
                    for s in range(STRIP):
                        score[s] += self.log_rates[k * self.d + j] * self.x[j * PITCH + v + s]
                for j in range(self.d if tile.has_missing else 0):
                    for s in range(STRIP):
                        score[s] -= self.rates[k, j] * self.observed[j * PITCH + v + s]
                for s in range(STRIP):
                    self.scores[k * PITCH + v + s] = if_greater(
                        score[s], splat(-1e299), score[s], splat(-INFINITY)
                    )
        return 0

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
                for k in range(0 if (<double*> self.observed)[j * SPAN + i] else self.n_states):
                    out[(tile.start + i) * self.d + j] += (
                        (<double*> self.scores)[k * SPAN + i] * self.rates[k, j]
                    )
        return 0

    def sums(self):
        """Return rows of each column's weighted total, then of the weight that saw it."""
        result = np.empty((self.n_states, 2 * self.d))
        cdef double[::1] out = result.reshape(-1)
        cdef Py_ssize_t i
        for i in range(out.shape[0]):
            out[i] = lane_sum(self.totals[i])
        return result
