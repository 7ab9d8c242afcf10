# The least-squares lines of a Gaussian regression, and the scatter of the residuals about them.
#
# Moments here are joint: those of d responses, or of their residuals, and then of p inputs. The
# noise is a small difference of them where the fit is close, so a summary also has the "least
# scatter", about the best lines, which a pass finds from the residuals.
#
# Uses: memory, checks, arrays, summaries, gaussian_update (Components), normal_equations.

# An input whose variance is below this share of its square is constant, apart from rounding.
cdef double CONSTANT_INPUT = 1e-26
cdef double MOMENT_ROUNDING = 1e-12  # a difference of moments is known to this share of their size


cdef void shear(
    double* mean, double* scatter, Py_ssize_t d, Py_ssize_t p, const double* intercepts,
    const double* coefficients, double sign,
) noexcept nogil:
    """Add `sign` times a state's lines to the first d columns of its joint moments."""
    cdef Py_ssize_t i, j, width = d + p
    cdef const double* slopes
    for j in range(d):
        slopes = coefficients + j * p
        mean[j] += sign * (intercepts[j] + inner_product(slopes, mean + d, p))
        for i in range(p):
            add_multiple(scatter + j * width, sign * slopes[i], scatter + (d + i) * width, width)
    for i in range(width):
        for j in range(d):
            scatter[i * width + j] += sign * inner_product(
                coefficients + j * p, scatter + i * width + d, p
            )


def sheared(means, scatter, intercepts, coefficients):
    """Return the means and scatter of responses and inputs, from those of residuals and inputs."""
    cdef Py_ssize_t k, n, d, p
    n, d, p = coefficients.shape
    means, scatter = copy_of(means), copy_of(scatter)
    intercepts, coefficients = copy_of(intercepts), copy_of(coefficients)
    cdef double* mean = cells_of(means, n * (d + p))
    cdef double* matrix = cells_of(scatter, n * (d + p) * (d + p))
    cdef const double* levels = cells_of(intercepts, n * d)
    cdef const double* slopes = cells_of(coefficients, n * d * p)
    for k in range(n):
        shear(
            mean + k * (d + p), matrix + k * (d + p) * (d + p), d, p, levels + k * d,
            slopes + k * d * p, 1,
        )
    return means, scatter


