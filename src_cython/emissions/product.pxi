# Emissions of neighbouring groups of columns that are independent given the state.
#
# Uses: vector, memory, tile, emission.

@cython.final
cdef class Factor:
    """One emission of a product, and its view of the tile's columns."""

    cdef Emission emission
    cdef Tile view
    cdef Py_ssize_t first, n_columns
    cdef double* imputed

    def __init__(self, Emission emission not None, first, n_columns):
        self.emission, self.first, self.n_columns = emission, first, n_columns
        self.view = Tile(None, 0)
        self.imputed = emission.memory.doubles(TILE * n_columns)

    cdef inline void look_at(self, Tile tile) noexcept nogil:
        self.view.show(tile, tile.x + self.first * PITCH, self.n_columns)

    cdef int add_log_density(self, Tile tile, vec* scores) except -1 nogil:
        cdef Py_ssize_t k, v
        cdef const vec* own = self.emission.scores
        self.look_at(tile)
        self.emission.log_density(self.view)
        for k in range(self.emission.n_states):
            for v in range(k * PITCH, k * PITCH + tile.n_vectors):
                scores[v] = scores[v] + own[v] if self.first else own[v]
        return 0

    cdef inline void take_weights(self, Tile tile, const vec* weights) noexcept nogil:
        # One that keeps terms has seen this tile already, and may have filled its gaps.
        if not self.emission.keeps_terms:
            self.look_at(tile)
        memcpy(self.emission.scores, weights, self.emission.n_states * PITCH * sizeof(vec))

    cdef int accumulate(self, Tile tile, const vec* weights) except -1 nogil:
        self.take_weights(tile, weights)
        return self.emission.accumulate(self.view)

    cdef int impute(self, Tile tile, const vec* weights, double* out) except -1 nogil:
        """Impute into a table of this factor's own width, and add that to its columns of `out`."""
        cdef Py_ssize_t i, j, d = self.n_columns
        self.take_weights(tile, weights)
        if not self.view.has_missing:
            return 0
        memset(self.imputed, 0, TILE * d * sizeof(double))
        self.view.start = 0
        self.emission.impute(self.view, self.imputed)
        for i in range(tile.n_rows):
            for j in range(d):
                out[(tile.start + i) * tile.n_columns + self.first + j] += self.imputed[i * d + j]
        return 0


@cython.final
cdef class Product(Emission):
    """The product of `parts`, of which the i-th reads the columns from edges[i] to edges[i + 1].

    The rows may have further columns, which it ignores.
    """

    cdef list owned  # keeps alive the factors, which are read without the GIL
    cdef void** factors
    cdef Py_ssize_t n_factors, n_columns

    def __init__(self, list parts, edges):
        cdef Emission part = parts[0]
        if len(edges) != len(parts) + 1 or edges[0] != 0 or np.diff(edges).min() < 1:
            raise ValueError("edges must rise from 0, and give each part some columns.")
        self.prepare(part.n_states, 0)
        self.owned, self.n_factors, self.n_columns = [], len(parts), edges[len(parts)]
        self.factors = <void**> self.memory.bytes(self.n_factors, sizeof(void*), True)
        for i, part in enumerate(parts):
            if part.n_states != self.n_states:
                raise ValueError("The parts of a product must have the same number of states.")
            factor = Factor(part, edges[i], edges[i + 1] - edges[i])
            self.owned.append(factor)
            self.factors[i] = <void*> factor
            self.work_per_row += part.work_per_row
            self.keeps_terms |= part.keeps_terms

    cdef int begin_sums(self) except -1:
        for factor in self.owned:
            (<Factor> factor).emission.begin_sums()
        return 0

    cdef int check_width(self, Tile tile) except -1 nogil:
        if tile.n_columns < self.n_columns:
            with gil:
                raise ValueError(f"The rows need {self.n_columns} columns, not {tile.n_columns}.")
        return 0

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t i
        self.check_width(tile)
        for i in range(self.n_factors):
            (<Factor> self.factors[i]).add_log_density(tile, self.scores)
        return 0

    cdef int accumulate(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t i
        self.check_width(tile)
        for i in range(self.n_factors):
            (<Factor> self.factors[i]).accumulate(tile, self.scores)
        return 0

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        cdef Py_ssize_t i
        for i in range(self.n_factors):
            (<Factor> self.factors[i]).impute(tile, self.scores, out)
        return 0

    def sums(self):
        """Return a tuple of the parts' sums."""
        return tuple([(<Factor> factor).emission.sums() for factor in self.owned])
