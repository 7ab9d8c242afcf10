# Emissions of positive numbers, with a mass at zero.
#
# With the mean m and the shape a, log f(x) = log(a / 2 pi) / 2 - stirling_error(a) - log x
# - a (x / m - 1 - log(x / m)). No term grows with a unless the result does.
#
# Uses: vector, tile, emission, counts (deviance), columnwise.

cdef enum:
    SERIES_FROM = 8  # from here, the asymptotic series of log Gamma and its kin are good to 2e-15


cdef inline vec stirling_series(vec y) noexcept nogil:
    cdef vec inverse = splat(1) / y, z = inverse * inverse
    cdef vec tail = 1 / 1188. - z * (691 / 360360. - z * (1 / 156. - z * (3617 / 122400.)))
    return (1 / 12. - z * (1 / 360. - z * (1 / 1260. - z * (1 / 1680. - z * tail)))) * inverse


cdef inline vec stirling_error(vec y, vec log_y) noexcept nogil:
    """log(y!) less Stirling's formula, for y > 0. A small y climbs by y! = y (y - 1)! first."""
    cdef vec climbed, product, error, limit = splat(SERIES_FROM)
    cdef int _i
    if not greater_lanes(limit, y):
        return stirling_series(y)
    climbed, product = vmin(y, limit), splat(1)
    for _i in range(SERIES_FROM):
        climbed = climbed + 1.0
        product *= climbed
    error = (climbed + 0.5) * vlog(climbed) - (y + 0.5) * log_y - limit - vlog(product)
    error = if_greater(limit, y, error, splat(0))
    return error + stirling_series(if_greater(limit, y, climbed, y))


cdef inline double gamma_offset(double shape) noexcept nogil:
    """The terms of the log-density that depend on the shape alone."""
    return 0.5 * (log(shape) - LOG_2PI) - lane(stirling_error(splat(shape), splat(log(shape))), 0)


@cython.final
cdef class Gamma(Columnwise):
    """Columns that are zero with the `zero_probabilities`, and otherwise gamma.

    The sums are the weight of positive cells, their total, that of their logarithms, and the
    weight of zeros.
    """

    cdef const double[:, ::1] shapes, zero_probabilities
    cdef double* log_means
    cdef double* log_zeros
    cdef double* offsets
    cdef vec* positive
    cdef vec* zeros
    cdef vec* logs

    def __init__(self, *, means, shapes, zero_probabilities):
        self.prepare_columns(means, 4, 2 * WORK_TO_EXPONENTIATE)
        self.shapes = self.like_means(shapes)
        self.zero_probabilities = self.like_means(zero_probabilities)
        cdef Py_ssize_t k, j, at, size = self.n_states * self.d
        self.log_means, self.log_zeros = self.memory.doubles(size), self.memory.doubles(size)
        self.offsets = self.memory.doubles(size)
        self.positive, self.zeros = self.memory.vectors(PITCH), self.memory.vectors(PITCH)
        self.logs = self.memory.vectors(PITCH)
        for k in range(self.n_states):
            for j in range(self.d):
                at = k * self.d + j
                self.log_means[at] = log(self.means[k, j])
                self.log_zeros[at] = log(self.zero_probabilities[k, j])
                self.offsets[at] = gamma_offset(self.shapes[k, j])
                self.offsets[at] += log1p(-self.zero_probabilities[k, j])

    cdef void read(self, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t v
        for v in range(n_vectors):
            self.positive[v] = if_greater(self.x[v], splat(0), splat(1), splat(0))
            self.zeros[v] = self.observed[v] - self.positive[v]
            self.logs[v] = self.positive[v] * vlog(vmax(self.x[v], splat(DBL_MIN)))

    cdef void score_column(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t k, v, at
        cdef vec score, at_zero
        cdef double mean, rate
        self.read(n_vectors)
        for k in range(self.n_states):
            at, mean, rate = k * self.d + j, self.means[k, j], self.shapes[k, j] / self.means[k, j]
            for v in range(n_vectors):
                score = self.offsets[at] - self.logs[v] - rate * deviance(
                    splat(mean), mean - self.x[v], self.log_means[at] - self.logs[v]
                )
                at_zero = if_greater(self.zeros[v], splat(0), splat(self.log_zeros[at]), splat(0))
                self.scores[k * PITCH + v] += if_greater(self.x[v], splat(0), score, at_zero)

    cdef void sum_column(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t k
        cdef const vec* weights
        cdef vec* sums
        self.read(n_vectors)
        for k in range(self.n_states):
            weights, sums = self.scores + k * PITCH, self.sums_of(k, j)
            sums[0] += column_product(weights, self.positive, n_vectors)
            sums[1] += column_product(weights, self.x, n_vectors)
            sums[2] += column_product(weights, self.logs, n_vectors)
            sums[3] += column_product(weights, self.zeros, n_vectors)

    cdef double mean_of(self, Py_ssize_t k, Py_ssize_t j) noexcept nogil:
        return self.means[k, j] * (1 - self.zero_probabilities[k, j])
