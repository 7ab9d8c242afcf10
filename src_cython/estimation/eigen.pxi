# The M-step of covariances that share a volume, a shape or axes (Celeux and Govaert, 1995).
#
# A covariance is a variance along each of d orthogonal axes. The sum over components and axes of
# count * log(variance) + spread / variance is minimised, where a spread is the scatter along an
# axis. Every step minimises it over some of the unknowns, under the floors, so it never rises.
#
# Uses: vector, memory, arrays, tables (total_of), jacobi.

cdef double SETTLED = 1e-11  # a relative change in a variance that needs no further round
cdef double VOLUME_SETTLED = 1e-13  # finer, so that its remainder does not count as such a change

cdef enum:
    # Newton's method needs one step for each change in which variances lie on their floors.
    MOST_VOLUME_STEPS = 100


@cython.final
cdef class EigenModel:
    """The likeliest covariances of `n` components under mclust's `code`, with `floors` on the axes.

    Matrices are fitted in the `units` of each column. Axes turn for at most `n_rounds`.
    """

    cdef Memory memory
    cdef Py_ssize_t n, d, n_axes, n_rounds  # there are `n_axes` orthogonal matrices, or none
    cdef bint equal_volume, equal_shape
    cdef const double* counts
    cdef double* floors
    cdef double* units  # of each entry of a matrix
    cdef double* volumes  # only their ratios matter
    cdef double[:, ::1] spreads, best
    cdef Py_ssize_t n_batches  # of the components, in the next six
    cdef vec* scatter  # in those units
    cdef vec* guides  # whose principal axes are the first
    cdef vec* turned  # the scatter about the axes
    cdef vec* _axes
    cdef vec* along  # the variances along them, or the precisions
    cdef vec* row
    cdef double* shape
    cdef double* divisors
    cdef double* heights  # of each component's spreads above the floors, in logarithms
    cdef double count  # of all the rows
    cdef double change  # the largest relative change of a variance in this round
    cdef readonly object variances  # of the shape (K, d)

    def __init__(self, str code, Py_ssize_t n, floors, units, Py_ssize_t n_rounds):
        cdef Py_ssize_t d = len(floors)
        if n < 1 or d < 1:
            raise ValueError("There must be a component, and a floor for each axis.")
        self.n, self.d, self.n_rounds, self.memory = n, d, n_rounds, Memory()
        self.equal_volume, self.equal_shape = code[0] == "E", code[1] != "V"
        self.n_axes = {"I": 0, "E": 1, "V": n}[code[2]]
        self.floors = repeated(self.memory, floors, d)
        self.best = self.variances = np.zeros((n, d))
        self.spreads, self.volumes = np.empty((n, d)), self.memory.doubles(2 * n)
        self.shape, self.divisors = self.memory.doubles((1 + n) * d), self.volumes + n
        self.heights = self.shape + d
        if self.n_axes:
            self.prepare_axes(repeated(self.memory, units, d))

    cdef int prepare_axes(self, const double* units) except -1:
        cdef Py_ssize_t i, d = self.d, n = vectors_for(self.n), size = d * d
        self.n_batches, self.units = n, self.memory.doubles(size)
        for i in range(size):
            self.units[i] = units[i // d] * units[i % d]
        self.scatter, self.turned = self.memory.vectors(n * size), self.memory.vectors(n * size)
        self.guides = self.memory.vectors(size) if self.n_axes < self.n else self.scatter
        self._axes = self.memory.vectors(vectors_for(self.n_axes) * size)
        self.along, self.row = self.memory.vectors(n * d), self.memory.vectors(d)
        return 0

    @property
    def axes(self):
        """An axis in each row, of the shape (n_axes, d, d)."""
        return self.each_matrix(self._axes)

    cdef object each_matrix(self, vec* batches):
        cdef Py_ssize_t size = self.d * self.d
        result = empty((self.n_axes, self.d, self.d))
        from_batches(batches, self.n_axes, size, cells_of(result, self.n_axes * size))
        return result

    def fit(self, scatter, counts, previous, eigh=None):
        """Return covariances for compact `scatter`, from the `previous` ones on.

        `eigh` is NumPy's, if that is to find the first axes.
        """
        cdef Py_ssize_t d = self.d, size = self.n * d * (d if self.n_axes else 1)
        scatter, counts, previous = copy_of(scatter), copy_of(counts), copy_of(previous)
        result = empty(previous.shape)
        cdef double* out = cells_of(result, size)
        self.begin(cells_of(scatter, size), cells_of(counts, self.n), cells_of(previous, size))
        if self.n_axes and eigh is not None:
            first = copy_of(eigh(self.each_matrix(self.guides))[1].swapaxes(1, 2))
            to_batches(cells_of(first, self.n_axes * d * d), self.n_axes, d * d, self._axes)
        with nogil:
            self.finish(out)
        return result

    cdef void begin(
        self, const double* scatter, const double* counts, const double* previous
    ) noexcept nogil:
        cdef Py_ssize_t k, i, batch, d = self.d, size = self.d * self.d
        self.counts, self.count = counts, total_of(counts, self.n)
        memset(&self.best[0, 0], 0, self.n * d * sizeof(double))
        if not self.n_axes:
            memcpy(&self.spreads[0, 0], scatter, self.n * d * sizeof(double))
            for k in range(self.n):
                self.volumes[k] = previous[k * d]
            return
        for k in range(self.n):
            self.volumes[k] = 0
            for i from 0 <= i < size by d + 1:
                self.volumes[k] += previous[k * size + i] / self.units[i]
        to_batches(scatter, self.n, size, self.scatter)
        for batch in range(self.n_batches):
            for i in range(size):
                self.scatter[batch * size + i] /= self.units[i]
        for batch in range(vectors_for(self.n_axes)):
            write_identity(self._axes + batch * size, d)
        if self.n_axes < self.n:
            self.blend(scatter if self.equal_shape else previous)

    cdef void blend(self, const double* matrices) noexcept nogil:
        """Set the guide of shared axes. Matrices with the same axes give them to any blend."""
        cdef Py_ssize_t k, i, size = self.d * self.d
        cdef double share
        memset(self.guides, 0, size * sizeof(vec))
        for k in range(self.n):
            # Irrational shares avoid ties.
            share = (1 if self.equal_shape else sqrt(k + 2.0)) / self.volumes[k]
            for i in range(size):
                self.guides[i] += share * matrices[k * size + i]
        for i in range(size):
            self.guides[i] /= self.units[i]

    cdef inline vec* axes_of(self, Py_ssize_t batch) noexcept nogil:
        return self._axes + (batch * self.d * self.d if self.n_axes == self.n else 0)

    cdef void finish(self, double* out) noexcept nogil:
        cdef Py_ssize_t batch, i, d = self.d, size = self.d * self.d
        cdef vec* matrix
        if not self.n_axes:
            for _ in range(self.n_rounds):
                if self.fit_variances() < SETTLED:
                    break
            memcpy(out, &self.best[0, 0], self.n * d * sizeof(double))
            return
        self.find_first_axes()
        self.fit_with_axes()
        to_batches(&self.best[0, 0], self.n, d, self.along)
        for batch in range(self.n_batches):
            matrix = self.turned + batch * size
            multiply_out(self.along + batch * d, self.axes_of(batch), d, matrix)
            for i in range(size):
                matrix[i] *= self.units[i]
        from_batches(self.turned, self.n, size, out)

    cdef void find_first_axes(self) noexcept nogil:
        cdef Py_ssize_t batch, d = self.d, size = self.d * self.d
        cdef vec* turned = self.turned
        for batch in range(vectors_for(self.n_axes)):
            change_basis(self.guides + batch * size, self.axes_of(batch), d, self.row, turned)
            diagonalise(turned, d, self.row, self.axes_of(batch))
        for batch in range(self.n_batches):
            change_basis(
                self.scatter + batch * size, self.axes_of(batch), d, self.row, turned + batch * size
            )

    cdef void fit_with_axes(self) noexcept nogil:
        cdef Py_ssize_t k, j, n = self.n, d = self.d, n_left = self.n_rounds
        cdef bint shared = self.n_axes < n
        cdef double gain = INFINITY if shared else 0
        memset(self.along, 0, self.n_batches * d * sizeof(vec))  # so that spare lanes do not pull
        while True:
            for k in range(n):
                for j in range(d):
                    self.spreads[k, j] = cell_of(self.turned, d * d, k, j * d + j)[0]
            n_left -= 1
            if (self.fit_variances() < SETTLED and gain < SETTLED * SETTLED) or n_left <= 0:
                break
            if shared:
                for k in range(n):
                    for j in range(d):
                        cell_of(self.along, d, k, j)[0] = 1 / self.best[k, j]
                gain = lane(
                    sweep_axes(self.turned, self.along, self.n_batches, d, self._axes, True), 0
                ) / self.count

    cdef double fit_variances(self) noexcept nogil:
        """Improve the variances for the present spreads, and return their largest change."""
        cdef Py_ssize_t k, j
        cdef double divisor
        self.change = 0
        if self.equal_shape:
            self.fit_shared_shape()
            return self.change
        if self.equal_volume:
            self.fit_shared_volume()
        for k in range(self.n):
            divisor = self.divisors[k] if self.equal_volume else self.counts[k]
            for j in range(self.d):
                self.set_variance(k, j, self.spreads[k, j] / divisor)
        return self.change

    cdef inline void set_variance(self, Py_ssize_t k, Py_ssize_t j, double value) noexcept nogil:
        value = max(value, self.floors[j])
        self.change = max(self.change, fabs(value - self.best[k, j]) / value)
        self.best[k, j] = value

    cdef void fit_shared_shape(self) noexcept nogil:
        """Fit the shape to the volumes, and then the volumes to the shape."""
        cdef Py_ssize_t k, j
        cdef double total, smallest = INFINITY, allowed = 0
        for k in range(self.n):
            if self.equal_volume:
                self.volumes[k] = 1
            smallest = min(smallest, self.volumes[k])
        for j in range(self.d):
            total = 0
            for k in range(self.n):
                total += self.spreads[k, j] / self.volumes[k]
            self.shape[j] = max(total / self.count, self.floors[j] / smallest)
            allowed = max(allowed, self.floors[j] / self.shape[j])
        for k in range(self.n):
            if not self.equal_volume:
                total = 0
                for j in range(self.d):
                    total += self.spreads[k, j] / self.shape[j]
                self.volumes[k] = max(total / (self.d * self.counts[k]), allowed)
            for j in range(self.d):
                self.set_variance(k, j, self.volumes[k] * self.shape[j])

    cdef void fit_shared_volume(self) noexcept nogil:
        """Set the `divisors` of the spreads that give every component the best common volume.

        They are Lagrange multipliers, and at the optimum they sum to the counts. The logarithm of
        their sum falls, and is convex, in the log-determinant. So Newton's method climbs to the
        root and never passes it, from the volume that would be best without floors, or else from
        the least that they allow.
        """
        cdef Py_ssize_t k, j, n_above
        cdef double slope, step, total = 0
        for k in range(self.n):
            for j in range(self.d):  # a component without any spread takes the floors' shape
                self.spreads[k, j] = max(
                    self.spreads[k, j], DBL_EPSILON * self.counts[k] * self.floors[j]
                )
                self.heights[k * self.d + j] = log(self.spreads[k, j] / self.floors[j])
            total += exp(total_of(self.heights + k * self.d, self.d) / self.d)
        cdef double excess = max(self.d * log(total / self.count), 0)
        for _ in range(MOST_VOLUME_STEPS):
            total = slope = 0
            for k in range(self.n):
                n_above = self.fit_divisor(k, excess)
                total += self.divisors[k]
                slope += self.divisors[k] / n_above
            step = log(total / self.count) * total / slope
            if not step > VOLUME_SETTLED:
                break
            excess += step

    cdef Py_ssize_t fit_divisor(self, Py_ssize_t k, double excess) noexcept nogil:
        """Set the divisor at which a log-determinant exceeds that of the floors by `excess`.

        Returns how many of the component's variances then lie above their floors.
        """
        cdef Py_ssize_t j, n_above = self.d + 1, n_left
        cdef double total, highest = -INFINITY, level = -INFINITY
        cdef const double* heights = self.heights + k * self.d
        for j in range(self.d):
            highest = max(highest, heights[j])
        while True:
            total, n_left = 0, 0
            for j in range(self.d):
                if heights[j] >= level:
                    total += heights[j]
                    n_left += 1
            if not 0 < n_left < n_above:
                break
            n_above, level = n_left, min((total - excess) / n_left, highest)
        self.divisors[k] = exp2(level * LOG2_E)
        return n_above
