# Emissions of successes among a number of trials.
#
# With many trials the density takes the saddle-point form, as that of large counts does.
#
# Uses: vector, memory, tile, emission, counts, columnwise, bernoulli.

@cython.final
cdef class Outcomes:
    """A tile's successes and failures, and their binomial log-densities."""

    cdef Memory memory
    cdef const vec* successes
    cdef vec* failures
    cdef vec* base  # the part of the log-density that no probability changes
    cdef vec* log_successes  # as shares of the trials, if there are many
    cdef vec* log_failures
    cdef double most_trials

    def __cinit__(self):
        self.memory = Memory()
        self.failures, self.base = self.memory.vectors(PITCH), self.memory.vectors(PITCH)
        self.log_successes = self.memory.vectors(PITCH)
        self.log_failures = self.memory.vectors(PITCH)

    cdef void count(
        self, const vec* successes, const vec* observed, const vec* trials, double n_trials,
        Py_ssize_t n,
    ) noexcept nogil:
        """Find the failures among `trials`, or among `n_trials` in each row if that is 1 or more.

        A row without weight may have too many successes, and a row that is not observed has none.
        """
        cdef Py_ssize_t v
        cdef vec total, most = splat(0)
        self.successes = successes
        for v in range(n):
            total = splat(n_trials) if n_trials else trials[v]
            self.failures[v] = observed[v] * vmax(total - successes[v], splat(0))
            most = vmax(successes[v] + self.failures[v], most)
        self.most_trials = lane_max(most)

    cdef void find_base(self, Py_ssize_t n) noexcept nogil:
        """Prepare to `score` the rows that were counted."""
        cdef Py_ssize_t i, v
        cdef double won, lost
        cdef vec log_trials
        if self.most_trials <= 1:
            memset(self.base, 0, n * sizeof(vec))
        elif self.most_trials <= LARGE_COUNT:
            for i in range(n * LANES):
                won = max((<const double*> self.successes)[i], 0)
                lost = (<double*> self.failures)[i]
                (<double*> self.base)[i] = (
                    log_factorial(won + lost) - log_factorial(won) - log_factorial(lost)
                )
        else:
            for v in range(n):
                self.base[v] = (
                    log_peaks(vmax(self.successes[v], splat(0)), self.log_successes + v)
                    + log_peaks(self.failures[v], self.log_failures + v)
                    - log_peaks(vmax(self.successes[v], splat(0)) + self.failures[v], &log_trials)
                )
                self.log_successes[v] -= log_trials
                self.log_failures[v] -= log_trials

    cdef inline vec score(self, Py_ssize_t v, vec log_p, vec log_q) noexcept nogil:
        """The log-densities of one vector, if a trial succeeds with p and fails with q."""
        cdef vec won = self.successes[v], lost = self.failures[v], surplus
        if self.most_trials <= LARGE_COUNT:
            return self.base[v] + won * log_p + lost * log_q
        surplus = won * vexp(log_q) - lost * vexp(log_p)
        return (
            self.base[v] - deviance(won, surplus, self.log_successes[v] - log_p)
            - deviance(lost, -surplus, self.log_failures[v] - log_q)
        )


@cython.final
cdef class Binomial(Bernoulli):
    """Columns of successes among `n_trials` or, if that is 0, among those of one more column."""

    cdef double n_trials
    cdef const vec* trials
    cdef Outcomes outcomes

    def __init__(self, probabilities, double n_trials):
        Bernoulli.__init__(self, probabilities)
        self.n_trials, self.outcomes = n_trials, Outcomes()
        self.n_columns += not n_trials

    cdef int log_density(self, Tile tile) except -1 nogil:
        self.trials = tile.x + self.d * PITCH
        return Columnwise.log_density(self, tile)

    cdef int accumulate(self, Tile tile) except -1 nogil:
        self.trials = tile.x + self.d * PITCH
        return Columnwise.accumulate(self, tile)

    cdef void score_column(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t k, v
        cdef const double* logs
        self.outcomes.count(self.x, self.observed, self.trials, self.n_trials, n_vectors)
        self.outcomes.find_base(n_vectors)
        for k in range(self.n_states):
            logs = self.logs + 2 * (k * self.d + j)
            for v in range(n_vectors):
                self.scores[k * PITCH + v] += self.outcomes.score(v, splat(logs[0]), splat(logs[1]))

    cdef const vec* count_zeros(self, Py_ssize_t n_vectors) noexcept nogil:
        self.outcomes.count(self.x, self.observed, self.trials, self.n_trials, n_vectors)
        return self.outcomes.failures

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        cdef Py_ssize_t j, k, v
        for j in range(self.d):
            for k in range(self.n_states):
                for v in range(tile.n_vectors):
                    self.x[v] = self.means[k, j] * (
                        splat(self.n_trials) if self.n_trials else tile.x[self.d * PITCH + v]
                    )
                add_to_gaps(tile, j, self.scores + k * PITCH, self.x, out)
        return 0
