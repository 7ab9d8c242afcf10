# Tables of probabilities: their M-step, and the family of symbols.
#
# Uses: memory, checks, arrays, summaries (NO_DATA), categorical, part.

cdef inline double total_of(const double* values, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += values[i]
    return total


cdef inline double padding_for(const double* counts, Py_ssize_t n) noexcept nogil:
    return 10 * DBL_EPSILON * min(total_of(counts, n), 1)  # sample weights may be in any unit


def count_padding(counts):
    """Return what scikit-learn adds to each count, so that an empty component has a mean."""
    cdef Values values = Values(asarray(counts, float64, "C"))
    return padding_for(values.first, values.size)


@cython.final
cdef class TableUpdate:
    """The posterior mode of each row of probabilities, under Dirichlet concentrations `prior`.

    With `keep_zeros`, a probability of zero stays zero. A row that a prior below one would empty
    takes its counts alone, and a row with no counts keeps its values. `padded` adds
    `count_padding` to the counts first.
    """

    cdef Memory memory
    cdef tuple shape
    cdef Py_ssize_t size, width
    cdef double* prior
    cdef bint keep_zeros, padded

    def __cinit__(self, tuple shape, prior, bint keep_zeros=True, bint padded=False):
        self.shape, self.size, self.width = shape, product_of(shape), shape[len(shape) - 1]
        self.memory, self.keep_zeros, self.padded = Memory(), keep_zeros, padded
        self.prior = repeated(self.memory, prior, self.size)

    cdef void estimate(
        self, const double* counts, const double* previous, double* out
    ) noexcept nogil:
        cdef double padding = padding_for(counts, self.size) if self.padded else 0
        cdef double weight, total
        cdef Py_ssize_t first, i, n = self.width
        for first from 0 <= first < self.size by n:
            for i in range(first, first + n):
                weight = (counts[i] + padding) + (self.prior[i] - 1)
                out[i] = 0 if weight < 0 or (self.keep_zeros and not previous[i] > 0) else weight
            total = total_of(out + first, n)
            if not total > NO_DATA:
                memcpy(out + first, counts + first, n * sizeof(double))
                total = total_of(out + first, n)
            if not total > NO_DATA:
                memcpy(out + first, previous + first, n * sizeof(double))
                total = total_of(out + first, n)
            for i in range(first, first + n):
                out[i] /= total

    def apply(self, counts, previous):
        """Return the probabilities for these `counts`, which follow the `previous` ones."""
        counts, previous = asarray(counts, float64, "C"), asarray(previous, float64, "C")
        out = empty(self.shape)
        self.estimate(
            cells_of(counts, self.size), cells_of(previous, self.size), cells_of(out, self.size)
        )
        return out


@cython.final
cdef class CompiledTable(CompiledPart):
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


@cython.final
cdef class CompiledCounts(CompiledPart):
    """A statistic from which nothing is estimated."""

    def __init__(self, str name, tuple shape):
        self.lay_out({}, {name: shape})

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        return True


@cython.final
cdef class CompiledCategorical(CompiledFamily):
    """Symbols, whose probabilities are a `table` with a row for each state."""

    cdef CompiledTable table
    cdef Categorical kernel

    def __init__(self, CompiledTable table not None):
        self.table, self.has_prior, self.n_columns = table, table.has_prior, 1
        self.emission = self.kernel = Categorical(np.zeros(table.rule.shape))
        self.kernel.begin_sums()
        self.lay_out(table.parameter_shapes, table.statistic_shapes)

    cdef void load(self, const double* parameters, const double* log_weights) noexcept nogil:
        cdef Py_ssize_t k, symbol, n = self.kernel.n_symbols
        for symbol in range(n):
            for k in range(self.kernel.n_states):
                self.kernel.row(self.kernel.table, symbol)[k] = log(parameters[k * n + symbol])
        memset(self.kernel.counts, 0, self.kernel.n_counts * sizeof(vec))

    cdef bint collect(self, double* statistics) noexcept nogil:
        self.kernel.export(statistics)
        return True

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        return self.table.update(before, statistics, after)
