# What becomes of the posteriors of a chain with inputs or durations, a tile at a time.
#
# Uses: vector, tile, emission, wide.

@cython.final
cdef class Uses:
    """The arrays to fill. With `starts`, for each sequence's first row, the sums are kept."""

    cdef double[:, ::1] starts, out, imputed
    cdef int64_t[::1] modes
    cdef readonly bint with_sums

    def __init__(self, *, starts=None, out=None, modes=None, imputed=None):
        self.starts, self.out, self.modes, self.imputed = starts, out, modes, imputed
        self.with_sums = starts is not None

    cdef inline bint wants_rows(self) noexcept nogil:
        return (
            self.with_sums or self.out is not None or self.modes is not None
            or self.imputed is not None
        )

    cdef int take(self, Emission emission, Tile tile, double least) except -1 nogil:
        """Use the posteriors in the emission's scores. Those up to `least` stand for zero."""
        cdef Py_ssize_t i, k, v, n = emission.n_states
        cdef vec* scores = emission.scores
        cdef const double* posteriors = <const double*> scores
        cdef vec total, value
        for v in range(tile.n_vectors):  # or rounding would add up along a sequence
            total = splat(0)
            for k in range(n):
                total += scores[k * PITCH + v]
            total = inverse_or_zero(total)
            for k in range(n):
                value = scores[k * PITCH + v]
                scores[k * PITCH + v] = if_greater(value, splat(least), value * total, splat(0))
        if self.out is not None:
            for i in range(tile.n_rows):
                for k in range(n):
                    self.out[tile.start + i, k] = posteriors[k * STRIDE + i]
        if self.modes is not None:
            for i in range(tile.n_rows):
                self.modes[tile.start + i] = pick_share(posteriors + i, n, STRIDE, 1, NULL)
        if tile.rows.weighted:
            for v from 0 <= v < tile.n_vectors by STRIP:
                scale_columns(scores + v, n, tile.weights + v)
        if self.with_sums:
            emission.accumulate(tile)
        elif self.imputed is not None and tile.has_missing:
            emission.impute(tile, &self.imputed[0, 0])
        return 0
