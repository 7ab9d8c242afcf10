# The M-step of covariances that share a volume, a shape or axes (Celeux and Govaert, 1995).
#
# A covariance is a variance along each of d orthogonal axes. The sum over components and axes of
# count * log(variance) + spread / variance is minimised, where a spread is the scatter along an
# axis. Every step minimises it over some of the unknowns, under the floors, so it never rises.
#
# Uses: vector, memory, arrays, tables (total_of).

cdef double SETTLED = 1e-11  # a relative change in a variance that needs no further round
cdef double VOLUME_SETTLED = 1e-13  # finer, so that its remainder does not count as such a change

cdef enum:
    # Newton's method needs one step for each change in which variances lie on their floors.
    MOST_VOLUME_STEPS = 100
    MOST_JACOBI_SWEEPS = 30  # it converges quadratically, and seldom needs ten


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
    cdef double* units
    cdef double* volumes  # only their ratios matter
    cdef double[:, ::1] spreads, best
    cdef double* scatter  # in those units
    cdef double* guides  # whose principal axes are the first
    cdef double* turned  # the scatter about the axes
    cdef double* _axes
    cdef double* shape
    cdef double* divisors
    cdef double* heights  # of each component's spreads above the floors, in logarithms
    cdef double count  # of all the rows
    cdef double change  # the largest relative change of a variance in this round
    cdef readonly object variances, axes  # (K, d), and an axis in each row of (n_axes, d, d)

    def __init__(self, str code, Py_ssize_t n, floors, units, Py_ssize_t n_rounds):
        cdef Py_ssize_t d = len(floors)
        if n < 1 or d < 1:
            raise ValueError("There must be a component, and a floor for each axis.")
        self.n, self.d, self.n_rounds, self.memory = n, d, n_rounds, Memory()
        self.equal_volume, self.equal_shape = code[0] == "E", code[1] != "V"
        self.n_axes = {"I": 0, "E": 1, "V": n}[code[2]]
        self.floors, self.units = repeated(self.memory, floors, d), repeated(self.memory, units, d)
        self.best = self.variances = np.zeros((n, d))
        self.spreads, self.volumes = np.empty((n, d)), self.memory.doubles(2 * n)
        self.shape, self.divisors = self.memory.doubles((1 + n) * d), self.volumes + n
        self.heights = self.shape + d
        if self.n_axes:
            self.axes = np.empty((self.n_axes, d, d))
            self._axes = cells_of(self.axes, self.n_axes * d * d)
            self.scatter = self.memory.doubles(3 * n * d * d)
            self.guides, self.turned = self.scatter + n * d * d, self.scatter + 2 * n * d * d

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
            self.axes[...] = eigh(new_array(self.guides, self.axes.shape))[1].swapaxes(1, 2)
        with nogil:
            self.finish(out)
        return result

    cdef void begin(
        self, const double* scatter, const double* counts, const double* previous
    ) noexcept nogil:
        cdef Py_ssize_t k, i, d = self.d, size = self.d * self.d
        cdef double unit, share
        self.counts, self.count = counts, total_of(counts, self.n)
        memset(&self.best[0, 0], 0, self.n * d * sizeof(double))
        if not self.n_axes:
            memcpy(&self.spreads[0, 0], scatter, self.n * d * sizeof(double))
            for k in range(self.n):
                self.volumes[k] = previous[k * d]
            return
        memset(self.guides, 0, self.n_axes * size * sizeof(double))
        for i in range(self.n_axes * size):
            self._axes[i] = i % size % (d + 1) == 0
        for k in range(self.n):
            self.volumes[k] = 0
            for i in range(d):
                self.volumes[k] += previous[k * size + i * (d + 1)] / self.units[i] ** 2
            # Matrices with the same axes give them to any blend. Irrational shares avoid ties.
            share = sqrt(k + 2.0) / self.volumes[k]
            for i in range(size):
                unit = self.units[i // d] * self.units[i % d]
                self.scatter[k * size + i] = scatter[k * size + i] / unit
                if self.n_axes == self.n:
                    self.guides[k * size + i] = self.scatter[k * size + i]
                elif self.equal_shape:
                    self.guides[i] += self.scatter[k * size + i] / self.volumes[k]
                else:
                    self.guides[i] += share * previous[k * size + i] / unit

    cdef void finish(self, double* out) noexcept nogil:
        cdef Py_ssize_t k, i, d = self.d, size = self.d * self.d
        if not self.n_axes:
            for _ in range(self.n_rounds):
                if self.fit_variances() < SETTLED:
                    break
            memcpy(out, &self.best[0, 0], self.n * d * sizeof(double))
            return
        self.fit_with_axes()
        memset(out, 0, self.n * size * sizeof(double))
        for k in range(self.n):
            multiply_out(&self.best[k, 0], self._axes + k % self.n_axes * size, d, out + k * size)
            for i in range(size):
                out[k * size + i] *= self.units[i // d] * self.units[i % d]

    cdef void fit_with_axes(self) noexcept nogil:
        cdef Py_ssize_t k, j, n = self.n, d = self.d, size = self.d * self.d, n_left = self.n_rounds
        cdef double* turned = self.turned
        cdef double* axes = self._axes
        cdef double* row = self.heights
        cdef bint shared = self.n_axes < n
        cdef double gain = INFINITY if shared else 0
        for k in range(self.n_axes):
            change_basis(self.guides + k * size, axes + k * size, d, row, turned)
            diagonalise(turned, d, row, axes + k * size)
        for k in range(n):
            change_basis(
                self.scatter + k * size, axes + k % self.n_axes * size, d, row, turned + k * size
            )
        while True:
            for k in range(n):
                for j in range(d):
                    self.spreads[k, j] = turned[(k * d + j) * d + j]
            n_left -= 1
            if (self.fit_variances() < SETTLED and gain < SETTLED * SETTLED) or n_left <= 0:
                break
            if shared:
                gain = sweep_axes(turned, &self.best[0, 0], n, d, axes) / self.count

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


cdef void change_basis(
    const double* matrix, const double* axes, Py_ssize_t d, double* row, double* out
) noexcept nogil:
    """Write axes @ matrix @ axes.T, for a symmetric matrix."""
    cdef Py_ssize_t p, q, i, j
    cdef double total
    for p in range(d):
        memset(row, 0, d * sizeof(double))
        for i in range(d):
            for j in range(d):
                row[j] += axes[p * d + i] * matrix[i * d + j]
        for q in range(p + 1):
            total = 0
            for j in range(d):
                total += row[j] * axes[q * d + j]
            out[p * d + q] = out[q * d + p] = total


cdef void multiply_out(
    const double* variances, const double* axes, Py_ssize_t d, double* out
) noexcept nogil:
    """Write axes.T @ diag(variances) @ axes into zeros."""
    cdef Py_ssize_t p, i, j
    cdef double scale
    for i in range(d):
        for p in range(d):
            scale = variances[p] * axes[p * d + i]
            for j in range(i + 1):
                out[i * d + j] += scale * axes[p * d + j]
        for j in range(i):
            out[j * d + i] = out[i * d + j]


cdef void diagonalise(double* matrix, Py_ssize_t d, double* rising, double* axes) noexcept nogil:
    """Turn the axes until the matrix about them is diagonal and ascending.

    This is Jacobi's method, which keeps small eigenvalues precise if columns differ in their units.
    """
    cdef Py_ssize_t j
    cdef double trace = 0
    for j in range(d):
        trace += matrix[j * d + j]
    for j in range(d):
        rising[j] = (j + 1) * trace
    for _ in range(MOST_JACOBI_SWEEPS):
        if is_ascending_diagonal(matrix, d):
            return
        sweep_axes(matrix, rising, 1, d, axes)


cdef bint is_ascending_diagonal(const double* matrix, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t p, q
    cdef double low, high
    for p in range(d):
        for q in range(p + 1, d):
            low, high = matrix[p * d + p], matrix[q * d + q]
            if low > high or fabs(matrix[p * d + q]) > SETTLED * sqrt(fabs(low)) * sqrt(fabs(high)):
                return False
    return True


cdef double sweep_axes(
    double* scatter, const double* variances, Py_ssize_t n, Py_ssize_t d, double* axes
) noexcept nogil:
    """Turn each pair of axes by the angle that is best for `n` components, and return the gain."""
    cdef Py_ssize_t p, q, k
    cdef double a, b, pull, radius, ratio, cosine, sine, gain = 0
    cdef double* matrix
    for p in range(d):
        for q in range(p + 1, d):
            # After a turn by t, the sum is a cos 2t + b sin 2t, plus a constant.
            a = b = 0
            for k in range(n):
                matrix = scatter + k * d * d
                pull = 1 / variances[k * d + p] - 1 / variances[k * d + q]
                a += pull * (matrix[p * d + p] - matrix[q * d + q]) / 2
                b += pull * matrix[p * d + q]
            radius = sqrt(a * a + b * b)
            if not 0 < radius < INFINITY:
                continue
            ratio = -b / (radius + fabs(a))
            cosine = 1 / sqrt(1 + ratio * ratio)
            sine = ratio * cosine
            if a < 0:
                gain -= b * ratio
            else:
                gain += radius + a
                cosine, sine = sine, cosine
            turn_pair(axes + p * d, axes + q * d, 1, d, cosine, sine)
            for k in range(n):
                matrix = scatter + k * d * d
                turn_pair(matrix + p * d, matrix + q * d, 1, d, cosine, sine)
                turn_pair(matrix + p, matrix + q, d, d, cosine, sine)
    return gain


cdef inline void turn_pair(
    double* first, double* second, Py_ssize_t stride, Py_ssize_t n, double cosine, double sine
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double x, y
    for i in range(n):
        x, y = first[i * stride], second[i * stride]
        first[i * stride], second[i * stride] = cosine * x + sine * y, cosine * y - sine * x
