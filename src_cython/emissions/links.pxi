# Links: how a response's density depends on linear predictors, such as its log-rate.
#
# A link is all that one regression of `linked.pxi` has of its own. Its log-density must be concave
# in the predictors, with a curvature that grows at most by exp(r) where a predictor moves by r.
#
# Uses: vector, memory, tile, emission, counts, columnwise, binomial (Outcomes), gamma,
# negative_binomial (rising_sums).

cdef enum:
    MOST_LOG_RATE = 600  # leaves room to multiply a rate by the squares of inputs
    N_TABULATED = 32  # counts whose terms a negative binomial looks up


cdef inline vec exponential(vec x) noexcept nogil:
    """exp(x), with x taken as MOST_LOG_RATE if it is more."""
    x = vmin(x, splat(MOST_LOG_RATE))
    cdef vec small = vexp(vmin(x, -x))
    return if_greater(x, splat(0), splat(1) / small, small)


cdef inline vec log_sum(vec a, vec b) noexcept nogil:
    """log(exp(a) + exp(b))."""
    return vmax(a, b) + vlog1p(vexp(vmin(a - b, b - a)))


cdef inline void split_odds(vec log_odds, vec* yes, vec* no) noexcept nogil:
    """Write a probability and its complement, each with all its digits."""
    cdef vec odds = vexp(vmin(log_odds, -log_odds)), larger = splat(1) / (1.0 + odds)
    yes[0] = if_greater(log_odds, splat(0), larger, odds * larger)
    no[0] = if_greater(log_odds, splat(0), odds * larger, larger)


cdef class Link:
    """One thread's workspace. Predictors `eta` are columns like a tile's, of `n` vectors.

    A link may have a positive dispersion in each state, of which it derives some `constants`.
    """

    cdef Memory memory
    cdef Py_ssize_t n_predictors, n_constants
    cdef bint has_dispersion, reads_trials
    cdef const vec* y  # with zero for a missing response
    cdef vec* logs  # of the responses
    cdef vec* peaks
    # The log-density's derivative by each predictor, and minus its second derivative.
    cdef vec* surpluses
    cdef vec* variances
    # The same by the logarithm of the dispersion.
    cdef vec* slopes
    cdef vec* bends

    def __cinit__(self):
        self.memory, self.n_predictors = Memory(), 1
        self.logs = self.memory.vectors(6 * PITCH)
        self.peaks, self.surpluses = self.logs + PITCH, self.logs + 2 * PITCH
        self.variances, self.slopes = self.logs + 3 * PITCH, self.logs + 4 * PITCH
        self.bends = self.logs + 5 * PITCH

    cdef void derive(self, double dispersion, double* constants) noexcept nogil:
        """Write the `n_constants` that depend only on a state's dispersion."""

    cdef (double, double) limits(self, double mean) noexcept nogil:
        """The least and the greatest dispersion of a state whose responses have that mean."""
        return 0, INFINITY

    cdef void read(self, const vec* observed, const vec* trials, Py_ssize_t n) noexcept nogil:
        """Find what `differentiate` and `score` need of the responses `y`."""

    cdef void prepare_scores(self, Py_ssize_t n) noexcept nogil:
        """Find what only `score` needs. By default that is what `log_peaks` finds of counts."""
        cdef Py_ssize_t v
        for v in range(n):
            self.peaks[v] = log_peaks(vmax(self.y[v], splat(0)), self.logs + v)

    cdef void score(
        self, const vec* eta, const double* constants, Py_ssize_t n, vec* out
    ) noexcept nogil:
        """Write the log-densities. LOG_ZERO stands for -inf."""

    cdef void score_zeros(
        self, const vec* eta, const double* constants, Py_ssize_t n, vec* out
    ) noexcept nogil:
        """Do that for responses of zero, if there are further ones. By default it has none."""
        cdef Py_ssize_t v
        for v in range(n):
            out[v] = splat(LOG_ZERO)

    cdef void differentiate(
        self, const vec* eta, const double* constants, Py_ssize_t n
    ) noexcept nogil:
        """Set `surpluses` and `variances` and, if there is a dispersion, `slopes` and `bends`."""

    cdef const vec* curvatures(self, Py_ssize_t a, Py_ssize_t b, Py_ssize_t n) noexcept nogil:
        """The size of the second derivative by two predictors. If they differ, it is positive."""
        return self.variances

    cdef void expect(
        self, const vec* eta, const vec* trials, Py_ssize_t n, vec* out
    ) noexcept nogil:
        """Write the responses' means. By default the predictor is their logarithm."""
        cdef Py_ssize_t v
        for v in range(n):
            out[v] = exponential(eta[v])


