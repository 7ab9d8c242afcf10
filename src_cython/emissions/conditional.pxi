# Missing cells under a Gaussian with correlated columns.
#
# A lower factor L whitens a row: its squared distance is |L (x - mean)|^2. The marginal distance
# is the least that the missing cells m can make of that, and their conditional mean attains it.
# This is least squares in the columns L_m, solved by modified Gram-Schmidt (Bjorck 1967): L_m = Q T
# with orthogonal columns in Q and T unit lower triangular. Forming the precision L_m' L_m instead
# would square the condition number, which is huge beside nearly dependent columns.
#
# A narrow table has few patterns of gaps. The solution is linear in the row, so each pattern is
# solved once for the columns of L, and rows only combine those solutions. A wide table's patterns
# are factorised in each tile, for the rows that share them.
#
# Uses: vector, memory, tile, distance (whiten, full_distances), gaps.

cdef enum:
    MOST_TABULATED_COLUMNS = 8
    MOST_TABULATED_VALUES = 1 << 22  # of which only those of patterns that occur are touched


cdef inline Py_ssize_t solution_size(Py_ssize_t d) noexcept nogil:
    return 3 * d * vectors_for(d) + 2


@cython.final
cdef class Conditional:
    """The distribution of a tile's missing cells given the rest, under each component."""

    cdef Memory memory
    cdef Gaps gaps
    cdef Py_ssize_t d, width, n_components
    cdef vec* basis  # the columns of Q, each of `width` vectors
    cdef vec* residual
    cdef double* inverse_norms  # one over the squared length of each
    cdef double* triangle  # T, below its diagonal
    cdef double* inverse  # of T
    cdef double log_volume
    cdef double* shifts  # for each component, the conditional means less the mean, cell by cell
    # Of a narrow table, for each component and pattern: d residuals, d sets of shifts, the d rows
    # of the covariance, each of `width` vectors, the entropy and the log-volume.
    cdef vec* solutions
    cdef char* is_solved
    cdef bint has_new_patterns  # in this tile, which every component meets in turn
    # Of a wide one: the first of the incomplete rows with each pattern, and each row's next, or -1.
    cdef vec* whitened
    cdef Py_ssize_t n_groups
    cdef Py_ssize_t leaders[TILE]
    cdef Py_ssize_t followers[TILE]

    def __cinit__(self, Gaps gaps, Py_ssize_t n_components):
        cdef Py_ssize_t d = gaps.d
        self.gaps, self.d, self.width, self.memory = gaps, d, vectors_for(d), Memory()
        self.n_components = n_components
        self.basis = self.memory.vectors(d * self.width)
        self.residual = self.memory.vectors(self.width)
        self.inverse_norms = self.memory.doubles(d)
        self.triangle, self.inverse = self.memory.doubles(d * d), self.memory.doubles(d * d)
        # Each component has a spare row, since shifts are written as whole vectors.
        self.shifts = <double*> self.memory.bytes(n_components * self.shifts_size(), 8, False)
        if (
            d <= MOST_TABULATED_COLUMNS
            and (n_components << d) * solution_size(d) * LANES <= MOST_TABULATED_VALUES
        ):
            self.is_solved = <char*> self.memory.bytes(n_components << d, 1, True)
            self.solutions = <vec*> self.memory.bytes(
                (n_components << d) * solution_size(d), sizeof(vec), False
            )
        else:
            self.whitened = self.memory.vectors(d * PITCH)

    cdef inline Py_ssize_t shifts_size(self) noexcept nogil:
        return TILE * self.d + self.width * LANES

    cdef void forget(self) noexcept nogil:
        """Call this when the components' factors have changed."""
        if self.solutions != NULL:
            memset(self.is_solved, 0, self.n_components << self.d)

    cdef int measure(
        self, Tile tile, Py_ssize_t k, const double* mean, const double* factor,
        const double* offsets, double slope, vec* out,
    ) except -1 nogil:
        """Write slope * each row's marginal squared distance, and set the log-volumes.

        If there are `offsets`, for each number of gaps, they and the log-volumes are added.
        Components are measured in order, from the first.
        """
        cdef double offset = 0 if offsets == NULL else offsets[0]
        if self.solutions == NULL:
            self.measure_wide(tile, k, mean, factor, offset, slope, out)
            if offsets != NULL:
                self.gaps.marginalize(offsets, out)
            return 0
        if k == 0:  # any finite values will do, since the solutions ignore them
            self.gaps.fill(tile, mean)
        if k == 0 or self.has_new_patterns:
            self.has_new_patterns = self.solve_new_patterns(k, factor)
        full_distances(tile.x, tile.n_vectors, self.d, mean, factor, offset, slope, out)
        if self.d == 2:  # a constant size lets the compiler unroll
            self.measure_narrow(tile, k, 2, mean, offsets, slope, <double*> out)
        elif self.d == 3:
            self.measure_narrow(tile, k, 3, mean, offsets, slope, <double*> out)
        else:
            self.measure_narrow(tile, k, self.d, mean, offsets, slope, <double*> out)
        return 0

    cdef bint solve_new_patterns(self, Py_ssize_t k, const double* factor) except -1 nogil:
        """Solve the tile's patterns that the component has not met. Return whether it had any."""
        cdef Py_ssize_t r, at
        cdef bint has_new = False
        for r in range(self.gaps.n_rows):
            at = (k << self.d) + self.gaps.patterns[r]
            if rarely(not self.is_solved[at]):
                self.solve_pattern(r, factor, self.solutions + at * solution_size(self.d))
                self.is_solved[at] = has_new = True
        return has_new

    cdef int solve_pattern(self, Py_ssize_t r, const double* factor, vec* out) except -1 nogil:
        cdef Py_ssize_t i, j, d = self.d, width = self.width
        self.orthogonalise(r, factor)
        memset(out, 0, solution_size(self.d) * sizeof(vec))
        for j in range(d):
            if self.gaps.patterns[r] >> j & 1:
                continue
            memset(self.residual, 0, width * sizeof(vec))
            for i in range(j, d):
                (<double*> self.residual)[i] = factor[i * d + j]
            self.solve(r, <double*> (out + (d + j) * width))
            memcpy(out + j * width, self.residual, width * sizeof(vec))
        self.add_covariance(r, 1, <double*> (out + 2 * d * width), width * LANES)
        out[3 * d * width] = splat(gap_entropy(self.gaps.size(r), self.log_volume))
        out[3 * d * width + 1] = splat(self.log_volume)
        return 0

    cdef inline void measure_narrow(
        self, Tile tile, Py_ssize_t k, Py_ssize_t d, const double* mean, const double* offsets,
        double slope, double* out,
    ) noexcept nogil:
        cdef Py_ssize_t r, i, j, v, width = vectors_for(d)
        cdef const double* x = <const double*> tile.x
        cdef double* shifts = self.shifts + k * self.shifts_size()
        cdef double* log_volumes = <double*> self.gaps.log_volumes
        cdef const vec* solutions = self.solutions + (k << d) * solution_size(d)
        cdef const vec* solution
        cdef const Py_ssize_t* rows = self.gaps.rows
        cdef const Py_ssize_t* patterns = self.gaps.patterns
        cdef const Py_ssize_t* first_cells = self.gaps.first_cells
        cdef double centre[MOST_TABULATED_COLUMNS]  # a copy, which can stay in registers
        cdef vec squares, residual, shift
        cdef double centred, log_volume
        for j in range(d):
            centre[j] = mean[j]
        for r in range(self.gaps.n_rows):
            i, squares = rows[r], splat(-0.0)
            solution = solutions + patterns[r] * solution_size(d)
            for v in range(width):
                residual = shift = splat(-0.0)
                for j in range(d):
                    centred = x[j * STRIDE + i] - centre[j]
                    residual += centred * solution[j * width + v]
                    shift += centred * solution[(d + j) * width + v]
                squares += residual * residual
                (<vec*> (shifts + first_cells[r]))[v] = shift
            log_volume = (<const double*> (solution + 3 * d * width + 1))[0]
            if offsets == NULL:
                out[i], log_volumes[i] = slope * lane_sum(squares), log_volume
            else:
                log_volume += offsets[first_cells[r + 1] - first_cells[r]]
                out[i] = log_volume + slope * lane_sum(squares)

    cdef int measure_wide(
        self, Tile tile, Py_ssize_t k, const double* mean, const double* factor,
        double offset, double slope, vec* out,
    ) except -1 nogil:
        cdef Py_ssize_t g, r, i, j, v
        cdef double* shifts = self.shifts + k * self.shifts_size()
        if k == 0:
            self.group_rows()
        self.gaps.fill(tile, mean)
        whiten(tile, mean, factor, self.whitened)
        memset(out, 0, tile.n_vectors * sizeof(vec))
        for j in range(self.d):
            for v in range(tile.n_vectors):
                out[v] += self.whitened[j * PITCH + v] * self.whitened[j * PITCH + v]
        for g in range(self.n_groups):
            r = self.leaders[g]
            tile.spend(self.orthogonalise(r, factor))
            while r >= 0:
                i = self.gaps.rows[r]
                for j in range(self.d):
                    (<double*> self.residual)[j] = (<double*> self.whitened)[j * STRIDE + i]
                for j in range(self.d, self.width * LANES):  # an overflow may have left NaN here
                    (<double*> self.residual)[j] = 0
                self.solve(r, shifts + self.gaps.first_cells[r])
                (<double*> out)[i] = dot(self.residual, self.residual, self.width)
                (<double*> self.gaps.log_volumes)[i] = self.log_volume
                r = self.followers[r]
        for v in range(tile.n_vectors):
            out[v] = offset + slope * out[v]
        return 0

    cdef void group_rows(self) noexcept nogil:
        cdef Py_ssize_t r, g
        self.n_groups = 0
        for r in range(self.gaps.n_rows):
            g = 0
            while g < self.n_groups and not self.have_same_gaps(self.leaders[g], r):
                g += 1
            self.followers[r] = self.leaders[g] if g < self.n_groups else -1
            self.leaders[g], self.n_groups = r, max(self.n_groups, g + 1)

    cdef inline bint have_same_gaps(self, Py_ssize_t r, Py_ssize_t s) noexcept nogil:
        cdef Py_ssize_t m = self.gaps.size(r)
        return (
            self.gaps.patterns[r] == self.gaps.patterns[s]
            and m == self.gaps.size(s)
            and not memcmp(self.gaps.columns(r), self.gaps.columns(s), m * sizeof(m))
        )

    cdef Py_ssize_t orthogonalise(self, Py_ssize_t r, const double* factor) except -1 nogil:
        """Find Q, T and the log-volume for the gaps of an incomplete row. Return the work done.

        The last column goes first, so each keeps its leading zeros and its diagonal entry.
        """
        cdef const Py_ssize_t* missing = self.gaps.columns(r)
        cdef Py_ssize_t a, b, j, m = self.gaps.size(r), d = self.d, width = self.width
        cdef double norm
        self.log_volume = 0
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
            self.log_volume -= 0.5 * log(norm)
            for b in range(a):
                self.triangle[a * m + b] = self.project_out(a, missing[a], self.basis + b * width)
        return m * m * d

    cdef inline double project_out(self, Py_ssize_t a, Py_ssize_t column, vec* y) noexcept nogil:
        """Remove from `y` its part along column `a` of Q, which starts at row `column`."""
        cdef const vec* q = self.basis + a * self.width
        cdef Py_ssize_t v, first = column // LANES
        cdef double along = self.inverse_norms[a] * dot(q + first, y + first, self.width - first)
        for v in range(first, self.width):
            y[v] -= along * q[v]
        return along

    cdef inline void solve(self, Py_ssize_t r, double* shifts) noexcept nogil:
        """Write the shifts that make the most of `residual` vanish, and leave the rest in it."""
        cdef const Py_ssize_t* missing = self.gaps.columns(r)
        cdef Py_ssize_t a, b, m = self.gaps.size(r)
        cdef double shift
        for a in range(m - 1, -1, -1):
            shifts[a] = -self.project_out(a, missing[a], self.residual)
        for a in range(1, m):
            shift = shifts[a]
            for b in range(a):
                shift -= self.triangle[a * m + b] * shifts[b]
            shifts[a] = shift

    cdef void fill(self, Tile tile, Py_ssize_t k, const double* mean) noexcept nogil:
        """Write into the tile the conditional means that `measure` found for component `k`."""
        cdef Py_ssize_t c, j
        cdef const double* shifts = self.shifts + k * self.shifts_size()
        for c in range(self.gaps.n_cells):
            j = self.gaps.cell_columns[c]
            (<double*> tile.x)[j * STRIDE + self.gaps.cell_rows[c]] = mean[j] + shifts[c]

    cdef double add_covariances(
        self, Tile tile, Py_ssize_t k, const double* factor, const vec* weights, double* scatter
    ) except? -1 nogil:
        """Add the weighted conditional covariances to the lower triangle of `scatter`.

        Returns the weighted entropy of the missing cells.
        """
        if self.solutions == NULL:
            return self.add_wide(tile, factor, <const double*> weights, scatter)
        if self.d == 2:
            return self.add_narrow(k, 2, <const double*> weights, scatter)
        if self.d == 3:
            return self.add_narrow(k, 3, <const double*> weights, scatter)
        return self.add_narrow(k, self.d, <const double*> weights, scatter)

    cdef inline double add_narrow(
        self, Py_ssize_t k, Py_ssize_t d, const double* weights, double* scatter
    ) noexcept nogil:
        cdef vec sums[MOST_TABULATED_COLUMNS * MOST_TABULATED_COLUMNS]
        cdef Py_ssize_t r, i, j, width = vectors_for(d)
        cdef const vec* first = self.solutions + (k << d) * solution_size(d) + 2 * d * width
        cdef const vec* terms
        cdef const Py_ssize_t* rows = self.gaps.rows
        cdef const Py_ssize_t* patterns = self.gaps.patterns
        for j in range(d * width + 1):
            sums[j] = splat(0)
        for r in range(self.gaps.n_rows):
            terms = first + patterns[r] * solution_size(d)
            for j in range(d * width + 1):
                sums[j] += weights[rows[r]] * terms[j]
        for i in range(d):
            for j in range(i + 1):
                scatter[i * d + j] += lane(sums[i * width + j // LANES], j % LANES)
        return lane(sums[d * width], 0)

    cdef double add_wide(
        self, Tile tile, const double* factor, const double* weights, double* scatter
    ) except? -1 nogil:
        cdef Py_ssize_t g, r
        cdef double weight, entropy = 0
        for g in range(self.n_groups):
            r, weight = self.leaders[g], 0
            while r >= 0:
                weight += weights[self.gaps.rows[r]]
                r = self.followers[r]
            if weight != 0:
                r = self.leaders[g]
                tile.spend(self.orthogonalise(r, factor))
                self.add_covariance(r, weight, scatter, self.d)
                entropy += weight * gap_entropy(self.gaps.size(r), self.log_volume)
        return entropy

    cdef void add_covariance(
        self, Py_ssize_t r, double weight, double* scatter, Py_ssize_t stride
    ) noexcept nogil:
        """Add that of the gaps which were last orthogonalised."""
        cdef const Py_ssize_t* missing = self.gaps.columns(r)
        cdef Py_ssize_t a, b, c, m = self.gaps.size(r)
        cdef const double* inverse = self.inverse
        cdef double total
        self.invert_triangle(m)
        for a in range(m):
            for b in range(a + 1):
                total = 0
                for c in range(b + 1):
                    total += inverse[a * m + c] * self.inverse_norms[c] * inverse[b * m + c]
                scatter[missing[a] * stride + missing[b]] += weight * total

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
