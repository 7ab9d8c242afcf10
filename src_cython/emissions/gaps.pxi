# Missing cells under a Gaussian.
#
# With precision P, the missing part m of a row is Gaussian given the rest o: its covariance is
# inv(P_mm), and its mean is mean_m - inv(P_mm) P_mo (x_o - mean_o). The row completed by that
# mean has the marginal Mahalanobis distance, so the usual kernels do the rest.
#
# Uses: vector, memory, tile, cholesky.

@cython.final
cdef class Gaps:
    """A tile's incomplete rows, grouped by which columns they lack."""

    cdef Memory memory
    cdef Py_ssize_t d, n_patterns
    cdef Py_ssize_t* columns  # for each pattern, d slots for its missing columns
    cdef Py_ssize_t sizes[TILE]
    cdef Py_ssize_t first_row[TILE]
    cdef Py_ssize_t next_row[TILE]  # of the same pattern, or -1
    cdef vec* n_missing
    cdef vec* log_volumes  # log det(covariance of the missing part) / 2
    cdef double* matrix
    cdef double* pull
    cdef double* centred
    cdef vec* factors  # a row of scratch, then three matrices

    def __cinit__(self, Py_ssize_t d):
        self.d, self.memory = d, Memory()
        self.columns = self.memory.indices((TILE + 1) * d)
        self.n_missing, self.log_volumes = self.memory.vectors(PITCH), self.memory.vectors(PITCH)
        self.matrix = self.memory.doubles(d * d)
        self.pull, self.centred = self.memory.doubles(d), self.memory.doubles(d)
        self.factors = self.memory.vectors((3 * d + 2) * vectors_for(d))

    cdef void find(self, Tile tile) noexcept nogil:
        cdef Py_ssize_t i, j, m, p
        cdef Py_ssize_t* found
        self.n_patterns = 0
        memset(self.log_volumes, 0, PITCH * sizeof(vec))
        for i in range(tile.n_vectors * LANES):
            found, m = self.columns + self.n_patterns * self.d, 0
            for j in range(self.d):
                found[m] = j
                m += isnan((<double*> tile.x)[j * SPAN + i]) != 0
            (<double*> self.n_missing)[i] = m
            if m == 0:
                continue
            p = 0
            while p < self.n_patterns and (
                self.sizes[p] != m or memcmp(self.columns + p * self.d, found, m * sizeof(m))
            ):
                p += 1
            if p == self.n_patterns:
                self.sizes[p], self.first_row[p] = m, -1
                self.n_patterns += 1
            self.next_row[i], self.first_row[p] = self.first_row[p], i

    cdef int fill(
        self, Tile tile, const double* mean, const double* precision, bint full,
        const vec* weights, double* scatter,
    ) except -1 nogil:
        """Write one component's conditional means into the tile, and set `log_volumes`.

        `precision` is a matrix if `full`, else its diagonal. Unless `weights` is NULL, the
        weighted conditional covariances are added to `scatter`, which has the same shape.
        """
        cdef Py_ssize_t p, i, a, m
        cdef const Py_ssize_t* missing
        cdef double log_volume, weight
        for p in range(self.n_patterns):
            missing, m = self.columns + p * self.d, self.sizes[p]
            if full:
                log_volume = self.condition(precision, missing, m)
                tile.spend(m * m * m)
            else:
                log_volume = 0
                for a in range(m):
                    log_volume -= 0.5 * log(precision[missing[a]])
            i, weight = self.first_row[p], 0
            while i >= 0:
                for a in range(m):
                    (<double*> tile.x)[missing[a] * SPAN + i] = mean[missing[a]]
                if full and m < self.d:
                    self.regress(<double*> tile.x + i, mean, precision, missing, m)
                (<double*> self.log_volumes)[i] = log_volume
                if weights != NULL:
                    weight += (<const double*> weights)[i]
                i = self.next_row[i]
            if weight and full:
                for a in range(m * m):
                    scatter[missing[a // m] * self.d + missing[a % m]] += weight * self.matrix[a]
            elif weight:
                for a in range(m):
                    scatter[missing[a]] += weight / precision[missing[a]]
        return 0

    cdef double condition(
        self, const double* precision, const Py_ssize_t* missing, Py_ssize_t m
    ) except? -1 nogil:
        """Put inv(P_mm) in `matrix`, and return half its log-determinant."""
        cdef Py_ssize_t a, b, c, pitch = vectors_for(m), span = pitch * LANES
        cdef vec* lower = self.factors + pitch
        cdef vec* upper = lower + m * pitch
        cdef double* root = <double*> (upper + m * pitch)
        cdef double total, log_volume = 0
        for a in range(m):
            for b in range(m):
                self.matrix[a * m + b] = precision[missing[a] * self.d + missing[b]]
        memset(upper, 0, 2 * m * pitch * sizeof(vec))
        if not factorise(self.matrix, m, lower, upper, self.factors):
            with gil:
                raise ValueError("A covariance is too close to singular to marginalize over.")
        invert_upper(upper, m, <vec*> root, self.factors)
        for a in range(m):
            log_volume += log(root[a * span + a])
            for b in range(a + 1):
                total = 0
                for c in range(a, m):
                    total += root[a * span + c] * root[b * span + c]
                self.matrix[a * m + b] = self.matrix[b * m + a] = total
        return log_volume

    cdef inline void regress(
        self, double* row, const double* mean, const double* precision,
        const Py_ssize_t* missing, Py_ssize_t m,
    ) noexcept nogil:
        """Move a row's missing cells from the mean to the conditional mean."""
        cdef Py_ssize_t a, b, j, d = self.d
        cdef double total
        for j in range(d):
            self.centred[j] = row[j * SPAN] - mean[j]
        for a in range(m):
            total = 0
            for j in range(d):
                total += precision[missing[a] * d + j] * self.centred[j]
            self.pull[a] = total
        for a in range(m):
            total = 0
            for b in range(m):
                total += self.matrix[a * m + b] * self.pull[b]
            row[missing[a] * SPAN] -= total

    cdef void add_filled(self, Tile tile, const vec* weights, double* out) noexcept nogil:
        """Add the filled cells, weighted, to the tile's rows in the table `out`."""
        cdef Py_ssize_t p, i, a, j
        for p in range(self.n_patterns):
            i = self.first_row[p]
            while i >= 0:
                for a in range(self.sizes[p] if i < tile.n_rows else 0):
                    j = self.columns[p * self.d + a]
                    out[(tile.start + i) * self.d + j] += (
                        (<const double*> weights)[i] * (<double*> tile.x)[j * SPAN + i]
                    )
                i = self.next_row[i]
