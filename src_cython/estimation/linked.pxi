# The M-step of generalised linear regressions, and their part in the loop.
#
# A summary is a weighted least-squares problem in the coordinates, whose solution is one step of
# Newton's method. A step that may overshoot is shortened. If that leaves little of it, the pass is
# repeated to try longer ones, and the summary then asks for the best of those.
#
# Uses: memory, arrays, summaries (NO_DATA), emissions/linked, part, normal_equations.

# If no row's predictor moves by more than this, a whole step raises the likelihood.
cdef double SAFE_REACH = 1
# Such a repeat costs about four passes, so a safe step of at least this share is taken as it is.
cdef double LEAST_SAFE_SHARE = 0.25
# Of a state's rows. If all but this share are further zeros, the rest is only rounding.
cdef double LEAST_RESPONDING = 1e-10
# Of a dispersion's logarithm in one step. The likelihood need not be concave in that.
cdef double MOST_DISPERSION_STEP = 3


@cython.final
cdef class TiedEquations:
    """A symmetric system of m unknowns for each of n states, in which some unknowns are shared."""

    cdef Memory memory
    cdef Py_ssize_t n, m, n_shared
    cdef Py_ssize_t* shared
    cdef NormalEquations own, common
    cdef double* responses  # of each state's own unknowns to each shared one
    cdef double* matrix  # what is left for the shared unknowns: the Schur complement
    cdef double* target

    def __cinit__(self, Py_ssize_t n, Py_ssize_t m, list shared):
        cdef Py_ssize_t i, s = len(shared)
        self.n, self.m, self.n_shared, self.memory = n, m, s, Memory()
        self.shared, self.responses = self.memory.indices(s), self.memory.doubles(n * s * m)
        self.matrix, self.target = self.memory.doubles(s * s), self.memory.doubles(s)
        self.own, self.common = NormalEquations(m), NormalEquations(s)
        for i in range(s):
            self.shared[i] = shared[i]

    cdef void solve(self, const double* matrices, double* x) noexcept nogil:
        """Replace the targets by the answers. An unknown whose diagonal is zero stays zero."""
        cdef Py_ssize_t i, k, m = self.m, s = self.n_shared
        memset(self.matrix, 0, s * s * sizeof(double))
        for i in range(s):
            self.own.negligible[self.shared[i]] = INFINITY
            self.target[i] = self.common.negligible[i] = 0
        for k in range(self.n):
            self.own.factorise(matrices + k * m * m, m)
            self.eliminate(matrices + k * m * m, x + k * m, self.responses + k * s * m)
            self.own.solve(x + k * m)
        self.common.factorise(self.matrix, s)
        self.common.solve(self.target)
        for k in range(self.n):
            for i in range(s):
                add_multiple(x + k * m, -self.target[i], self.responses + (k * s + i) * m, m)
                x[k * m + self.shared[i]] = self.target[i]

    cdef void eliminate(
        self, const double* matrix, const double* target, double* responses
    ) noexcept nogil:
        cdef Py_ssize_t i, j, m = self.m, s = self.n_shared
        cdef const double* row
        cdef double* response
        cdef double* negligible = self.common.negligible
        for i in range(s):
            row, response = matrix + self.shared[i] * m, responses + i * m
            memcpy(response, row, m * sizeof(double))
            self.own.solve(response)
            self.target[i] += target[self.shared[i]] - inner_product(response, target, m)
            negligible[i] += COLLINEAR * m * row[self.shared[i]]
            for j in range(s):
                self.matrix[i * s + j] += row[self.shared[j]] - inner_product(
                    response, matrix + self.shared[j] * m, m
                )


