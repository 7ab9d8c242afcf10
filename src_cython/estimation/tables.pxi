# The M-steps of probabilities and of Poisson rates.
#
# Uses: memory, checks, arrays, summaries (NO_DATA).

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
