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
    at get new `limits`, if there are any.
    """

    cdef Tile tile
    cdef Py_ssize_t start, stop, n_centres
    cdef const double* centres
    cdef const double* origin
    cdef const double* drifts
    cdef int32_t* clusters
    cdef double* limits  # or NULL
    cdef double* changes
    cdef double inertia
    cdef vec* nearest
    cdef vec* least  # squared distances to the nearest centre
    cdef vec* second  # and to the next

    def __cinit__(self, Rows rows, Py_ssize_t n_centres, Py_ssize_t start, Py_ssize_t stop):
        self.n_centres, self.start, self.stop = n_centres, start, stop
        self.tile = Tile(rows, n_centres * rows.n_columns)
        self.changes = self.tile.memory.doubles(n_centres * (rows.n_columns + 2))
        self.nearest = self.tile.memory.vectors(3 * PITCH)
        self.least, self.second = self.nearest + PITCH, self.nearest + 2 * PITCH

    cdef int all_rows(self, double* distances) except -1 nogil:
        """Look at every row, and find the inertia. Squared distances go to `distances`, or NULL."""
        cdef vec inertia = splat(0)
        cdef Py_ssize_t at
        for at from self.start <= at < self.stop by TILE:
            self.tile.load(at, self.stop)
            self.settle(NULL)
            inertia += column_product(self.least, self.tile.weights, self.tile.n_vectors)
            if distances != NULL:
                memcpy(distances + at, self.least, self.tile.n_rows * sizeof(double))
        self.inertia = lane_sum(inertia)
        return 0

    cdef int doubtful_rows(self) except -1 nogil:
        """Look at the rows whose cluster has drifted to their limit."""
        cdef Py_ssize_t doubtful[2 * TILE]
        cdef Py_ssize_t at, row, before, n = 0, stop = self.stop
        # Loading a chosen row costs about as much as its distances to 3 * LANES centres.
        cdef Py_ssize_t n_centres = self.n_centres
        cdef Py_ssize_t most_chosen = TILE * (n_centres + LANES) // (n_centres + 4 * LANES)
        cdef const double* drifts = self.drifts
        cdef const double* limits = self.limits
        cdef const int32_t* clusters = self.clusters
        for at from self.start <= at < stop by TILE:
            before = n
            for row in range(at, min(at + TILE, stop)):
                doubtful[n] = row
                n += not drifts[clusters[row]] < limits[row]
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
        return 0

    cdef void settle(self, const Py_ssize_t* chosen) noexcept nogil:
        """Move the tile's rows, which are the `chosen` ones unless that is NULL."""
        cdef int32_t found[TILE]
        cdef int32_t* clusters = self.clusters
        cdef Py_ssize_t i, first, label, n = self.tile.n_rows, start = self.tile.start
        if self.limits != NULL:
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
                if 0 <= label < self.n_centres:
                    found[i] = <int32_t> label
        if self.limits != NULL:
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
        cdef Py_ssize_t width = self.tile.n_columns + 2
        if found != cluster[0]:
            if cluster[0] >= 0:
                move_row(self.tile, i, self.origin, -1, self.changes + cluster[0] * width)
            move_row(self.tile, i, self.origin, 1, self.changes + found * width)
            cluster[0] = found

    cdef inline void find_nearest(self, Py_ssize_t d, bint with_second) noexcept nogil:
        cdef Nearest strip
        cdef const double* centres = self.centres
        cdef Py_ssize_t v, k, s, n_centres = self.n_centres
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
        cdef const double* drifts = self.drifts
        cdef double* limits = self.limits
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


cdef enum Visit:
    ALL_ROWS
    DOUBTFUL_ROWS


