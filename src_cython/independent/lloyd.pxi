# Lloyd's iterations. Threads share the arrays, each on its own span of rows.
#
# A row keeps its centre until the centres' movements could have closed the gap between its
# nearest and its second nearest (Hamerly 2010). Each cluster's drift adds up those movements, and
# each row's limit is the drift at which it must be looked at again. Rounding is always taken
# against the row, so the clusters are those that looking at every row would give.
#
# Uses: vector, memory, tile, emission (column_product), distance.

cdef enum:
    ROWS_COMPARED = 8  # at once, to see whether any has moved


cdef inline double distance_rounding(Py_ssize_t d) noexcept nogil:
    """A generous bound on the relative error of a distance, and of a few sums with it."""
    return (d + 16) * DBL_EPSILON


@cython.final
cdef class Reassignment:
    """One thread's moves of rows to their nearest centre, or of labelled rows to their own.

    A row's entry in `clusters` starts as -1. Only rows that move are added to `changes`, which has
    for each cluster its sum about `origin`, its weight and its number of rows. Rows that are looked
    at get new `limits`, if those and `drifts` are given.
    """

    cdef Tile tile
    cdef const double[:, ::1] centres
    cdef const double[::1] origin, drifts
    cdef int32_t[::1] clusters
    cdef double[::1] limits
    cdef bint bounding
    cdef readonly object changes
    cdef double[:, ::1] _changes
    cdef vec* nearest
    cdef vec* least  # squared distances to the nearest centre
    cdef vec* second  # and to the next

    def __cinit__(self, Rows rows, centres, origin, clusters, drifts=None, limits=None):
        self.centres, self.origin, self.clusters = centres, origin, clusters
        self.drifts, self.limits, self.bounding = drifts, limits, limits is not None
        self._changes = self.changes = np.zeros((self.centres.shape[0], rows.n_columns + 2))
        self.tile = Tile(rows, self.centres.shape[0] * rows.n_columns)
        self.nearest = self.tile.memory.vectors(3 * PITCH)
        self.least, self.second = self.nearest + PITCH, self.nearest + 2 * PITCH

    def all_rows(self, Py_ssize_t start, Py_ssize_t stop, double[::1] distances=None):
        """Look at every row, and return the inertia. Squared distances go to `distances`."""
        cdef vec inertia = splat(0)
        cdef Py_ssize_t at
        cdef bint keep_distances = distances is not None
        with nogil:
            for at from start <= at < stop by TILE:
                self.tile.load(at, stop)
                self.settle(NULL)
                inertia += column_product(self.least, self.tile.weights, self.tile.n_vectors)
                if keep_distances:
                    memcpy(&distances[at], self.least, self.tile.n_rows * sizeof(double))
        return lane_sum(inertia)

    def doubtful_rows(self, Py_ssize_t start, Py_ssize_t stop):
        """Look at the rows whose cluster has drifted to their limit, and return their number."""
        cdef Py_ssize_t doubtful[2 * TILE]
        cdef Py_ssize_t at, row, before, n = 0, total = 0, n_centres = self.centres.shape[0]
        # Loading a chosen row costs about as much as its distances to 3 * LANES centres.
        cdef Py_ssize_t most_chosen = TILE * (n_centres + LANES) // (n_centres + 4 * LANES)
        cdef const double* drifts = &self.drifts[0]
        cdef const double* limits = &self.limits[0]
        cdef const int32_t* clusters = &self.clusters[0]
        with nogil:
            for at from start <= at < stop by TILE:
                before = n
                for row in range(at, min(at + TILE, stop)):
                    doubtful[n] = row
                    n += not drifts[clusters[row]] < limits[row]
                total += n - before
                if n - before > most_chosen:
                    self.tile.load(at, stop)
                    self.settle(NULL)
                    n = before
                elif n >= TILE:
                    n -= TILE
                    self.tile.load_chosen(doubtful + n, TILE)
                    self.settle(doubtful + n)
            if n:
                self.tile.load_chosen(doubtful, n)
                self.settle(doubtful)
        return total

    cdef void settle(self, const Py_ssize_t* chosen) noexcept nogil:
        """Move the tile's rows, which are the `chosen` ones unless that is NULL."""
        cdef int32_t found[TILE]
        cdef int32_t* clusters = &self.clusters[0]
        cdef Py_ssize_t i, first, label, n = self.tile.n_rows, start = self.tile.start
        if self.bounding:
            self.find_nearest(self.tile.n_columns, True)
        elif self.tile.n_columns == 2:  # a constant size lets the compiler unroll
            self.find_nearest(2, False)
        elif self.tile.n_columns == 3:
            self.find_nearest(3, False)
        else:
            self.find_nearest(self.tile.n_columns, False)
        for i in range(n):
            found[i] = <int32_t> (<double*> self.nearest)[i]
        if self.tile.rows.labelled:
            for i in range(n):
                label = self.tile.rows.labels[start + i if chosen == NULL else chosen[i]]
                if 0 <= label < self.centres.shape[0]:
                    found[i] = <int32_t> label
        if self.bounding:
            self.set_limits(found, chosen)
        if chosen != NULL:
            for i in range(n):
                self.move(i, clusters + chosen[i], found[i])
            return
        for first from 0 <= first < n by ROWS_COMPARED:
            if first + ROWS_COMPARED > n or memcmp(
                found + first, clusters + start + first, ROWS_COMPARED * sizeof(int32_t)
            ):
                for i in range(first, min(first + ROWS_COMPARED, n)):
                    self.move(i, clusters + start + i, found[i])

    cdef inline void move(self, Py_ssize_t i, int32_t* cluster, int32_t found) noexcept nogil:
        if found != cluster[0]:
            if cluster[0] >= 0:
                move_row(self.tile, i, &self.origin[0], -1, &self._changes[cluster[0], 0])
            move_row(self.tile, i, &self.origin[0], 1, &self._changes[found, 0])
            cluster[0] = found

    cdef inline void find_nearest(self, Py_ssize_t d, bint with_second) noexcept nogil:
        cdef Nearest strip
        cdef const double* centres = &self.centres[0, 0]
        cdef Py_ssize_t v, k, s, n_centres = self.centres.shape[0]
        for v from 0 <= v < self.tile.n_vectors by STRIP:
            self.tile.look_ahead(v)
            for s in range(STRIP):
                strip.centre[s] = splat(0)
                strip.least[s] = strip.second[s] = splat(DBL_MAX)
            for k in range(0, n_centres - 1, 2):  # pairs share their loads
                compare_centres(self.tile.x + v, d, centres, k, 2, with_second, &strip)
            if n_centres % 2:
                compare_centres(self.tile.x + v, d, centres, n_centres - 1, 1, with_second, &strip)
            for s in range(STRIP):
                self.nearest[v + s], self.least[v + s] = strip.centre[s], strip.least[s]
                self.second[v + s] = strip.second[s]

    cdef inline void set_limits(
        self, const int32_t* found, const Py_ssize_t* chosen
    ) noexcept nogil:
        cdef double gaps[TILE]
        cdef double rounding = distance_rounding(self.tile.n_columns)
        cdef const double* least = <const double*> self.least
        cdef const double* second = <const double*> self.second
        cdef const double* drifts = &self.drifts[0]
        cdef double* limits = &self.limits[0]
        cdef Py_ssize_t i, row, n = self.tile.n_rows, start = self.tile.start
        for i in range(n):
            gaps[i] = sqrt(second[i]) * (1 - rounding) - sqrt(least[i]) * (1 + rounding)
        for i in range(n):
            row = start + i if chosen == NULL else chosen[i]
            limits[row] = gaps[i] + drifts[found[i]] * (1 - rounding)


