# k-means++ seeding and Lloyd's iterations. Threads share these objects, each on its own span of
# rows, which must start at a multiple of TILE.
#
# Uses: vector, memory, tile, emission (column_product), distance.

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
    cdef Py_ssize_t* indices
    cdef Tile tile

    def __cinit__(self, Rows rows, Py_ssize_t n_trials):
        self.rows, self.d, self.n_trials = rows, rows.n_columns, n_trials
        self.n_tiles = (rows.n_rows + TILE - 1) // TILE
        self.memory, self.tile = Memory(), Tile(rows, self.d)
        self.closest = <vec*> self.memory.bytes(self.n_tiles * TILE, sizeof(double), False)
        self.newest = self.memory.doubles(self.d)
        self.candidates = self.memory.doubles(n_trials * self.d)
        self.potentials = self.memory.doubles(n_trials * self.n_tiles)
        self.indices = self.memory.indices(n_trials)

    def propose(self, const double[::1] centre):
        """Make `centre` the only candidate."""
        memcpy(self.candidates, &centre[0], self.d * sizeof(double))
        self.n_candidates, self.indices[0] = 1, -1

    def weigh(self, Py_ssize_t start, Py_ssize_t stop):
        """Find what each candidate would leave of these rows' potential."""
        cdef Tile tile = Tile(self.rows, self.d * self.n_trials)
        cdef vec squares[STRIP]
        cdef vec total
        cdef vec* closest
        cdef Py_ssize_t at, c, v, s
        with nogil:
            for at from start <= at < stop by TILE:
                tile.load(at, stop)
                closest = self.update_closest(tile)
                for c in range(self.n_candidates):
                    total = splat(0)
                    for v from 0 <= v < tile.n_vectors by STRIP:
                        strip_distances(
                            tile.x + v, self.d, self.candidates + c * self.d, NULL, 1, squares
                        )
                        for s in range(STRIP):
                            squares[s] = vmin(squares[s], closest[v + s])
                        total += column_product(squares, tile.weights + v, STRIP)
                    self.potentials[c * self.n_tiles + at // TILE] = lane_sum(total)

    cdef vec* update_closest(self, Tile tile) noexcept nogil:
        cdef vec squares[STRIP]
        cdef vec* closest = self.closest + tile.start // LANES
        cdef Py_ssize_t v, s
        for v from 0 <= v < tile.n_vectors by STRIP:
            tile.look_ahead(v)
            if self.started:
                strip_distances(tile.x + v, self.d, self.newest, NULL, 1, squares)
            for s in range(STRIP):
                closest[v + s] = (
                    vmin(squares[s], closest[v + s]) if self.started else splat(DBL_MAX)
                )
        return closest

    def choose(self, const double[::1] uniforms):
        """Take the best candidate and return its row, then draw a candidate for each uniform."""
        cdef Py_ssize_t c, i, best = 0
        cdef double total, least = INFINITY
        for c in range(self.n_candidates):
            total = 0
            for i in range(self.n_tiles):
                total += self.potentials[c * self.n_tiles + i]
            if total < least:
                best, least = c, total
        memcpy(self.newest, self.candidates + best * self.d, self.d * sizeof(double))
        self.started, self.n_candidates = True, uniforms.shape[0]
        chosen = self.indices[best]
        for c in range(self.n_candidates):
            self.draw(c, self.potentials + best * self.n_tiles, uniforms[c] * least)
        return chosen

    cdef int draw(self, Py_ssize_t c, const double* potentials, double target) except -1:
        """Make candidate `c` the first row at which the running potential reaches `target`."""
        cdef Py_ssize_t j, i = 0, t = 0
        while t < self.n_tiles - 1 and target > potentials[t]:
            target -= potentials[t]
            t += 1
        cdef const double* closest = <const double*> self.closest + t * TILE
        if c == 0 or self.tile.start != t * TILE:
            self.tile.load(t * TILE, self.rows.n_rows)
            self.update_closest(self.tile)
        while i < self.tile.n_rows - 1:
            target -= closest[i] * (<double*> self.tile.weights)[i]
            if target <= 0:
                break
            i += 1
        self.indices[c] = t * TILE + i
        for j in range(self.d):
            self.candidates[c * self.d + j] = (<double*> self.tile.x)[j * STRIDE + i]
        return 0


def reassign(
    Rows rows, Py_ssize_t start, Py_ssize_t stop, const double[:, ::1] centres,
    const double[::1] origin, int32_t[::1] clusters, double[::1] distances,
):
    """Move rows to their nearest centre, or a labelled row to its own.

    Returns the inertia, and for each cluster the change in its sum about `origin`, its weight and
    its number of rows. Only rows that move are added up, so late iterations cost the distances
    alone. A row's cluster starts as -1. Squared distances go to `distances`, if it is given.
    """
    cdef Py_ssize_t n_centres = centres.shape[0], d = rows.n_columns
    result = np.zeros((n_centres, d + 2))
    cdef double[:, ::1] changes = result
    cdef Tile tile = Tile(rows, n_centres * d)
    cdef vec* nearest = tile.memory.vectors(PITCH)
    cdef vec* least = tile.memory.vectors(PITCH)
    cdef vec inertia = splat(0)
    cdef int32_t found[TILE]
    cdef Py_ssize_t at, i
    cdef bint keep_distances = distances is not None
    with nogil:
        for at from start <= at < stop by TILE:
            tile.load(at, stop)
            nearest_centres(tile, &centres[0, 0], n_centres, nearest, least)
            inertia += column_product(least, tile.weights, tile.n_vectors)
            if keep_distances:
                memcpy(&distances[at], least, tile.n_rows * sizeof(double))
            for i in range(tile.n_rows):
                found[i] = <int32_t> (<double*> nearest)[i]
            if rows.labelled:
                for i in range(tile.n_rows):
                    if 0 <= rows.labels[at + i] < n_centres:
                        found[i] = <int32_t> rows.labels[at + i]
            for i in range(0, tile.n_rows, 8):
                if i + 8 > tile.n_rows or memcmp(&found[i], &clusters[at + i], 32):
                    move_rows(tile, i, found, &clusters[at], &origin[0], &changes[0, 0])
    return lane_sum(inertia), result


cdef void nearest_centres(
    Tile tile, const double* centres, Py_ssize_t n_centres, vec* nearest, vec* least
) noexcept nogil:
    cdef vec squares[STRIP]
    cdef vec best[STRIP]
    cdef vec low[STRIP]
    cdef Py_ssize_t v, k, s, d = tile.n_columns
    for v from 0 <= v < tile.n_vectors by STRIP:
        tile.look_ahead(v)
        for s in range(STRIP):
            best[s], low[s] = splat(0), splat(DBL_MAX)
        for k in range(n_centres):
            strip_distances(tile.x + v, d, centres + k * d, NULL, 1, squares)
            for s in range(STRIP):
                best[s] = if_greater(low[s], squares[s], splat(k), best[s])
                low[s] = vmin(squares[s], low[s])
        for s in range(STRIP):
            nearest[v + s], least[v + s] = best[s], low[s]


cdef void move_rows(
    Tile tile, Py_ssize_t first, const int32_t* found, int32_t* clusters,
    const double* origin, double* changes,
) noexcept nogil:
    """Move any of eight rows whose cluster has changed."""
    cdef Py_ssize_t i, size = tile.n_columns + 2
    for i in range(first, min(first + 8, tile.n_rows)):
        if found[i] != clusters[i]:
            if clusters[i] >= 0:
                move_row(tile, i, origin, -1, changes + clusters[i] * size)
            move_row(tile, i, origin, 1, changes + found[i] * size)
            clusters[i] = found[i]


cdef inline void move_row(
    Tile tile, Py_ssize_t i, const double* origin, double sign, double* change
) noexcept nogil:
    cdef Py_ssize_t j, d = tile.n_columns
    cdef double weight = (<double*> tile.weights)[i]
    for j in range(d):
        change[j] += sign * weight * ((<double*> tile.x)[j * STRIDE + i] - origin[j])
    change[d] += sign * weight
    change[d + 1] += sign * (weight > 0)


def move_centres(const double[:, ::1] sums, const double[::1] origin, double[:, ::1] centres):
    """Move each centre that has rows to their mean; return the total squared movement."""
    cdef Py_ssize_t k, j, d = centres.shape[1]
    cdef double mean, movement = 0
    for k in range(centres.shape[0]):
        if sums[k, d + 1] == 0 or not sums[k, d] > 0:  # no rows, or no weight
            continue
        for j in range(d):
            mean = origin[j] + sums[k, j] / sums[k, d]
            movement += (mean - centres[k, j]) * (mean - centres[k, j])
            centres[k, j] = mean
    return movement
