# Reading the caller's array, in its own type and layout, a transposed tile at a time.
#
# Uses: vector, memory.

cdef enum:
    TILE = 128  # rows in a tile
    STRIP = 4  # vectors that inner loops handle together, to hide latency
    # Vectors between a tile's columns. The spare one keeps them in different cache sets.
    PITCH = TILE // LANES + 1
    STRIDE = PITCH * LANES  # the same in doubles
    NARROW_ROWS = 4  # up to this many columns, loading a tile costs little
    FEW_CATEGORIES = 4 * LANES  # comparing with each of these is quicker than a binary search
    WORK_BETWEEN_POLLS = 200000000  # multiplications: some tens of milliseconds
    WORK_TO_LOAD_A_ROW = 100  # what a row costs at the least, in the same units

ctypedef fused number:
    double
    float
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef Py_ssize_t find_sequence(
    const int64_t* bounds, Py_ssize_t n_sequences, Py_ssize_t row
) noexcept nogil:
    """The sequence that holds `row`, given the first row of each."""
    cdef Py_ssize_t middle, low = 0, high = n_sequences
    while high - low > 1:
        middle = (low + high) // 2
        if bounds[middle] <= row:
            low = middle
        else:
            high = middle
    return low


@cython.final
cdef class Gather:
    """The cells of a table that make up another, which is never stored.

    Column j comes from column `sources[j]`, `lags[j]` rows earlier. Each sequence loses its first
    `n_skipped` rows, and `bounds` are those of what is left. If `categories[j]` is not None, a
    cell becomes its position among those sorted values, or -1.
    """

    cdef const int64_t[::1] sources, lags, bounds, firsts
    cdef const double[::1] categories  # those of column j begin at firsts[j]
    cdef Py_ssize_t n_skipped

    def __init__(self, *, sources, lags, categories, bounds, Py_ssize_t n_skipped):
        self.sources, self.lags = np.array(sources, np.int64), np.array(lags, np.int64)
        self.bounds, self.n_skipped = np.array(bounds, np.int64), n_skipped
        known = [() if values is None else values for values in categories]
        self.firsts = np.cumsum([0, *map(len, known)], dtype=np.int64)
        self.categories = np.concatenate(known, dtype=np.float64)

    cdef int check(self, Py_ssize_t n_rows, Py_ssize_t n_columns) except -1:
        """Raise unless every cell lies in a table of that shape."""
        sources, lags, bounds = map(np.asarray, (self.sources, self.lags, self.bounds))
        if not (
            len(sources) == len(lags) == len(self.firsts) - 1
            and 0 <= sources.min() <= sources.max() < n_columns
            and 0 <= lags.min() <= lags.max() <= self.n_skipped
            and bounds.min() == bounds[0] == 0
            and (np.diff(bounds) > 0).all()
            and bounds.max() + self.n_skipped * (len(bounds) - 1) == n_rows
        ):
            raise ValueError("The columns, lags or sequences do not fit the table.")
        return 0

    cdef void encode(self, Py_ssize_t j, double* x, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t i, at, half, left, size = self.firsts[j + 1] - self.firsts[j]
        if not size:
            return
        cdef const double* values = &self.categories[self.firsts[j]]
        cdef Py_ssize_t n_vectors = n // LANES if size <= FEW_CATEGORIES else 0
        cdef vec cells, codes
        for i in range(n_vectors):
            cells, codes = (<vec*> x)[i], splat(-1)
            for at in range(size):
                codes += (at + 1.0) * is_equal(cells, splat(values[at]))
            (<vec*> x)[i] = if_greater(is_equal(cells, cells), splat(0), codes, cells)
        for i in range(n_vectors * LANES, n):
            at, left = 0, size
            while left > 1:  # a binary search without a branch to mispredict
                half = left // 2
                at += half * (values[at + half] <= x[i])
                left -= half
            if not isnan(x[i]):
                x[i] = at if values[at] == x[i] else -1


@cython.final
cdef class Rows:
    """A table of numbers that is never copied, with optional weights and known states.

    `accept` is "finite", "missing" (NaN too) or "any" (checked by the caller).
    """

    cdef Py_buffer view
    cdef Py_ssize_t n_rows, n_columns
    cdef Py_UCS4 kind
    cdef bint checked, accept_missing, weighted, labelled
    cdef const double[::1] weights
    cdef const int64_t[::1] labels
    cdef Gather gather

    def __cinit__(self, X, weights=None, labels=None, str accept="finite", Gather gather=None):
        PyObject_GetBuffer(X, &self.view, PyBUF_STRIDES)
        self.n_rows, self.n_columns = self.view.shape[0], self.view.shape[1]
        self.gather = gather
        if gather is not None:
            gather.check(self.n_rows, self.n_columns)
            self.n_rows = gather.bounds[gather.bounds.shape[0] - 1]
            self.n_columns = gather.sources.shape[0]
        self.kind = X.dtype.kind
        self.checked = self.kind == "f" and accept != "any"
        self.accept_missing = accept == "missing"
        self.weighted, self.labelled = weights is not None, labels is not None
        self.weights, self.labels = weights, labels

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    def trust(self):
        """Stop checking cells: a whole pass has found them all finite."""
        self.checked = False


cdef inline void copy_columns(
    const number* first, const Py_ssize_t* strides, const Py_ssize_t* chosen, Py_ssize_t n,
    Py_ssize_t d, double* x,
) noexcept nogil:
    cdef Py_ssize_t i, j, r, step = strides[0]
    cdef const char* cell
    for j in range(d):
        cell = <const char*> first + j * strides[1]
        if chosen != NULL:
            for i in range(n):
                x[j * STRIDE + i] = (<const number*> (cell + chosen[i] * step))[0]
            continue
        for i in range(0, n - 7, 8):
            for r in range(8):
                x[j * STRIDE + i + r] = (<const number*> (cell + (i + r) * step))[0]
        for i in range(n - n % 8, n):
            x[j * STRIDE + i] = (<const number*> (cell + i * step))[0]


cdef inline void deal_rows(const floating* cells, int d, double* x) noexcept nogil:
    """Transpose a whole, contiguous tile. For a constant `d`, compilers vectorise this."""
    cdef Py_ssize_t i, j
    for i in range(TILE):
        for j in range(d):
            x[j * STRIDE + i] = cells[i * d + j]


cdef inline void deal_narrow_rows(const floating* cells, Py_ssize_t d, double* x) noexcept nogil:
    if d == 1:
        deal_rows(cells, 1, x)
    elif d == 2:
        deal_rows(cells, 2, x)
    elif d == 3:
        deal_rows(cells, 3, x)
    else:
        deal_rows(cells, 4, x)


cdef inline void copy_squares(
    const floating* cells, Py_ssize_t stride, Py_ssize_t n, Py_ssize_t d, double* x
) noexcept nogil:
    """Transpose whole vectors of rows that are each contiguous, and at least LANES long."""
    cdef Py_ssize_t i, v, j
    for i from 0 <= i < n by LANES:
        for v in range(vectors_for(d)):
            j = min(v * LANES, d - LANES)  # the last square overlaps the one before
            transpose_square(cells + i * stride + j, stride, x + j * STRIDE + i, STRIDE)


cdef void copy_transposed(
    Rows rows, Py_ssize_t start, const Py_ssize_t* chosen, Py_ssize_t n, Py_ssize_t column,
    Py_ssize_t d, double* x,
) noexcept nogil:
    """Copy `n` rows from `start`, or those `chosen` unless NULL, and `d` columns from `column`."""
    cdef const Py_ssize_t* strides = rows.view.strides
    cdef const char* first = <const char*> rows.view.buf + start * strides[0] + column * strides[1]
    cdef Py_ssize_t size = rows.view.itemsize
    cdef bint in_squares = chosen == NULL and strides[1] == size and n % LANES == 0 and d >= LANES
    cdef bint contiguous = chosen == NULL and strides[1] == size and strides[0] == d * size
    if rows.kind == "f" and contiguous and n == TILE and d <= NARROW_ROWS:
        if size == 8:
            deal_narrow_rows(<const double*> first, d, x)
        else:
            deal_narrow_rows(<const float*> first, d, x)
    elif rows.kind == "f" and in_squares:
        if size == 8:
            copy_squares(<const double*> first, strides[0] // size, n, d, x)
        else:
            copy_squares(<const float*> first, strides[0] // size, n, d, x)
    elif rows.kind == "f" and size == 8:
        copy_columns(<const double*> first, strides, chosen, n, d, x)
    elif rows.kind == "f":
        copy_columns(<const float*> first, strides, chosen, n, d, x)
    elif rows.kind == "i":
        if size == 8:
            copy_columns(<const int64_t*> first, strides, chosen, n, d, x)
        elif size == 4:
            copy_columns(<const int32_t*> first, strides, chosen, n, d, x)
        elif size == 2:
            copy_columns(<const int16_t*> first, strides, chosen, n, d, x)
        else:
            copy_columns(<const int8_t*> first, strides, chosen, n, d, x)
    elif size == 8:
        copy_columns(<const uint64_t*> first, strides, chosen, n, d, x)
    elif size == 4:
        copy_columns(<const uint32_t*> first, strides, chosen, n, d, x)
    elif size == 2:
        copy_columns(<const uint16_t*> first, strides, chosen, n, d, x)
    else:
        copy_columns(<const uint8_t*> first, strides, chosen, n, d, x)


cdef void copy_gathered(Rows rows, Py_ssize_t start, Py_ssize_t n, double* x) noexcept nogil:
    cdef Py_ssize_t j, row, size, done = 0, n_sequences = rows.gather.bounds.shape[0] - 1
    cdef Py_ssize_t sequence = find_sequence(&rows.gather.bounds[0], n_sequences, start)
    while done < n:
        size = min(n, rows.gather.bounds[sequence + 1] - start) - done
        row = start + done + (sequence + 1) * rows.gather.n_skipped
        for j in range(rows.n_columns):
            copy_transposed(
                rows, row - rows.gather.lags[j], NULL, size, rows.gather.sources[j], 1,
                x + j * STRIDE + done,
            )
        done, sequence = done + size, sequence + 1
    for j in range(rows.n_columns):
        rows.gather.encode(j, x + j * STRIDE, n)


@cython.final
cdef class Tile:
    """Up to TILE rows, with samples across lanes.

    Column j starts at x[j * PITCH]. It is padded to whole strips with copies of the last row,
    which have weight zero.
    """

    cdef Rows rows
    cdef Memory memory
    cdef Py_ssize_t start, n_rows, n_vectors, n_columns, work, work_per_tile
    cdef bint has_missing, uniform
    cdef vec* x
    cdef vec* weights

    def __cinit__(self, Rows rows, Py_ssize_t work_per_row):
        if rows is None:  # a tile that will `show` columns that lie elsewhere
            return
        self.rows, self.n_columns = rows, rows.n_columns
        self.work_per_tile = TILE * (work_per_row + WORK_TO_LOAD_A_ROW)
        self.memory = Memory()
        self.x = <vec*> self.memory.bytes(self.n_columns * PITCH, sizeof(vec), False)
        self.weights = self.memory.vectors(PITCH)

    cdef int load(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Read the rows from `start`, up to `stop` or a full tile."""
        self.revisit(start, stop)
        self.copy_rows(NULL)
        self.has_missing = False
        if self.rows.checked and not self.is_finite():
            self.check_cells()
        return 0

    cdef inline int revisit(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Do `load` for rows that `x` already holds."""
        self.start, self.n_rows = start, min(stop - start, TILE)
        self.n_vectors = (vectors_for(self.n_rows) + STRIP - 1) // STRIP * STRIP
        self.load_weights()
        return self.spend(self.work_per_tile)

    cdef int load_chosen(self, const Py_ssize_t* chosen, Py_ssize_t n) except -1 nogil:
        """Read up to TILE scattered rows, which an earlier pass has found complete."""
        cdef Py_ssize_t i
        self.revisit(0, n)
        self.copy_rows(chosen)
        if self.rows.weighted:
            for i in range(n):
                (<double*> self.weights)[i] = self.rows.weights[chosen[i]]
        return 0

    cdef inline void copy_rows(self, const Py_ssize_t* chosen) noexcept nogil:
        cdef Py_ssize_t i, j, n = self.n_rows
        cdef double* x = <double*> self.x
        if self.rows.gather is None:
            copy_transposed(self.rows, self.start, chosen, n, 0, self.n_columns, x)
        elif chosen == NULL:
            copy_gathered(self.rows, self.start, n, x)
        else:
            for i in range(n):
                copy_gathered(self.rows, chosen[i], 1, x + i)
        if n < TILE:
            for j in range(self.n_columns):
                for i in range(n, self.n_vectors * LANES):
                    x[j * STRIDE + i] = x[j * STRIDE + n - 1]

    cdef void show(self, Tile whole, vec* x, Py_ssize_t n_columns) noexcept nogil:
        """Stand for the rows of `whole`, with the columns at `x`. It cannot `load`."""
        self.start, self.n_rows, self.n_vectors = whole.start, whole.n_rows, whole.n_vectors
        self.x, self.n_columns, self.weights = x, n_columns, whole.weights
        self.has_missing = whole.has_missing and not self.is_finite()

    cdef inline void look_ahead(self, Py_ssize_t v) noexcept nogil:
        """Start fetching the strip at vector `v` of the tile after next.

        Only narrow rows need it. Their next tile comes too soon, and a whole one would stall.
        """
        cdef Py_ssize_t i, step = self.rows.view.strides[0], row = self.start + 2 * TILE + v * LANES
        if step <= CACHE_LINE and row + STRIP * LANES <= self.rows.n_rows:
            # By their last bytes, since NumPy's arrays seldom begin where a cache line does.
            for i from CACHE_LINE - 1 <= i < STRIP * LANES * step by CACHE_LINE:
                prefetch(<const char*> self.rows.view.buf + row * step + i)

    cdef int spend(self, Py_ssize_t work) except -1 nogil:
        """Count work done, and now and then let Ctrl-C in."""
        self.work += work
        if self.work > WORK_BETWEEN_POLLS:
            self.work = 0
            let_signals_in()
        return 0

    cdef void load_weights(self) noexcept nogil:
        cdef double* weights = <double*> self.weights
        cdef Py_ssize_t i
        if self.uniform and self.n_rows == TILE and not self.rows.weighted:
            return
        for i in range(self.n_rows):
            weights[i] = self.rows.weights[self.start + i] if self.rows.weighted else 1
        for i in range(self.n_rows, self.n_vectors * LANES):
            weights[i] = 0
        self.uniform = self.n_rows == TILE

    cdef bint is_finite(self) noexcept nogil:
        cdef vec zeros[STRIP]
        cdef Py_ssize_t j, v, s
        for s in range(STRIP):
            zeros[s] = splat(0)
        for j in range(self.n_columns):
            for v from 0 <= v < self.n_vectors by STRIP:
                for s in range(STRIP):
                    zeros[s] += 0.0 * self.x[j * PITCH + v + s]
        return lane_sum(zeros[0] + zeros[1] + zeros[2] + zeros[3]) == 0

    cdef int check_cells(self) except -1 nogil:
        cdef Py_ssize_t i, j
        cdef double value
        self.has_missing = True
        if self.rows.accept_missing and not self.has_infinity():
            return 0
        for i in range(self.n_rows):
            for j in range(self.n_columns):
                value = (<double*> self.x)[j * STRIDE + i]
                if isinf(value):
                    self.refuse(i, j, "infinity", "")
                if isnan(value) and not self.rows.accept_missing:
                    self.refuse(
                        i, j, "NaN",
                        " Remove it, or have a model treat it as missing with"
                        " missing='marginalize'.",
                    )
        return 0

    cdef bint has_infinity(self) noexcept nogil:
        cdef vec largest[STRIP]
        cdef Py_ssize_t j, v, s
        for s in range(STRIP):
            largest[s] = splat(0)
        for j in range(self.n_columns):
            for v from j * PITCH <= v < j * PITCH + self.n_vectors by STRIP:
                for s in range(STRIP):
                    largest[s] = vmax(vmax(self.x[v + s], -self.x[v + s]), largest[s])
        return greater_lanes(
            vmax(vmax(largest[0], largest[1]), vmax(largest[2], largest[3])), splat(DBL_MAX)
        ) != 0

    cdef int refuse(
        self, Py_ssize_t i, Py_ssize_t j, const char* what, const char* advice
    ) except -1 with gil:
        raise ValueError(
            f"Input X contains {what.decode()} at row {self.start + i}, column {j}."
            f"{advice.decode()}"
        )


cdef void transpose_to_rows(
    const vec* columns, Py_ssize_t n_rows, Py_ssize_t width, vec* rows, Py_ssize_t pitch
) noexcept nogil:
    """Turn width * LANES columns of a tile into rows, in whole groups of LANES rows."""
    cdef Py_ssize_t i, v
    for i in range(vectors_for(n_rows)):
        for v in range(width):
            transpose_square(
                <const double*> (columns + v * LANES * PITCH + i), STRIDE,
                <double*> (rows + i * LANES * pitch + v), pitch * LANES,
            )


cdef void transpose_to_columns(
    const vec* rows, Py_ssize_t pitch, Py_ssize_t width, vec* columns, Py_ssize_t n_vectors
) noexcept nogil:
    cdef Py_ssize_t i, v
    for i in range(n_vectors):
        for v in range(width):
            transpose_square(
                <const double*> (rows + i * LANES * pitch + v), pitch * LANES,
                <double*> (columns + v * LANES * PITCH + i), STRIDE,
            )


@cython.final
cdef class Output:
    """A C-contiguous float32 or float64 array that receives tiles."""

    cdef Py_buffer view

    def __cinit__(self, array):
        PyObject_GetBuffer(array, &self.view, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef void store(self, Tile tile, const vec* columns, Py_ssize_t n_columns) noexcept nogil:
        cdef const double* values = <const double*> columns
        cdef Py_ssize_t i, j, at = tile.start * n_columns
        cdef double* doubles = <double*> self.view.buf
        cdef float* floats = <float*> self.view.buf
        if self.view.itemsize == 8:
            for i in range(tile.n_rows):
                for j in range(n_columns):
                    doubles[at + i * n_columns + j] = values[j * STRIDE + i]
        else:
            for i in range(tile.n_rows):
                for j in range(n_columns):
                    floats[at + i * n_columns + j] = <float> values[j * STRIDE + i]


def copy_of_rows(Rows rows not None):
    """Return the rows as a float64 array."""
    table = np.empty((rows.n_rows, rows.n_columns))
    cdef Output output = Output(table)
    cdef Tile tile = Tile(rows, 0)
    cdef Py_ssize_t at
    with nogil:
        for at from 0 <= at < rows.n_rows by TILE:
            tile.load(at, rows.n_rows)
            output.store(tile, tile.x, rows.n_columns)
    return table
