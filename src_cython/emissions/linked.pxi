# Logistic and log-linear regression: one response, whose link is linear in further columns.
#
# Uses: vector, memory, tile, emission, moments, counts (log_peaks, deviance), columnwise,
# regression (predict_linear).

cdef enum:
    MOST_LOG_RATE = 600  # leaves room to multiply a rate by the squares of inputs


@cython.final
cdef class LinkedRegression(Emission):
    """Rows of a Bernoulli or, unless `logistic`, a Poisson response, and then p inputs.

    `lines` (n_states, 1 + p) hold each intercept and then its coefficients. The sums are the
    gradient and the information of the log-likelihood, for inputs less their `centre`, and its
    value at each of the `trials` (n_states, n_trials, 1 + p).
    """

    cdef bint logistic
    cdef Py_ssize_t p, n_trials
    cdef const double[:, ::1] lines, centres
    cdef const double[:, :, ::1] trials
    cdef vec* y  # with zero for a missing response
    cdef vec* observed
    cdef vec* peaks
    cdef vec* log_counts
    cdef vec* predicted
    cdef vec* surpluses  # of the response over its mean
    cdef vec* variances
    cdef vec* totals  # for each state: the gradient, then the trials
    cdef Tile inputs
    cdef Moments information

    def __init__(self, *, bint logistic, lines, centre, trials=None):
        self.logistic, self.lines = logistic, as_table(lines, np.shape(lines))
        self.p = self.lines.shape[1] - 1
        self.prepare(self.lines.shape[0], self.p * self.p + 4 * WORK_TO_EXPONENTIATE)
        self.centres = np.tile(as_table(centre, (self.p,)), (self.n_states, 1))
        if trials is not None:
            self.n_trials = np.shape(trials)[1]
            self.trials = as_table(trials, (self.n_states, self.n_trials, 1 + self.p))
        self.y, self.observed = self.memory.vectors(PITCH), self.memory.vectors(PITCH)
        self.peaks, self.log_counts = self.memory.vectors(PITCH), self.memory.vectors(PITCH)
        self.surpluses, self.variances = self.memory.vectors(PITCH), self.memory.vectors(PITCH)
        self.predicted, self.inputs = self.memory.vectors(PITCH), Tile(None, 0)

    cdef int begin_sums(self) except -1:
        self.information = Moments(self.centres, True)
        self.totals = self.memory.vectors(self.n_states * (1 + self.p + self.n_trials))
        return 0

    cdef void read(self, Tile tile, bint to_score) noexcept nogil:
        cdef Py_ssize_t v
        split_gaps(tile.x, tile.n_vectors, self.y, self.observed)
        if to_score and not self.logistic:
            for v in range(tile.n_vectors):
                self.peaks[v] = log_peaks(vmax(self.y[v], splat(0)), self.log_counts + v)

    cdef void score(self, Tile tile, const double* line, vec* out) noexcept nogil:
        cdef Py_ssize_t v
        cdef vec link, score
        predict_linear(tile.x + PITCH, self.p, tile.n_vectors, line, out)
        for v in range(tile.n_vectors):
            if self.logistic:
                link = (2.0 * self.y[v] - 1.0) * out[v]  # the log-odds of what was seen
                score = vmin(link, splat(0)) - vlog1p(vexp(vmin(link, -link)))
            else:
                link = vmin(out[v], splat(MOST_LOG_RATE))
                score = self.peaks[v] - deviance(
                    self.y[v], self.y[v] - exponential(link), self.log_counts[v] - link
                )
            out[v] = if_greater(self.observed[v], splat(0), score, splat(0))

    cdef void differentiate(self, Tile tile, Py_ssize_t k) noexcept nogil:
        """Set `surpluses` and `variances`: the score's first two derivatives by the link."""
        cdef Py_ssize_t v
        cdef vec link, sign, odds, share
        predict_linear(tile.x + PITCH, self.p, tile.n_vectors, &self.lines[k, 0], self.predicted)
        for v in range(tile.n_vectors):
            if self.logistic:
                sign = 2.0 * self.y[v] - 1.0
                link = sign * self.predicted[v]
                odds = vexp(vmin(link, -link))
                share = splat(1) / (1.0 + odds)
                self.surpluses[v] = sign * share * if_greater(link, splat(0), odds, splat(1))
                self.variances[v] = odds * share * share
            else:
                self.variances[v] = exponential(vmin(self.predicted[v], splat(MOST_LOG_RATE)))
                self.surpluses[v] = self.y[v] - self.variances[v]

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k
        self.read(tile, True)
        for k in range(self.n_states):
            self.score(tile, &self.lines[k, 0], self.scores + k * PITCH)
        return 0

    cdef int accumulate(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t i, k, v, n = tile.n_vectors
        cdef const vec* weights
        cdef vec* totals
        cdef vec total
        self.read(tile, self.n_trials > 0)
        self.inputs.show(tile, tile.x + PITCH, self.p)
        self.information.read(self.inputs)
        for k in range(self.n_states):
            weights = self.scores + k * PITCH
            totals = self.totals + k * (1 + self.p + self.n_trials)
            self.differentiate(tile, k)
            for v in range(n):
                self.surpluses[v] *= weights[v] * self.observed[v]
                self.variances[v] *= weights[v] * self.observed[v]
            self.information.add(self.inputs, k, self.variances)
            totals[0] += column_sum(self.surpluses, n)
            for i in range(self.p):
                total = splat(0)
                for v in range(n):
                    total += self.surpluses[v] * (self.inputs.x[i * PITCH + v] - self.centres[k, i])
                totals[1 + i] += total
            for i in range(self.n_trials):
                self.score(tile, &self.trials[k, i, 0], self.predicted)
                totals[1 + self.p + i] += column_product(weights, self.predicted, n)
        return 0

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        cdef Py_ssize_t k, v
        self.read(tile, False)
        for k in range(self.n_states):
            self.differentiate(tile, k)
            for v in range(tile.n_vectors):
                self.predicted[v] = self.y[v] - self.surpluses[v]
            add_to_gaps(tile, 0, self.scores + k * PITCH, self.predicted, out)
        return 0

    def sums(self):
        """Return the gradients, the information matrices, and the values at the trials."""
        cdef Py_ssize_t i, k, p = self.p
        totals = np.empty((self.n_states, 1 + p + self.n_trials))
        moments = np.zeros((self.n_states, 1 + p + p * p))
        cdef double[:, ::1] total = totals, moment = moments
        for k in range(self.n_states):
            self.information.export(k, &moment[k, 0])
            mirror_lower(&moment[k, 0] + 1 + p, p)
            for i in range(total.shape[1]):
                total[k, i] = lane_sum(self.totals[k * total.shape[1] + i])
        information = np.empty((self.n_states, 1 + p, 1 + p))
        information[:, 0] = information[:, :, 0] = moments[:, :1 + p]
        information[:, 1:, 1:] = moments[:, 1 + p:].reshape(self.n_states, p, p)
        return totals[:, :1 + p], information, totals[:, 1 + p:]


cdef inline vec exponential(vec x) noexcept nogil:
    """exp(x) for x up to MOST_LOG_RATE."""
    cdef vec small = vexp(vmin(x, -x))
    return if_greater(x, splat(0), splat(1) / small, small)
