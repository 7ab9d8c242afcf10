# The base of emissions whose columns are independent given the state.
#
# Callers have checked that the cells lie in the family's support.
#
# Uses: vector, memory, tile, emission, counts (with_true_zeros).

cdef object as_table(values, tuple shape):
    """Return parameters as contiguous float64, or raise unless they have the given shape."""
    table = np.require(values, np.float64, ["C", "A"])
    if table.shape != shape or not table.size:
        raise ValueError(f"Expected parameters of the shape {shape}, got {table.shape}.")
    return table


cdef inline void split_gaps(const vec* x, Py_ssize_t n, vec* filled, vec* observed) noexcept nogil:
    """Write a column with zero for each NaN, and a column that is one where it had a number."""
    cdef Py_ssize_t v
    for v in range(n):
        observed[v] = if_greater(x[v], splat(-INFINITY), splat(1), splat(0))
        filled[v] = if_greater(observed[v], splat(0), x[v], splat(0))


cdef void add_to_gaps(
    Tile tile, Py_ssize_t j, const vec* weights, const vec* values, double* out
) noexcept nogil:
    """Add weighted values to the cells of the table `out` that the tile lacks in column `j`."""
    cdef Py_ssize_t i
    for i in range(tile.n_rows):
        if isnan((<double*> tile.x)[j * STRIDE + i]):
            out[(tile.start + i) * tile.n_columns + j] += (
                (<const double*> weights)[i] * (<const double*> values)[i]
            )


cdef inline vec vlog1p(vec x) noexcept nogil:
    """log(1 + x) for finite x >= 0, with the rounding error of the sum put back."""
    cdef vec total = 1.0 + x
    return vlog(total) + (x - (total - 1.0)) / total


cdef class Columnwise(Emission):
    """Each column has a density of its own, with the `means` of shape (n_states, d).

    A subclass scores and sums one column at a time. It has `n_sums` sums for each state and column.
    """

    cdef Py_ssize_t d, n_sums
    cdef const double[:, ::1] means
    cdef vec* x  # the column in hand, with zero for a missing cell
    cdef vec* observed
    cdef vec* totals

    cdef int prepare_columns(self, means, Py_ssize_t n_sums, Py_ssize_t work_per_cell) except -1:
        self.means = as_table(means, np.shape(means))
        self.d, self.n_sums = self.means.shape[1], n_sums
        self.prepare(self.means.shape[0], work_per_cell * self.d)
        self.x, self.observed = self.memory.vectors(PITCH), self.memory.vectors(PITCH)
        return 0

    cdef object like_means(self, values):
        return as_table(values, (self.n_states, self.d))

    cdef void score_column(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        """Add the log-densities of the observed cells to `scores`. LOG_ZERO may stand for -inf."""

    cdef void sum_column(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        """Add the observed cells to the column's sums, with the weights in `scores`."""

    cdef inline vec* sums_of(self, Py_ssize_t k, Py_ssize_t j) noexcept nogil:
        return self.totals + (k * self.d + j) * self.n_sums

    cdef int begin_sums(self) except -1:
        self.totals = self.memory.vectors(self.n_states * self.d * self.n_sums)
        return 0

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t j, k, v
        memset(self.scores, 0, self.n_states * PITCH * sizeof(vec))
        for j in range(self.d):
            split_gaps(tile.x + j * PITCH, tile.n_vectors, self.x, self.observed)
            self.score_column(j, tile.n_vectors)
        for k in range(self.n_states):
            for v in range(k * PITCH, k * PITCH + tile.n_vectors):
                self.scores[v] = with_true_zeros(self.scores[v])
        return 0

    cdef int accumulate(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t j
        for j in range(self.d):
            split_gaps(tile.x + j * PITCH, tile.n_vectors, self.x, self.observed)
            self.sum_column(j, tile.n_vectors)
        return 0

    cdef double mean_of(self, Py_ssize_t k, Py_ssize_t j) noexcept nogil:
        return self.means[k, j]

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        cdef Py_ssize_t j, k, v
        for j in range(self.d):
            for k in range(self.n_states):
                for v in range(tile.n_vectors):
                    self.x[v] = splat(self.mean_of(k, j))
                add_to_gaps(tile, j, self.scores + k * PITCH, self.x, out)
        return 0

    def sums(self):
        """Return the sums, of shape (n_sums, n_states, d)."""
        result = np.empty((self.n_sums, self.n_states, self.d))
        cdef double[:, :, ::1] out = result
        cdef Py_ssize_t i, j, k
        for i in range(self.n_sums):
            for k in range(self.n_states):
                for j in range(self.d):
                    out[i, k, j] = lane_sum(self.sums_of(k, j)[i])
        return result
