# The M-step of a multinomial logit, and the mixture whose weights are one.
#
# Uses: vector, memory, arrays, tile, summaries (NO_DATA), links/logit, mixture, part, tables,
# normal_equations, structures.

@cython.final
cdef class LogitUpdate:
    """One step of Newton's method for each source of a `logit`, shortened so that it cannot lose.

    Along a step that spreads the logits by up to R, the curvature grows by at most exp(R). So the
    share log(1 + R) / R of it is certain to gain (Bach, 2010), if the terms lie from -1 to 1.
    `is_joined` says that some term of the likelihood depends on all the sources.

    The statistics are each source's weight, that times the coefficients at which the derivatives
    were taken, the gradient and the information. So they add up over batches.
    """

    cdef Logit logit
    cdef Memory memory
    cdef bint is_joined
    cdef Py_ssize_t size  # of one source's coefficients
    cdef double* steps
    cdef double* spreads
    cdef NormalEquations equations
    cdef readonly double least_share  # of the last steps that was safe
    cdef readonly double gain  # that they promised to first order

    def __init__(self, Logit logit not None, bint is_joined=False):
        self.logit, self.is_joined, self.memory = logit, is_joined, Memory()
        self.size = logit.n_targets * logit.n_terms
        self.steps = self.memory.doubles(logit.n_coefficients)
        self.spreads = self.memory.doubles(logit.n_sources)
        self.equations = NormalEquations(self.size)
        for i in range(self.size):  # less would give a step that overflows
            self.equations.negligible[i] = sqrt(NO_DATA)

    cdef double spread_of(self, const double* step) noexcept nogil:
        """The most that a step can change the difference between two logits."""
        cdef Py_ssize_t i, j, a, p = self.logit.n_terms
        cdef double apart, spread = NO_DATA
        for i in range(self.logit.n_targets):
            for j in range(i):
                apart = 0
                for a in range(p):
                    apart += fabs(step[i * p + a] - step[j * p + a])
                spread = max(spread, apart)
        return spread

    cdef void estimate(
        self, const double* before, const double* statistics, double caution, double* after
    ) noexcept nogil:
        """Take the safe share of each step, raised to the power `caution`."""
        cdef Py_ssize_t source, i, at, size = self.size, n = self.logit.n_sources
        cdef const double* anchors = statistics + n
        cdef const double* gradient = anchors + n * size
        cdef const double* information = gradient + n * size
        cdef double spread, share
        memcpy(self.steps, gradient, n * size * sizeof(double))
        for source in range(n):
            at = source * size
            self.equations.factorise(information + at * size, size)
            self.equations.solve(self.steps + at)
            self.spreads[source] = self.spread_of(self.steps + at)
        self.least_share, self.gain = 1, 0
        for source in range(n):
            at = source * size
            if not statistics[source] > NO_DATA:
                memcpy(after + at, before + at, size * sizeof(double))
                continue
            spread = total_of(self.spreads, n) if self.is_joined else self.spreads[source]
            share = log1p(spread) / spread
            self.least_share, share = min(share, self.least_share), share ** caution
            for i in range(at, at + size):
                after[i] = anchors[i] / statistics[source] + share * self.steps[i]
                self.gain += share * self.steps[i] * gradient[i]
            self.logit.unscale(after + at)

    def apply(self, before, statistics, double caution=1):
        """Return the coefficients that follow those `before`, from the flat `statistics`."""
        cdef Py_ssize_t size = self.logit.n_coefficients
        before, statistics = asarray(before, float64, "C"), asarray(statistics, float64, "C")
        after = empty(before.shape)
        self.estimate(
            cells_of(before, size),
            cells_of(statistics, self.logit.n_sources + size + self.logit.n_sums()),
            caution,
            cells_of(after, size),
        )
        return after


@cython.final
cdef class CompiledLogit(CompiledPart):
    """The logit of a `rule`. A step that is cut to less than `timid_share` is left to Python."""

    cdef Logit logit
    cdef LogitUpdate rule
    cdef double timid_share
    cdef bint frozen

    def __init__(
        self, LogitUpdate rule not None, *, dict parameter_shapes, dict statistic_shapes,
        double timid_share, bint frozen,
    ):
        self.rule, self.logit, self.timid_share, self.frozen = rule, rule.logit, timid_share, frozen
        self.lay_out(parameter_shapes, statistic_shapes)
        if self.n_parameters != self.logit.n_coefficients or self.n_statistics != (
            self.logit.n_sources + self.n_parameters + self.logit.n_sums()
        ):
            raise ValueError("The shapes do not suit the logit.")
        self.logit.begin_sums()

    cdef void load(self, const double* parameters) noexcept nogil:
        """Take the coefficients, and clear the sums."""
        self.logit.load(parameters)
        memset(self.logit.gradient, 0, self.logit.n_sums() * sizeof(double))

    cdef void collect(self, const double* counts, double* statistics) noexcept nogil:
        """Write the statistics of a pass, in which each source's outcomes had these `counts`."""
        cdef Py_ssize_t source, i, n = self.logit.n_sources, size = self.n_parameters // n
        for source in range(n):
            statistics[source] = total_of(
                counts + source * self.logit.n_targets, self.logit.n_targets
            )
            for i in range(source * size, (source + 1) * size):
                statistics[n + i] = statistics[source] * self.logit.scaled[i]
        memcpy(statistics + n + n * size, self.logit.gradient, self.logit.n_sums() * sizeof(double))

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        if self.frozen:
            memcpy(after, before, self.n_parameters * sizeof(double))
            return True
        self.rule.estimate(before, statistics, 1, after)
        return self.rule.least_share > self.timid_share


@cython.final
cdef class CompiledLogitMixture(CompiledModel):
    """A mixture whose `weights` are a logit. The table `shares` only reports them."""

    cdef CompiledLogit weights
    cdef LogitWeighted weighted
    cdef Tile tile
    cdef vec* sums

    def __init__(
        self, CompiledTable shares not None, CompiledLogit weights not None,
        CompiledFamily family not None, Rows rows not None,
    ):
        if shares.n_parameters != family.emission.n_states:
            raise ValueError("The shares do not suit the number of components.")
        self.join(shares, weights, family, rows)
        self.weights, self.weighted = weights, LogitWeighted(family.emission, weights.logit)
        self.tile, self.sums = Tile(rows, self.weighted.work_per_row), self.memory.vectors(2)

    cdef int expect(
        self, const double* parameters, double* statistics, double* log_likelihood
    ) except -1 nogil:
        cdef Py_ssize_t k, n = self.weighted.n_states
        self.weights.load(parameters + n)
        self.family.load(parameters + self.family_parameters_at, NULL)
        memset(self.weighted.counts, 0, n * sizeof(vec))
        self.sums[0] = self.sums[1] = splat(0)
        cdef unsigned mode = flush_denormals()
        try:
            weigh_rows(self.weighted, self.tile, 0, self.tile.rows.n_rows, True, False, self.sums)
        finally:
            restore_denormals(mode)
        log_likelihood[0] = lane_sum(self.sums[0])
        for k in range(n):
            statistics[k] = lane_sum(self.weighted.counts[k])
        self.weights.collect(statistics, statistics + n)
        return self.family.collect(statistics + self.family_statistics_at)
