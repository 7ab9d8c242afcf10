# Emissions of overdispersed counts, with the mean m and the size r: the variance is m + m^2 / r.
#
# The density takes the saddle-point form (Loader 2000), which is exact for large counts and sizes.
#
# The size has no sufficient statistic. It enters through A(r), the weighted sum of
# log Gamma(x + r) - log Gamma(r), whose slope is a sum of terms 1 / (r + i). A pass finds that
# slope and its derivative. The slope's reciprocal is concave in r, and the slope itself is concave
# in 1 / r. So tangents bound it from below on the way up, and from above on the way down. A step to
# the maximum of the bound can only raise the likelihood, and converges as Newton's method does.
#
# Counts repeat, so the terms of the small ones are tabulated. The tables grow with the rows seen,
# and larger counts take the same formulas one vector at a time.
#
# Uses: vector, tile, emission, counts (log_peaks, deviance), columnwise, gamma (stirling_error).

cdef enum:
    N_BISECTIONS = 44  # from a factor of two down to 4e-14
    MOST_TABULATED_COUNTS = 1024
    MOST_TABULATED_TERMS = 1 << 20  # in all the tables of one kind
    ROWS_PER_TABULATED_COUNT = 8  # that must have been seen, so that a few rows cost no more


cdef inline vec digamma_tail(vec u) noexcept nogil:
    """log y - u / 2 - digamma(y), given u = 1 / y."""
    cdef vec z = u * u, tail = 1 / 240. - z * (1 / 132. - z * (691 / 32760. - z * (1 / 12.)))
    return z * (1 / 12. - z * (1 / 120. - z * (1 / 252. - z * tail)))


cdef inline vec trigamma_tail(vec u) noexcept nogil:
    """trigamma(y) - u - u^2 / 2, given u = 1 / y."""
    cdef vec z = u * u, tail = 1 / 30. - z * (5 / 66. - z * (691 / 2730. - z * (7 / 6.)))
    return u * z * (1 / 6. - z * (1 / 30. - z * (1 / 42. - z * tail)))


cdef void rising_sums(vec x, double r, vec* first, vec* second) noexcept nogil:
    """The sums of 1 / (r + i), and of its square, for i from 0 to x - 1."""
    cdef vec u, w, gap
    first[0] = second[0] = splat(0)
    while True:
        u, w = splat(1 / r), splat(1) / (x + r)
        gap = x * u * w  # u - w, without the subtraction
        if not r < SERIES_FROM:
            break
        first[0] += gap
        second[0] += gap * (u + w)
        r += 1
    first[0] += vlog1p(x * u) + 0.5 * gap + (digamma_tail(u) - digamma_tail(w))
    second[0] += gap * (1.0 + 0.5 * (u + w)) + (trigamma_tail(u) - trigamma_tail(w))


cdef struct Dispersed:
    # One state's distribution in one column, and its tables by count.
    double mean, size, log_mean, log_sum, offset
    double* scores
    double* firsts
    double* seconds


cdef vec dispersed_score(const Dispersed* own, vec x, vec peaks, vec log_counts) noexcept nogil:
    """The log-density of counts, given what `log_peaks` finds of them."""
    cdef vec log_trials = vlog(x + own.size)
    cdef vec log_ratio = own.log_sum - log_trials
    cdef vec surplus = (x - own.mean) * (own.size / (own.size + own.mean))
    cdef vec score = (own.offset - 0.5 * log_trials) + stirling_error(x + own.size, log_trials)
    score += peaks - deviance(splat(own.size), -surplus, log_ratio)
    return score - deviance(x, surplus, (log_counts - own.log_mean) + log_ratio)