@cython.final
cdef class LineUpdate:
    """The M-step of coefficients of the `shape` (n, d, p), and of their intercepts.

    `centre` is the inputs' overall mean. The noise has products of different columns if `cross`.
    Flat lines are all the intercepts, and then all the coefficients.
    """

    cdef Memory memory
    cdef NormalEquations equations
    cdef Py_ssize_t n, d, p, noise_size
    cdef bint cross, frozen_intercepts, frozen_coefficients
    cdef double* centre
    # Workspaces for one state.
    cdef double* best  # coefficients
    cdef double* mean
    cdef double* scatter
    cdef double* step
    cdef double* pulled

    def __cinit__(
        self, shape, centre, *, bint cross, bint frozen_intercepts, bint frozen_coefficients
    ):
        self.n, self.d, self.p = shape
        cdef Py_ssize_t width = self.d + self.p
        self.cross, self.noise_size = cross, self.d * self.d if cross else self.d
        self.frozen_intercepts, self.frozen_coefficients = frozen_intercepts, frozen_coefficients
        self.memory, self.equations = Memory(), NormalEquations(self.p)
        self.centre = repeated(self.memory, centre, self.p)
        self.best, self.mean = self.memory.doubles(self.d * self.p), self.memory.doubles(width)
        self.scatter = self.memory.doubles(width * width)
        self.step, self.pulled = self.memory.doubles(width), self.memory.doubles(self.p)

    cdef void factorise_inputs(self, const Components* joint, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t i, d = self.d, width = joint.d
        cdef const double* mean = joint.means + k * width + d
        for i in range(self.p):
            self.equations.negligible[i] = CONSTANT_INPUT * joint.weights[k] * (
                mean[i] * mean[i] + self.centre[i] * self.centre[i]
            )
        self.equations.factorise(scatter_of(joint, k) + d * (width + 1), width)

    cdef void summarise(
        self, Components* joint, const double* noise, const double* lines, double* least
    ) noexcept nogil:
        """Write the `least` scatter, and turn the residuals about `lines` into responses.

        `noise` is the residuals' own scatter, which includes that of their missing cells.
        """
        cdef Py_ssize_t k, i, j, d = self.d, p = self.p, width = joint.d
        cdef double* scatter
        for k in range(self.n):
            scatter = scatter_of(joint, k)
            self.factorise_inputs(joint, k)
            for i in range(d):
                if self.cross:
                    memcpy(scatter + i * width, noise + (k * d + i) * d, d * sizeof(double))
                else:
                    scatter[i * (width + 1)] = noise[k * d + i]
                memcpy(self.step, scatter + i * width + d, p * sizeof(double))
                self.equations.solve(self.step)
                for j in range(d):
                    least[(k * d + i) * d + j] = scatter[i * width + j] - inner_product(
                        self.step, scatter + j * width + d, p
                    )
            shear(
                joint.means + k * width, scatter, d, p, lines + k * d,
                lines + self.n * d + k * d * p, 1,
            )

    cdef void estimate(
        self, const Components* joint, const double* least, double* lines, double* noise
    ) noexcept nogil:
        """Improve the `lines` in place, and write the `noise`: the scatter about them."""
        cdef Py_ssize_t k, j, d = self.d, p = self.p
        cdef double* intercepts
        cdef double* coefficients
        cdef const double* mean
        for k in range(self.n):
            intercepts, coefficients = lines + k * d, lines + self.n * d + k * d * p
            mean = joint.means + k * joint.d
            self.find_best(joint, k, coefficients)
            if self.frozen_intercepts and not self.frozen_coefficients:
                self.fit_through(joint, k, intercepts, coefficients)
            elif not self.frozen_coefficients:
                memcpy(coefficients, self.best, d * p * sizeof(double))
            if not self.frozen_intercepts and joint.weights[k] > NO_DATA:
                for j in range(d):
                    intercepts[j] = mean[j] - inner_product(coefficients + j * p, mean + d, p)
            self.find_least(joint, k, least + k * d * d)
            self.write_noise(joint, k, intercepts, coefficients, noise + k * self.noise_size)

    cdef void find_best(
        self, const Components* joint, Py_ssize_t k, const double* previous
    ) noexcept nogil:
        """Find the `best` coefficients. Along collinear inputs, they stay as they were."""
        cdef Py_ssize_t i, j, d = self.d, p = self.p
        cdef const double* row
        self.factorise_inputs(joint, k)
        for j in range(d):
            for i in range(p):
                row = scatter_of(joint, k) + (d + i) * joint.d
                self.best[j * p + i] = row[j] - inner_product(row + d, previous + j * p, p)
            self.equations.solve(self.best + j * p)
        add_multiple(self.best, 1, previous, d * p)

    cdef void find_residuals(
        self, const Components* joint, Py_ssize_t k, const double* intercepts,
        const double* coefficients,
    ) noexcept nogil:
        """Leave the joint moments of residuals and inputs in `mean` and `scatter`."""
        memcpy(self.mean, joint.means + k * joint.d, joint.d * sizeof(double))
        memcpy(self.scatter, scatter_of(joint, k), joint.d * joint.d * sizeof(double))
        shear(self.mean, self.scatter, self.d, self.p, intercepts, coefficients, -1)

    cdef void fit_through(
        self, const Components* joint, Py_ssize_t k, const double* intercepts, double* coefficients
    ) noexcept nogil:
        """Improve the coefficients of lines that must keep their intercepts."""
        cdef Py_ssize_t j, d = self.d, p = self.p, width = joint.d
        self.find_residuals(joint, k, intercepts, coefficients)
        add_outer(self.scatter, joint.weights[k], self.mean, width, True)
        memset(self.equations.negligible, 0, p * sizeof(double))
        self.equations.factorise(self.scatter + d * (width + 1), width)
        for j in range(d):
            self.equations.solve(self.scatter + j * width + d)
            add_multiple(coefficients + j * p, 1, self.scatter + j * width + d, p)

    cdef void find_least(
        self, const Components* joint, Py_ssize_t k, const double* least
    ) noexcept nogil:
        """Leave the scatter about the `best` lines in the corner of `scatter`.

        That is `least`, unless batches with different lines were merged, and the two disagree.
        """
        cdef Py_ssize_t i, j, d = self.d, p = self.p, width = joint.d
        cdef double size
        memset(self.step, 0, d * sizeof(double))
        self.find_residuals(joint, k, self.step, self.best)
        for i in range(width):
            self.step[i] = sqrt(fabs(scatter_of(joint, k)[i * (width + 1)]))
        for j in range(d):
            size = self.step[j]
            for i in range(p):
                size += fabs(self.best[j * p + i]) * self.step[d + i]
            if not (
                fabs(self.scatter[j * (width + 1)] - least[j * (d + 1)])
                <= MOMENT_ROUNDING * size * size
            ):
                return
        for j in range(d):
            memcpy(self.scatter + j * width, least + j * d, d * sizeof(double))

    cdef void write_noise(
        self, const Components* joint, Py_ssize_t k, const double* intercepts,
        const double* coefficients, double* noise,
    ) noexcept nogil:
        """Write the least scatter, plus what these lines lose by not being the best."""
        cdef Py_ssize_t i, j, d = self.d, p = self.p, width = joint.d
        cdef const double* mean = joint.means + k * width
        cdef const double* inputs = scatter_of(joint, k) + d * (width + 1)
        cdef double* errors = self.best
        cdef double value
        add_multiple(errors, -1, coefficients, d * p)
        for j in range(d):
            self.step[j] = mean[j] - inner_product(coefficients + j * p, mean + d, p)
            self.step[j] -= intercepts[j]
            for i in range(p):
                self.pulled[i] = inner_product(inputs + i * width, errors + j * p, p)
            for i in range(0 if self.cross else j, j + 1):
                value = (self.scatter[i * width + j] + self.scatter[j * width + i]) / 2
                value += inner_product(self.pulled, errors + i * p, p)
                if self.cross:
                    noise[i * d + j] = noise[j * d + i] = value
                else:
                    noise[j] = value
        add_outer(noise, joint.weights[k], self.step, d, self.cross)

    cdef Components checked(self, weights, means, scatter) except *:
        cdef Components joint = components_in(weights, weights, means, scatter)
        if (joint.n, joint.d, joint.cross) != (self.n, self.d + self.p, True):
            raise ValueError("The moments do not suit the lines.")
        return joint

    cdef object flat(self, intercepts, coefficients):
        cdef Py_ssize_t n = self.n * self.d
        lines = empty(n * (1 + self.p))
        cdef double* out = cells_of(lines, n * (1 + self.p))
        read_array(intercepts, out, n)
        read_array(coefficients, out + n, n * self.p)
        return lines

    def summary(self, weights, means, scatter, noise, intercepts, coefficients):
        """Do `summarise`, and return the joint means and scatter, and the least scatter."""
        weights, means, scatter = copy_of(weights), copy_of(means), copy_of(scatter)
        cdef Components joint = self.checked(weights, means, scatter)
        noise, lines = copy_of(noise), self.flat(intercepts, coefficients)
        least = empty((self.n, self.d, self.d))
        self.summarise(
            &joint, cells_of(noise, self.n * self.noise_size), cells_of(lines, lines.size),
            cells_of(least, least.size),
        )
        return means, scatter, least

    def apply(self, weights, means, scatter, least, intercepts, coefficients):
        """Return the new intercepts and coefficients, and the scatter about them."""
        cdef Py_ssize_t n = self.n, d = self.d
        weights, means, scatter = copy_of(weights), copy_of(means), copy_of(scatter)
        cdef Components joint = self.checked(weights, means, scatter)
        least, lines = copy_of(least), self.flat(intercepts, coefficients)
        noise = empty((n, d, d)) if self.cross else empty((n, d))
        cdef double* found = cells_of(lines, lines.size)
        self.estimate(&joint, cells_of(least, n * d * d), found, cells_of(noise, noise.size))
        return new_array(found, (n, d)), new_array(found + n * d, (n, d, self.p)), noise
