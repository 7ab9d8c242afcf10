# From sums to moments: each column's own, and a Gaussian family's.
#
# Uses: vector, tile, checks, arrays, emission, moments, gaussian (the layout of its sums).

cdef extern from *:
    """
    #define NO_DATA 1e-280 /* a weight so small that products with it underflow */
    #define MOST_CANCELLATION 1e3 /* three digits of a variance may go */
    #define NEGLIGIBLE_SHIFT 1e-12 /* of the mean: it costs less than the data's rounding did */
    """
    const double NO_DATA, MOST_CANCELLATION, NEGLIGIBLE_SHIFT

cdef enum:
    FEW_CELLS = 10000  # fewer take less time than handing the GIL to another thread does


def column_moments(Rows rows, Py_ssize_t start, Py_ssize_t stop):
    """Return each column's weight, mean and scatter, shape (3, d), passing over NaN.

    Each tile is centred on its own mean and then merged, so no pivot is needed.
    """
    result = np.zeros((3, rows.n_columns))
    cdef double* out = cells_of(result, 3 * rows.n_columns)
    cdef Tile tile = Tile(rows, rows.n_columns)
    cdef vec* weights = tile.memory.vectors(PITCH)
    if (stop - start) * rows.n_columns < FEW_CELLS:
        merge_columns(tile, start, stop, weights, out)
    else:
        with nogil:
            merge_columns(tile, start, stop, weights, out)
    return result


cdef int merge_columns(
    Tile tile, Py_ssize_t start, Py_ssize_t stop, vec* weights, double* out
) except -1 nogil:
    cdef Py_ssize_t at, j, d = tile.n_columns
    for at from start <= at < stop by TILE:
        tile.load(at, stop)
        for j in range(d):
            merge_column(tile, tile.x + j * PITCH, weights, out + j, out + d + j, out + 2 * d + j)
    return 0


cdef void merge_column(
    Tile tile, vec* x, vec* weights, double* weight, double* mean, double* scatter
) noexcept nogil:
    cdef vec first = splat(0), second = splat(0)
    cdef Py_ssize_t v, i = 0, n = tile.n_vectors
    for v in range(n):
        weights[v] = if_greater(x[v], splat(-INFINITY), tile.weights[v], splat(0))
    cdef double total = lane_sum(column_sum(weights, n))
    if total == 0:
        return
    while (<double*> weights)[i] == 0:
        i += 1
    # Starting from a value of the column gives a constant one a scatter of exactly zero.
    cdef double centre = (<double*> x)[i]
    for v in range(n):
        x[v] = if_greater(weights[v], splat(0), x[v] - centre, splat(0))
        first += weights[v] * x[v]
    cdef double shift = lane_sum(first) / total
    for v in range(n):
        second += weights[v] * (x[v] - shift) * (x[v] - shift)
    cdef double step = (centre - mean[0]) + shift, share = total / (weight[0] + total)
    scatter[0] += lane_sum(second) + step * weight[0] * share * step
    mean[0] += step * share
    weight[0] += total


@cython.final
cdef class PlainMoments(Emission):
    """The sums of a Gaussian family about `pivots`, without its densities."""

    cdef Moments moments

    def __init__(self, const double[:, ::1] pivots, bint cross):
        self.prepare(pivots.shape[0], pivots.shape[1] * (pivots.shape[1] if cross else 2))
        self.moments = Moments(pivots, cross)

    cdef int accumulate(self, Tile tile) except -1 nogil:
        self.moments.read(tile)
        self.moments.add_all(tile, self.scores)
        return 0

    def sums(self):
        """Return what `Gaussian.sums` does."""
        cdef Py_ssize_t k, d = self.moments.d
        cdef Py_ssize_t width = N_EXTRAS + 1 + d + d * (d if self.moments.cross else 1)
        result = np.zeros((self.n_states, width))
        cdef double* out = cells_of(result, self.n_states * width)
        with nogil:
            for k in range(self.n_states):
                self.moments.export(k, out + k * width + N_EXTRAS)
                out[k * width + COUNT] = out[k * width + N_EXTRAS]
        return result


