# Gaussian densities of wide float32 rows in float32 lanes, for the E-step of a mixture.
#
# The mean is subtracted first, with all its digits, so errors scale with a row's distance from the
# mean and not from zero. Responsibilities and moments stay in float64. A tile that float32 cannot
# serve goes to the float64 kernel.
#
# Uses: single.h, vector, memory, tile, emission, distance, moments, gaussian.

cdef extern from "foundation/single.h" nogil:
    ctypedef float single_vec
    enum:
        SINGLE_LANES
    single_vec splat_single(float x)
    vec sum_halves(single_vec x)
    void store_floats(float* out, vec x)

cdef enum:
    SINGLE_PANEL = 6  # whitened coordinates computed together
    SINGLE_PANEL_ROWS = PANEL_VECTORS * SINGLE_LANES  # and for how many rows

# A whitened coordinate is a sum whose terms may cancel. Past this ratio between the squares of the
# terms and of the sums, float32 would keep under five digits.
cdef double MOST_SINGLE_CANCELLATION = 1e4


cdef class SingleGaussian(Emission):
    """What the two kernels below share: the float64 kernel `exact`, with its scores and sums."""

    cdef Gaussian exact
    cdef Py_ssize_t d
    cdef bint usable  # until a tile fails, since the next probably would too

    cdef int wrap(self, Gaussian exact) except -1:
        self.exact, self.d, self.usable = exact, exact.d, True
        self.memory, self.scores = Memory(), exact.scores
        self.n_states, self.work_per_row = exact.n_states, exact.work_per_row
        return 0

    cdef int begin_sums(self) except -1:
        return self.exact.begin_sums()

    cdef int log_density(self, Tile tile) except -1 nogil:
        return self.exact.log_density(tile)

    cdef int accumulate(self, Tile tile) except -1 nogil:
        return self.exact.accumulate(tile)

    def sums(self):
        return self.exact.sums()


cdef struct SingleColumns:  # a component's parameters for one vector of columns
    single_vec mean  # rounded to float32
    single_vec scale
    single_vec remainder  # what the rounding took off the mean, times the scale