@cython.final
cdef class PoissonLink(Link):
    """Counts, by the logarithm of their rate."""

    cdef void score(
        self, const vec* eta, const double* constants, Py_ssize_t n, vec* out
    ) noexcept nogil:
        cdef Py_ssize_t v
        cdef vec log_rate
        for v in range(n):
            log_rate = vmin(eta[v], splat(MOST_LOG_RATE))
            out[v] = self.peaks[v] - deviance(
                self.y[v], self.y[v] - exponential(log_rate), self.logs[v] - log_rate
            )

    cdef void score_zeros(
        self, const vec* eta, const double* constants, Py_ssize_t n, vec* out
    ) noexcept nogil:
        cdef Py_ssize_t v
        for v in range(n):
            out[v] = -exponential(eta[v])

    cdef void differentiate(
        self, const vec* eta, const double* constants, Py_ssize_t n
    ) noexcept nogil:
        cdef Py_ssize_t v
        for v in range(n):
            self.variances[v] = exponential(eta[v])
            self.surpluses[v] = self.y[v] - self.variances[v]


@cython.final
cdef class BinomialLink(Link):
    """Successes by their log-odds, among `n_trials` or, if that is 0, each row's own trials."""

    cdef double n_trials
    cdef Outcomes outcomes

    def __init__(self, double n_trials):
        self.n_trials, self.reads_trials, self.outcomes = n_trials, not n_trials, Outcomes()

    cdef void read(self, const vec* observed, const vec* trials, Py_ssize_t n) noexcept nogil:
        self.outcomes.count(self.y, observed, trials, self.n_trials, n)

    cdef void prepare_scores(self, Py_ssize_t n) noexcept nogil:
        self.outcomes.find_base(n)

    cdef void score(
        self, const vec* eta, const double* constants, Py_ssize_t n, vec* out
    ) noexcept nogil:
        cdef Py_ssize_t v
        cdef vec excess
        for v in range(n):
            excess = vlog1p(vexp(vmin(eta[v], -eta[v])))
            out[v] = self.outcomes.score(
                v, vmin(eta[v], splat(0)) - excess, vmin(-eta[v], splat(0)) - excess
            )

    cdef void differentiate(
        self, const vec* eta, const double* constants, Py_ssize_t n
    ) noexcept nogil:
        cdef Py_ssize_t v
        cdef vec p, q
        for v in range(n):
            split_odds(eta[v], &p, &q)
            self.surpluses[v] = self.y[v] * q - self.outcomes.failures[v] * p
            self.variances[v] = (self.y[v] + self.outcomes.failures[v]) * p * q

    cdef void expect(
        self, const vec* eta, const vec* trials, Py_ssize_t n, vec* out
    ) noexcept nogil:
        cdef Py_ssize_t v
        cdef vec q
        for v in range(n):
            split_odds(eta[v], out + v, &q)
            out[v] *= trials[v] if self.reads_trials else splat(self.n_trials)


@cython.final
cdef class CategoricalLink(Link):
    """Symbols from 0, by the log-odds of each of the others against the first."""

    cdef vec* shares  # a column for each symbol

    def __init__(self, Py_ssize_t n_symbols):
        if n_symbols < 2:
            raise ValueError("Log-odds need at least two symbols.")
        self.n_predictors = n_symbols - 1
        self.surpluses = self.memory.vectors(self.n_predictors * PITCH)
        self.shares = self.memory.vectors(n_symbols * PITCH)

    cdef void prepare_scores(self, Py_ssize_t n) noexcept nogil:
        pass

    cdef inline vec is_symbol(self, Py_ssize_t v, Py_ssize_t symbol) noexcept nogil:
        cdef vec miss = self.y[v] - <double> symbol
        return vmax(1.0 - miss * miss, splat(0))

    cdef void find_shares(self, const vec* eta, Py_ssize_t n, vec* log_totals) noexcept nogil:
        """Write the probabilities or, unless it is NULL, only the logarithm of their divisor."""
        cdef vec top[STRIP]
        cdef vec total[STRIP]
        cdef Py_ssize_t v, s
        memset(self.shares, 0, PITCH * sizeof(vec))
        memcpy(self.shares + PITCH, eta, self.n_predictors * PITCH * sizeof(vec))
        for v from 0 <= v < n by STRIP:
            exponentiate(self.shares + v, 1 + self.n_predictors, top, total, NULL)
            for s in range(STRIP):
                if log_totals == NULL:
                    total[s] = splat(1) / total[s]
                else:
                    log_totals[v + s] = top[s] + vlog(total[s])
            if log_totals == NULL:
                scale_columns(self.shares + v, 1 + self.n_predictors, total)

    cdef void score(
        self, const vec* eta, const double* constants, Py_ssize_t n, vec* out
    ) noexcept nogil:
        cdef Py_ssize_t a, v
        self.find_shares(eta, n, out)
        for v in range(n):
            out[v] = -out[v]
            for a in range(self.n_predictors):
                out[v] += self.is_symbol(v, 1 + a) * eta[a * PITCH + v]

    cdef void differentiate(
        self, const vec* eta, const double* constants, Py_ssize_t n
    ) noexcept nogil:
        cdef Py_ssize_t a, v
        self.find_shares(eta, n, NULL)
        for a in range(self.n_predictors):
            for v in range(n):
                self.surpluses[a * PITCH + v] = (
                    self.is_symbol(v, 1 + a) - self.shares[(1 + a) * PITCH + v]
                )

    cdef const vec* curvatures(self, Py_ssize_t a, Py_ssize_t b, Py_ssize_t n) noexcept nogil:
        cdef const vec* first = self.shares + (1 + a) * PITCH
        cdef const vec* second = self.shares + (1 + b) * PITCH
        cdef Py_ssize_t v
        for v in range(n):
            self.variances[v] = first[v] * (1.0 - first[v] if a == b else second[v])
        return self.variances


