# Weighted first and second moments of tiles, about a pivot for each component.
#
# Uses: vector, memory, tile, emission (column_sum).

cdef enum:
    NARROW = 8  # up to this many columns, samples stay across lanes
    BATCH = 64  # rows of one rank update, few enough that a panel of them stays in L1
    GROUP = 8  # components that sum the squares of a few columns while those are in L1
    # Components that share the loading and squaring of a row: as many as fit in registers, or few.
    MOST_SHARING = 2 + REGISTERS // 4
    LEAST_SHARING = 4


cdef inline void narrow_moments(
    const vec* x, const vec* weights, Py_ssize_t n_vectors, const double* pivot,
    int d, bint cross, vec* sums,
) noexcept nogil:
    """Add to `sums` the weight, then for each column its sum and its row of products."""
    cdef vec first[NARROW]
    cdef vec second[NARROW][NARROW]
    cdef vec centred[NARROW]
    cdef vec weighted, total = splat(0)
    cdef Py_ssize_t v
    cdef int i, j
    for i in range(d):
        first[i] = splat(0)
        for j in range(d):
            second[i][j] = splat(0)
    for v in range(n_vectors):
        total += weights[v]
        for i in range(d):
            centred[i] = x[i * PITCH + v] - pivot[i]
            weighted = weights[v] * centred[i]
            first[i] += weighted
            for j in range(d):
                if j == i or (cross and j < i):
                    second[i][j] += weighted * centred[j]
    sums[0] += total
    for i in range(d):
        sums[1 + i * (d + 1)] += first[i]
        for j in range(d):
            if j == i or (cross and j < i):
                sums[2 + i * (d + 1) + j] += second[i][j]


cdef inline void column_moments_about(
    const vec* x, const vec* weights, Py_ssize_t n_vectors, double pivot, vec* sums
) noexcept nogil:
    """Do `narrow_moments` for one column, by strips, since its three sums would mostly wait."""
    cdef vec centred[STRIP]
    cdef vec weighted[STRIP]
    cdef vec first = splat(0), second = splat(0)
    cdef Py_ssize_t v, s
    for v from 0 <= v < n_vectors by STRIP:
        for s in range(STRIP):
            centred[s] = x[v + s] - pivot
            weighted[s] = weights[v + s] * centred[s]
        first += column_sum(weighted, STRIP)
        second += column_product(weighted, centred, STRIP)
    sums[0] += column_sum(weights, n_vectors)
    sums[1] += first
    sums[2] += second


cdef inline void narrow_moments_of_size(
    const vec* x, const vec* weights, Py_ssize_t n, const double* pivot,
    Py_ssize_t d, bint cross, vec* sums,
) noexcept nogil:
    # A constant size keeps the sums in registers.
    if d == 1:
        column_moments_about(x, weights, n, pivot[0], sums)
    elif d == 2:
        narrow_moments(x, weights, n, pivot, 2, cross, sums)
    elif d == 3:
        narrow_moments(x, weights, n, pivot, 3, cross, sums)
    elif d == 4:
        narrow_moments(x, weights, n, pivot, 4, cross, sums)
    elif d == 5:
        narrow_moments(x, weights, n, pivot, 5, cross, sums)
    elif d == 6:
        narrow_moments(x, weights, n, pivot, 6, cross, sums)
    elif d == 7:
        narrow_moments(x, weights, n, pivot, 7, cross, sums)
    else:
        narrow_moments(x, weights, n, pivot, 8, cross, sums)


cdef inline void centre_rows(
    const vec* rows, const Py_ssize_t* chosen, Py_ssize_t n, const double* weights,
    const vec* pivot, Py_ssize_t pitch, int width, vec* sums, vec* kept,
) noexcept nogil:
    """Sum `width` vectors of the chosen rows, and their squares.

    Unless it is NULL, `kept` gets the centred rows, and BATCH rows later the weighted ones.
    """
    cdef vec first[4]
    cdef vec second[4]
    cdef vec difference, term
    cdef Py_ssize_t t
    cdef int v
    for v in range(width):
        first[v] = second[v] = splat(0)
    for t in range(n):
        for v in range(width):
            difference = rows[chosen[t] * pitch + v] - pivot[v]
            term = weights[chosen[t]] * difference
            first[v] += term
            second[v] += term * difference
            if kept != NULL:
                kept[t * pitch + v], kept[(BATCH + t) * pitch + v] = difference, term
    for v in range(width):
        sums[v] += first[v]
        sums[pitch + v] += second[v]


