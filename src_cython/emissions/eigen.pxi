# The M-step of covariances that share a volume, a shape or axes (Celeux and Govaert, 1995).
#
# A covariance is a variance along each of d orthogonal axes. The sum over components and axes of
# count * log(variance) + spread / variance is minimised, where a spread is the scatter along an
# axis. Every step minimises it over some of the unknowns, under the floors, so it never rises.
#
# Uses: vector, memory.

cdef double SETTLED = 1e-11  # a relative change in a variance that needs no further round
cdef double VOLUME_SETTLED = 1e-13  # finer, so that its remainder does not count as such a change

cdef enum:
    # Newton's method needs one step for each change in which variances lie on their floors.
    MOST_VOLUME_STEPS = 100
    MOST_JACOBI_SWEEPS = 30  # it converges quadratically, and seldom needs ten


@cython.final
cdef class EigenModel:
    """The likeliest `variances` (K, d) for `counts` (K,) of rows, with a floor for each axis.

    `volumes` are where unequal volumes of an equal shape start. Only their ratios matter.
    """

    cdef Memory memory
    cdef Py_ssize_t n, d
    cdef bint equal_volume, equal_shape
    cdef const double[::1] counts, floors
    cdef double[::1] volumes
    cdef double[:, ::1] spreads, best
    cdef double* shape
    cdef double* divisors
    cdef double* heights  # of one component's spreads above the floors, in logarithms
    cdef double count  # of all the rows
    cdef double change  # the largest relative change of a variance in this round
    cdef readonly object variances

    def __init__(self, *, counts, floors, volumes, bint equal_volume, bint equal_shape):
        self.counts, self.floors, self.volumes = counts, floors, np.array(volumes, np.float64)
        self.n, self.d = self.counts.shape[0], self.floors.shape[0]
        if self.volumes.shape[0] != self.n or not self.n or not self.d:
            raise ValueError("Each component needs a count and a volume, and each axis a floor.")
        self.equal_volume, self.equal_shape = equal_volume, equal_shape
        for k in range(self.n):
            self.count += self.counts[k]
        self.best = self.variances = np.zeros((self.n, self.d))
        self.spreads, self.memory = np.empty((self.n, self.d)), Memory()
        self.shape, self.divisors = self.memory.doubles(self.d), self.memory.doubles(self.n)
        self.heights = self.memory.doubles(self.d)

    def fit_along_columns(self, const double[:, ::1] spreads, Py_ssize_t n_rounds):
        """Fit the variances to the columns' own `spreads`."""
        if spreads.shape[0] != self.n or spreads.shape[1] != self.d:
            raise ValueError("The spreads do not match the counts and the floors.")
        self.spreads[...] = spreads
        for _ in range(n_rounds):
            if self.fit_variances() < SETTLED:
                break

    def fit_with_axes(
        self,
        const double[:, :, ::1] scatter,
        const double[:, :, ::1] guides,
        double[:, :, ::1] axes,
        Py_ssize_t n_rounds,
    ):
        """Fit the variances and, in place, the `axes`. Return the covariances.

        `axes` has an orthogonal matrix for each component or one for all, with an axis in each
        row. They are first turned into the principal axes of the `guides`, of the same shape.
        """
        cdef Py_ssize_t k, j, n = self.n, d = self.d
        shape = (axes.shape[0], axes.shape[1], axes.shape[2])
        if (
            (scatter.shape[0], scatter.shape[1], scatter.shape[2]) != (n, d, d)
            or (guides.shape[0], guides.shape[1], guides.shape[2]) != shape
            or shape not in ((1, d, d), (n, d, d))
        ):
            raise ValueError("The scatter and the axes do not match the counts and the floors.")
        result = np.zeros((n, d, d))
        cdef double[:, :, ::1] out = result
        cdef double* turned = self.memory.doubles(n * d * d)  # the scatter about the axes
        cdef double* row = self.memory.doubles(d)
        cdef bint shared = axes.shape[0] < n
        cdef double gain = INFINITY if shared else 0
        with nogil:
            for k in range(axes.shape[0]):
                change_basis(&guides[k, 0, 0], &axes[k, 0, 0], d, row, turned)
                diagonalise(turned, d, row, &axes[k, 0, 0])
            for k in range(n):
                change_basis(
                    &scatter[k, 0, 0], &axes[0 if shared else k, 0, 0], d, row, turned + k * d * d
                )
            while True:
                for k in range(n):
                    for j in range(d):
                        self.spreads[k, j] = turned[(k * d + j) * d + j]
                n_rounds -= 1
                if (self.fit_variances() < SETTLED and gain < SETTLED * SETTLED) or n_rounds <= 0:
                    break
                if shared:
                    gain = sweep_axes(turned, &self.best[0, 0], n, d, &axes[0, 0, 0]) / self.count
            for k in range(n):
                multiply_out(&self.best[k, 0], &axes[0 if shared else k, 0, 0], d, &out[k, 0, 0])
        return result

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
        root from the least volume that the floors allow, and never passes it.
        """
        cdef Py_ssize_t k, j, n_above
        cdef double total, slope, step, excess = 0
        for k in range(self.n):
            for j in range(self.d):  # a component without any spread takes the floors' shape
                self.spreads[k, j] = max(
                    self.spreads[k, j], DBL_EPSILON * self.counts[k] * self.floors[j]
                )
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
        cdef double* heights = self.heights
        for j in range(self.d):
            heights[j] = log(self.spreads[k, j] / self.floors[j])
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
