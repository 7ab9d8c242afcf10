# Factor analysers: Gaussians whose covariance is loadings @ loadings.T + diag(noise).
#
# A row's squared distance is the least value of |z|^2 + sum((x - mean - loadings @ z)^2 / noise),
# which the factors' posterior mean z attains. Unlike Woodbury's identity, this subtracts no
# squares, so a small noise costs no digits.
#
# Uses: vector, memory, tile, emission, distance (PANEL).

cdef inline void project_panel(
    const vec* x, const double* mean, const double* projection, Py_ssize_t d, int width, vec* out
) noexcept nogil:
    """Write `width` rows of projection @ (x - mean), for PANEL_VECTORS vectors of rows."""
    cdef vec z[PANEL][PANEL_VECTORS]
    cdef vec centred
    cdef Py_ssize_t j, a, s
    for a in range(width):
        for s in range(PANEL_VECTORS):
            z[a][s] = splat(0)
    for j in range(d):
        for s in range(PANEL_VECTORS):
            centred = x[j * PITCH + s] - mean[j]
            for a in range(width):
                z[a][s] += projection[a * d + j] * centred
    for a in range(width):
        for s in range(PANEL_VECTORS):
            out[a * PITCH + s] = z[a][s]


cdef inline vec if_observed(vec x, vec yes, vec no) noexcept nogil:
    return if_greater(x, splat(-INFINITY), yes, no)


