# A model's parts inside the compiled loop. Each keeps its parameters, and its statistics, as one
# run of doubles, and does its M-step with the same kernel that its Python class calls.
#
# Uses: memory, arrays, cholesky, emission, gaussian, summaries, categorical, counts, estimation/.

cdef class LoopPart:
    """`parameter_shapes` and `statistic_shapes` name the arrays in each run, in order."""

    cdef dict parameter_shapes, statistic_shapes
    cdef Py_ssize_t n_parameters, n_statistics
    cdef bint has_prior

    cdef int lay_out(self, dict parameter_shapes, dict statistic_shapes) except -1:
        self.parameter_shapes, self.statistic_shapes = parameter_shapes, statistic_shapes
        for shape in parameter_shapes.values():
            self.n_parameters += product_of(shape)
        for shape in statistic_shapes.values():
            self.n_statistics += product_of(shape)
        return 0

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        """Do the M-step, or return False if it needs a repair that only Python makes."""
        return False

    cdef bint is_signed(self, Py_ssize_t statistic) noexcept nogil:
        """Whether an entry of the statistics may change its sign."""
        return False


@cython.final
cdef class LoopTable(LoopPart):
    """The probabilities `name`, which `rule` estimates from the statistic `evidence`."""

    cdef TableUpdate rule
    cdef bint frozen

    def __init__(self, str name, str evidence, TableUpdate rule not None, bint frozen):
        self.rule, self.frozen = rule, frozen
        self.has_prior = not all_equal(rule.prior, rule.size, 1)
        self.lay_out({name: rule.shape}, {evidence: rule.shape})

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        if self.frozen:
            memcpy(after, before, self.n_parameters * sizeof(double))
        else:
            self.rule.estimate(statistics, before, after)
        return True


cdef class LoopFamily(LoopPart):
    """A part with an emission, which is packed again in place for each pass."""

    cdef Emission emission
    cdef Py_ssize_t n_columns

    cdef void load(self, const double* parameters) noexcept nogil:
        """Pack the parameters, and clear the sums."""

    cdef bint collect(self, double* statistics) noexcept nogil:
        """Write the statistics of a pass, or return False if they have lost precision."""
        return False


@cython.final
cdef class LoopCategorical(LoopFamily):
    """Symbols, whose probabilities are a `table` with a row for each state."""

    cdef LoopTable table
    cdef Categorical kernel

    def __init__(self, LoopTable table not None):
        self.table, self.has_prior, self.n_columns = table, table.has_prior, 1
        self.emission = self.kernel = Categorical(np.zeros(table.rule.shape))
        self.kernel.begin_sums()
        self.lay_out(table.parameter_shapes, table.statistic_shapes)

    cdef void load(self, const double* parameters) noexcept nogil:
        cdef Py_ssize_t k, symbol, n = self.kernel.n_symbols
        for symbol in range(n):
            for k in range(self.kernel.n_states):
                self.kernel.row(self.kernel.table, symbol)[k] = log(parameters[k * n + symbol])
        memset(self.kernel.counts, 0, (n + 1) * self.kernel.width * sizeof(vec))

    cdef bint collect(self, double* statistics) noexcept nogil:
        self.kernel.export(statistics)
        return True

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        return self.table.update(before, statistics, after)


@cython.final
cdef class LoopPoisson(LoopFamily):
    """Counts, with the parameter "rates"."""

    cdef RateUpdate rule
    cdef Counts kernel
    cdef bint frozen
    cdef double* rates  # those that the kernel reads

    def __init__(self, RateUpdate rule not None, bint frozen):
        self.rule, self.frozen, self.n_columns = rule, frozen, rule.shape[1]
        self.has_prior = not (
            all_equal(rule.prior_total, rule.size, 0) and all_equal(rule.prior_rows, rule.size, 0)
        )
        rates = np.zeros(rule.shape)
        self.rates = cells_of(rates, rule.size)
        self.emission = self.kernel = Counts(rates, False)
        self.kernel.begin_sums()
        self.lay_out({"rates": rule.shape}, {"totals": rule.shape, "exposures": rule.shape})

    cdef void load(self, const double* parameters) noexcept nogil:
        memcpy(self.rates, parameters, self.rule.size * sizeof(double))
        self.kernel.read_rates()
        memset(self.kernel.totals, 0, 2 * self.rule.size * sizeof(vec))

    cdef bint collect(self, double* statistics) noexcept nogil:
        self.kernel.export(statistics, statistics + self.rule.size)
        return True

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        if self.frozen:
            memcpy(after, before, self.n_parameters * sizeof(double))
        else:
            self.rule.estimate(statistics, statistics + self.rule.size, before, after)
        return True


