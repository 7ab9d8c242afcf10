# States that are each a mixture of another emission's components.
#
# Uses: vector, tile, emission.

@cython.final
cdef class Grouped(Emission):
    """States that each mix `size` consecutive components, whose scores include their weights."""

    cdef Emission components
    cdef Py_ssize_t size

    def __init__(self, Emission components, Py_ssize_t size):
        self.components, self.size, self.keeps_terms = components, size, True
        self.prepare(components.n_states // size, components.work_per_row)

    cdef int begin_sums(self) except -1:
        return self.components.begin_sums()

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef vec top[STRIP]
        cdef vec total[STRIP]
        cdef vec* group
        cdef Py_ssize_t k, v, s
        self.components.log_density(tile)
        for k in range(self.n_states):
            for v from 0 <= v < tile.n_vectors by STRIP:
                group = self.components.scores + k * self.size * PITCH + v
                exponentiate(group, self.size, top, total, NULL)
                for s in range(STRIP):
                    self.scores[k * PITCH + v + s] = top[s] + vlog(total[s])
                    total[s] = splat(1) / total[s]
                scale_columns(group, self.size, total)
        return 0

    cdef void share_out(self, Tile tile) noexcept nogil:
        """Divide each state's weight among its components."""
        cdef Py_ssize_t k, v
        for k in range(self.n_states):
            for v from 0 <= v < tile.n_vectors by STRIP:
                scale_columns(
                    self.components.scores + k * self.size * PITCH + v, self.size,
                    self.scores + k * PITCH + v,
                )

    cdef int accumulate(self, Tile tile) except -1 nogil:
        self.share_out(tile)
        return self.components.accumulate(tile)

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        self.share_out(tile)
        return self.components.impute(tile, out)

    def sums(self):
        return self.components.sums()
