# Mixing weights on top of any emission.
#
# Uses: vector, memory, tile, emission.

@cython.final
cdef class Weighted(Emission):
    """The emission `inner`, with a log-weight added to each state's log-density."""

    cdef Emission inner
    cdef const double[::1] log_weights
    cdef vec* counts

    def __init__(self, Emission inner not None, log_weights):
        log_weights = np.require(log_weights, np.float64, ["C", "A"])
        if log_weights.shape != (inner.n_states,):
            raise ValueError(
                f"log_weights must have the shape ({inner.n_states},), got {log_weights.shape}."
            )
        self.inner, self.log_weights, self.memory = inner, log_weights, Memory()
        self.n_states, self.work_per_row = inner.n_states, inner.work_per_row
        self.keeps_terms = inner.keeps_terms
        self.scores = inner.scores  # shared, so that nothing is copied either way

    cdef int begin_sums(self) except -1:
        self.counts = self.memory.vectors(self.n_states)
        return self.inner.begin_sums()

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k, v, s, n_vectors = tile.n_vectors
        cdef vec* column
        cdef vec log_weight
        self.inner.log_density(tile)
        for k in range(self.n_states):
            column, log_weight = self.scores + k * PITCH, splat(self.log_weights[k])
            for v from 0 <= v < n_vectors by STRIP:
                for s in range(STRIP):
                    column[v + s] += log_weight
        return 0

    cdef int accumulate(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k
        for k in range(self.n_states):
            self.counts[k] += column_sum(self.scores + k * PITCH, tile.n_vectors)
        return self.inner.accumulate(tile)

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        return self.inner.impute(tile, out)

    def sums(self):
        """Return the inner emission's sums, and each state's weighted responsibilities."""
        counts = np.empty(self.n_states)
        cdef double[::1] out = counts
        cdef Py_ssize_t k
        for k in range(self.n_states):
            out[k] = lane_sum(self.counts[k])
        return self.inner.sums(), counts
