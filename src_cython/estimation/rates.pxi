# Rates: their M-step, and the families of Poisson counts and of zeros and ones.
#
# Uses: memory, arrays, summaries (NO_DATA), counts, bernoulli, part.

@cython.final
cdef class RateUpdate:
    """The posterior mode of rates, after `prior_rows` imagined rows that sum to `prior_total`.

    A rate that no row informs keeps its value.
    """

    cdef Memory memory
    cdef tuple shape
    cdef Py_ssize_t size
    cdef double* prior_total
    cdef double* prior_rows

    def __cinit__(self, tuple shape, prior_total, prior_rows):
        self.shape, self.size, self.memory = shape, product_of(shape), Memory()
        self.prior_total = repeated(self.memory, prior_total, self.size)
        self.prior_rows = repeated(self.memory, prior_rows, self.size)

    cdef void estimate(
        self, const double* totals, const double* exposures, const double* previous, double* out
    ) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.size):
            if exposures[i] > NO_DATA:
                out[i] = (totals[i] + self.prior_total[i]) / (exposures[i] + self.prior_rows[i])
            else:
                out[i] = previous[i]

    def apply(self, totals, exposures, previous):
        """Return the rates for these sums, which follow the `previous` ones."""
        totals, exposures, out = copy_of(totals), copy_of(exposures), copy_of(previous)
        cdef double* rates = cells_of(out, self.size)
        self.estimate(cells_of(totals, self.size), cells_of(exposures, self.size), rates, rates)
        return out


@cython.final
cdef class CompiledPoisson(CompiledFamily):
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

    cdef void load(self, const double* parameters, const double* log_weights) noexcept nogil:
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
cdef class CompiledBernoulli(CompiledFamily):
    """Zeros and ones, or binomial counts of them, with the "probabilities" of a one."""

    cdef RateUpdate rule
    cdef Bernoulli kernel
    cdef bint frozen
    cdef double* exposures

    def __init__(self, Bernoulli kernel not None, bint frozen):
        cdef RateUpdate rule = RateUpdate((kernel.n_states, kernel.d), 0.0, 0.0)
        self.rule, self.frozen, self.n_columns = rule, frozen, kernel.n_columns
        self.emission = self.kernel = kernel
        self.kernel.begin_sums()
        self.exposures = self.kernel.memory.doubles(rule.size)
        self.lay_out(
            {"probabilities": rule.shape}, dict.fromkeys(("ones", "zeros", "exposures"), rule.shape)
        )

    cdef void load(self, const double* parameters, const double* log_weights) noexcept nogil:
        self.kernel.read_probabilities(parameters)
        memset(self.kernel.totals, 0, 2 * self.rule.size * sizeof(vec))

    cdef bint collect(self, double* statistics) noexcept nogil:
        cdef Py_ssize_t i, n = self.rule.size
        for i in range(n):
            statistics[i] = lane_sum(self.kernel.totals[2 * i])
            statistics[n + i] = lane_sum(self.kernel.totals[2 * i + 1])
            statistics[2 * n + i] = statistics[i] + statistics[n + i]
        return True

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        cdef Py_ssize_t i, n = self.rule.size
        if self.frozen:
            memcpy(after, before, n * sizeof(double))
            return True
        for i in range(n):  # after a leap, the stored exposures may be fewer than the ones
            self.exposures[i] = statistics[i] + statistics[n + i]
        self.rule.estimate(statistics, self.exposures, before, after)
        return True
