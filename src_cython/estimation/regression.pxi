# Gaussian and Student-t regressions in the loop.
#
# Uses: memory, arrays, emissions/ (gaussian, regression, summaries), part, gaussian, lines.

@cython.final
cdef class CompiledRegression(CompiledFamily):
    """Lines that `rule` estimates, and `noise` about them, whose means must be frozen."""

    cdef Memory memory
    cdef LineUpdate rule
    cdef CompiledGaussian noise
    cdef Regression kernel
    cdef Py_ssize_t n_line_values
    cdef double* lines  # as `rule` takes them
    cdef double* packed_lines  # as the kernel does
    cdef double* pivots
    cdef double* sums  # of one state
    cdef double* zeros
    # The noise's own runs of doubles.
    cdef double* noise_before
    cdef double* noise_statistics
    cdef double* noise_after

    def __init__(self, LineUpdate rule not None, CompiledGaussian noise not None):
        cdef Py_ssize_t n = rule.n, d = rule.d, width = rule.d + rule.p
        if (noise.found.n, noise.found.d, noise.found.cross) != (n, d, rule.cross):
            raise ValueError("The noise does not suit the lines.")
        if noise.mixing is not None or not noise.rule.means.frozen:
            raise ValueError("The noise must be one component to a state, with frozen means.")
        self.rule, self.noise, self.memory, self.n_columns = rule, noise, Memory(), width
        self.has_prior, self.takes_weights = noise.has_prior, True
        self.n_line_values = n * d * (1 + rule.p)
        self.lines, self.zeros = self.memory.doubles(self.n_line_values), self.memory.doubles(width)
        self.sums = self.memory.doubles(1 + width + width * width)
        self.noise_before = self.memory.doubles(noise.n_parameters)
        self.noise_statistics = self.memory.doubles(noise.n_statistics)
        self.noise_after = self.memory.doubles(noise.n_parameters)
        self.make_kernel()
        parameters = {"intercepts": (n, d), "coefficients": (n, d, rule.p)} | noise.parameter_shapes
        del parameters["means"]
        joint = {"moments": [(n,), (n, width), (n, width, width)], "least scatter": (n, d, d)}
        self.lay_out(parameters, noise.statistic_shapes | joint)

    cdef int make_kernel(self) except -1:
        cdef Py_ssize_t k, n = self.rule.n, d = self.rule.d, p = self.rule.p
        lines, pivots = np.zeros((n, d, 1 + p)), np.zeros((n, d + p))
        self.packed_lines, self.pivots = cells_of(lines, lines.size), cells_of(pivots, pivots.size)
        for k in range(n):
            memcpy(self.pivots + k * (d + p) + d, self.rule.centre, p * sizeof(double))
        noises = [self.noise.kernel_of(slice(k, k + 1)) for k in range(n)]
        self.emission = self.kernel = Regression(noises, lines=lines, pivots=pivots)
        return self.kernel.begin_sums()

    cdef void load(self, const double* parameters, const double* log_weights) noexcept nogil:
        cdef Py_ssize_t i, n_lines = self.rule.n * self.rule.d, p = self.rule.p
        memcpy(self.lines, parameters, self.n_line_values * sizeof(double))
        for i in range(n_lines):
            self.packed_lines[i * (1 + p)] = parameters[i]
            memcpy(
                self.packed_lines + i * (1 + p) + 1, parameters + n_lines + i * p,
                p * sizeof(double),
            )
        self.read_noise(parameters)
        memset(self.noise_before, 0, n_lines * sizeof(double))
        self.noise.pack(self.noise_before, log_weights)
        for i in range(self.rule.n):
            (<Gaussian> self.kernel.noises[i]).read_parameters()
            (<Gaussian> self.kernel.noises[i]).restart_sums()
        self.kernel.moments.restart(self.pivots)

    cdef void read_noise(self, const double* parameters) noexcept nogil:
        """Fill `noise_before`, apart from its means."""
        memcpy(
            self.noise_before + self.rule.n * self.rule.d, parameters + self.n_line_values,
            (self.n_parameters - self.n_line_values) * sizeof(double),
        )

    cdef inline Components joint_in(self, double* statistics) noexcept nogil:
        cdef Py_ssize_t n = self.rule.n, width = self.n_columns
        return Components(
            n, width, True, statistics, statistics + n, statistics + 2 * n,
            statistics + n * (2 + width),
        )

    cdef bint collect(self, double* statistics) noexcept nogil:
        cdef Py_ssize_t k, n = self.rule.n, d = self.rule.d, width = self.n_columns
        cdef Components joint = self.joint_in(statistics)
        cdef double* own = self.noise_statistics
        cdef bint is_precise = True
        for k in range(n):
            is_precise &= self.noise.collect_component(<Gaussian> self.kernel.noises[k], 0, k, own)
            is_precise &= self.collect_joint(&joint, k)
        memcpy(joint.counts, own, n * sizeof(double))
        if self.noise.kernel.student:
            memcpy(
                joint.scatter + n * width * width, own + self.noise.n_statistics - n,
                n * sizeof(double),
            )
        self.rule.summarise(
            &joint, own + n * (2 + d), self.lines, statistics + self.n_statistics - n * d * d
        )
        return is_precise

    cdef bint collect_joint(self, Components* joint, Py_ssize_t k) noexcept nogil:
        """Centre a state's joint sums. If digits went, later passes sum about its own inputs."""
        cdef Py_ssize_t d = self.rule.d, width = joint.d
        cdef double* mean = joint.means + k * width
        memset(self.sums, 0, (1 + width + width * width) * sizeof(double))
        self.kernel.moments.export(k, self.sums)
        joint.weights[k] = self.sums[0]
        if centre_component(
            self.sums, self.pivots + k * width, width, True, self.zeros, mean, scatter_of(joint, k)
        ):
            return True
        memcpy(self.pivots + k * width + d, mean + d, self.rule.p * sizeof(double))
        return False

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        cdef Py_ssize_t k, n = self.rule.n, d = self.rule.d
        cdef Components joint = self.joint_in(<double*> statistics)
        cdef double* own = self.noise_statistics
        memcpy(after, before, self.n_line_values * sizeof(double))
        self.rule.estimate(
            &joint, statistics + self.n_statistics - n * d * d, after, own + n * (2 + d)
        )
        memcpy(own, statistics, 2 * n * sizeof(double))
        # The noise is told the responses' level, since rounding at that level is not variance.
        for k in range(n):
            memcpy(own + 2 * n + k * d, joint.means + k * joint.d, d * sizeof(double))
        memcpy(self.noise_before, own + 2 * n, n * d * sizeof(double))
        self.read_noise(before)
        if not self.noise.update(self.noise_before, own, self.noise_after):
            return False
        memcpy(
            after + self.n_line_values, self.noise_after + n * d,
            (self.n_parameters - self.n_line_values) * sizeof(double),
        )
        return True
