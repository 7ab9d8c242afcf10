# A tile's missing cells, and what a Gaussian with independent columns makes of them.
#
# Uses: vector, memory, tile.

@cython.final
cdef class Gaps:
    """A tile's incomplete rows, grouped by the pattern of columns that they lack."""

    cdef Memory memory
    cdef Py_ssize_t d, n_patterns, n_cells
    cdef Py_ssize_t* columns  # for each pattern, d slots for its missing columns, in order
    cdef Py_ssize_t sizes[TILE]
    cdef Py_ssize_t first_row[TILE]
    cdef Py_ssize_t next_row[TILE]  # of the same pattern, or -1
    cdef vec* n_missing
    cdef vec* log_volumes  # for one component: log det(covariance of the missing part) / 2

    def __cinit__(self, Py_ssize_t d):
        self.d, self.memory = d, Memory()
        self.columns = self.memory.indices((TILE + 1) * d)
        self.n_missing, self.log_volumes = self.memory.vectors(PITCH), self.memory.vectors(PITCH)

    cdef void find(self, Tile tile) noexcept nogil:
        cdef Py_ssize_t i, j, m, p
        cdef Py_ssize_t* found
        self.n_patterns = self.n_cells = 0
        memset(self.log_volumes, 0, PITCH * sizeof(vec))
        for i in range(tile.n_vectors * LANES):
            found, m = self.columns + self.n_patterns * self.d, 0
            for j in range(self.d):
                found[m] = j
                m += isnan((<double*> tile.x)[j * STRIDE + i]) != 0
            (<double*> self.n_missing)[i] = m
            if m == 0:
                continue
            self.n_cells += m
            p = 0
            while p < self.n_patterns and (
                self.sizes[p] != m or memcmp(self.columns + p * self.d, found, m * sizeof(m))
            ):
                p += 1
            if p == self.n_patterns:
                self.sizes[p], self.first_row[p] = m, -1
                self.n_patterns += 1
            self.next_row[i], self.first_row[p] = self.first_row[p], i

    cdef void fill(self, Tile tile, const double* values) noexcept nogil:
        """Write into each of the tile's missing cells the value for its column."""
        cdef Py_ssize_t p, i, a, j
        for p in range(self.n_patterns):
            i = self.first_row[p]
            while i >= 0:
                for a in range(self.sizes[p]):
                    j = self.columns[p * self.d + a]
                    (<double*> tile.x)[j * STRIDE + i] = values[j]
                i = self.next_row[i]

    cdef inline double pattern_weight(self, Py_ssize_t p, const vec* weights) noexcept nogil:
        cdef Py_ssize_t i = self.first_row[p]
        cdef double total = 0
        while i >= 0:
            total += (<const double*> weights)[i]
            i = self.next_row[i]
        return total

    cdef inline void set_log_volume(self, Py_ssize_t p, double log_volume) noexcept nogil:
        cdef Py_ssize_t i = self.first_row[p]
        while i >= 0:
            (<double*> self.log_volumes)[i] = log_volume
            i = self.next_row[i]

    cdef void measure_independent(self, const double* log_scales) noexcept nogil:
        """Set `log_volumes`, from the logarithm of each column's inverse deviation."""
        cdef Py_ssize_t p, a
        cdef double log_volume
        for p in range(self.n_patterns):
            log_volume = 0
            for a in range(self.sizes[p]):
                log_volume -= log_scales[self.columns[p * self.d + a]]
            self.set_log_volume(p, log_volume)

    cdef void add_variances(
        self, const double* scales, const vec* weights, double* scatter
    ) noexcept nogil:
        """Add the weighted variances of the missing cells, given their inverse deviations."""
        cdef Py_ssize_t p, a, j
        cdef double weight
        for p in range(self.n_patterns):
            weight = self.pattern_weight(p, weights)
            for a in range(self.sizes[p]):
                j = self.columns[p * self.d + a]
                scatter[j] += weight / (scales[j] * scales[j])

    cdef void add_filled(self, Tile tile, const vec* weights, double* out) noexcept nogil:
        """Add the filled cells, weighted, to the tile's rows in the table `out`."""
        cdef Py_ssize_t p, i, a, j
        for p in range(self.n_patterns):
            i = self.first_row[p]
            while i >= 0:
                if i < tile.n_rows:
                    for a in range(self.sizes[p]):
                        j = self.columns[p * self.d + a]
                        out[(tile.start + i) * self.d + j] += (
                            (<const double*> weights)[i] * (<double*> tile.x)[j * STRIDE + i]
                        )
                i = self.next_row[i]
