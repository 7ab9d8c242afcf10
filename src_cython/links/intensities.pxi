# A chain in continuous time, whose matrix over a step t is exp(Q t).
#
# By uniformisation, the chain makes a Poisson number of moves by the matrix R = I + Q / rate. A
# long step is halved until that series is short, and the result is squared in wide numbers.
# Nothing is subtracted, so even the smallest probabilities keep their digits.
#
# Uses: vector, memory, arrays, tile, wide, matrices.

cdef enum:
    MOST_MEAN_MOVES = 4  # in the step that the series takes
    MOST_TERMS = 33  # which that mean needs
    MOST_HALVINGS = 100  # a chain has settled by then, unless its rates differ as much

cdef double LEAST_RATE = 1e-100  # for a chain that never moves
cdef double LEAST_CHANCE = 1e-280  # less counts as zero in the series, since sums divide by it
cdef double NEGLIGIBLE_TERM = 2.0 ** -56


@cython.final
cdef class Intensities(RowMatrices):
    """The matrices of the `intensities` Q. The one input is the time since the row before.

    `allowed` says which states can be reached from which, in any number of jumps. Methods work on
    whole matrices of vectors, with a row of the data in each lane.
    """

    cdef double rate
    cdef Py_ssize_t size, n_powers, n_used
    cdef double* powers  # of R
    cdef vec* chances  # of each number of moves, for one strip
    cdef vec* series  # its matrices: a strip for each entry
    cdef vec* levels  # one vector's matrix after each squaring: mantissas, then exponents
    cdef vec* flows  # two matrices
    cdef vec* slopes  # of the log-likelihood, by each entry of each power

    def __init__(self, *, allowed, intensities):
        cdef Py_ssize_t i, n = len(allowed)
        if not allowed.shape == intensities.shape == (n, n):
            raise ValueError("The intensities must be a square matrix, like allowed.")
        self.prepare(allowed, 1)
        self.rate = max(-intensities.diagonal().min(), LEAST_RATE)
        # An entry's first term may come as late as the longest path, n - 1.
        self.size, self.n_powers = n * n, MOST_TERMS + n
        self.work_per_row = 2 * self.n_powers * self.n_moves
        self.powers = self.memory.doubles(self.n_powers * self.size)
        self.chances = self.memory.vectors(self.n_powers * STRIP)
        self.series = self.memory.vectors(self.size * STRIP)
        self.levels = <vec*> self.memory.bytes(
            2 * self.size * (MOST_HALVINGS + 1), sizeof(vec), False
        )
        self.flows = self.memory.vectors(2 * self.size)
        read_array(np.eye(n), self.powers, self.size)
        read_array(np.eye(n) + intensities / self.rate, self.powers + self.size, self.size)
        for i in range(2, self.n_powers):
            add_matrix_product(self.power(i - 1), self.power(1), n, self.power(i))

    cdef inline double* power(self, Py_ssize_t i) noexcept nogil:
        return self.powers + i * self.size

    cdef int begin_sums(self) except -1:
        self.slopes = self.memory.vectors(self.n_powers * self.size)
        return 0

    cdef Py_ssize_t find_chances(self, const vec* steps, int* n_halvings) noexcept nogil:
        """Halve a strip of steps, find the chance of each number of moves, and count those."""
        cdef vec means[STRIP]
        cdef vec totals[STRIP]
        cdef Py_ssize_t i, s, n_terms = 1
        cdef double term = 1, largest = 0, own
        for s in range(STRIP):
            means[s] = vmin(
                vmax(steps[s] * self.rate, splat(0)), splat(MOST_MEAN_MOVES * exp2(MOST_HALVINGS))
            )
            own, n_halvings[s] = lane_max(means[s]), 0
            while own > MOST_MEAN_MOVES:
                own, means[s], n_halvings[s] = own / 2, means[s] * 0.5, n_halvings[s] + 1
            largest, self.chances[s], totals[s] = max(own, largest), splat(1), splat(1)
        while term > NEGLIGIBLE_TERM and n_terms < MOST_TERMS:
            term, n_terms = term * (largest / n_terms), n_terms + 1
        n_terms += self.n_sources - 1
        for i in range(1, n_terms):
            own = 1.0 / i
            for s in range(STRIP):
                self.chances[i * STRIP + s] = self.chances[(i - 1) * STRIP + s] * (means[s] * own)
                totals[s] += self.chances[i * STRIP + s]
        for s in range(STRIP):
            totals[s] = splat(1) / totals[s]
        for i in range(n_terms):
            for s in range(STRIP):
                self.chances[i * STRIP + s] *= totals[s]
        return n_terms

    cdef void sum_series(self, Py_ssize_t n_terms) noexcept nogil:
        cdef Py_ssize_t m, i, s, at
        cdef vec total[STRIP]
        for m in range(self.n_moves):
            at = self.places[m]
            for s in range(STRIP):
                total[s] = splat(0)
            for i in range(n_terms):
                for s in range(STRIP):
                    total[s] += self.powers[i * self.size + at] * self.chances[i * STRIP + s]
            for s in range(STRIP):
                self.series[at * STRIP + s] = if_greater(
                    total[s], splat(LEAST_CHANCE), total[s], splat(0)
                )

    cdef const vec* square(self, Py_ssize_t s, int n_times) noexcept nogil:
        """Fill `levels` from vector `s` of the series, and return the last."""
        cdef Py_ssize_t a, b, c, n = self.n_sources, size = self.size
        cdef vec* half = self.levels
        cdef vec* whole
        cdef vec top, total, row_total
        for a in range(size):
            widen(self.series[a * STRIP + s], splat(0), half + a, size)
        for _ in range(n_times):
            whole = half + 2 * size
            for a from 0 <= a < size by n:
                row_total = splat(0)
                for b in range(n):
                    top, total = splat(-DBL_MAX), splat(0)
                    for c in range(n):
                        top = vmax(half[size + a + c] + half[size + c * n + b], top)
                    for c in range(n):
                        total += self.through(half, a + c, c * n + b, top)
                    widen(total, top, whole + a + b, size)
                    row_total += scale_down(whole[a + b], whole[size + a + b])
                for b in range(n):  # or rounding errors would double with each squaring
                    whole[a + b] /= row_total
            half = whole
        return half

    cdef inline vec through(
        self, const vec* level, Py_ssize_t first, Py_ssize_t second, vec exponent
    ) noexcept nogil:
        """The product of two entries of a level, in units of 2^exponent."""
        return scale_down(
            level[first] * level[second],
            (level[self.size + first] + level[self.size + second]) - exponent,
        )

    cdef void find(
        self, const vec* inputs, Py_ssize_t n_vectors, vec* probabilities, vec* exponents
    ) noexcept nogil:
        cdef Py_ssize_t v, s, m, at
        cdef int n_halvings[STRIP]
        cdef const vec* matrix
        for v from 0 <= v < n_vectors by STRIP:
            self.sum_series(self.find_chances(inputs + v, n_halvings))
            for s in range(STRIP):
                if exponents == NULL and not n_halvings[s]:
                    for m in range(self.n_moves):
                        probabilities[m * PITCH + v + s] = self.series[self.places[m] * STRIP + s]
                    continue
                matrix = self.square(s, n_halvings[s])
                for m in range(self.n_moves):
                    at = self.places[m]
                    if exponents == NULL:
                        probabilities[m * PITCH + v + s] = scale_down(
                            matrix[at], matrix[self.size + at]
                        )
                    else:
                        probabilities[m * PITCH + v + s] = matrix[at]
                        exponents[m * PITCH + v + s] = matrix[self.size + at]

    cdef const vec* divide_flows(self, int n_halvings) noexcept nogil:
        """Hand the first matrix of `flows` down the `levels`, to the halves of each step."""
        cdef Py_ssize_t a, b, c, n = self.n_sources, size = self.size
        cdef vec* upper = self.flows
        cdef vec* lower = self.flows + size
        cdef const vec* half
        cdef const vec* whole
        cdef vec factor, exponent, flow
        cdef int level
        for level in range(n_halvings - 1, -1, -1):
            half, whole = self.levels + 2 * size * level, self.levels + 2 * size * (level + 1)
            memset(lower, 0, size * sizeof(vec))
            for a from 0 <= a < size by n:
                for b in range(n):
                    factor = upper[a + b] / whole[a + b]
                    exponent = vmax(whole[size + a + b], splat(-DBL_MAX))
                    for c in range(n):
                        flow = factor * self.through(half, a + c, c * n + b, exponent)
                        lower[a + c] += flow
                        lower[c * n + b] += flow
            upper, lower = lower, upper
        return upper

    cdef void accumulate(
        self, const vec* inputs, const vec* probabilities, const vec* flows, Py_ssize_t n_vectors
    ) noexcept nogil:
        cdef Py_ssize_t v, s, m, i, at, n_terms
        cdef int n_halvings[STRIP]
        cdef bint is_halved
        cdef const vec* divided
        cdef vec* ratios  # of a move's flows to its probabilities, in the place of those
        for v from 0 <= v < n_vectors by STRIP:
            n_terms, is_halved = self.find_chances(inputs + v, n_halvings), False
            self.n_used = max(n_terms, self.n_used)
            for s in range(STRIP):
                is_halved |= n_halvings[s] > 0
            if is_halved:
                self.sum_series(n_terms)
            for s in range(STRIP):
                divided = self.flows
                if n_halvings[s]:
                    memset(self.flows, 0, self.size * sizeof(vec))
                for m in range(self.n_moves):
                    self.flows[self.places[m]] = flows[m * PITCH + v + s]
                    if not is_halved:
                        self.series[self.places[m] * STRIP + s] = probabilities[m * PITCH + v + s]
                if n_halvings[s]:
                    self.square(s, n_halvings[s])
                    divided = self.divide_flows(n_halvings[s])
                for m in range(self.n_moves):
                    ratios = self.series + self.places[m] * STRIP
                    ratios[s] = divided[self.places[m]] * inverse_or_zero(ratios[s])
            for m in range(self.n_moves):
                at = self.places[m]
                ratios = self.series + at * STRIP
                for i in range(1, n_terms):
                    self.slopes[i * self.size + at] += column_product(
                        ratios, self.chances + i * STRIP, STRIP
                    )

    def sums(self):
        """Return the expected jumps between the states, and the expected time in each."""
        cdef Py_ssize_t i, at, n = self.n_sources
        moves = new_array(self.power(1), (n, n))
        # By Horner's rule, the slopes by each power become those by R, transposed.
        later, total, own = np.zeros((n, n)), np.zeros((n, n)), empty((n, n))
        cdef double* cells = cells_of(own, self.size)
        with np.errstate(under="ignore"):
            for i in range(self.n_used - 1, 0, -1):
                for at in range(self.size):
                    cells[at] = lane_sum(self.slopes[i * self.size + at])
                later = own.T + moves.dot(later)
                total = later + total.dot(moves)
            jumps = total.T * moves * (1 - np.eye(n))
        return {"jumps": jumps, "times": total.diagonal() / self.rate}


cdef void add_matrix_product(
    const double* left, const double* right, Py_ssize_t n, double* out
) noexcept nogil:
    cdef Py_ssize_t a, b, c
    for a in range(n):
        for c in range(n):
            for b in range(n):
                out[a * n + b] += left[a * n + c] * right[c * n + b]