@cython.final
cdef class GammaLink(Link):
    """Positive numbers, by the logarithm of their mean. The dispersion is their shape.

    That stays between `most_shape` and its reciprocal, and
    keeps the variance at the state's mean above `floor`.
    """

    cdef double floor, most_shape

    def __init__(self, *, double floor, double most_shape):
        self.has_dispersion, self.n_constants = True, 4
        self.floor, self.most_shape = floor, most_shape

    cdef void derive(self, double shape, double* constants) noexcept nogil:
        """Write the shape a, an offset, a (log a - digamma(a)), and a^2 trigamma(a) - a."""
        cdef double u = 1 / (shape + SERIES_FROM)
        cdef vec first, second
        rising_sums(splat(SERIES_FROM), shape, &first, &second)
        first += 0.5 * u + digamma_tail(splat(u)) - log1p(SERIES_FROM / shape)
        second += 0.5 * u * u + trigamma_tail(splat(u)) - SERIES_FROM * u / shape
        constants[0], constants[1] = shape, gamma_offset(shape)
        constants[2], constants[3] = shape * lane(first, 0), shape * shape * lane(second, 0)

    cdef (double, double) limits(self, double mean) noexcept nogil:
        cdef bint is_floored = mean * mean < self.most_shape * self.floor
        return 1 / self.most_shape, (mean * mean / self.floor if is_floored else self.most_shape)

    cdef void read(self, const vec* observed, const vec* trials, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t v
        for v in range(n):
            self.logs[v] = vlog(vmax(self.y[v], splat(DBL_MIN)))

    cdef void prepare_scores(self, Py_ssize_t n) noexcept nogil:
        pass

    cdef inline vec misfit(self, Py_ssize_t v, vec eta, vec* ratio) noexcept nogil:
        """ratio - 1 - log(ratio), for the ratio of a response to its mean, which it writes."""
        cdef vec log_ratio = vmin(self.logs[v] - eta, splat(MOST_LOG_RATE))
        ratio[0] = exponential(log_ratio)
        return deviance(splat(1), 1.0 - ratio[0], -log_ratio)

    cdef void score(
        self, const vec* eta, const double* constants, Py_ssize_t n, vec* out
    ) noexcept nogil:
        cdef Py_ssize_t v
        cdef vec ratio, score
        for v in range(n):
            score = constants[1] - self.logs[v] - constants[0] * self.misfit(v, eta[v], &ratio)
            out[v] = if_greater(self.y[v], splat(0), score, splat(LOG_ZERO))

    cdef void differentiate(
        self, const vec* eta, const double* constants, Py_ssize_t n
    ) noexcept nogil:
        cdef Py_ssize_t v
        cdef vec ratio
        for v in range(n):
            self.slopes[v] = constants[2] - constants[0] * self.misfit(v, eta[v], &ratio)
            self.bends[v] = constants[3] - self.slopes[v]
            self.surpluses[v] = constants[0] * (ratio - 1.0)
            self.variances[v] = constants[0] * ratio


@cython.final
cdef class NegativeBinomialLink(Link):
    """Overdispersed counts, by the logarithm of their mean.

    The dispersion stays below `most`, and adds at least the share `least_excess` to the variance at
    the state's mean. The constants are the size r and three tables by count: the log-density at a
    mean equal to the count, less a Poisson's, and the two `rising_sums`.
    """

    cdef double least_excess, most
    cdef int places[TILE]  # in the tables

    def __init__(self, *, double least_excess, double most):
        self.has_dispersion, self.n_constants = True, 1 + 3 * N_TABULATED
        self.least_excess, self.most = least_excess, most

    cdef void derive(self, double dispersion, double* constants) noexcept nogil:
        cdef double size = 1 / dispersion, term
        cdef double* peaks = constants + 1
        cdef double* firsts = peaks + N_TABULATED
        cdef double* seconds = firsts + N_TABULATED
        cdef Py_ssize_t i
        cdef vec logs, at_zero = stirling_error(splat(size), splat(log(size)))
        constants[0], peaks[0], firsts[0], seconds[0] = size, 0, 0, 0
        for i in range(1, N_TABULATED):
            term = 1 / (size + (i - 1))
            peaks[i], firsts[i], seconds[i] = i, firsts[i - 1] + term, seconds[i - 1] + term * term
        for i from 0 <= i < N_TABULATED by LANES:
            logs = vlog((<vec*> (peaks + i))[0] + size)
            (<vec*> (peaks + i))[0] = (
                stirling_error((<vec*> (peaks + i))[0] + size, logs) - at_zero
                - 0.5 * vlog1p((<vec*> (peaks + i))[0] * dispersion)
            )

    cdef (double, double) limits(self, double mean) noexcept nogil:
        return self.least_excess / max(mean, 1), self.most

    cdef void read(self, const vec* observed, const vec* trials, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(n * LANES):
            self.places[i] = <int> min(max((<const double*> self.y)[i], 0), N_TABULATED - 1)

    cdef inline void look_up(self, const double* table, Py_ssize_t n, vec* out) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(n * LANES):
            (<double*> out)[i] = table[self.places[i]]

    cdef inline vec beyond_table(self, Py_ssize_t v) noexcept nogil:
        return vmax(self.y[v] - <double> (N_TABULATED - 1), splat(0))

    cdef void score(
        self, const vec* eta, const double* constants, Py_ssize_t n, vec* out
    ) noexcept nogil:
        cdef double size = constants[0], last = size + (N_TABULATED - 1)
        cdef vec at_last = stirling_series(splat(last)), log_mean, mean, surplus, log_ratio, beyond
        cdef Py_ssize_t v
        self.look_up(constants + 1, n, out)
        for v in range(n):
            beyond = self.beyond_table(v)
            if greater_lanes(beyond, splat(0)):
                out[v] += stirling_series(last + beyond) - at_last
                out[v] -= 0.5 * vlog1p(beyond / splat(last))
            log_mean = vmin(eta[v], splat(MOST_LOG_RATE))
            mean = exponential(log_mean)
            surplus = (self.y[v] - mean) * (splat(size) / (size + mean))
            log_ratio = vlog((size + mean) / (size + self.y[v]))
            out[v] += self.peaks[v] - deviance(splat(size), -surplus, log_ratio)
            out[v] -= deviance(self.y[v], surplus, (self.logs[v] - log_mean) + log_ratio)

    cdef void score_zeros(
        self, const vec* eta, const double* constants, Py_ssize_t n, vec* out
    ) noexcept nogil:
        cdef Py_ssize_t v
        for v in range(n):
            out[v] = -constants[0] * vlog1p(exponential(eta[v]) * (1 / constants[0]))

    cdef void differentiate(
        self, const vec* eta, const double* constants, Py_ssize_t n
    ) noexcept nogil:
        cdef double size = constants[0]
        cdef vec mean, p, q, first, second
        cdef Py_ssize_t v
        self.look_up(constants + 1 + N_TABULATED, n, self.slopes)
        self.look_up(constants + 1 + 2 * N_TABULATED, n, self.bends)
        for v in range(n):
            first = second = splat(0)
            if greater_lanes(self.beyond_table(v), splat(0)):
                rising_sums(self.beyond_table(v), size + (N_TABULATED - 1), &first, &second)
            first, second = first + self.slopes[v], second + self.bends[v]
            mean = exponential(eta[v])
            q = splat(1) / (size + mean)
            p, q = mean * q, size * q
            self.surpluses[v] = (self.y[v] - mean) * q
            self.variances[v] = (self.y[v] + size) * p * q
            self.slopes[v] = size * (vlog1p(mean * (1 / size)) - first) + self.surpluses[v]
            self.bends[v] = self.slopes[v] + size * (size * second - p) - self.surpluses[v] * q
