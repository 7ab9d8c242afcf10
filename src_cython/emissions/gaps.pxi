# A tile's missing cells, and what a Gaussian with independent columns makes of them.
#
# Gaps lie at random, so a branch on one would often be mispredicted. They are listed once, and each
# component then goes through the lists.
#
# Uses: vector, memory, tile.

cdef inline double gap_entropy(Py_ssize_t n_cells, double log_volume) noexcept nogil:
    return log_volume + 0.5 * (LOG_2PI + 1) * n_cells


@cython.final
cdef class Gaps:
    """A tile's incomplete rows, and their missing cells, row by row."""

    cdef Memory memory
    cdef Py_ssize_t d, n_rows, n_cells
    cdef Py_ssize_t rows[TILE + 1]
    cdef Py_ssize_t first_cells[TILE + 1]  # of each of those rows, and then the number of cells
    cdef Py_ssize_t patterns[TILE]  # of each: a bit for each missing column, which wraps around
    cdef Py_ssize_t* cell_rows
    cdef Py_ssize_t* cell_columns
    cdef vec* n_missing
    cdef vec* log_volumes  # for one component: log det(covariance of the missing part) / 2

    def __cinit__(self, Py_ssize_t d):
        self.d, self.memory = d, Memory()
        self.cell_rows = <Py_ssize_t*> self.memory.bytes(TILE * d + 1, sizeof(Py_ssize_t), False)
        self.cell_columns = <Py_ssize_t*> self.memory.bytes(TILE * d + 1, sizeof(Py_ssize_t), False)
        self.n_missing, self.log_volumes = self.memory.vectors(PITCH), self.memory.vectors(PITCH)

    cdef void find(self, Tile tile) noexcept nogil:
        if self.d == 2:  # a constant size lets the compiler unroll
            self.find_in_columns(tile, 2)
        elif self.d == 3:
            self.find_in_columns(tile, 3)
        else:
            self.find_in_columns(tile, self.d)

    cdef inline void find_in_columns(self, Tile tile, Py_ssize_t d) noexcept nogil:
        cdef Py_ssize_t i, j, r, v, pattern, is_gap, n_rows = 0, n_cells = 0
        cdef const vec* columns = tile.x
        cdef Py_ssize_t* cell_rows = self.cell_rows
        cdef Py_ssize_t* cell_columns = self.cell_columns
        cdef const double* x = <const double*> tile.x
        cdef unsigned incomplete
        cdef vec count
        for v in range(tile.n_vectors):
            count = splat(0)
            for j in range(d):
                count += if_greater(columns[j * PITCH + v], splat(-INFINITY), splat(0), splat(1))
            self.n_missing[v], self.log_volumes[v] = count, splat(0)
            incomplete = greater_lanes(count, splat(0))
            for i in range(LANES):
                self.rows[n_rows] = v * LANES + i
                n_rows += incomplete >> i & 1
        for r in range(n_rows):
            i, pattern = self.rows[r], 0
            self.first_cells[r] = n_cells
            for j in range(d):
                is_gap = isnan(x[j * STRIDE + i]) != 0
                cell_rows[n_cells], cell_columns[n_cells] = i, j
                n_cells += is_gap
                pattern ^= is_gap << (j & 15)
            self.patterns[r] = pattern
        self.first_cells[n_rows] = n_cells
        self.n_rows, self.n_cells = n_rows, n_cells

    cdef inline Py_ssize_t size(self, Py_ssize_t r) noexcept nogil:
        """The number of cells that the incomplete row `r` lacks."""
        return self.first_cells[r + 1] - self.first_cells[r]

    cdef inline const Py_ssize_t* columns(self, Py_ssize_t r) noexcept nogil:
        """Their columns, in order."""
        return self.cell_columns + self.first_cells[r]

    cdef void fill(self, Tile tile, const double* values) noexcept nogil:
        """Write into each of the tile's missing cells the value for its column."""
        cdef Py_ssize_t c, j
        for c in range(self.n_cells):
            j = self.cell_columns[c]
            (<double*> tile.x)[j * STRIDE + self.cell_rows[c]] = values[j]

    cdef void measure_independent(self, const double* log_scales) noexcept nogil:
        """Set `log_volumes`, from the logarithm of each column's inverse deviation."""
        cdef Py_ssize_t c
        memset(self.log_volumes, 0, PITCH * sizeof(vec))
        for c in range(self.n_cells):
            (<double*> self.log_volumes)[self.cell_rows[c]] -= log_scales[self.cell_columns[c]]

    cdef void marginalize(self, const double* offsets, vec* scores) noexcept nogil:
        """Add the log-volumes, and change each row's offset to that for its number of gaps."""
        cdef Py_ssize_t r, i
        if offsets[0] == -INFINITY:
            return
        for r in range(self.n_rows):
            i = self.rows[r]
            (<double*> scores)[i] += (
                offsets[self.size(r)] - offsets[0] + (<double*> self.log_volumes)[i]
            )

    cdef double add_variances(
        self, const double* scales, const double* log_scales, const vec* weights, double* scatter
    ) noexcept nogil:
        """Add the weighted variances of the missing cells, and return their weighted entropy."""
        cdef Py_ssize_t c, j
        cdef double weight, entropy = 0
        for c in range(self.n_cells):
            j, weight = self.cell_columns[c], (<const double*> weights)[self.cell_rows[c]]
            scatter[j] += weight / (scales[j] * scales[j])
            entropy += weight * gap_entropy(1, -log_scales[j])
        return entropy

    cdef void add_filled(self, Tile tile, const vec* weights, double* out) noexcept nogil:
        """Add the filled cells, weighted, to the tile's rows in the table `out`."""
        cdef Py_ssize_t c, i, j
        for c in range(self.n_cells):
            i, j = self.cell_rows[c], self.cell_columns[c]
            if i < tile.n_rows:
                out[(tile.start + i) * self.d + j] += (
                    (<const double*> weights)[i] * (<double*> tile.x)[j * STRIDE + i]
                )