@cython.final
cdef class NegativeBinomial(Columnwise):
    """Columns of counts. The sums are the weight, the total, A'(size) and -A''(size)."""

    cdef Dispersed* states  # column by column
    cdef Py_ssize_t capacity, n_cells_seen
    cdef Py_ssize_t* n_tabulated  # for each column
    # Of the column in hand: each count's place in the tables, and the vectors that reach beyond.
    cdef int places[TILE]
    cdef Py_ssize_t beyond[TILE]
    cdef Py_ssize_t n_beyond
    cdef vec* firsts
    cdef vec* seconds

    def __init__(self, *, means, sizes):
        self.prepare_columns(means, 4, 8 * WORK_TO_EXPONENTIATE)
        cdef const double[:, ::1] size = self.like_means(sizes)
        if not least_finite(sizes) > 0:
            raise ValueError("The sizes of negative binomials must be positive and finite.")
        cdef Py_ssize_t j, k, n = self.n_states * self.d
        cdef Dispersed* own
        cdef double log_size
        self.capacity = min(MOST_TABULATED_TERMS // n + 1, MOST_TABULATED_COUNTS)
        self.capacity = LANES * vectors_for(self.capacity)
        cdef double* tables = <double*> self.memory.bytes(3 * n * self.capacity, 8, False)
        self.states = <Dispersed*> self.memory.bytes(n, sizeof(Dispersed), False)
        for j in range(self.d):
            for k in range(self.n_states):
                own, log_size = self.states + j * self.n_states + k, log(size[k, j])
                own.mean, own.size = self.means[k, j], size[k, j]
                own.log_mean, own.log_sum = max(log(own.mean), LOG_ZERO), log(own.size + own.mean)
                own.offset = 0.5 * log_size - lane(
                    stirling_error(splat(own.size), splat(log_size)), 0
                )
                own.scores, own.firsts = tables, tables + self.capacity
                own.seconds, tables = tables + 2 * self.capacity, tables + 3 * self.capacity
        self.n_tabulated = self.memory.indices(self.d)
        self.firsts, self.seconds = self.memory.vectors(PITCH), self.memory.vectors(PITCH)

    cdef void find_places(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        """Lengthen the column's tables if that is worth while, and look its counts up."""
        cdef Py_ssize_t i, v
        cdef vec top = splat(0)
        cdef double last
        for v in range(n_vectors):
            top = vmax(self.x[v], top)
        self.n_cells_seen += n_vectors * LANES
        last = min(self.n_cells_seen // (self.d * ROWS_PER_TABULATED_COUNT), self.capacity - 1)
        while self.n_tabulated[j] <= min(lane_max(top), last):
            self.tabulate(j, self.n_tabulated[j])
            self.n_tabulated[j] += LANES
        last, self.n_beyond = self.n_tabulated[j] - 1, 0
        for v in range(n_vectors):
            self.beyond[self.n_beyond] = v
            self.n_beyond += greater_lanes(self.x[v], splat(last)) != 0
            self.firsts[v] = vmin(vmax(self.x[v], splat(0)), splat(last))
        for i in range(n_vectors * LANES):
            self.places[i] = <int> (<double*> self.firsts)[i]

    cdef void tabulate(self, Py_ssize_t j, Py_ssize_t first) noexcept nogil:
        """Fill a column's tables for one vector of counts."""
        cdef double counts[8]
        cdef Py_ssize_t k
        cdef Dispersed* own
        cdef vec log_counts
        for k in range(LANES):
            counts[k] = first + k
        cdef vec x = (<vec*> counts)[0], peaks = log_peaks(x, &log_counts)
        for k in range(self.n_states):
            own = self.states + j * self.n_states + k
            (<vec*> (own.scores + first))[0] = dispersed_score(own, x, peaks, log_counts)
            rising_sums(x, own.size, <vec*> (own.firsts + first), <vec*> (own.seconds + first))

    cdef inline void look_up(self, const double* table, Py_ssize_t n, vec* out) noexcept nogil:
        cdef Py_ssize_t i
        if self.n_beyond < n:
            for i in range(n * LANES):
                (<double*> out)[i] = table[self.places[i]]

    cdef void score_column(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t i, k, v
        cdef Dispersed* own
        cdef vec peaks[PITCH]
        cdef vec log_counts[PITCH]
        self.find_places(j, n_vectors)
        for i in range(self.n_beyond):
            peaks[i] = log_peaks(vmax(self.x[self.beyond[i]], splat(0)), log_counts + i)
        for k in range(self.n_states):
            own = self.states + j * self.n_states + k
            self.look_up(own.scores, n_vectors, self.firsts)
            for i in range(self.n_beyond):
                v = self.beyond[i]
                self.firsts[v] = dispersed_score(own, self.x[v], peaks[i], log_counts[i])
            for v in range(n_vectors):
                self.scores[k * PITCH + v] += self.observed[v] * self.firsts[v]

    cdef void sum_column(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t i, k, v
        cdef Dispersed* own
        cdef const vec* weights
        cdef vec* sums
        self.find_places(j, n_vectors)
        for k in range(self.n_states):
            own = self.states + j * self.n_states + k
            self.look_up(own.firsts, n_vectors, self.firsts)
            self.look_up(own.seconds, n_vectors, self.seconds)
            for i in range(self.n_beyond):
                v = self.beyond[i]
                rising_sums(self.x[v], own.size, self.firsts + v, self.seconds + v)
            weights, sums = self.scores + k * PITCH, self.sums_of(k, j)
            sums[0] += column_product(weights, self.observed, n_vectors)
            sums[1] += column_product(weights, self.x, n_vectors)
            sums[2] += column_product(weights, self.firsts, n_vectors)
            sums[3] += column_product(weights, self.seconds, n_vectors)


cdef double bounded_slope(double r, double size, double mean, const double* sums) noexcept nogil:
    """The bound on the log-likelihood's slope at `r`, from sums that were taken at `size`."""
    cdef double weight = sums[0], total = sums[1], slope = sums[2], bend = sums[3]
    if r > size:
        slope /= 1 + (r - size) * bend / slope
    else:
        slope += bend * size * (size - r) / r
    return slope - weight * log1p(mean / r) + (weight * mean - total) / (r + mean)


cdef double better_size(
    double size, double mean, const double* sums, double least, double most
) noexcept nogil:
    """Go uphill from `size` to where the bound first turns, or to the `least` or the `most`."""
    cdef bint rising = bounded_slope(size, size, mean, sums) > 0
    cdef double near = size, far = size, middle
    cdef int _i
    while (bounded_slope(far, size, mean, sums) > 0) == rising:
        near, far = far, min(2 * far, most) if rising else max(far / 2, least)
        if not (far > near if rising else far < near):
            return near
    for _i in range(N_BISECTIONS):
        middle = 0.5 * (near + far)
        if (bounded_slope(middle, size, mean, sums) > 0) == rising:
            near = middle
        else:
            far = middle
    return near


def better_sizes(sums, *, means, sizes, double least, most):
    """Return sizes that raise the likelihood, from what `NegativeBinomial.sums` returned."""
    shape = np.shape(sizes)
    result = as_table(sizes, shape).copy()
    cdef double[:, ::1] out = result
    cdef const double[:, ::1] mean = as_table(means, shape), highest = as_table(most, shape)
    cdef const double[:, :, ::1] own = as_table(np.moveaxis(sums, 0, 2), (*shape, 4))
    cdef Py_ssize_t k, j
    for k in range(out.shape[0]):
        for j in range(out.shape[1]):
            if own[k, j, 2] > NO_DATA:  # zeros alone say nothing of the size
                out[k, j] = better_size(out[k, j], mean[k, j], &own[k, j, 0], least, highest[k, j])
    return result
