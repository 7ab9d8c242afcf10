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
# Uses: vector, tile, emission, counts (log_peaks, deviance), columnwise, gamma (stirling_error).

cdef enum:
    N_BISECTIONS = 44  # from a factor of two down to 4e-14


cdef inline vec digamma_tail(vec u) noexcept nogil:
    """log y - u / 2 - digamma(y), given u = 1 / y."""
    cdef vec z = u * u, tail = 1 / 240. - z * (1 / 132. - z * (691 / 32760. - z * (1 / 12.)))
    return z * (1 / 12. - z * (1 / 120. - z * (1 / 252. - z * tail)))


cdef inline vec trigamma_tail(vec u) noexcept nogil:
    """trigamma(y) - u - u^2 / 2, given u = 1 / y."""
    cdef vec z = u * u, tail = 1 / 30. - z * (5 / 66. - z * (691 / 2730. - z * (7 / 6.)))
    return u * z * (1 / 6. - z * (1 / 30. - z * (1 / 42. - z * tail)))


cdef inline void rising_sums(vec x, double r, vec* first, vec* second) noexcept nogil:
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


@cython.final
cdef class NegativeBinomial(Columnwise):
    """Columns of counts. The sums are the weight, the total, A'(size) and -A''(size)."""

    cdef const double[:, ::1] sizes
    cdef vec* peaks
    cdef vec* log_counts

    def __init__(self, *, means, sizes):
        self.prepare_columns(means, 4, 8 * WORK_TO_EXPONENTIATE)
        self.sizes = self.like_means(sizes)
        if not least_finite(sizes) > 0:
            raise ValueError("The sizes of negative binomials must be positive and finite.")
        self.peaks, self.log_counts = self.memory.vectors(PITCH), self.memory.vectors(PITCH)

    cdef void score_column(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t k, v
        cdef vec x, log_trials, log_ratio, surplus, score
        cdef double mean, size, log_mean, log_size, log_sum, offset
        for v in range(n_vectors):
            self.peaks[v] = log_peaks(vmax(self.x[v], splat(0)), self.log_counts + v)
        for k in range(self.n_states):
            mean, size = self.means[k, j], self.sizes[k, j]
            log_mean, log_size, log_sum = max(log(mean), LOG_ZERO), log(size), log(size + mean)
            offset = 0.5 * log_size - lane(stirling_error(splat(size), splat(log_size)), 0)
            for v in range(n_vectors):
                x = self.x[v]
                log_trials = vlog(x + size)
                log_ratio, surplus = log_sum - log_trials, (x - mean) * (size / (size + mean))
                score = (offset - 0.5 * log_trials) + stirling_error(x + size, log_trials)
                score += self.peaks[v] - deviance(splat(size), -surplus, log_ratio)
                score -= deviance(x, surplus, (self.log_counts[v] - log_mean) + log_ratio)
                self.scores[k * PITCH + v] += self.observed[v] * score

    cdef void sum_column(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t k, v
        cdef const vec* weights
        cdef vec* sums
        cdef vec first, second
        for k in range(self.n_states):
            weights, sums = self.scores + k * PITCH, self.sums_of(k, j)
            sums[0] += column_product(weights, self.observed, n_vectors)
            sums[1] += column_product(weights, self.x, n_vectors)
            for v in range(n_vectors):
                rising_sums(self.x[v], self.sizes[k, j], &first, &second)
                sums[2] += weights[v] * first
                sums[3] += weights[v] * second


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
