# Gaussian and Student-t components in the loop.
#
# Uses: memory, arrays, cholesky, gaussian, grouped, summaries, part, tables, gaussian_update,
# eigen, floors.

cdef double WIDEST_PRODUCT = 1e100  # which leaves room for the root of any double


cdef inline double log_of_product(
    const double* roots, Py_ssize_t n, Py_ssize_t stride
) noexcept nogil:
    cdef double total = 0, product = 1
    cdef Py_ssize_t i
    for i in range(n):
        product *= roots[i * stride]
        if i == n - 1 or not 1 / WIDEST_PRODUCT < product < WIDEST_PRODUCT:
            total, product = total + log(product), 1
    return total


@cython.final
cdef class CompiledGaussian(CompiledFamily):
    """Components with "means", compact "covariances" and their "factors".

    `normalisers` are the log-densities at the centre of a unit component, with a column for each
    number of missing cells that can occur. With `dof` the components are Student's, and with
    `mixing` each state has several. `added_scatter` is as in `centre_sums`.

    Covariances obey any `constraint`. `update` raises free ones to the `floors`, and leaves to
    Python those that need another repair. A sound one is above the floors in every direction, has
    variances above `rounding` times the squared mean plus `data_variances`, and has correlations
    whose inverse has a trace below `most_inflation`.
    """

    cdef Memory memory
    cdef GaussianUpdate rule
    cdef CompiledTable mixing  # or None
    cdef Gaussian kernel
    cdef str form  # of the kernel
    cdef MatrixFloors matrix_floors  # or None
    cdef Components found  # a copy of the statistics, for `rule` to work in
    cdef EigenModel constraint  # or None
    cdef bint frozen_covariances
    cdef Py_ssize_t matrix_size  # of one compact covariance
    cdef Py_ssize_t scatter_size, n_normalisers
    cdef double* normalisers
    cdef double* floors
    cdef double* data_variances
    cdef double* added_scatter
    cdef double rounding, most_inflation
    cdef double* sums  # of one component
    # What the kernel reads.
    cdef tuple arrays  # the next three, and the degrees of freedom
    cdef double* means
    cdef double* factors
    cdef double* offsets

    def __init__(
        self, GaussianUpdate rule not None, *, normalisers, dof, CompiledTable mixing,
        added_scatter, bint frozen_covariances, EigenModel constraint, floors, data_variances,
        double rounding, double most_inflation,
    ):
        cdef Py_ssize_t n = rule.means.n, d = rule.means.d
        cdef bint cross = rule.has_matrices()
        self.rule, self.mixing, self.n_columns, self.memory = rule, mixing, d, Memory()
        self.frozen_covariances, self.constraint = frozen_covariances, constraint
        self.has_prior = rule.has_prior() or (mixing is not None and mixing.has_prior)
        self.takes_weights = mixing is None
        self.matrix_size = rule.compact_size // rule.n_matrices
        if constraint is not None and (rule.n_divisors, self.matrix_size) != (
            constraint.n, constraint.d ** 2 if constraint.n_axes else constraint.d
        ):
            raise ValueError("The constraint does not suit the covariances.")
        self.scatter_size = d * d if cross else d
        self.n_normalisers = 1 if isinstance(normalisers, float) else normalisers.shape[
            normalisers.ndim - 1
        ]
        self.normalisers = repeated(self.memory, normalisers, n * self.n_normalisers)
        self.rounding, self.most_inflation = rounding, most_inflation
        self.floors = repeated(self.memory, floors, d)
        self.data_variances = repeated(self.memory, data_variances, d)
        self.added_scatter = repeated(self.memory, added_scatter, d)
        self.sums = self.memory.doubles(N_EXTRAS + 1 + d + self.scatter_size)
        cdef double* copy = self.memory.doubles(n * (2 + d + self.scatter_size))
        self.found = Components(n, d, cross, copy, copy + n, copy + 2 * n, copy + n * (2 + d))
        if cross:
            self.matrix_floors = MatrixFloors(d, floors)
        self.make_kernel(dof)
        self.name_arrays()

    cdef int make_kernel(self, dof) except -1:
        cdef Py_ssize_t n = self.found.n, d = self.found.d
        cdef bint missing = self.n_normalisers > 1
        cdef bint is_spherical = self.rule.form == SPHERICAL and not missing
        means, offsets = np.zeros((n, d)), np.zeros((n, self.n_normalisers))
        factors = np.ones((n, 1 if is_spherical else self.scatter_size))
        self.means, self.offsets = cells_of(means, n * d), cells_of(offsets, offsets.size)
        self.factors = cells_of(factors, factors.size)
        self.arrays = means, factors, offsets, dof
        self.form = "full" if self.found.cross else "spherical" if is_spherical else "diag"
        self.emission = self.kernel = self.kernel_of(slice(None))
        if self.mixing is not None:
            self.emission = Grouped(self.kernel, self.mixing.rule.width)
        return self.kernel.begin_sums()

    cdef Gaussian kernel_of(self, slice components):
        """Return a kernel of some components, which reads the arrays that `pack` fills."""
        means, factors, offsets, dof = self.arrays
        return Gaussian(
            form=self.form, means=means[components], factors=factors[components],
            offsets=offsets[components], pivots=means[components], cross=self.found.cross,
            dof=None if dof is None else dof[components], missing=self.n_normalisers > 1,
        )

    cdef int name_arrays(self) except -1:
        cdef tuple shape = self.rule.means.shape, compact = self.rule.compact_shape
        cdef tuple each = shape[:len(shape) - 1]
        cdef dict parameters = {"means": shape, "covariances": compact, "factors": compact}
        cdef dict statistics = {
            "counts": each,
            "moments": [each, shape, shape + (self.found.d,) if self.found.cross else shape],
        }
        if self.mixing is not None:
            parameters.update(self.mixing.parameter_shapes)
        if self.kernel.student:
            statistics["tails"] = each
        return self.lay_out(parameters, statistics)

    cdef void load(self, const double* parameters, const double* log_weights) noexcept nogil:
        self.pack(parameters, log_weights)
        self.kernel.read_parameters()
        self.kernel.restart_sums()

    cdef void pack(self, const double* parameters, const double* log_weights) noexcept nogil:
        cdef Py_ssize_t k, m, n = self.found.n, d = self.found.d, size = self.rule.compact_size
        cdef const double* factors = parameters + n * d + size
        cdef double peak
        memcpy(self.means, parameters, n * d * sizeof(double))
        for k in range(n):
            peak = self.load_factor(k, factors + k // self.rule.n_sharing * self.matrix_size)
            if self.mixing is not None:
                peak += log(factors[size + k])
            elif log_weights != NULL:
                peak += log_weights[k]
            for m in range(k * self.n_normalisers, (k + 1) * self.n_normalisers):
                self.offsets[m] = peak + self.normalisers[m]

    cdef double load_factor(self, Py_ssize_t k, const double* factor) noexcept nogil:
        """Give the kernel one component's factor, and return the logarithm of its determinant."""
        cdef Py_ssize_t i, d = self.found.d, width = self.kernel.factors.shape[1]
        if self.found.cross:
            transpose(factor, d, self.factors + k * width, d)
            return log_of_product(factor, d, d + 1)
        for i in range(width):
            self.factors[k * width + i] = factor[i % self.matrix_size]
        return log_of_product(factor, self.matrix_size, 1) * (d // self.matrix_size)

    cdef bint collect(self, double* statistics) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.found.n):
            if not self.collect_component(self.kernel, k, k, statistics):
                return False
        return True

    cdef bint collect_component(
        self, Gaussian kernel, Py_ssize_t at, Py_ssize_t k, double* statistics
    ) noexcept nogil:
        """Do `collect` for component k, which is at the place `at` in its `kernel`."""
        cdef Py_ssize_t n = self.found.n, d = self.found.d, size = self.scatter_size
        memset(self.sums, 0, (N_EXTRAS + 1 + d + size) * sizeof(double))
        kernel.export(at, self.sums)
        statistics[k], statistics[n + k] = self.sums[COUNT], self.sums[N_EXTRAS]
        if kernel.student:
            statistics[n * (2 + d + size) + k] = (
                self.sums[TAIL] + self.sums[COUNT] * digamma_less_log((kernel.dof[at] + d) / 2)
            )
        return centre_component(
            self.sums + N_EXTRAS, self.means + k * d, d, self.found.cross, self.added_scatter,
            statistics + 2 * n + k * d, statistics + n * (2 + d) + k * size,
        )

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        cdef Py_ssize_t k, n = self.found.n, d = self.found.d, size = self.rule.compact_size
        if self.mixing is not None:
            self.mixing.update(before + n * d + 2 * size, statistics, after + n * d + 2 * size)
        memcpy(self.found.counts, statistics, n * (2 + d + self.scatter_size) * sizeof(double))
        self.rule.estimate(&self.found, before)
        memcpy(after, self.found.means, n * d * sizeof(double))
        for k in range(n):
            if not self.found.weights[k] > NO_DATA:
                return False
        if self.frozen_covariances:
            memcpy(after + n * d, before + n * d, 2 * size * sizeof(double))
            return True
        if self.constraint is not None:
            self.constraint.begin(self.found.scatter, self.rule.divisors, before + n * d)
            self.constraint.finish(after + n * d)
        elif not self.divide(after + n * d):
            return False
        return self.factorise_all(after, after + n * d)

    cdef bint divide(self, double* covariances) noexcept nogil:
        """Write the ratios that `rule` has left. Lone variances are raised to their floors."""
        cdef Py_ssize_t at, i, per_divisor = self.rule.compact_size // self.rule.n_divisors
        for at in range(self.rule.n_divisors):
            if not self.rule.divisors[at] > 0:
                return False
            for i in range(at * per_divisor, (at + 1) * per_divisor):
                covariances[i] = self.found.scatter[i] / self.rule.divisors[at]
                if not self.found.cross and covariances[i] < self.floors[i % self.matrix_size]:
                    covariances[i] = self.floors[i % self.matrix_size]
        return True

    cdef bint factorise_all(self, const double* means, double* covariances) noexcept nogil:
        """Write the factors after the covariances, and return whether all are sound."""
        cdef Py_ssize_t k, at, size = self.rule.compact_size
        if self.found.cross:
            for at from 0 <= at < size by self.matrix_size:
                if not self.factorise(covariances + at, covariances + size + at):
                    return False
        else:
            for at in range(size):
                covariances[size + at] = 1 / sqrt(covariances[at])
        for k in range(self.found.n):
            at = k // self.rule.n_sharing * self.matrix_size
            if not self.is_above_rounding(covariances + at, means + k * self.found.d):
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

    cdef bint factorise(self, double* covariance, double* factor) noexcept nogil:
        """Write one matrix's precision factor, after any lift, and return whether it is sound."""
        cdef double inflation = self.matrix_floors.factoriser.precision_factor(covariance, factor)
        if not self.matrix_floors.hold(covariance, factor):
            if self.constraint is not None or not self.matrix_floors.lift(covariance):
                return False
            inflation = self.matrix_floors.factoriser.precision_factor(covariance, factor)
        return inflation < self.most_inflation