@cython.final
cdef class LoopGaussian(LoopFamily):
    """Gaussians with "means", compact "covariances" and their "factors".

    `update` accepts only covariances that need no repair: above `floors` in every direction, with
    variances above `rounding` times the squared mean plus `data_variances`, and with correlations
    whose inverse has a trace below `most_inflation`. `added_scatter` is as in `centre_sums`.
    """

    cdef Memory memory
    cdef GaussianUpdate rule
    cdef Gaussian kernel
    cdef Factoriser factoriser
    cdef Components found  # a copy of the statistics, for `rule` to work in
    cdef bint frozen_covariances
    cdef Py_ssize_t matrix_size  # of one compact covariance
    cdef double* floors
    cdef double* data_variances
    cdef double* added_scatter
    cdef double rounding, most_inflation
    cdef double* sums  # of one component
    # What the kernel reads.
    cdef double* means
    cdef double* factors
    cdef double* offsets

    def __init__(
        self, GaussianUpdate rule not None, *, bint frozen_covariances, floors, data_variances,
        double rounding, double most_inflation, added_scatter,
    ):
        cdef Py_ssize_t n = rule.means.n, d = rule.means.d
        cdef bint cross = rule.has_matrices()
        cdef Py_ssize_t scatter_size = d * d if cross else d
        self.rule, self.frozen_covariances, self.n_columns = rule, frozen_covariances, d
        self.has_prior, self.matrix_size = rule.has_prior(), rule.compact_size // rule.n_matrices
        self.rounding, self.most_inflation = rounding, most_inflation
        self.memory = Memory()
        self.floors = repeated(self.memory, floors, d)
        self.data_variances = repeated(self.memory, data_variances, d)
        self.added_scatter = repeated(self.memory, added_scatter, d)
        self.sums = self.memory.doubles(1 + d + scatter_size)
        cdef double* copy = self.memory.doubles(n * (2 + d + scatter_size))
        self.found = Components(n, d, cross, copy + n, copy, copy + 2 * n, copy + n * (2 + d))
        if cross:
            self.factoriser = Factoriser(d)
        means, offsets = np.zeros((n, d)), np.zeros((n, 1))
        factors = np.zeros((n, self.matrix_size))
        self.means, self.offsets = cells_of(means, n * d), cells_of(offsets, n)
        self.factors = cells_of(factors, n * self.matrix_size)
        form = "full" if cross else "diag" if rule.form == DIAGONAL else "spherical"
        self.emission = self.kernel = Gaussian(
            form=form, means=means, factors=factors, offsets=offsets, pivots=means, cross=cross
        )
        self.kernel.begin_sums()
        shape = rule.means.shape
        self.lay_out(
            {"means": shape, "covariances": rule.compact_shape, "factors": rule.compact_shape},
            {"counts": shape[:1], "means": shape, "scatter": shape + shape[1:] if cross else shape},
        )

    cdef void load(self, const double* parameters) noexcept nogil:
        self.load_weighted(parameters, NULL)

    cdef void load_weighted(self, const double* parameters, const double* weights) noexcept nogil:
        """Do `load`, with mixing `weights` unless they are NULL."""
        cdef Py_ssize_t k, i, j, n = self.found.n, d = self.found.d, size = self.matrix_size
        cdef const double* factor
        cdef double log_volume
        memcpy(self.means, parameters, n * d * sizeof(double))
        for k in range(n):
            factor = parameters + n * d + self.rule.compact_size + k // self.rule.n_sharing * size
            log_volume = 0
            if self.found.cross:
                for i in range(d):
                    log_volume += log(factor[i * d + i])
                    for j in range(d):
                        self.factors[k * size + j * d + i] = factor[i * d + j]
            else:
                for i in range(size):
                    log_volume += (d // size) * log(factor[i])
                    self.factors[k * size + i] = factor[i]
            self.offsets[k] = log_volume - 0.5 * LOG_2PI * d
            if weights != NULL:
                self.offsets[k] += log(weights[k])
        self.kernel.read_parameters()
        self.kernel.moments.restart(self.means)

    cdef bint collect(self, double* statistics) noexcept nogil:
        cdef Py_ssize_t k, n = self.found.n, d = self.found.d
        cdef Py_ssize_t size = d * d if self.found.cross else d
        for k in range(n):
            memset(self.sums, 0, (1 + d + size) * sizeof(double))
            self.kernel.moments.export(k, self.sums)
            statistics[k] = self.sums[0]
            if not centre_component(
                self.sums, self.means + k * d, d, self.found.cross, self.added_scatter,
                statistics + n + k * d, statistics + n * (1 + d) + k * size,
            ):
                return False
        return True

    cdef bint is_signed(self, Py_ssize_t statistic) noexcept nogil:
        cdef Py_ssize_t n = self.found.n, d = self.found.d, in_scatter = statistic - n * (1 + d)
        if in_scatter < 0:
            return statistic >= n
        return self.found.cross and in_scatter % (d * d) % (d + 1) != 0  # off the diagonal

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        cdef Py_ssize_t i, k, at, n = self.found.n, d = self.found.d, size = self.rule.compact_size
        cdef Py_ssize_t per_divisor = size // self.rule.n_divisors
        cdef double* covariances = after + n * d
        memcpy(self.found.weights, statistics, n * sizeof(double))
        memcpy(self.found.counts, statistics, self.n_statistics * sizeof(double))
        self.rule.estimate(&self.found, before)
        memcpy(after, self.found.means, n * d * sizeof(double))
        for k in range(n):
            if not self.found.weights[k] > NO_DATA:
                return False
        if self.frozen_covariances:
            memcpy(covariances, before + n * d, 2 * size * sizeof(double))
            return True
        for at in range(self.rule.n_divisors):
            if not self.rule.divisors[at] > 0:
                return False
            for i in range(at * per_divisor, (at + 1) * per_divisor):
                covariances[i] = self.found.scatter[i] / self.rule.divisors[at]
        for k in range(n):
            at = k // self.rule.n_sharing * self.matrix_size
            if not self.is_above_rounding(covariances + at, after + k * d):
                return False
        for at from 0 <= at < size by self.matrix_size:
            if not self.factorise(covariances + at, covariances + size + at):
                return False
        return True

    cdef bint is_above_rounding(self, const double* covariance, const double* mean) noexcept nogil:
        cdef Py_ssize_t j, d = self.found.d
        cdef Py_ssize_t step = d + 1 if self.found.cross else self.rule.form == DIAGONAL
        cdef double rounding
        for j in range(d):
            rounding = self.rounding * (mean[j] * mean[j] + self.data_variances[j])
            if not rounding < covariance[j * step] < INFINITY:
                return False
        return True

    cdef bint factorise(self, const double* covariance, double* factor) noexcept nogil:
        """Write one precision factor, and return whether it respects the floors."""
        cdef Py_ssize_t i, j, d = self.found.d
        cdef double trace = 0
        if not self.found.cross:
            for j in range(self.matrix_size):
                if covariance[j] < self.floors[j]:
                    return False
                factor[j] = 1 / sqrt(covariance[j])
            return True
        if not self.factoriser.precision_factor(covariance, factor) < self.most_inflation:
            return False
        # This trace bounds the largest eigenvalue of the precision, in units of the floors.
        for i in range(d):
            for j in range(i, d):
                trace += self.floors[i] * (factor[i * d + j] * factor[i * d + j])
        return trace < 1