@cython.final
cdef class FactorAnalyser(Emission):
    """Densities with `means` (K, d), `loadings` (K, d, q) and `noise` (K, d).

    For a complete row, the factors' posterior mean is `projections` (K, q, d) @ (x - mean), their
    covariance is `uncertainties` (K, q, q), and the log-density at the mean is `offsets` (K,). It
    costs d q. In a tile with `missing` cells, each row has its own covariance, and costs d q^2.
    """

    cdef Py_ssize_t d, q
    cdef const double[:, ::1] means, noise, precisions, log_noise
    cdef const double[:, :, ::1] loadings, projections, uncertainties
    cdef const double[::1] offsets
    cdef double[::1] counts
    cdef double[:, ::1] shifts, squares
    cdef double[:, :, ::1] products, factor_products
    cdef vec* factors  # q columns of posterior means for each state
    cdef vec* second_moments  # in a tile with gaps: q * q columns of E[z z.T] for each state
    cdef vec* weighted
    cdef vec* triangle
    cdef vec* pivots
    cdef vec* row

    def __init__(
        self, *, means, loadings, noise, projections, uncertainties, offsets, bint missing
    ):
        n, d, q = loadings.shape
        shapes = [array.shape for array in (means, noise, projections, uncertainties, offsets)]
        if shapes != [(n, d), (n, d), (n, q, d), (n, q, q), (n,)] or not loadings.size:
            raise ValueError("The shapes of a factor analyser's arrays do not match.")
        self.means, self.loadings, self.noise, self.offsets = means, loadings, noise, offsets
        self.projections, self.uncertainties, self.d, self.q = projections, uncertainties, d, q
        self.precisions = 1 / noise
        self.prepare(n, d * (q + 1) * (q + 3 if missing else 3))
        self.keeps_terms = True
        self.factors = self.memory.vectors(n * q * PITCH)
        self.weighted = self.memory.vectors(PITCH)
        if missing:
            self.log_noise = np.log(noise) + LOG_2PI
            self.second_moments = self.memory.vectors(n * q * q * PITCH)
            self.triangle = self.memory.vectors(q * (q + 1))
            self.pivots, self.row = self.memory.vectors(q), self.memory.vectors(q + 1)

    cdef int begin_sums(self) except -1:
        n, d, q = self.n_states, self.d, self.q
        self.counts, self.shifts, self.squares = np.zeros(n), np.zeros((n, d)), np.zeros((n, d))
        self.products, self.factor_products = np.zeros((n, d, q)), np.zeros((n, q, q))
        return 0

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k, v
        if not tile.has_missing:
            for v from 0 <= v < tile.n_vectors by STRIP:  # outermost, so the strip stays in cache
                for k in range(self.n_states):
                    self.project(tile, k, v)
                    self.measure(tile, k, v)
            return 0
        if self.second_moments == NULL:
            with gil:
                raise ValueError("X contains NaN, but the emission expects no missing values.")
        for k in range(self.n_states):
            for v in range(tile.n_vectors):
                self.measure_with_gaps(tile, k, v)
                self.infer_with_gaps(k, v)
        return 0

    cdef void project(self, Tile tile, Py_ssize_t k, Py_ssize_t first) noexcept nogil:
        """Find the factors of one strip of complete rows."""
        cdef Py_ssize_t a, v, d = self.d, q = self.q
        cdef const double* mean = &self.means[k, 0]
        cdef const double* projection = &self.projections[k, 0, 0]
        cdef vec* out = self.factors + k * q * PITCH
        for v from first <= v < first + STRIP by PANEL_VECTORS:
            if q % PANEL == 1:
                project_panel(tile.x + v, mean, projection, d, 1, out + v)
            elif q % PANEL == 2:
                project_panel(tile.x + v, mean, projection, d, 2, out + v)
            elif q % PANEL == 3:
                project_panel(tile.x + v, mean, projection, d, 3, out + v)
            for a from q % PANEL <= a < q by PANEL:
                project_panel(tile.x + v, mean, projection + a * d, d, PANEL, out + a * PITCH + v)

    cdef void measure(self, Tile tile, Py_ssize_t k, Py_ssize_t v) noexcept nogil:
        """Score one strip of complete rows, given their factors."""
        cdef vec residual[STRIP]
        cdef vec distance[STRIP]
        cdef Py_ssize_t j, a, s, q = self.q
        cdef const vec* z = self.factors + k * q * PITCH + v
        cdef const double* loadings = &self.loadings[k, 0, 0]
        for s in range(STRIP):
            distance[s] = splat(0)
        for a in range(q):
            for s in range(STRIP):
                distance[s] += z[a * PITCH + s] * z[a * PITCH + s]
        for j in range(self.d):
            for s in range(STRIP):
                residual[s] = tile.x[j * PITCH + v + s] - self.means[k, j]
            for a in range(q):
                for s in range(STRIP):
                    residual[s] -= loadings[j * q + a] * z[a * PITCH + s]
            for s in range(STRIP):
                distance[s] += self.precisions[k, j] * residual[s] * residual[s]
        for s in range(STRIP):
            self.scores[k * PITCH + v + s] = self.offsets[k] - 0.5 * distance[s]

    cdef void measure_with_gaps(self, Tile tile, Py_ssize_t k, Py_ssize_t v) noexcept nogil:
        """Score one vector of rows by least squares on the cells that each has.

        Givens rotations without square roots (Gentleman, 1973) leave the factors' precision as
        U.T @ diag(pivots) @ U. `triangle` holds the unit triangle U, and then a column of U @ z.
        """
        cdef Py_ssize_t j, a, b, q = self.q
        cdef vec x, weight, lead, pivot, kept, taken, value, total = splat(0)
        cdef vec* row = self.row
        cdef vec* upper
        memset(self.triangle, 0, q * (q + 1) * sizeof(vec))
        for a in range(q):
            self.pivots[a] = splat(1)
        for j in range(self.d):
            x = tile.x[j * PITCH + v]
            weight = if_observed(x, splat(self.precisions[k, j]), splat(0))
            for a in range(q):
                row[a] = splat(self.loadings[k, j, a])
            row[q] = if_observed(x, x - self.means[k, j], splat(0))
            for a in range(q):
                lead, upper = row[a], self.triangle + a * (q + 1)
                pivot = self.pivots[a] + weight * lead * lead
                value = splat(1) / pivot
                kept, taken = self.pivots[a] * value, weight * lead * value
                self.pivots[a], weight = pivot, weight * kept
                for b in range(a + 1, q + 1):
                    value = row[b]
                    row[b] = value - lead * upper[b]
                    upper[b] = kept * upper[b] + taken * value
            total += weight * row[q] * row[q]
            total += if_observed(x, splat(self.log_noise[k, j]), splat(0))
        for a in range(q):
            total += vlog(self.pivots[a])
        self.scores[k * PITCH + v] = -0.5 * total

    cdef void infer_with_gaps(self, Py_ssize_t k, Py_ssize_t v) noexcept nogil:
        """Find the factors' moments by back substitution, after `measure_with_gaps`."""
        cdef Py_ssize_t a, b, c, q = self.q
        cdef vec* z = self.factors + k * q * PITCH + v
        cdef vec* second = self.second_moments + k * q * q * PITCH + v
        cdef const vec* upper
        cdef vec value
        for a in range(q - 1, -1, -1):
            upper = self.triangle + a * (q + 1)
            value = upper[q]
            for c in range(a + 1, q):
                value -= upper[c] * z[c * PITCH]
            z[a * PITCH] = value
            for b in range(q - 1, a - 1, -1):
                value = splat(1) / self.pivots[a] if b == a else splat(0)
                for c in range(a + 1, q):
                    value -= upper[c] * second[(c * q + b) * PITCH]
                second[(a * q + b) * PITCH] = second[(b * q + a) * PITCH] = value
        for a in range(q):
            for b in range(q):
                second[(a * q + b) * PITCH] += z[a * PITCH] * z[b * PITCH]

    cdef int accumulate(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k, j
        cdef double count
        for k in range(self.n_states):
            count = lane_sum(column_sum(self.scores + k * PITCH, tile.n_vectors))
            self.counts[k] += count
            self.add_factors(tile, k, count)
            for j in range(self.d):
                self.add_cells(tile, k, j)
                if tile.has_missing:
                    self.add_gaps(tile, k, j)
        return 0

    cdef void add_factors(self, Tile tile, Py_ssize_t k, double count) noexcept nogil:
        cdef Py_ssize_t a, b, v, q = self.q, n = tile.n_vectors
        cdef const vec* weights = self.scores + k * PITCH
        cdef const vec* z = self.factors + k * q * PITCH
        cdef double total
        for a in range(q):
            for v in range(n):
                self.weighted[v] = weights[v] * z[a * PITCH + v]
            for b in range(q):
                if tile.has_missing:
                    total = lane_sum(column_product(weights, self.second_moment(k, a, b), n))
                else:
                    total = lane_sum(column_product(self.weighted, z + b * PITCH, n))
                    total += count * self.uncertainties[k, a, b]
                self.factor_products[k, a, b] += total

    cdef inline const vec* second_moment(
        self, Py_ssize_t k, Py_ssize_t a, Py_ssize_t b
    ) noexcept nogil:
        return self.second_moments + ((k * self.q + a) * self.q + b) * PITCH

    cdef inline void add_cells(self, Tile tile, Py_ssize_t k, Py_ssize_t j) noexcept nogil:
        """Add the observed cells of one column."""
        cdef Py_ssize_t a, v, n = tile.n_vectors
        cdef const vec* x = tile.x + j * PITCH
        cdef const vec* weights = self.scores + k * PITCH
        cdef const vec* z = self.factors + k * self.q * PITCH
        cdef vec* weighted = self.weighted
        cdef vec centred, term, first = splat(0), second = splat(0), mean = splat(self.means[k, j])
        for v in range(n):
            centred = if_observed(x[v], x[v] - mean, splat(0))
            weighted[v] = term = weights[v] * centred
            first += term
            second += term * centred
        self.shifts[k, j] += lane_sum(first)
        self.squares[k, j] += lane_sum(second)
        for a in range(self.q):
            self.products[k, j, a] += lane_sum(column_product(weighted, z + a * PITCH, n))

    cdef void add_gaps(self, Tile tile, Py_ssize_t k, Py_ssize_t j) noexcept nogil:
        """Add what is expected of the missing cells of one column."""
        cdef Py_ssize_t a, b, v, n = tile.n_vectors
        cdef const double* loadings = &self.loadings[k, j, 0]
        cdef const vec* z = self.factors + k * self.q * PITCH
        cdef vec* weights = self.weighted
        cdef vec product
        for v in range(n):
            weights[v] = if_observed(tile.x[j * PITCH + v], splat(0), self.scores[k * PITCH + v])
        cdef double count = lane_sum(column_sum(weights, n))
        if count == 0:
            return
        self.squares[k, j] += count * self.noise[k, j]
        for a in range(self.q):
            product = splat(0)
            for b in range(self.q):
                product += loadings[b] * column_product(weights, self.second_moment(k, a, b), n)
            self.shifts[k, j] += loadings[a] * lane_sum(column_product(weights, z + a * PITCH, n))
            self.squares[k, j] += loadings[a] * lane_sum(product)
            self.products[k, j, a] += lane_sum(product)

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        cdef Py_ssize_t i, j, k, a
        cdef const double* z = <const double*> self.factors
        cdef double value
        for j in range(self.d):
            for i in range(tile.n_rows):
                if not isnan((<double*> tile.x)[j * STRIDE + i]):
                    continue
                for k in range(self.n_states):
                    value = self.means[k, j]
                    for a in range(self.q):
                        value += self.loadings[k, j, a] * z[(k * self.q + a) * STRIDE + i]
                    value *= (<double*> self.scores)[k * STRIDE + i]
                    out[(tile.start + i) * self.d + j] += value
        return 0

    def sums(self):
        """Return the weighted sums of 1, r, r^2, r z.T and z z.T, where r = x - mean."""
        sums = [self.counts, self.shifts, self.squares, self.products, self.factor_products]
        return tuple([np.asarray(array) for array in sums])