@cython.final
cdef class SingleDiagonal(SingleGaussian):
    """The diagonal and spherical forms. Columns lie across the lanes, so nothing is transposed."""

    cdef Py_ssize_t width, pitch  # of `rows`, in vectors
    cdef single_vec* rows
    cdef SingleColumns* columns

    def __init__(self, Gaussian exact):
        cdef Py_ssize_t k, j, at
        cdef SingleColumns* columns
        cdef double mean, scale
        self.wrap(exact)
        self.width = (self.d + SINGLE_LANES - 1) // SINGLE_LANES
        self.pitch = self.width | 1  # which keeps a column's rows in different cache sets
        self.rows = <single_vec*> self.memory.bytes(TILE * self.pitch, sizeof(single_vec), False)
        self.columns = <SingleColumns*> self.memory.bytes(
            self.n_states * self.width, sizeof(SingleColumns), True
        )
        with nogil:
            for k in range(self.n_states):
                for j in range(self.d):
                    mean = exact.means[k, j]
                    scale = exact.factors[k, j if exact.form == DIAGONAL else 0]
                    columns = self.columns + k * self.width + j // SINGLE_LANES
                    at = j % SINGLE_LANES
                    (<float*> &columns.mean)[at] = <float> mean
                    (<float*> &columns.scale)[at] = <float> scale
                    (<float*> &columns.remainder)[at] = <float> ((mean - <float> mean) * scale)

    cdef int evaluate(self, Tile tile, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        cdef bint is_single = tile.rows.kind == "f" and tile.rows.view.itemsize == 4
        self.usable = self.usable and is_single and tile.rows.gather is None
        if self.usable:
            tile.revisit(start, stop)
            self.usable = self.measure(tile)
        if not self.usable:  # loading also names any cell that is not finite
            self.exact.evaluate(tile, start, stop)
        return 0

    cdef bint measure(self, Tile tile) noexcept nogil:
        """Read the rows and fill `scores`. Return whether all distances are finite."""
        cdef Py_ssize_t v, i, k, n_pairs = (self.n_states + 1) // 2
        cdef vec total = splat(0)
        for v in range(tile.n_vectors):
            for i in range(v * LANES, (v + 1) * LANES):
                self.copy_row(tile, i)
            for k in range(n_pairs):
                self.look_ahead(tile, v + 1, k, n_pairs)
                if 2 * k + 1 < self.n_states:
                    total += self.measure_rows(v, 2 * k, 2)
                else:
                    total += self.measure_rows(v, 2 * k, 1)
        return isfinite(lane_sum(total))

    cdef inline void copy_row(self, Tile tile, Py_ssize_t i) noexcept nogil:
        """Copy row `i` of the tile, which is padded with copies of its last."""
        cdef const Py_ssize_t* strides = tile.rows.view.strides
        cdef Py_ssize_t j, row = tile.start + min(i, tile.n_rows - 1)
        cdef const char* source = <const char*> tile.rows.view.buf + row * strides[0]
        cdef single_vec* target = self.rows + i * self.pitch
        target[self.width - 1] = splat_single(0)
        if strides[1] == sizeof(float):
            memcpy(target, source, self.d * sizeof(float))
        else:
            for j in range(self.d):
                (<float*> target)[j] = (<const float*> (source + j * strides[1]))[0]

    cdef inline void look_ahead(
        self, Tile tile, Py_ssize_t v, Py_ssize_t part, Py_ssize_t n_parts
    ) noexcept nogil:
        """Start fetching a share of the rows of vector `v`. All at once would stall."""
        cdef const Py_ssize_t* strides = tile.rows.view.strides
        cdef Py_ssize_t at, row = tile.start + v * LANES
        cdef Py_ssize_t n_lines = LANES * self.d * sizeof(float) // CACHE_LINE
        if strides[0] == self.d * <Py_ssize_t> sizeof(float) and row + LANES <= tile.rows.n_rows:
            for at in range(part * n_lines // n_parts, (part + 1) * n_lines // n_parts):
                prefetch(<const char*> tile.rows.view.buf + row * strides[0] + at * CACHE_LINE)

    cdef inline vec measure_rows(self, Py_ssize_t v, Py_ssize_t first, int n) noexcept nogil:
        """Score one vector of rows in `n` components, and return the sum of the distances."""
        cdef const single_vec* rows = self.rows + v * LANES * self.pitch
        cdef const double* peaks = self.exact.intercepts
        cdef const SingleColumns* own
        cdef single_vec squares[2][8]
        cdef single_vec y
        cdef vec parts[8]
        cdef vec distances, total = splat(0)
        cdef Py_ssize_t j
        cdef int i, k
        for k in range(n):
            for i in range(LANES):
                squares[k][i] = splat_single(0)
        for j in range(self.width):
            for i in range(LANES):
                for k in range(n):
                    own = self.columns + (first + k) * self.width + j
                    y = (rows[i * self.pitch + j] - own.mean) * own.scale - own.remainder
                    squares[k][i] += y * y
        for k in range(n):
            for i in range(LANES):
                parts[i] = sum_halves(squares[k][i])
            distances = fold_lanes(parts, False)
            self.scores[(first + k) * PITCH + v] = peaks[first + k] - 0.5 * distances
            total += distances
        return total

    cdef int accumulate(self, Tile tile) except -1 nogil:
        if not self.usable:
            return self.exact.accumulate(tile)
        self.exact.moments.add_floats(
            tile, <const float*> self.rows, self.pitch * SINGLE_LANES, self.scores
        )
        return 0


@cython.final
cdef class SingleFull(SingleGaussian):
    """The full form, with rows across the lanes as in `full_distances`."""

    cdef Py_ssize_t first  # coordinate of the first panel, so that the last one ends at d
    cdef Py_ssize_t size  # of a component's panels
    cdef float* panels  # each holds SINGLE_PANEL rows of a factor, interleaved
    cdef double* precisions  # their diagonals
    cdef single_vec* centred

    def __init__(self, Gaussian exact):
        cdef Py_ssize_t k, first
        self.wrap(exact)
        self.first = -((SINGLE_PANEL - self.d % SINGLE_PANEL) % SINGLE_PANEL)
        for first from self.first <= first < self.d by SINGLE_PANEL:
            self.size += (first + SINGLE_PANEL) * SINGLE_PANEL
        self.panels = <float*> self.memory.bytes(self.n_states * self.size, sizeof(float), True)
        self.precisions = self.memory.doubles(self.n_states * self.d)
        self.centred = <single_vec*> self.memory.bytes(
            self.d * PANEL_VECTORS, sizeof(single_vec), True
        )
        with nogil:
            for k in range(self.n_states):
                self.pack(k)

    cdef void pack(self, Py_ssize_t k) noexcept nogil:
        cdef float* panel = self.panels + k * self.size
        cdef double* precisions = self.precisions + k * self.d
        cdef const double* row
        cdef Py_ssize_t first, c, i
        for first from self.first <= first < self.d by SINGLE_PANEL:
            for c in range(max(-first, 0), SINGLE_PANEL):
                row = &self.exact.factors[k, (first + c) * self.d]
                for i in range(first + c + 1):
                    panel[i * SINGLE_PANEL + c] = <float> row[i]
                for i in range(first + c + 1):
                    precisions[i] += row[i] * row[i]
            panel += (first + SINGLE_PANEL) * SINGLE_PANEL

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k, v
        for k in range(self.n_states):
            for v from 0 <= v < tile.n_vectors by SINGLE_PANEL_ROWS // LANES:
                self.usable = self.usable and self.measure_rows(tile, k, v)
        if not self.usable:
            self.exact.log_density(tile)
        return 0

    cdef bint measure_rows(self, Tile tile, Py_ssize_t k, Py_ssize_t v) noexcept nogil:
        """Score the rows from vector `v` on, and return whether float32 was enough for them."""
        cdef Py_ssize_t first, i, s, n = min(SINGLE_PANEL_ROWS // LANES, tile.n_vectors - v)
        cdef const float* panel = self.panels + k * self.size
        cdef single_vec squares[PANEL_VECTORS]
        cdef vec distances[2 * PANEL_VECTORS]
        cdef vec terms[2 * PANEL_VECTORS]  # the squares of all that the coordinates add up
        cdef vec centred, room
        for s in range(2 * PANEL_VECTORS):
            distances[s] = terms[s] = splat(0)
        for i in range(self.d):
            for s in range(n):
                centred = tile.x[i * PITCH + v + s] - self.exact.means[k, i]
                terms[s] += self.precisions[k * self.d + i] * centred * centred
                store_floats(<float*> (self.centred + i * PANEL_VECTORS) + s * LANES, centred)
        for first from self.first <= first < self.d by SINGLE_PANEL:
            square_panel(self.centred, panel, first + SINGLE_PANEL, squares)
            panel += (first + SINGLE_PANEL) * SINGLE_PANEL
            for s in range(n):
                distances[s] += load_floats(<const float*> squares + s * LANES)
        for s in range(n):
            room = MOST_SINGLE_CANCELLATION * (distances[s] + <double> self.d) - terms[s]
            if not isfinite(lane_sum(room)) or greater_lanes(splat(0), room):
                return False
            self.scores[k * PITCH + v + s] = self.exact.intercepts[k] - 0.5 * distances[s]
        return True


cdef inline void square_panel(
    const single_vec* centred, const float* panel, Py_ssize_t n_columns, single_vec* squares
) noexcept nogil:
    """Whiten the rows by one panel, and write the sum of the squares of those coordinates."""
    cdef single_vec y[SINGLE_PANEL][PANEL_VECTORS]
    cdef Py_ssize_t i
    cdef int c, s
    for c in range(SINGLE_PANEL):
        for s in range(PANEL_VECTORS):
            y[c][s] = splat_single(0)
    for i in range(n_columns):
        for c in range(SINGLE_PANEL):
            for s in range(PANEL_VECTORS):
                y[c][s] += panel[i * SINGLE_PANEL + c] * centred[i * PANEL_VECTORS + s]
    for s in range(PANEL_VECTORS):
        for c in range(SINGLE_PANEL):
            y[c][s] = y[c][s] * y[c][s] + y[c - 1][s] if c else y[c][s] * y[c][s]
        squares[s] = y[SINGLE_PANEL - 1][s]
