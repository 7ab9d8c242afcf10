# Gaussian and Student-t emissions.
#
# Uses: vector, tile, emission, distance, moments, gaps, conditional.

cdef enum Form:
    FULL
    TIED
    DIAGONAL
    SPHERICAL

FORMS = {"full": FULL, "tied": TIED, "diag": DIAGONAL, "spherical": SPHERICAL}

cdef enum:  # the sums that precede each component's moments
    COUNT  # responsibilities
    TAIL  # log u - u, for the Student weights u
    GAP_ENTROPY  # entropy of the missing cells
    N_EXTRAS

cdef enum:
    DIGAMMA_SERIES_FROM = 16  # from here, five terms of the series are good to 1e-16


@cython.final
cdef class Gaussian(Emission):
    """Gaussian densities, or Student-t ones if `dof` is given.

    `factors` are transposed Cholesky factors of the precisions, one flattened row for each
    component: a matrix, a diagonal or one number. The tied form has one matrix, and whitens
    each row once about `centre`; its `means` are whitened too. `offsets[k, m]` is the
    log-density at the mean of a row with m missing cells, apart from their own volume.
    Rows may have `missing` cells in the full and diagonal forms. Sums are taken about `pivots`. A
    tied family that is not asked for `cross` products sums those of all rows together, about
    `centre`.
    """

    cdef Form form
    cdef Py_ssize_t d
    cdef bint student, cross
    cdef const double[:, ::1] means, factors, offsets, pivots
    cdef const double[::1] centre, dof
    cdef double* intercepts  # the distance kernels return intercept + slope * distance
    cdef double* slopes
    cdef vec* whitened
    cdef vec* student_weights
    cdef vec* tails
    cdef vec* extras
    cdef vec* reweighted
    cdef double* gap_scatter
    cdef double* log_scales  # of a diagonal form with gaps: the logarithms of the factors
    cdef Gaps gaps
    cdef Conditional conditional  # of a full form with gaps
    cdef Moments moments, overall
    cdef vec* row_weights

    def __init__(
        self, *, str form, means, factors, offsets, pivots, bint cross, centre=None, dof=None,
        bint missing=False,
    ):
        self.form, self.means, self.factors, self.offsets = FORMS[form], means, factors, offsets
        self.centre, self.dof, self.pivots = centre, dof, pivots
        self.d, self.student, self.cross = self.means.shape[1], dof is not None, cross
        self.prepare(self.means.shape[0], self.d * (self.d if cross or form == "tied" else 4))
        self.keeps_terms = self.student or missing
        self.intercepts = self.memory.doubles(self.n_states)
        self.slopes = self.memory.doubles(self.n_states)
        if self.form == TIED:
            self.whitened = self.memory.vectors(self.d * PITCH)
        if self.student:
            self.student_weights = self.memory.vectors(self.n_states * PITCH)
            self.tails = self.memory.vectors(self.n_states * PITCH)
            self.reweighted = self.memory.vectors(PITCH)
        if missing:
            self.prepare_for_gaps()
        self.read_parameters()

    cdef void read_parameters(self) noexcept nogil:
        """Derive what the densities need. Call it again if the arrays have changed."""
        cdef Py_ssize_t k, j
        for k in range(self.n_states):
            self.intercepts[k] = 0 if self.student else self.offsets[k, 0]
            self.slopes[k] = 1 / self.dof[k] if self.student else -0.5
            if self.form == SPHERICAL:
                self.slopes[k] *= self.factors[k, 0] * self.factors[k, 0]
            if self.log_scales != NULL:
                for j in range(self.d):
                    self.log_scales[k * self.d + j] = log(self.factors[k, j])
        if self.conditional is not None:
            self.conditional.forget()

    cdef int prepare_for_gaps(self) except -1:
        if self.form != (FULL if self.cross else DIAGONAL):
            raise ValueError("Missing cells need the full or the diagonal form.")
        self.gaps = Gaps(self.d)
        if self.form == FULL:
            self.conditional = Conditional(self.gaps, self.n_states)
        else:
            self.log_scales = self.memory.doubles(self.n_states * self.d)
        return 0

    cdef int begin_sums(self) except -1:
        self.moments = Moments(self.pivots, self.cross)
        if self.form == TIED and not self.cross:
            self.overall = Moments(np.asarray(self.centre)[None], True)
            self.row_weights = self.memory.vectors(PITCH)
        self.extras = self.memory.vectors(self.n_states * N_EXTRAS)
        if self.gaps is not None:
            self.gap_scatter = self.memory.doubles(self.n_states * self.factors.shape[1])
        return 0

    cdef void restart_sums(self) noexcept nogil:
        """Clear each component's sums, and take them about `pivots` as those are now."""
        self.moments.restart(&self.pivots[0, 0])
        memset(self.extras, 0, self.n_states * N_EXTRAS * sizeof(vec))
        if self.gap_scatter != NULL:
            memset(self.gap_scatter, 0, self.n_states * self.factors.shape[1] * sizeof(double))

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k
        if tile.has_missing:
            self.require_gaps()
            self.gaps.find(tile)
            for k in range(self.n_states):
                self.measure_with_gaps(tile, k)
                if self.student:
                    self.apply_tails(tile, k)
                if self.student or self.form != FULL:  # otherwise that is done
                    self.gaps.marginalize(&self.offsets[k, 0], self.scores + k * PITCH)
        else:
            self.measure(tile, 0, self.n_states)
            if self.student:
                for k in range(self.n_states):
                    self.apply_tails(tile, k)
        return 0

    cdef inline int require_gaps(self) except -1 nogil:
        if self.gaps is None:
            with gil:
                raise ValueError("X contains NaN, but the emission expects no missing values.")
        return 0

    cdef void measure(self, Tile tile, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef const vec* x = tile.x
        cdef Py_ssize_t k
        if self.form == FULL:
            for k in range(first, first + n):
                full_distances(
                    x, tile.n_vectors, self.d, &self.means[k, 0], &self.factors[k, 0],
                    self.intercepts[k], self.slopes[k], self.scores + k * PITCH,
                )
            return
        if self.form == TIED:
            whiten(tile, &self.centre[0], &self.factors[0, 0], self.whitened)
            x = self.whitened
        diagonal_distances(
            x, tile.n_vectors, self.d, n, &self.means[first, 0],
            &self.factors[first, 0] if self.form == DIAGONAL else NULL,
            self.intercepts + first, self.slopes + first, self.scores + first * PITCH,
        )

    cdef void apply_tails(self, Tile tile, Py_ssize_t k) noexcept nogil:
        """Turn distance / dof into the Student log-density, and note the row's weight."""
        cdef vec ratio, total, share, log_total, power = splat(self.dof[k] + self.d)
        cdef double dof = self.dof[k], offset = self.offsets[k, 0]
        cdef vec log_power = vlog(power * (1 / dof))
        cdef Py_ssize_t v, at
        for v in range(tile.n_vectors):
            at = k * PITCH + v
            if tile.has_missing:
                power = (dof + self.d) - self.gaps.n_missing[v]
                log_power = vlog(power * (1 / dof))
            ratio = vmin(self.scores[at], splat(DBL_MAX))
            total = 1.0 + ratio
            share = splat(1) / total
            log_total = vlog(total) + (ratio - (total - 1.0)) * share  # log1p(ratio)
            self.scores[at] = offset - 0.5 * power * log_total
            self.student_weights[at] = power * (1 / dof) * share
            self.tails[at] = log_power - log_total - self.student_weights[at]

    cdef int measure_with_gaps(self, Tile tile, Py_ssize_t k) except -1 nogil:
        """Do `measure` for one component and the observed cells, and set the gaps' log-volumes."""
        if self.form == FULL:
            self.conditional.measure(
                tile, k, &self.means[k, 0], &self.factors[k, 0],
                <const double*> NULL if self.student else &self.offsets[k, 0], self.slopes[k],
                self.scores + k * PITCH,
            )
        else:
            self.fill_gaps(tile, k)
            self.measure(tile, k, 1)
            self.gaps.measure_independent(self.log_scales + k * self.d)
        return 0

    cdef inline void fill_gaps(self, Tile tile, Py_ssize_t k) noexcept nogil:
        """Write one component's conditional means into the tile."""
        if self.form == FULL:
            self.conditional.fill(tile, k, &self.means[k, 0])
        else:
            self.gaps.fill(tile, &self.means[k, 0])

    cdef int accumulate(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k
        if self.student or tile.has_missing:
            self.accumulate_each(tile)
        else:
            self.moments.read(tile)
            self.moments.add_all(tile, self.scores)
            if self.overall is not None:
                for k in range(self.n_states):
                    self.pool(tile, k, self.scores + k * PITCH)
        if self.overall is not None:
            self.overall.read(tile)
            self.overall.add(tile, 0, self.row_weights)
        return 0

    cdef int accumulate_each(self, Tile tile) except -1 nogil:
        """Add the components one by one, since each has its own filled cells or row weights."""
        cdef Py_ssize_t k, v, n = tile.n_vectors
        cdef vec* weights
        cdef vec* extras
        for k in range(self.n_states):
            weights, extras = self.scores + k * PITCH, self.extras + k * N_EXTRAS
            if tile.has_missing:
                self.require_gaps()
                self.fill_gaps(tile, k)
                self.accumulate_gaps(tile, k)
            if tile.has_missing or k == 0:
                self.moments.read(tile)
            if self.student:
                extras[COUNT] += column_sum(weights, n)
                extras[TAIL] += column_product(weights, self.tails + k * PITCH, n)
                if tile.has_missing:
                    self.correct_tail(tile, k)
                for v in range(n):
                    self.reweighted[v] = weights[v] * self.student_weights[k * PITCH + v]
                weights = self.reweighted
            self.moments.add(tile, k, weights)
            if self.overall is not None:
                self.pool(tile, k, weights)
        return 0

    cdef inline void pool(self, Tile tile, Py_ssize_t k, const vec* weights) noexcept nogil:
        """Add a component's weights to `row_weights`, which the first component starts afresh."""
        cdef Py_ssize_t v
        for v in range(tile.n_vectors):
            self.row_weights[v] = self.row_weights[v] + weights[v] if k else weights[v]

    cdef int accumulate_gaps(self, Tile tile, Py_ssize_t k) except -1 nogil:
        """Add the conditional covariance and the entropy of the missing cells."""
        cdef const vec* weights = self.scores + k * PITCH
        cdef double* scatter = self.gap_scatter + k * self.factors.shape[1]
        cdef double* entropy = <double*> (self.extras + k * N_EXTRAS + GAP_ENTROPY)
        cdef const double* factor = &self.factors[k, 0]
        if self.form == FULL:
            entropy[0] += self.conditional.add_covariances(tile, k, factor, weights, scatter)
        else:
            entropy[0] += self.gaps.add_variances(
                factor, self.log_scales + k * self.d, weights, scatter
            )
        return 0

    cdef void correct_tail(self, Tile tile, Py_ssize_t k) noexcept nogil:
        """Make up for E[log u] - log E[u] depending on how many cells a row has."""
        cdef Py_ssize_t i
        cdef double m, half = 0.5 * (self.dof[k] + self.d), total = 0
        for i in range(tile.n_rows):
            m = (<double*> self.gaps.n_missing)[i]
            if m:
                total += (<double*> self.scores)[k * STRIDE + i] * (
                    digamma_less_log(half - 0.5 * m) - digamma_less_log(half)
                )
        (<double*> (self.extras + k * N_EXTRAS + TAIL))[0] += total

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        cdef Py_ssize_t k
        for k in range(self.n_states):
            self.fill_gaps(tile, k)
            self.gaps.add_filled(tile, self.scores + k * PITCH, out)
        return 0

    def sums(self):
        """Return rows of: count, tail, gap entropy, weight, first and second moments.

        Only the lower triangle of a component's products counts. The weight and moments of all
        rows together, if they were summed, fill further rows.
        """
        cdef Py_ssize_t k, n_second = self.d * self.d if self.cross else self.d
        cdef Py_ssize_t further = 0 if self.overall is None else self.d // 2 + 1
        result = np.zeros((self.n_states + further, N_EXTRAS + 1 + self.d + n_second))
        cdef double[:, ::1] out = result
        with nogil:
            if further:
                self.overall.export(0, &out[self.n_states, 0])
                mirror_lower(&out[self.n_states, 0] + 1 + self.d, self.d)
            for k in range(self.n_states):
                self.export(k, &out[k, 0])
        return result

    cdef void export(self, Py_ssize_t k, double* out) noexcept nogil:
        """Write one row of `sums` to `out`, which holds zeros."""
        cdef Py_ssize_t i, n_second = self.d * self.d if self.cross else self.d
        for i in range(N_EXTRAS):
            out[i] = lane_sum(self.extras[k * N_EXTRAS + i])
        if self.gap_scatter != NULL:
            memcpy(
                out + N_EXTRAS + 1 + self.d, self.gap_scatter + k * n_second,
                n_second * sizeof(double),
            )
        self.moments.export(k, out + N_EXTRAS)
        if not self.student:
            out[COUNT] = out[N_EXTRAS]


cdef double digamma_less_log(double x) noexcept nogil:
    """digamma(x) - log(x), by recurrence and then the asymptotic series."""
    cdef double y = x, total = 0
    while y < DIGAMMA_SERIES_FROM:
        total -= 1 / y
        y += 1
    cdef double z = 1 / (y * y)
    total -= z * (1 / 12. - z * (1 / 120. - z * (1 / 252. - z * (1 / 240. - z / 132.))))
    return total - 0.5 / y + log(y / x)