@cython.final
cdef class CentredSums:
    """A Gaussian family's sums by name, with a row for each component."""

    cdef readonly object counts  # (K,) responsibilities
    cdef readonly object weights  # (K,) the same, times the Student weights u
    cdef readonly object means  # (K, d)
    cdef readonly object scatter  # about the means: (K, d, d), or its diagonal
    cdef readonly object tails  # (K,) log u - u
    cdef readonly object gap_entropy  # (K,) of the missing cells
    cdef readonly object pooled  # (d, d) products of all rows about the centre, or None
    cdef readonly bint lost_precision  # whether the pass should be repeated about `means`


def centre_sums(const double[:, ::1] sums, const double[:, ::1] pivots, bint cross, added_scatter):
    """Turn what `Gaussian.sums` returns, or several of those added up, into `CentredSums`.

    Sums about a pivot s deviations from the mean lose 2 log10(s) digits. `added_scatter` is what
    the M-step will add to each column, so that less does not matter.
    """
    cdef Py_ssize_t k, n = pivots.shape[0], d = pivots.shape[1]
    cdef Memory memory = Memory()
    cdef const double* added = repeated(memory, added_scatter, n * d)
    cdef CentredSums result = CentredSums()
    result.counts, result.tails = column_of(sums, n, COUNT), column_of(sums, n, TAIL)
    result.gap_entropy = column_of(sums, n, GAP_ENTROPY)
    result.weights = column_of(sums, n, N_EXTRAS)
    if sums.shape[0] > n:
        result.pooled = asarray(sums)[n:].ravel()[1 + d:1 + d + d * d].reshape(d, d)
    result.means = np.empty((n, d))
    result.scatter = np.empty((n, d, d)) if cross else np.empty((n, d))
    cdef double* means = Values(result.means).first
    cdef double* scatter = Values(result.scatter).first
    for k in range(n):
        result.lost_precision |= not centre_component(
            &sums[k, N_EXTRAS], &pivots[k, 0], d, cross, added + k * d,
            means + k * d, scatter + k * d * (d if cross else 1),
        )
    return result


cdef object column_of(const double[:, ::1] table, Py_ssize_t n_rows, Py_ssize_t column):
    cdef Py_ssize_t i
    result = empty(n_rows)
    cdef double* out = cells_of(result, n_rows)
    for i in range(n_rows):
        out[i] = table[i, column]
    return result


cdef bint centre_component(
    const double* sums, const double* pivot, Py_ssize_t d, bint cross, const double* added,
    double* mean, double* scatter,
) noexcept nogil:
    """Centre what `Moments.export` wrote, and return whether enough digits are left."""
    cdef const double* first = sums + 1
    cdef const double* second = first + d
    cdef double shift, squares, weight = max(sums[0], NO_DATA)
    cdef bint is_precise = True
    cdef Py_ssize_t i, j
    for i in range(d):
        shift = first[i] / weight
        mean[i] = pivot[i] + shift
        squares = second[i * (d + 1) if cross else i] - first[i] * shift
        if cross:
            for j in range(i + 1):
                scatter[i * d + j] = second[i * d + j] - first[j] * shift
        else:
            scatter[i] = squares
        if fabs(shift) > NEGLIGIBLE_SHIFT * fabs(mean[i]) and weight > NO_DATA:
            is_precise &= not first[i] * shift > MOST_CANCELLATION * (squares + added[i])
    if cross:
        mirror_lower(scatter, d)
    return is_precise


cdef inline void add_outer(
    double* scatter, double weight, const double* x, Py_ssize_t d, bint cross
) noexcept nogil:
    """Add the scatter of a weight at the distance `x`: a matrix if `cross`, or else a diagonal."""
    cdef Py_ssize_t i, j
    if weight == 0:
        return
    for i in range(d):
        if cross:
            for j in range(d):
                scatter[i * d + j] += weight * (x[i] * x[j])
        else:
            scatter[i] += weight * (x[i] * x[i])


def add_spread(scatter, weights, vectors):
    """Add to each component's scatter, in place, that of a weight at the distance of a vector.

    If there is one matrix for all components, it gets them all.
    """
    cdef Values out = Values(scatter), weight = Values(weights), vector = Values(vectors)
    cdef Py_ssize_t k, d = vector.size // weight.size
    cdef bint cross = out.view.ndim != vector.view.ndim
    for k in range(weight.size):
        add_outer(
            out.first + k * d * (d if cross else 1) % out.size, weight.first[k],
            vector.first + k * d, d, cross,
        )
