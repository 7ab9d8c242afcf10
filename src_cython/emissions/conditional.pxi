# Missing cells under a Gaussian with correlated columns.
#
# A lower factor L whitens a row: its squared distance is |L (x - mean)|^2. The marginal distance
# is the least that the missing cells m can make of that, and their conditional mean attains it.
# This is least squares in the columns L_m, solved by modified Gram-Schmidt (Bjorck 1967): L_m = Q T
# with orthogonal columns in Q and T unit lower triangular. Forming the precision L_m' L_m instead
# would square the condition number, which is huge beside nearly dependent columns.
#
# Uses: vector, memory, tile, distance (whiten), gaps.

@cython.final
cdef class Conditional:
    """The distribution of a tile's missing cells given the rest, under each component."""

    cdef Memory memory
    cdef Gaps gaps
    cdef Py_ssize_t d, width
    cdef vec* whitened
    cdef vec* basis  # the columns of Q, each of `width` vectors
    cdef vec* residual
    cdef double* inverse_norms  # one over the squared length of each
    cdef double* triangle  # T, below its diagonal
    cdef double* inverse  # of T
    cdef double* shifts  # for each component, the conditional means less the mean, cell by cell

    def __cinit__(self, Gaps gaps, Py_ssize_t n_components):
        cdef Py_ssize_t d = gaps.d
        self.gaps, self.d, self.width, self.memory = gaps, d, vectors_for(d), Memory()
        self.whitened = self.memory.vectors(d * PITCH)
        self.basis = self.memory.vectors(d * self.width)
        self.residual = self.memory.vectors(self.width)
        self.inverse_norms = self.memory.doubles(d)
        self.triangle, self.inverse = self.memory.doubles(d * d), self.memory.doubles(d * d)
        self.shifts = <double*> self.memory.bytes(n_components * TILE * d, sizeof(double), False)

    cdef int measure(
        self, Tile tile, Py_ssize_t k, const double* mean, const double* factor, vec* distances
    ) except -1 nogil:
        """Write each row's marginal squared distance from component `k`, and set log-volumes."""
        cdef Py_ssize_t p, i, j, v
        cdef double* shifts = self.shifts + k * self.gaps.n_cells
        self.gaps.fill(tile, mean)
        whiten(tile, mean, factor, self.whitened)
        memset(distances, 0, tile.n_vectors * sizeof(vec))
        for j in range(self.d):
            for v in range(tile.n_vectors):
                distances[v] += self.whitened[j * PITCH + v] * self.whitened[j * PITCH + v]
        for p in range(self.gaps.n_patterns):
            self.orthogonalise(tile, p, factor)
            i = self.gaps.first_row[p]
            while i >= 0:
                (<double*> distances)[i] = self.solve(p, i, shifts)
                shifts += self.gaps.sizes[p]
                i = self.gaps.next_row[i]
        return 0

    cdef int orthogonalise(self, Tile tile, Py_ssize_t p, const double* factor) except -1 nogil:
        """Find Q and T for a pattern, and set its log-volume.

        The last column goes first, so each keeps its leading zeros and its diagonal entry.
        """
        cdef const Py_ssize_t* missing = self.gaps.columns + p * self.d
        cdef Py_ssize_t a, b, j, m = self.gaps.sizes[p], d = self.d, width = self.width
        cdef double norm, log_volume = 0
        memset(self.basis, 0, m * width * sizeof(vec))
        for a in range(m):
            for j in range(missing[a], d):
                (<double*> (self.basis + a * width))[j] = factor[j * d + missing[a]]
        for a in range(m - 1, -1, -1):
            norm = dot(self.basis + a * width, self.basis + a * width, width)
            if not 0 < norm < INFINITY:
                with gil:
                    raise ValueError("A covariance is too close to singular to marginalize over.")
            self.inverse_norms[a] = 1 / norm
            log_volume -= 0.5 * log(norm)
            for b in range(a):
                self.triangle[a * m + b] = self.project_out(a, missing[a], self.basis + b * width)
        self.gaps.set_log_volume(p, log_volume)
        return tile.spend(m * m * d)

    cdef inline double project_out(self, Py_ssize_t a, Py_ssize_t column, vec* y) noexcept nogil:
        """Remove from `y` its part along column `a` of Q, which starts at row `column`."""
        cdef const vec* q = self.basis + a * self.width
        cdef Py_ssize_t v, first = column // LANES
        cdef double along = self.inverse_norms[a] * dot(q + first, y + first, self.width - first)
        for v in range(first, self.width):
            y[v] -= along * q[v]
        return along

    cdef inline double solve(self, Py_ssize_t p, Py_ssize_t i, double* shifts) noexcept nogil:
        """Write the shifts of row `i`, and return the squared distance that is left."""
        cdef const Py_ssize_t* missing = self.gaps.columns + p * self.d
        cdef Py_ssize_t a, b, j, m = self.gaps.sizes[p]
        cdef double shift
        for j in range(self.d):
            (<double*> self.residual)[j] = (<double*> self.whitened)[j * STRIDE + i]
        for j in range(self.d, self.width * LANES):  # an overflow may have left NaN here
            (<double*> self.residual)[j] = 0
        for a in range(m - 1, -1, -1):
            shifts[a] = -self.project_out(a, missing[a], self.residual)
        for a in range(1, m):
            shift = shifts[a]
            for b in range(a):
                shift -= self.triangle[a * m + b] * shifts[b]
            shifts[a] = shift
        return dot(self.residual, self.residual, self.width)

    cdef void fill(self, Tile tile, Py_ssize_t k, const double* mean) noexcept nogil:
        """Write into the tile the conditional means that `measure` found for component `k`."""
        cdef Py_ssize_t p, i, a, j
        cdef const double* shifts = self.shifts + k * self.gaps.n_cells
        for p in range(self.gaps.n_patterns):
            i = self.gaps.first_row[p]
            while i >= 0:
                for a in range(self.gaps.sizes[p]):
                    j = self.gaps.columns[p * self.d + a]
                    (<double*> tile.x)[j * STRIDE + i] = mean[j] + shifts[a]
                shifts += self.gaps.sizes[p]
                i = self.gaps.next_row[i]

    cdef int add_covariances(
        self, Tile tile, const double* factor, const vec* weights, double* scatter
    ) except -1 nogil:
        """Add the weighted conditional covariances to the lower triangle of `scatter`.

        Also sets the log-volumes of the rows that have weight.
        """
        cdef const Py_ssize_t* missing
        cdef Py_ssize_t p, a, b, c, m
        cdef double weight, total
        cdef double* inverse = self.inverse
        for p in range(self.gaps.n_patterns):
            weight = self.gaps.pattern_weight(p, weights)
            if weight == 0:
                continue
            missing, m = self.gaps.columns + p * self.d, self.gaps.sizes[p]
            self.orthogonalise(tile, p, factor)
            self.invert_triangle(m)
            for a in range(m):
                for b in range(a + 1):
                    total = 0
                    for c in range(b + 1):
                        total += inverse[a * m + c] * self.inverse_norms[c] * inverse[b * m + c]
                    scatter[missing[a] * self.d + missing[b]] += weight * total
        return 0

    cdef inline void invert_triangle(self, Py_ssize_t m) noexcept nogil:
        cdef Py_ssize_t a, b, c
        cdef double coefficient
        cdef double* row
        for a in range(m):
            row = self.inverse + a * m
            for b in range(a):
                coefficient = self.triangle[a * m + b]
                row[b] = -coefficient
                for c in range(b):
                    row[c] -= coefficient * self.inverse[b * m + c]
            row[a] = 1
