# Rows in groups: drawing them from posteriors, and the Gaussians that describe each group.
#
# Uses: vector, memory, tile (STRIP), emission (column_sum, column_product), summaries (add_outer).

cdef double GOLDEN = 0.6180339887498949  # its multiples spread evenly, with less noise than chance
cdef double CERTAIN = 0.9999  # a posterior from which there is no need to draw
cdef double LEAST_PRODUCT = 1e-250  # of posteriors, which one logarithm serves
cdef double GROUP_RIDGE = 1e-12  # of the typical variance, so that a flat group has a volume


def draw_states(const double[:, ::1] posteriors, const double[::1] weights):
    """Return a state for each row, drawn from its posteriors, and the doubt about all of them.

    The likeliest states would cut off each one's tails. The doubt is minus the sum of the
    logarithms of each row's highest posterior. `weights` may be None.
    """
    cdef Py_ssize_t i, k, best, n_states = posteriors.shape[1]
    result = np.empty(posteriors.shape[0], np.int32)
    cdef int32_t[::1] states = result
    cdef double total, top, uniform = 0, doubt = 0, product = 1
    cdef bint weighted = weights is not None
    with nogil:
        for i in range(posteriors.shape[0]):
            best, top = 0, posteriors[i, 0]
            for k in range(1, n_states):
                best, top = k if posteriors[i, k] > top else best, max(posteriors[i, k], top)
            if top < CERTAIN:
                if weighted:
                    doubt -= weights[i] * log(top)
                elif product > LEAST_PRODUCT:
                    product *= top
                else:
                    doubt, product = doubt - log(product), top
                uniform += GOLDEN - (uniform + GOLDEN >= 1)
                best, total = 0, 0
                for k in range(n_states - 1):
                    total += posteriors[i, k]
                    best += total <= uniform
            states[i] = <int32_t> best
    return result, doubt - log(product)


def greatest_overlap(const double[:, ::1] posteriors, const double[::1] weights):
    """Return the greatest share of a state's rows that other states lay claim to."""
    cdef Py_ssize_t i, k, n_states = posteriors.shape[1]
    cdef bint weighted = weights is not None
    if weighted and weights.shape[0] != posteriors.shape[0]:
        raise ValueError("The weights and the posteriors must have the same rows.")
    cdef Memory memory = Memory()
    cdef double* sizes = memory.doubles(2 * n_states)
    cdef double* claimed = sizes + n_states
    cdef double share, greatest = 0
    with nogil:
        for i in range(posteriors.shape[0]):
            for k in range(n_states):
                share = posteriors[i, k] * (weights[i] if weighted else 1)
                sizes[k] += share
                claimed[k] += share * (1 - posteriors[i, k])
        for k in range(n_states):
            greatest = max(greatest, claimed[k] / (sizes[k] + 1))
    return greatest


cdef struct Members:  # the rows of one group, in their order, padded with weightless zeros
    Py_ssize_t n_rows, n_vectors, pitch
    Py_ssize_t* rows
    vec* weights
    vec* columns  # about the group's mean, `pitch` vectors apart