cdef struct Nearest:  # for one strip
    vec centre[STRIP]
    vec least[STRIP]
    vec second[STRIP]


cdef inline void compare_centres(
    const vec* x, Py_ssize_t d, const double* centres, Py_ssize_t first, int n, bint with_second,
    Nearest* strip,
) noexcept nogil:
    cdef vec squares[8]  # two strips
    cdef vec square
    cdef Py_ssize_t k, s
    strip_distances(x, d, centres + first * d, NULL, n, squares)
    for k in range(n):
        for s in range(STRIP):
            square = squares[k * STRIP + s]
            strip.centre[s] = if_greater(strip.least[s], square, splat(first + k), strip.centre[s])
            if with_second:
                strip.second[s] = vmin(vmax(square, strip.least[s]), strip.second[s])
            strip.least[s] = vmin(square, strip.least[s])


cdef inline void move_row(
    Tile tile, Py_ssize_t i, const double* origin, double sign, double* change
) noexcept nogil:
    cdef Py_ssize_t j, d = tile.n_columns
    cdef double weight = (<double*> tile.weights)[i]
    for j in range(d):
        change[j] += sign * weight * ((<double*> tile.x)[j * STRIDE + i] - origin[j])
    change[d] += sign * weight
    change[d + 1] += sign * (weight > 0)


def move_centres(
    const double[:, ::1] sums, const double[::1] origin, double[:, ::1] centres, double[::1] drifts
):
    """Move each centre that has rows to their mean; return the total squared movement.

    A cluster's drift grows by its own centre's movement, and by the greatest of the others'.
    """
    cdef Py_ssize_t k, j, fastest = 0, d = centres.shape[1]
    cdef double mean, squared, movement = 0, most = 0, next_most = 0
    cdef Memory memory = Memory()
    cdef double* moved = memory.doubles(centres.shape[0])
    for k in range(centres.shape[0]):
        if sums[k, d + 1] == 0 or not sums[k, d] > 0:  # no rows, or no weight
            continue
        squared = 0
        for j in range(d):
            mean = origin[j] + sums[k, j] / sums[k, d]
            squared += (mean - centres[k, j]) * (mean - centres[k, j])
            centres[k, j] = mean
        movement += squared
        moved[k] = sqrt(squared)
        next_most = max(min(moved[k], most), next_most)
        if moved[k] > most:
            fastest, most = k, moved[k]
    for k in range(centres.shape[0]):
        drifts[k] += moved[k] + (next_most if k == fastest else most)
        drifts[k] *= 1 + distance_rounding(d)
    return movement
