# What the mixture and chain kernels need from an emission family.
#
# Uses: vector, memory, tile.

cdef enum:
    WORK_TO_EXPONENTIATE = 20  # in multiplications


cdef class Emission:
    """One thread's view of an emission family: shared parameters, its own sums.

    `scores` holds a tile's value for each state, in columns like the tile's.
    """

    cdef Memory memory
    cdef Py_ssize_t n_states, work_per_row
    # Whether `accumulate` needs `log_density` to have been run on the same tile.
    cdef bint keeps_terms
    cdef vec* scores

    cdef int prepare(self, Py_ssize_t n_states, Py_ssize_t work_per_state) except -1:
        self.memory = Memory()
        self.n_states = n_states
        self.work_per_row = n_states * (work_per_state + WORK_TO_EXPONENTIATE)
        self.scores = self.memory.vectors(padded_pitch(n_states) * LANES * PITCH)
        return 0

    cdef int begin_sums(self) except -1:
        """Allocate what `accumulate` adds to."""
        return 0

    cdef int log_density(self, Tile tile) except -1 nogil:
        """Fill `scores` with log-densities. NaN counts as -inf."""
        return 0

    cdef int evaluate(self, Tile tile, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Load the rows from `start`, and do `log_density`. Only `accumulate` may read them."""
        tile.load(start, stop)
        return self.log_density(tile)

    cdef int accumulate(self, Tile tile) except -1 nogil:
        """Add the tile to the sums, with the weights in `scores`."""
        return 0

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        """Add to the tile's missing cells in `out` their means, weighted by `scores`."""
        return 0

    def sums(self):
        """Return the sums, with a row for each component."""
        return np.zeros((self.n_states, 0))

    cdef void rule_out_other_states(self, Tile tile) noexcept nogil:
        """Give each labelled row a density of zero in every state but its own."""
        cdef Py_ssize_t i, k, label
        if not tile.rows.labelled:
            return
        for i in range(tile.n_rows):
            label = tile.rows.labels[tile.start + i]
            if label >= 0:
                for k in range(self.n_states):
                    if k != label:
                        (<double*> self.scores)[k * STRIDE + i] = -INFINITY


cdef class Given(Emission):
    """Log-densities computed elsewhere: they are the rows themselves."""

    def __init__(self, Py_ssize_t n_states):
        self.prepare(n_states, 0)

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k
        for k in range(self.n_states):
            memcpy(self.scores + k * PITCH, tile.x + k * PITCH, tile.n_vectors * sizeof(vec))
        return 0


cdef inline void largest_scores(const vec* scores, Py_ssize_t n, vec* top) noexcept nogil:
    """The largest of `n` columns, for one strip."""
    cdef Py_ssize_t k, s
    for s in range(STRIP):
        top[s] = splat(-INFINITY)
    for k in range(n):
        for s in range(STRIP):
            top[s] = vmax(scores[k * PITCH + s], top[s])


cdef inline void exponentiate(
    vec* scores, Py_ssize_t n, vec* top, vec* total, vec* entropy
) noexcept nogil:
    """Replace one strip of `n` columns by p = exp(score - top), and total them.

    `entropy`, unless NULL, gets the sum of -p log p. A row of density zero gets zeros, a top
    of -inf and a total of one.
    """
    cdef Py_ssize_t k, s
    cdef vec gap, value
    largest_scores(scores, n, top)
    for s in range(STRIP):
        total[s] = splat(0)
        if entropy != NULL:
            entropy[s] = splat(0)
    for k in range(n):
        for s in range(STRIP):
            gap = scores[k * PITCH + s] - top[s]
            value = vexp(gap)
            scores[k * PITCH + s] = value
            total[s] += value
            if entropy != NULL:
                entropy[s] -= value * vmax(gap, splat(EXP_UNDERFLOW))
    for s in range(STRIP):
        total[s] = vmax(total[s], splat(1))


cdef inline void scale_columns(vec* scores, Py_ssize_t n, const vec* factors) noexcept nogil:
    """Multiply one strip of `n` columns by a factor for each row."""
    cdef Py_ssize_t k, s
    for k in range(n):
        for s in range(STRIP):
            scores[k * PITCH + s] *= factors[s]


cdef inline vec column_sum(const vec* column, Py_ssize_t n_vectors) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t v
    for v from 0 <= v < n_vectors by STRIP:
        total += (column[v] + column[v + 1]) + (column[v + 2] + column[v + 3])
    return total


cdef inline vec column_product(const vec* a, const vec* b, Py_ssize_t n_vectors) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t v
    for v from 0 <= v < n_vectors by STRIP:
        total += (a[v] * b[v] + a[v + 1] * b[v + 1]) + (a[v + 2] * b[v + 2] + a[v + 3] * b[v + 3])
    return total