cdef inline Py_ssize_t whole_strips(Py_ssize_t n_rows) noexcept nogil:
    """Vectors for so many rows, with at least one row to spare."""
    return (n_rows // (STRIP * LANES) + 1) * STRIP


cdef inline void multiply(const vec* a, const vec* b, Py_ssize_t n, vec* out) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(n):
        out[v] = a[v] * b[v]


cdef inline double inner(const vec* a, const vec* b, Py_ssize_t n) noexcept nogil:
    return lane_sum(column_product(a, b, n))


@cython.final
cdef class Gaussians:
    """The weight, mean and scatter of `n` groups: matrices if `cross`, or else diagonals."""

    cdef Memory memory
    cdef Py_ssize_t n, d, size
    cdef bint cross
    cdef double* counts
    cdef double* means
    cdef double* scatter
    cdef double* typical  # variances within the groups
    cdef double* merged
    cdef double* lower
    cdef double* apart

    def __cinit__(self, Py_ssize_t n, Py_ssize_t d, bint cross):
        self.memory, self.n, self.d, self.cross = Memory(), n, d, cross
        self.size = d * d if cross else d
        self.counts = self.memory.doubles(n * (1 + d + self.size) + 2 * (d + self.size))
        self.means, self.scatter = self.counts + n, self.counts + n * (1 + d)
        self.typical = self.scatter + n * self.size
        self.apart, self.merged = self.typical + d, self.typical + 2 * d
        self.lower = self.merged + self.size

    cdef inline double squares(self, Py_ssize_t k, Py_ssize_t j) noexcept nogil:
        return self.scatter[k * self.size + (j * (self.d + 1) if self.cross else j)]

    cdef void measure(
        self, Py_ssize_t k, const Members* members, const vec* weights, const double* centre,
        vec* spare,
    ) noexcept nogil:
        """Describe the members, whose columns are about `centre`, with the given `weights`."""
        cdef Py_ssize_t i, j, d = self.d, n = members.n_vectors
        cdef double* scatter = self.scatter + k * self.size
        cdef double count = lane_sum(column_sum(weights, n))
        for i in range(d):
            multiply(weights, members.columns + i * members.pitch, n, spare)
            self.apart[i] = lane_sum(column_sum(spare, n)) / max(count, NO_DATA)
            self.means[k * d + i] = centre[i] + self.apart[i]
            for j in range(0 if self.cross else i, i + 1):
                scatter[i * d + j if self.cross else i] = inner(
                    spare, members.columns + j * members.pitch, n
                )
        if self.cross:
            mirror_lower(scatter, d)
        add_outer(scatter, -count, self.apart, d, self.cross)
        self.counts[k] = count

    cdef void find_typical(self, Py_ssize_t n_groups) noexcept nogil:
        cdef Py_ssize_t k, j
        cdef double total = total_of(self.counts, n_groups)
        for j in range(self.d):
            self.typical[j] = NO_DATA
            for k in range(n_groups):
                self.typical[j] += max(self.squares(k, j), 0) / total

    cdef double cost(self, double count, const double* scatter, double fewest) noexcept nogil:
        """Minus a group's log-likelihood, up to a constant for each row.

        Fewer rows than `fewest` have no spread of their own, so they borrow the typical one.
        """
        cdef Py_ssize_t i, j, c, d = self.d
        cdef double value = 0, least, total = 0, share = 1 if count < fewest else GROUP_RIDGE
        cdef double* lower = self.lower
        if not count > NO_DATA:
            return 0
        for i in range(d):
            least = share * self.typical[i]
            if not self.cross:
                total += log(max(scatter[i] / count, 0) + least)
                continue
            for j in range(i + 1):
                value = scatter[i * d + j] / count
                for c in range(j):
                    value -= lower[i * d + c] * lower[j * d + c]
                if j < i:
                    lower[i * d + j] = value / lower[j * d + j]
            lower[i * d + i] = sqrt(max(value, 0) + least)
            total += 2 * log(lower[i * d + i])
        return count * total / 2

    cdef double merged_cost(self, Py_ssize_t a, Py_ssize_t b, double fewest) noexcept nogil:
        cdef Py_ssize_t i, d = self.d, size = self.size
        cdef double count = self.counts[a] + self.counts[b]
        for i in range(size):
            self.merged[i] = self.scatter[a * size + i] + self.scatter[b * size + i]
        for i in range(d):
            self.apart[i] = self.means[a * d + i] - self.means[b * d + i]
        add_outer(
            self.merged, self.counts[a] * (self.counts[b] / max(count, NO_DATA)), self.apart, d,
            self.cross,
        )
        return self.cost(count, self.merged, fewest)

    cdef double distance(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        """The squared distance between two groups' means, in their own deviations."""
        cdef Py_ssize_t j, d = self.d
        cdef double apart, total = 0
        cdef double per_a = 1 / max(self.counts[a], NO_DATA)
        cdef double per_b = 1 / max(self.counts[b], NO_DATA)
        for j in range(d):
            apart = self.means[a * d + j] - self.means[b * d + j]
            total += apart * apart / (
                self.squares(a, j) * per_a + self.squares(b, j) * per_b + self.typical[j]
            )
        return total