@cython.final
cdef class LinkedUpdate:
    """The M-step of a `form` whose inputs lie within `ranges` (2, p), and may be `shared`.

    `is_free` says which of the flat parameters may change. In online EM, the `earlier` batches'
    information holds a step back too, or each small batch would seem to overshoot.

    Flat statistics are each state's information, its targets, its tallies if there are dispersions
    or further zeros, and last the part of its gradient that a shortened step withholds.
    """

    cdef LinkedForm form
    cdef Memory memory
    cdef TiedEquations equations
    cdef Py_ssize_t n, m, n_tallies, tallies_at, n_statistics
    cdef bint is_tied, has_frozen
    cdef double* middles
    cdef double* radii
    cdef double* is_free
    cdef double* earlier
    cdef double* candidates
    # Workspaces, for each state.
    cdef double* matrices
    cdef double* steps
    cdef double* safe  # lengths, as shares of a whole step
    cdef double* lengths
    cdef double* values  # of the candidates
    cdef double* point  # and one state's coordinates

    def __init__(self, LinkedForm form not None, ranges, shared, is_free=1.0, earlier=0.0):
        cdef Py_ssize_t a, j, n = form.n_states, m = form.size, p = form.p
        tied = [a * (1 + p) + 1 + j for a in range(form.link.n_predictors) for j in shared]
        if len(shared) and not 0 <= min(shared) <= max(shared) < p:
            raise ValueError("A shared input is not among the inputs.")
        self.form, self.n, self.m, self.memory = form, n, m, Memory()
        self.equations, self.is_tied = TiedEquations(n, m, tied), len(tied) > 0
        self.n_tallies = N_TALLIES if form.has_zeros or form.link.has_dispersion else 0
        self.tallies_at = n * m * (1 + m)
        self.n_statistics = self.tallies_at + n * (self.n_tallies + m)
        self.middles = self.memory.doubles(2 * p)
        self.radii = self.middles + p
        if p:
            read_array(ranges, self.middles, 2 * p)
        for j in range(p):
            self.radii[j] = (self.radii[j] - self.middles[j]) / 2
            self.middles[j] += self.radii[j]
        self.is_free = repeated(self.memory, is_free, form.n_parameters)
        self.has_frozen = not all_equal(self.is_free, form.zeros_at, 1)
        self.earlier = repeated(self.memory, earlier, n * m * m)
        self.candidates = self.memory.doubles(N_CANDIDATES * form.n_parameters)
        self.matrices, self.steps = self.memory.doubles(n * m * m), self.memory.doubles(n * m)
        self.safe, self.lengths = self.memory.doubles(n), self.memory.doubles(n)
        self.values, self.point = self.memory.doubles(n * N_CANDIDATES), self.memory.doubles(m)

    # Newton's step.

    cdef inline bint moves(self, Py_ssize_t k, Py_ssize_t i, bint heeds_frozen) noexcept nogil:
        return not heeds_frozen or self.is_free[self.form.place(k, i)]

    cdef void solve(self, bint heeds_frozen) noexcept nogil:
        """Turn the gradients in `steps`, with their `matrices`, into steps for the plain inputs."""
        cdef Py_ssize_t a, i, j, k, m = self.m, p = self.form.p
        cdef Py_ssize_t n_terms = self.form.link.n_predictors * (1 + p)
        for k in range(self.n):
            for a from 0 <= a < n_terms by 1 + p:
                for j in range(p):
                    if not self.moves(k, a, heeds_frozen):
                        self.uncentre(k, a, j)
                    elif not self.radii[j]:  # a constant, which rounding leaves beside its centre
                        self.hold(k, a + 1 + j)
            for i in range(m):
                if not self.moves(k, i, heeds_frozen):
                    self.hold(k, i)
        self.equations.solve(self.matrices, self.steps)
        for k in range(self.n):
            for a from 0 <= a < n_terms by 1 + p:
                if self.moves(k, a, heeds_frozen):
                    self.steps[k * m + a] -= inner_product(
                        self.steps + k * m + a + 1, self.form.centre, p
                    )

    cdef void uncentre(self, Py_ssize_t k, Py_ssize_t a, Py_ssize_t j) noexcept nogil:
        """Let input j turn the line at `a` about its intercept, and not about the centre."""
        cdef Py_ssize_t i, m = self.m
        cdef double* matrix = self.matrices + k * m * m
        cdef double centre = self.form.centre[j]
        add_multiple(matrix + (a + 1 + j) * m, centre, matrix + a * m, m)
        for i in range(m):
            matrix[i * m + a + 1 + j] += centre * matrix[i * m + a]
        self.steps[k * m + a + 1 + j] += centre * self.steps[k * m + a]

    cdef void hold(self, Py_ssize_t k, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t j, m = self.m
        for j in range(m):
            self.matrices[(k * m + i) * m + j] = self.matrices[(k * m + j) * m + i] = 0
        self.steps[k * m + i] = 0

    cdef double dispersion_after(
        self, const double* before, const double* statistics, Py_ssize_t k, double length
    ) noexcept nogil:
        """A limit stops a dispersion, but never pushes it back: that could lower the likelihood."""
        cdef const double* tallies = statistics + self.tallies_at + k
        cdef double weight = tallies[EXPOSURE * self.n] - tallies[FURTHER_ZEROS * self.n]
        cdef double least, most, now = before[self.form.dispersions_at + k]
        if not weight > max(LEAST_RESPONDING * tallies[EXPOSURE * self.n], NO_DATA):
            return now
        least, most = self.form.link.limits(tallies[RESPONSE_TOTAL * self.n] / weight)
        return min(
            max(now * exp(length * self.steps[(k + 1) * self.m - 1]), min(least, now)),
            max(most, now),
        )

    cdef void advance(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        """Write the parameters that lie the shares `lengths` along the `steps`."""
        cdef Py_ssize_t i, k, at
        cdef double step
        memcpy(after, before, self.form.n_parameters * sizeof(double))
        for k in range(self.n):
            for i in range(self.m - self.form.link.has_dispersion):
                at, step = self.form.place(k, i), self.lengths[k] * self.steps[k * self.m + i]
                if self.form.has_means:
                    after[at] = min(max(before[at] * exp(step), DBL_MIN), DBL_MAX)
                else:
                    after[at] += step
            if self.form.link.has_dispersion:
                after[self.form.dispersions_at + k] = self.dispersion_after(
                    before, statistics, k, self.lengths[k]
                )

    # How much of it to take.

    cdef double reach(
        self, const double* before, const double* statistics, Py_ssize_t k
    ) noexcept nogil:
        """How far the step may move a row's predictor, or one of two against the other."""
        cdef Py_ssize_t a, j, p = self.form.p, n_predictors = self.form.link.n_predictors
        cdef const double* step
        cdef double own, most = 0
        for a in range(n_predictors):
            step = self.steps + k * self.m + a * (1 + p)
            own = fabs(step[0] + inner_product(step + 1, self.middles, p))
            for j in range(p):
                own += fabs(step[1 + j]) * self.radii[j]
            most = max(own, most)
        if self.form.link.has_dispersion:
            own = self.dispersion_after(before, statistics, k, 1)
            most = max(fabs(log(own / before[self.form.dispersions_at + k])), most)
        return most * min(n_predictors + self.form.link.has_dispersion, 2)

    cdef bint find_safe(self, const double* before, const double* statistics) noexcept nogil:
        """Find lengths that cannot lower the likelihood, and return whether all are long enough.

        If a predictor moves by r, the curvature grows by at most exp(r). The bound that follows is
        highest at the share log(1 + r) / r.
        """
        cdef Py_ssize_t k
        cdef double reach, shortest = 1
        for k in range(self.n):
            reach = self.reach(before, statistics, k)
            self.safe[k] = log1p(reach) / reach if reach > SAFE_REACH else 1
            shortest = min(self.safe[k], shortest)
        for k in range(self.n if self.is_tied else 0):
            self.safe[k] = shortest
        return shortest >= LEAST_SAFE_SHARE

    cdef inline double candidate_length(self, Py_ssize_t k, Py_ssize_t i) noexcept nogil:
        return self.safe[k] ** (i / (N_CANDIDATES - 1.0))

    cdef void choose_lengths(self, const double* sums) noexcept nogil:
        """Take the likeliest candidates, after what they would cost the earlier batches."""
        cdef Py_ssize_t i, k, best, m = self.m
        cdef double cost
        cdef double* values
        memset(self.values, 0, self.n * N_CANDIDATES * sizeof(double))
        for k in range(self.n):
            memcpy(self.point, self.steps + k * m, m * sizeof(double))
            self.form.recentre(self.point)
            cost = 0
            for i in range(m):
                cost += self.point[i] * inner_product(self.earlier + (k * m + i) * m, self.point, m)
            values = self.values + (0 if self.is_tied else k * N_CANDIDATES)
            for i in range(N_CANDIDATES):
                values[i] += sums[(k + 1) * self.form.n_sums - N_CANDIDATES + i]
                values[i] -= cost * self.candidate_length(k, i) ** 2 / 2
        for k in range(self.n):
            values, best = self.values + (0 if self.is_tied else k * N_CANDIDATES), N_CANDIDATES - 1
            for i in range(N_CANDIDATES - 2, -1, -1):
                if values[i] >= values[best]:
                    best = i
            self.lengths[k] = self.candidate_length(k, best)

    # From a pass's sums to a summary, and from that to new parameters.

    cdef bint summarise(
        self, const double* parameters, const double* sums, bint has_tried, double* statistics
    ) noexcept nogil:
        """Write the statistics. Return False if a pass should first try the `candidates`."""
        cdef Py_ssize_t i, k, m = self.m
        self.read_sums(sums, statistics)
        self.solve(False)
        cdef bint is_enough = self.find_safe(parameters, statistics)
        for i in range(0 if is_enough or has_tried else N_CANDIDATES):
            for k in range(self.n):
                self.lengths[k] = self.candidate_length(k, i)
            self.advance(parameters, statistics, self.candidates + i * self.form.n_parameters)
        memcpy(self.lengths, self.safe, self.n * sizeof(double))
        if has_tried:
            self.choose_lengths(sums)
        cdef double* targets = statistics + self.n * m * m
        cdef double* withheld = statistics + self.n_statistics - self.n * m
        for k in range(self.n):
            self.find_resting_targets(parameters, statistics, k, targets + k * m)
            for i in range(m):
                targets[k * m + i] += self.lengths[k] * sums[k * self.form.n_sums + i]
                withheld[k * m + i] = (1 - self.lengths[k]) * sums[k * self.form.n_sums + i]
        return is_enough or has_tried

    cdef void read_sums(self, const double* sums, double* statistics) noexcept nogil:
        """Write the information and the tallies, and set up Newton's equations."""
        cdef Py_ssize_t i, k, m = self.m
        cdef double* last
        for k in range(self.n):
            memcpy(self.steps + k * m, sums, m * sizeof(double))
            memcpy(statistics + k * m * m, sums + m, m * m * sizeof(double))
            if self.form.link.has_dispersion:
                last = statistics + (k + 1) * m * m - 1
                last[0] = max(last[0], fabs(sums[m - 1]) / MOST_DISPERSION_STEP)
            for i in range(self.n_tallies):
                statistics[self.tallies_at + i * self.n + k] = sums[m + m * m + i]
            sums += self.form.n_sums
        for i in range(self.n * m * m):
            self.matrices[i] = statistics[i] + self.earlier[i]

    cdef void find_resting_targets(
        self, const double* parameters, const double* statistics, Py_ssize_t k, double* out
    ) noexcept nogil:
        """Write the targets at which a state's step would be zero."""
        cdef Py_ssize_t i, m = self.m
        self.form.find_coordinates(parameters, k, self.point)
        self.form.recentre(self.point)
        for i in range(m):
            out[i] = inner_product(statistics + (k * m + i) * m, self.point, m)

    cdef void estimate(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        cdef Py_ssize_t i, k, at, n = self.n, m = self.m
        cdef const double* tallies = statistics + self.tallies_at
        memcpy(self.matrices, statistics, n * m * m * sizeof(double))
        for k in range(n):
            self.find_resting_targets(before, statistics, k, self.steps + k * m)
        for i in range(n * m):
            self.steps[i] = statistics[n * m * m + i] - self.steps[i]
        self.solve(self.has_frozen)
        if self.has_frozen:  # the pass tried another direction, so only a safe step will do
            self.find_safe(before, statistics)
        for k in range(n):
            self.lengths[k] = self.safe[k] if self.has_frozen else 1
        self.advance(before, statistics, after)
        for k in range(n if self.form.has_zeros else 0):
            at = self.form.zeros_at + k
            if self.is_free[at] and tallies[EXPOSURE * n + k] > NO_DATA:
                after[at] = min(tallies[FURTHER_ZEROS * n + k] / tallies[EXPOSURE * n + k], 1)

    def summary(self, parameters, sums, bint has_tried):
        """Return the flat statistics of a pass, and the candidates if it should be repeated."""
        statistics = empty(self.n_statistics)
        if self.summarise(
            cells_of(parameters, self.form.n_parameters), cells_of(sums, self.n * self.form.n_sums),
            has_tried, cells_of(statistics, self.n_statistics),
        ):
            return statistics, None
        return statistics, new_array(self.candidates, N_CANDIDATES * self.form.n_parameters)

    def apply(self, parameters, statistics):
        """Return the new flat parameters, from statistics without their withheld gradients."""
        after = empty(self.form.n_parameters)
        self.estimate(
            cells_of(parameters, after.size),
            cells_of(statistics, self.n_statistics - self.n * self.m), cells_of(after, after.size),
        )
        return after


@cython.final
cdef class CompiledLinked(CompiledFamily):
    """The regression that `rule` estimates, whose flat arrays have these names and shapes."""

    cdef LinkedUpdate rule
    cdef LinkedRegression kernel
    cdef double* parameters  # of the pass
    cdef double* sums
    cdef bint awaits_repeat

    def __init__(self, LinkedUpdate rule not None, dict parameter_shapes, dict statistic_shapes):
        cdef LinkedForm form = rule.form
        self.lay_out(parameter_shapes, statistic_shapes)
        if (self.n_parameters, self.n_statistics) != (form.n_parameters, rule.n_statistics):
            raise ValueError("The shapes do not suit the regression.")
        self.rule, self.n_columns = rule, form.n_columns
        self.emission = self.kernel = LinkedRegression(form, np.ones(form.n_parameters))
        self.kernel.begin_sums()
        self.parameters = rule.memory.doubles(form.n_parameters)
        self.sums = rule.memory.doubles(form.n_states * form.n_sums)

    cdef void load(self, const double* parameters, const double* log_weights) noexcept nogil:
        memcpy(self.parameters, parameters, self.n_parameters * sizeof(double))
        self.kernel.load(parameters)
        if self.awaits_repeat:
            self.kernel.load_candidates(self.rule.candidates)
        self.awaits_repeat = False
        self.kernel.clear_sums()

    cdef bint collect(self, double* statistics) noexcept nogil:
        self.kernel.export(self.sums)
        self.awaits_repeat = not self.rule.summarise(
            self.parameters, self.sums, self.kernel.has_candidates, statistics
        )
        return not self.awaits_repeat

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        self.rule.estimate(before, statistics, after)
        return True