@cython.final
cdef class Lloyd:
    """Lloyd's algorithm on `centres`, which it moves in place. `origin` is near the rows' mean.

    Each of the `spans` of rows is a task, and ``share(function, tasks)`` runs several in threads.
    `clusters` has each row's cluster, and `sums` what `Reassignment.changes` adds up to.
    """

    cdef Memory memory
    cdef Py_ssize_t n_centres, d, n_rows, n_tasks
    cdef readonly object centres, clusters, sums
    cdef readonly double inertia
    cdef object share, origin
    cdef list tasks  # keeps alive the same, which are read without the GIL
    cdef void** each
    cdef double* _centres
    cdef double* _origin
    cdef double* _sums
    cdef double* drifts
    cdef double* moved
    cdef double* distances  # or NULL
    cdef Visit visit

    def __cinit__(self, Rows rows not None, centres, origin, list spans, share):
        cdef Py_ssize_t i, n = len(centres), d = rows.n_columns
        cdef Reassignment task
        self.memory, self.n_centres, self.d, self.n_rows = Memory(), n, d, rows.n_rows
        self.centres, self.origin, self.share = centres, copy_of(origin), share
        self.clusters, self.sums = np.empty(rows.n_rows, np.int32), np.zeros((n, d + 2))
        cdef int32_t[::1] clusters = self.clusters
        clusters[:] = -1
        self._centres, self._origin = cells_of(centres, n * d), cells_of(self.origin, d)
        self._sums, self.drifts = cells_of(self.sums, n * (d + 2)), self.memory.doubles(2 * n)
        self.moved = self.drifts + n
        self.tasks = [Reassignment(rows, n, start, stop) for start, stop in spans]
        self.n_tasks = len(spans)
        self.each = <void**> self.memory.bytes(self.n_tasks, sizeof(void*), False)
        for i, task in enumerate(self.tasks):
            task.centres, task.origin = self._centres, self._origin
            task.drifts, task.clusters, self.each[i] = self.drifts, &clusters[0], <void*> task

    def squared_distances(self):
        """Move every row to its nearest centre, and return how far it lies from that."""
        result = empty(self.n_rows)
        self.distances = cells_of(result, self.n_rows)
        try:
            with nogil:
                self.reassign(ALL_ROWS)
        finally:
            self.distances = NULL
        return result

    def refine(self, Py_ssize_t max_iter, double tolerance, bint bounded, refilled):
        """Iterate until the centres' total squared movement is within `tolerance`.

        If a cluster is empty, the centres move by the sums that ``refilled(self)`` returns.
        """
        cdef Py_ssize_t iteration, n = self.n_centres
        cdef double* limits = NULL
        cdef double movement = 0
        if bounded:
            limits = <double*> self.memory.bytes(self.n_rows, sizeof(double), False)
        with nogil:
            self.reassign(ALL_ROWS)
            for iteration in range(1, max_iter + 1):
                if self.has_empty_cluster():
                    with gil:
                        sums = refilled(self)
                        movement = self.move_centres(cells_of(sums, n * (self.d + 2)))
                else:
                    movement = self.move_centres(self._sums)
                if movement <= tolerance or iteration == max_iter:
                    break
                self.bound_by(limits)
                self.reassign(DOUBTFUL_ROWS if bounded and iteration > 1 else ALL_ROWS)
            self.bound_by(NULL)
            if movement or self.visit == DOUBTFUL_ROWS:
                self.reassign(ALL_ROWS)

    cdef void bound_by(self, double* limits) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_tasks):
            (<Reassignment> self.each[i]).limits = limits

    cdef bint has_empty_cluster(self) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.n_centres):
            if self._sums[k * (self.d + 2) + self.d + 1] == 0:
                return True
        return False

    cdef int reassign(self, Visit visit) except -1 nogil:
        cdef Py_ssize_t i, at
        cdef double* changes
        self.visit, self.inertia = visit, 0
        if self.n_tasks == 1:
            self.work_on(<Reassignment> self.each[0])
        else:
            with gil:
                self.share(self.run_task, self.tasks)
        for i in range(self.n_tasks):
            self.inertia += (<Reassignment> self.each[i]).inertia
            changes = (<Reassignment> self.each[i]).changes
            for at in range(self.n_centres * (self.d + 2)):
                self._sums[at] += changes[at]
                changes[at] = 0
        return 0

    def run_task(self, Reassignment task not None):
        with nogil:
            self.work_on(task)

    cdef int work_on(self, Reassignment task) except -1 nogil:
        return task.all_rows(self.distances) if self.visit == ALL_ROWS else task.doubtful_rows()

    cdef double move_centres(self, const double* sums) noexcept nogil:
        """Move each centre that has rows to their mean, and return the total squared movement.

        A cluster's drift grows by its own centre's movement, and by the greatest of the others'.
        """
        cdef Py_ssize_t k, j, fastest = 0, d = self.d
        cdef double mean, squared, movement = 0, most = 0, next_most = 0
        cdef const double* own
        for k in range(self.n_centres):
            own, squared = sums + k * (d + 2), 0
            if own[d + 1] != 0 and own[d] > 0:  # it has rows, and they have weight
                for j in range(d):
                    mean = self._origin[j] + own[j] / own[d]
                    squared += (mean - self._centres[k * d + j]) ** 2
                    self._centres[k * d + j] = mean
            movement += squared
            self.moved[k] = sqrt(squared)
            next_most = max(min(self.moved[k], most), next_most)
            if self.moved[k] > most:
                fastest, most = k, self.moved[k]
        for k in range(self.n_centres):
            self.drifts[k] += self.moved[k] + (next_most if k == fastest else most)
            self.drifts[k] *= 1 + distance_rounding(d)
        return movement
