# A chain that begins in its stationary distribution: its M-step, and the chain in the loop.
#
# Uses: memory, checks, arrays, summaries (NO_DATA), tables, structures, long_run.

cdef enum:
    MOST_STATIONARY_STEPS = 200  # of one M-step. A few suffice unless the sequences are very short.
    MOST_STATIONARY_HALVINGS = 20

cdef double NEGLIGIBLE_PER_SEQUENCE = 1e-10  # in log-likelihood
cdef double LEAST_FACTOR = 1e-3  # by which a step multiplies a transition, so that it can come back


@cython.final
cdef class StationaryUpdate:
    """The likeliest transitions of `n` states, for counts and first states. Zeros stay.

    Each step multiplies a transition by the ratio of the positive to the negative terms of its
    gradient, which without first states would give the count ratios at once.
    """

    cdef Memory memory
    cdef Py_ssize_t n
    cdef LongRun chain
    cdef TableUpdate ratios
    cdef double* prior
    cdef const double* starts
    cdef double* counts  # with the prior's
    cdef double* proposal
    cdef double* work
    cdef double* shares  # of the transitions that were last evaluated

    def __cinit__(self, Py_ssize_t n, prior):
        self.n, self.memory, self.chain = n, Memory(), LongRun(n)
        self.ratios, self.prior = TableUpdate((n, n), 1.0), repeated(self.memory, prior, n * n)
        self.counts, self.proposal = self.memory.doubles(n * n), self.memory.doubles(n * n)
        self.work, self.shares = self.memory.doubles(n * n), self.memory.doubles(n)

    cdef void estimate(
        self, const double* starts, const double* counts, const double* previous, double* out
    ) noexcept nogil:
        cdef Py_ssize_t i, size = self.n * self.n
        cdef double reached, negligible = NEGLIGIBLE_PER_SEQUENCE * total_of(starts, self.n)
        self.starts = starts
        for i in range(size):
            self.counts[i] = counts[i] + (self.prior[i] - 1) if previous[i] > 0 else 0
        self.guess(previous, out)
        cdef double value = self.evaluate(out)
        for _ in range(MOST_STATIONARY_STEPS):
            self.propose(out)
            reached = self.shorten(out, value - negligible)
            if not reached >= value - negligible:
                break
            memcpy(out, self.proposal, size * sizeof(double))
            value, reached = reached, reached - value
            if not reached > negligible:
                break
        if not value >= self.evaluate(previous) - negligible:
            memcpy(out, previous, size * sizeof(double))

    cdef void guess(self, const double* previous, double* out) noexcept nogil:
        """Count each first state as entered from the long run, so that none is ruled out."""
        cdef Py_ssize_t i, n = self.n
        for i in range(n):
            self.shares[i] = total_of(self.counts + i * n, n) + self.starts[i] + NO_DATA
        cdef double total = total_of(self.shares, n)
        memcpy(self.work, self.counts, n * n * sizeof(double))
        for i in range(n):
            add_multiple(self.work + i * n, self.shares[i] / total, self.starts, n)
        self.ratios.estimate(self.work, previous, out)

    cdef void find_shares(self, const double* transitions, double* shares) noexcept nogil:
        """Write the logarithms of the stationary shares, and leave the transitions' in `work`."""
        cdef Py_ssize_t i
        for i in range(self.n * self.n):
            self.work[i] = log(transitions[i])
        self.chain.log_stationary(self.work, shares)

    cdef double evaluate(self, const double* transitions) noexcept nogil:
        cdef Py_ssize_t i
        cdef double value = 0
        self.find_shares(transitions, self.shares)
        for i in range(self.n * self.n):
            if self.counts[i] > NO_DATA:
                value += self.counts[i] * self.work[i]
        for i in range(self.n):
            if self.starts[i] > NO_DATA:
                value += self.starts[i] * self.shares[i]
            self.shares[i] = exp(self.shares[i])
        return value

    cdef void propose(self, const double* current) noexcept nogil:
        cdef Py_ssize_t first, i, n = self.n
        cdef double* out = self.proposal
        cdef double departures, rise, fall, total
        self.chain.passage_times(current, self.shares, self.work)
        self.chain.start_gradient(self.starts, current, self.shares, self.work, out)
        for first from 0 <= first < n * n by n:
            departures = total_of(self.counts + first, n)
            for i in range(first, first + n):
                rise = self.counts[i] + max(out[i], 0) + NO_DATA
                fall = departures * current[i] + max(-out[i], 0) + NO_DATA
                out[i] = current[i] * max(rise / fall, LEAST_FACTOR)
            total = total_of(out + first, n)
            for i in range(first, first + n):
                out[i] /= total

    cdef double shorten(self, const double* current, double least) noexcept nogil:
        """Halve the step to the proposal until its value reaches `least`, and return the value."""
        cdef Py_ssize_t i
        cdef double reached = self.evaluate(self.proposal)
        for _ in range(MOST_STATIONARY_HALVINGS):
            if reached >= least:
                break
            for i in range(self.n * self.n):
                self.proposal[i] = (self.proposal[i] + current[i]) / 2
            reached = self.evaluate(self.proposal)
        return reached

    def apply(self, starts, counts, previous):
        """Return the transitions that follow the `previous` ones."""
        cdef Py_ssize_t n = self.n
        starts, counts, previous = copy_of(starts), copy_of(counts), copy_of(previous)
        out = empty((n, n))
        self.estimate(
            cells_of(starts, n), cells_of(counts, n * n), cells_of(previous, n * n),
            cells_of(out, n * n),
        )
        return out


@cython.final
cdef class CompiledStationaryChain(CompiledChain):
    """A `CompiledChain` whose initial probabilities follow from its transitions."""

    cdef StationaryUpdate rule
    cdef CompiledTable transitions

    def __init__(self, *arguments):
        CompiledChain.__init__(self, *arguments)
        self.transitions = self.second
        prior = new_array(self.transitions.rule.prior, self.transitions.n_parameters)
        self.rule = StationaryUpdate(self.first.n_parameters, prior)

    cdef void load_start(self, const double* parameters) noexcept nogil:
        self.rule.chain.log_stationary(self.transition_logs, self.start_logs)

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        cdef Py_ssize_t i, n = self.rule.n, at = self.family_parameters_at
        if self.transitions.frozen:
            memcpy(after + n, before + n, n * n * sizeof(double))
        else:
            self.rule.estimate(statistics, statistics + n, before + n, after + n)
        self.rule.find_shares(after + n, after)
        for i in range(n):
            after[i] = exp(after[i])
        return self.family.update(before + at, statistics + at, after + at)
