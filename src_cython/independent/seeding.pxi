# k-means++ seeding. Threads share one object, each on its own span of rows.
#
# Uses: vector, memory, tile, emission (column_product), distance.

cdef enum:
    # There is a pass for each centre, so tiles are kept if they would stay in a large cache.
    MOST_KEPT_BYTES = 1 << 24


@cython.final
cdef class Seeding:
    """Greedy k-means++: each centre is the best of a few rows drawn by squared distance."""

    cdef Rows rows
    cdef Memory memory
    cdef Py_ssize_t d, n_tiles, n_trials, n_candidates
    cdef vec* closest  # squared distance to the nearest centre but the newest
    cdef double* newest
    cdef bint started
    cdef double* candidates
    cdef double* potentials  # of each tile, were each candidate chosen
    cdef Tile tile
    cdef vec* kept  # every tile's columns, once started; or NULL

    def __cinit__(self, Rows rows, Py_ssize_t n_trials):
        self.rows, self.d, self.n_trials = rows, rows.n_columns, n_trials
        self.n_tiles = (rows.n_rows + TILE - 1) // TILE
        self.memory = Memory()
        self.closest = <vec*> self.memory.bytes(self.n_tiles * TILE, sizeof(double), False)
        self.newest = self.memory.doubles(self.d)
        self.candidates = self.memory.doubles(n_trials * self.d)
        self.potentials = self.memory.doubles(n_trials * self.n_tiles)
        self.tile = Tile(rows, self.d * n_trials)
        if self.d > NARROW_ROWS and self.n_tiles * self.d * PITCH * sizeof(vec) <= MOST_KEPT_BYTES:
            self.kept = <vec*> self.memory.bytes(self.n_tiles * self.d * PITCH, sizeof(vec), False)

    def complete(
        self, double[:, ::1] centres, list order, Py_ssize_t n_known, const double[::1] uniforms,
        list spans, share,
    ):
        """Fill in the centres in `order`, of which the first `n_known`, at least one, are given.

        Each of the others takes `n_trials` of the `uniforms`. The `spans` of rows are tasks, as in
        `Lloyd`.
        """
        cdef Py_ssize_t step, cluster, n = len(order)
        if centres.shape[1] != self.d or uniforms.shape[0] != (n - n_known) * self.n_trials:
            raise ValueError("The centres or the uniform numbers do not suit the seeding.")
        for step, cluster in enumerate(order):
            if step < n_known:
                memcpy(self.candidates, &centres[cluster, 0], self.d * sizeof(double))
                self.n_candidates = 1
            if len(spans) == 1:
                self.weigh_span(self.tile, 0, self.rows.n_rows)
            else:
                share(self.weigh, spans)
            self.choose(
                &uniforms[(step + 1 - n_known) * self.n_trials] if n_known <= step + 1 < n else NULL
            )
            memcpy(&centres[cluster, 0], self.newest, self.d * sizeof(double))

    def weigh(self, tuple span):
        self.weigh_span(Tile(self.rows, self.d * self.n_trials), span[0], span[1])

    cdef int weigh_span(self, Tile tile, Py_ssize_t start, Py_ssize_t stop) except -1:
        """Find what each candidate would leave of these rows' potential."""
        cdef Py_ssize_t at, c
        with nogil:
            for at from start <= at < stop by TILE:
                self.load(tile, at, stop)
                self.update_closest(tile)
                for c in range(0, self.n_candidates - 1, 2):  # pairs share their loads
                    self.weigh_candidates(tile, c, 2)
                if self.n_candidates % 2:
                    self.weigh_candidates(tile, self.n_candidates - 1, 1)
        return 0

    cdef inline int load(self, Tile tile, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        if self.kept == NULL:
            return tile.load(start, stop)
        tile.x = self.kept + start // TILE * self.d * PITCH
        return tile.revisit(start, stop) if self.started else tile.load(start, stop)

    cdef inline void weigh_candidates(self, Tile tile, Py_ssize_t first, int n) noexcept nogil:
        cdef vec squares[8]  # two strips
        cdef vec totals[2]
        cdef const vec* closest = self.closest + tile.start // LANES
        cdef Py_ssize_t c, v
        totals[0] = totals[1] = splat(0)
        for v from 0 <= v < tile.n_vectors by STRIP:
            self.look_ahead(tile, first // 2, v)
            capped_distances(
                tile.x + v, self.d, self.candidates + first * self.d, n, closest + v, squares
            )
            for c in range(n):
                totals[c] += column_product(squares + c * STRIP, tile.weights + v, STRIP)
        for c in range(n):
            self.potentials[(first + c) * self.n_tiles + tile.start // TILE] = lane_sum(totals[c])

    cdef inline void look_ahead(self, Tile tile, Py_ssize_t pair, Py_ssize_t v) noexcept nogil:
        """Start fetching a share of the next kept tile's strip, while a pair is weighed."""
        cdef Py_ssize_t j, at, n_pairs = (self.n_candidates + 1) // 2
        if self.kept == NULL or tile.start // TILE + 1 == self.n_tiles:
            return
        for j from pair <= j < self.d by n_pairs:
            for at from 0 <= at < STRIP * LANES * 8 by CACHE_LINE:
                prefetch(<const char*> (tile.x + (self.d + j) * PITCH + v) + at)

    cdef void update_closest(self, Tile tile) noexcept nogil:
        cdef vec squares[STRIP]
        cdef vec* closest = self.closest + tile.start // LANES
        cdef Py_ssize_t v, s
        for v from 0 <= v < tile.n_vectors by STRIP:
            tile.look_ahead(v)
            if self.started:
                capped_distances(tile.x + v, self.d, self.newest, 1, closest + v, squares)
            for s in range(STRIP):
                closest[v + s] = squares[s] if self.started else splat(DBL_MAX)

    cdef int choose(self, const double* uniforms) except -1:
        """Take the best candidate, then draw the next ones by `uniforms`, unless that is NULL."""
        cdef Py_ssize_t c, i, best = 0
        cdef double total, least = INFINITY
        for c in range(self.n_candidates):
            total = 0
            for i in range(self.n_tiles):
                total += self.potentials[c * self.n_tiles + i]
            if total < least:
                best, least = c, total
        memcpy(self.newest, self.candidates + best * self.d, self.d * sizeof(double))
        self.started, self.n_candidates = True, 0 if uniforms == NULL else self.n_trials
        for c in range(self.n_candidates):
            self.draw(c, self.potentials + best * self.n_tiles, uniforms[c] * least)
        return 0

    cdef int draw(self, Py_ssize_t c, const double* potentials, double target) except -1:
        """Make candidate `c` the first row at which the running potential reaches `target`."""
        cdef Py_ssize_t j, i = 0, t = 0
        while t < self.n_tiles - 1 and target > potentials[t]:
            target -= potentials[t]
            t += 1
        cdef const double* closest = <const double*> self.closest + t * TILE
        if c == 0 or self.tile.start != t * TILE:
            self.load(self.tile, t * TILE, self.rows.n_rows)
            self.update_closest(self.tile)
        while i < self.tile.n_rows - 1:
            target -= closest[i] * (<double*> self.tile.weights)[i]
            if target <= 0:
                break
            i += 1
        for j in range(self.d):
            self.candidates[c * self.d + j] = (<double*> self.tile.x)[j * STRIDE + i]
        return 0