cdef inline void shared_moments(
    const float* column, Py_ssize_t stride, Py_ssize_t n_rows, vec pivot, const double* weights,
    int n, vec* first, vec* second,
) noexcept nogil:
    """Sum one vector of columns and its squares for `n` components that have the same pivot."""
    cdef vec centred, square
    cdef Py_ssize_t t
    cdef int k
    for k in range(n):
        first[k] = second[k] = splat(0)
    for t in range(n_rows):
        centred = load_floats(column + t * stride) - pivot
        square = centred * centred
        for k in range(n):
            first[k] += weights[k * STRIDE + t] * centred
            second[k] += weights[k * STRIDE + t] * square


cdef bint mostly_matter(Tile tile, const vec* weights, Py_ssize_t n) noexcept nogil:
    """Whether most of `n` columns of responsibilities look too large to leave out."""
    cdef vec count = splat(0)
    cdef Py_ssize_t k, v
    for k in range(n):
        for v in range(tile.n_vectors):
            count += if_greater(
                weights[k * PITCH + v], DBL_EPSILON * tile.weights[v], splat(1), splat(0)
            )
    return 2 * lane_sum(count) > n * tile.n_rows


@cython.final
cdef class Moments:
    """Sums of w, w (x - pivot), and its squares or, if `cross`, its outer products.

    Wide tables have columns across lanes, which lets rows of negligible weight be left out. A
    component's sums are then the weight, a row of first moments, a row of squares, and a matrix.
    """

    cdef Memory memory
    cdef Py_ssize_t n_components, d, pitch, size
    cdef bint cross
    cdef bint one_pivot  # whether the table is wide, and all components have the same
    cdef vec* sums
    cdef vec* pivots
    cdef vec* rows  # the tile, a row at a time
    cdef vec* bounds  # its least and its greatest value in each column
    cdef vec* batch
    cdef Py_ssize_t chosen[GROUP][TILE + 1]

    def __cinit__(self, const double[:, ::1] pivots, bint cross):
        cdef Py_ssize_t k, d = pivots.shape[1], pitch = staggered(padded_pitch(d))
        self.n_components, self.d, self.pitch, self.cross = pivots.shape[0], d, pitch, cross
        self.memory = Memory()
        if d <= NARROW:
            self.size = 1 + d * (d + 1)
        else:
            self.size = 1 + pitch * (2 + cross * pitch * LANES)
            self.rows = <vec*> self.memory.bytes(TILE * pitch, sizeof(vec), False)
            for k in range(TILE):  # only the padding needs a value
                memset(<double*> (self.rows + k * pitch) + d, 0, (pitch * LANES - d) * 8)
            self.bounds = self.memory.vectors(2 * pitch)
            if cross:
                self.batch = <vec*> self.memory.bytes(2 * BATCH * pitch, sizeof(vec), False)
        self.sums = self.memory.vectors(self.n_components * self.size)
        self.pivots = self.memory.vectors(self.n_components * pitch)
        self.set_pivots(&pivots[0, 0])

    cdef void restart(self, const double* pivots) noexcept nogil:
        """Clear the sums, and take them about other pivots from now on."""
        memset(self.sums, 0, self.n_components * self.size * sizeof(vec))
        self.set_pivots(pivots)

    cdef void set_pivots(self, const double* pivots) noexcept nogil:
        cdef Py_ssize_t k, size = self.d * sizeof(double)
        self.one_pivot = self.d > NARROW
        for k in range(self.n_components):
            memcpy(self.pivots + k * self.pitch, pivots + k * self.d, size)
            self.one_pivot = self.one_pivot and memcmp(pivots + k * self.d, pivots, size) == 0

    cdef void read(self, Tile tile) noexcept nogil:
        """Take in the tile's values. Call it before `add`, and again if they change."""
        cdef Py_ssize_t i, j, whole = self.d // LANES, pitch = self.pitch
        if self.d <= NARROW:
            return
        transpose_to_rows(tile.x, tile.n_rows, whole, self.rows, pitch)
        for j in range(whole * LANES, self.d):
            for i in range(tile.n_rows):
                (<double*> (self.rows + i * pitch))[j] = (<double*> tile.x)[j * STRIDE + i]
        self.find_bounds(tile)

    cdef void find_bounds(self, Tile tile) noexcept nogil:
        cdef Py_ssize_t i, v, pitch = self.pitch
        cdef vec low, high
        for v in range(pitch):
            low = high = self.rows[v]
            for i in range(1, tile.n_rows):
                low = vmin(low, self.rows[i * pitch + v])
                high = vmax(high, self.rows[i * pitch + v])
            self.bounds[v], self.bounds[pitch + v] = low, high

    cdef void add(self, Tile tile, Py_ssize_t k, const vec* weights) noexcept nogil:
        cdef vec* sums = self.sums + k * self.size
        cdef const double* pivot = <const double*> (self.pivots + k * self.pitch)
        cdef Py_ssize_t t, n
        if self.d > NARROW:
            n = self.choose_rows(tile, k, weights, self.chosen[0])
            sums[0] += column_sum(weights, tile.n_vectors)
            if self.cross:
                for t from 0 <= t < n by BATCH:
                    self.add_rows(k, self.chosen[0] + t, min(n - t, BATCH), weights, True)
            elif n:
                self.add_rows(k, self.chosen[0], n, weights, False)
        elif self.cross:
            narrow_moments_of_size(tile.x, weights, tile.n_vectors, pivot, self.d, True, sums)
        else:
            narrow_moments_of_size(tile.x, weights, tile.n_vectors, pivot, self.d, False, sums)

    cdef void add_all(self, Tile tile, const vec* weights) noexcept nogil:
        """Do `add` for each component, whose weights are columns like the tile's."""
        cdef Py_ssize_t counts[GROUP]
        cdef Py_ssize_t first, k, n, v, width
        if self.cross or self.d <= NARROW:
            for k in range(self.n_components):
                self.add(tile, k, weights + k * PITCH)
            return
        for first from 0 <= first < self.n_components by GROUP:
            n = min(self.n_components - first, GROUP)
            for k in range(first, first + n):
                counts[k - first] = self.choose_rows(
                    tile, k, weights + k * PITCH, self.chosen[k - first]
                )
                self.sums[k * self.size] += column_sum(weights + k * PITCH, tile.n_vectors)
            v = 0
            while v < self.pitch:
                width = self.width_at(v)
                for k in range(first, first + n):
                    if counts[k - first]:
                        self.add_columns(
                            k, self.chosen[k - first], counts[k - first], weights + k * PITCH,
                            v, width, NULL,
                        )
                v += width

    cdef void add_floats(
        self, Tile tile, const float* rows, Py_ssize_t stride, const vec* weights
    ) noexcept nogil:
        """Do `read` and `add_all` for wide rows that are padded with zeros to whole vectors."""
        cdef Py_ssize_t i, v
        if self.one_pivot and mostly_matter(tile, weights, self.n_components):
            self.add_shared(tile, rows, stride, weights)
            return
        for i in range(tile.n_rows):
            for v in range(vectors_for(self.d)):
                self.rows[i * self.pitch + v] = load_floats(rows + i * stride + v * LANES)
        self.find_bounds(tile)
        self.add_all(tile, weights)

    cdef void add_shared(
        self, Tile tile, const float* rows, Py_ssize_t stride, const vec* weights
    ) noexcept nogil:
        """Sum every row about the one pivot, which takes half the arithmetic of one for each."""
        cdef Py_ssize_t v, k, n = self.n_components
        for k in range(n):
            self.sums[k * self.size] += column_sum(weights + k * PITCH, tile.n_vectors)
        for v in range(vectors_for(self.d)):
            for k from 0 <= k <= n - MOST_SHARING by MOST_SHARING:
                self.add_sharing(tile, rows, stride, weights, v, k, MOST_SHARING)
            for k from n - n % MOST_SHARING <= k < n by LEAST_SHARING:
                self.add_sharing(tile, rows, stride, weights, v, k, LEAST_SHARING)

    cdef inline void add_sharing(
        self, Tile tile, const float* rows, Py_ssize_t stride, const vec* weights,
        Py_ssize_t v, Py_ssize_t start, int n,
    ) noexcept nogil:
        """Sum a vector of columns for `n` components from `start`, or as many as are left."""
        cdef vec first[MOST_SHARING]
        cdef vec second[MOST_SHARING]
        # `weights` has at least four columns, and none is read beyond those.
        cdef Py_ssize_t k, at = max(min(start, self.n_components - n), 0)
        cdef int i
        shared_moments(
            rows + v * LANES, stride, tile.n_rows, self.pivots[v],
            <const double*> (weights + at * PITCH), n, first, second,
        )
        for i in range(n):
            k = at + i
            if start <= k < self.n_components:
                self.sums[k * self.size + 1 + v] += first[i]
                self.sums[k * self.size + 1 + self.pitch + v] += second[i]

    cdef inline Py_ssize_t choose_rows(
        self, Tile tile, Py_ssize_t k, const vec* weights, Py_ssize_t* chosen
    ) noexcept nogil:
        """List the rows that matter.

        All the others together would add under 2^-54 of the weight and of each sum of squares
        so far, which is less than the rounding of one addition.
        """
        cdef const vec* sums = self.sums + k * self.size
        cdef const vec* pivot = self.pivots + k * self.pitch
        cdef vec reach, leverage = splat(1 / lane_sum(sums[0]))
        cdef Py_ssize_t v, i, n = 0
        cdef unsigned matter
        for v in range(self.pitch):
            reach = vmax(pivot[v] - self.bounds[v], self.bounds[self.pitch + v] - pivot[v])
            leverage = vmax(reach * reach / sums[1 + self.pitch + v], leverage)
        cdef vec negligible = splat(DBL_EPSILON / 4 / TILE / lane_max(leverage))
        for v in range(tile.n_vectors):
            matter = greater_lanes(weights[v], negligible)
            if matter:
                for i in range(LANES):
                    chosen[n] = v * LANES + i
                    n += (matter >> i) & 1
        return n

    cdef inline void add_rows(
        self, Py_ssize_t k, const Py_ssize_t* chosen, Py_ssize_t n, const vec* weights, bint cross
    ) noexcept nogil:
        cdef Py_ssize_t width, v = 0, pitch = self.pitch
        cdef vec* products = self.sums + k * self.size + 1 + 2 * pitch
        while v < pitch:
            width = self.width_at(v)
            self.add_columns(k, chosen, n, weights, v, width, self.batch + v if cross else NULL)
            v += width
        if cross:
            add_outer_products(
                self.batch + BATCH * pitch, self.batch, n, pitch, self.d, True, products
            )

    cdef inline Py_ssize_t width_at(self, Py_ssize_t v) noexcept nogil:
        """How many vectors of columns to take from `v` on, so that sums need not wait."""
        return 4 if self.pitch - v >= 4 else min(self.pitch - v, 2)

    cdef inline void add_columns(
        self, Py_ssize_t k, const Py_ssize_t* chosen, Py_ssize_t n, const vec* weights,
        Py_ssize_t v, Py_ssize_t width, vec* kept,
    ) noexcept nogil:
        cdef vec* sums = self.sums + k * self.size + 1 + v
        cdef const vec* pivot = self.pivots + k * self.pitch + v
        cdef const double* w = <const double*> weights
        if width == 4:
            centre_rows(self.rows + v, chosen, n, w, pivot, self.pitch, 4, sums, kept)
        elif width == 2:
            centre_rows(self.rows + v, chosen, n, w, pivot, self.pitch, 2, sums, kept)
        else:
            centre_rows(self.rows + v, chosen, n, w, pivot, self.pitch, 1, sums, kept)

    cdef void export(self, Py_ssize_t k, double* out) noexcept nogil:
        """Add to `out` the weight, d first moments, and d squares or a lower d x d triangle."""
        cdef const vec* sums = self.sums + k * self.size
        cdef const double* wide = <const double*> (sums + 1)
        cdef Py_ssize_t i, j, d = self.d, stride = self.pitch * LANES
        cdef double* second = out + 1 + d
        cdef double product
        out[0] += lane_sum(sums[0])
        for i in range(d):
            out[1 + i] += wide[i] if d > NARROW else lane_sum(sums[1 + i * (d + 1)])
            if not self.cross:
                second[i] += wide[stride + i] if d > NARROW else lane_sum(sums[2 + i * (d + 2)])
                continue
            for j in range(i + 1):
                if d > NARROW:
                    product = wide[(2 + i) * stride + j]
                else:
                    product = lane_sum(sums[2 + i * (d + 1) + j])
                second[i * d + j] += product
