# From sums to moments: each column's own, and a Gaussian family's.

def column_moments(Rows rows, Py_ssize_t start, Py_ssize_t stop):
    """Return each column's weight, mean and scatter, shape (3, d), passing over NaN.

    Each tile is centred on its own mean and then merged, so no pivot is needed.
    """
    result = np.zeros((3, rows.n_columns))
    cdef double[:, ::1] out = result
    cdef Tile tile = Tile(rows, rows.n_columns)
    cdef vec* weights = tile.memory.vectors(PITCH)
    cdef Py_ssize_t at, j
    with nogil:
        for at from start <= at < stop by TILE:
            tile.load(at, stop)
            for j in range(rows.n_columns):
                merge_column(tile, tile.x + j * PITCH, weights, &out[0, j], &out[1, j], &out[2, j])
    return result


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


def centre_sums(const double[:, ::1] sums, const double[:, ::1] pivots, bint cross, cushion):
    """Turn a Gaussian family's sums into means and scatter, and say if rounding spoilt them.

    Sums about a pivot s deviations from the mean lose 2 log10(s) digits. `cushion` is scatter
    that the M-step will add to each column, so that less does not matter.
    """
    cdef Py_ssize_t k, i, j, n = pivots.shape[0], d = pivots.shape[1]
    means, scatter = np.empty((n, d)), np.empty((n, d, d)) if cross else np.empty((n, d))
    cdef Values cushions = Values(cushion)
    cdef double* mean = Values(means).first
    cdef double* out = Values(scatter).first
    cdef const double* first
    cdef const double* second
    cdef double weight, shift, squares
    cdef bint spoilt = False
    for k in range(n):
        weight, first = max(sums[k, N_EXTRAS], 1e-280), &sums[k, N_EXTRAS + 1]
        second = first + d
        for i in range(d):
            shift = first[i] / weight
            mean[k * d + i] = pivots[k, i] + shift
            squares = second[i * (d + 1) if cross else i] - first[i] * shift
            if cross:
                for j in range(i + 1):
                    out[(k * d + i) * d + j] = second[i * d + j] - first[j] * shift
                    out[(k * d + j) * d + i] = out[(k * d + i) * d + j]
            else:
                out[k * d + i] = squares
            # A smaller shift than this costs less than the rounding of the data did.
            if fabs(shift) > 1e-12 * fabs(mean[k * d + i]) and weight > 1e-280:
                squares += cushions.first[(k * d + i) % cushions.size]
                spoilt |= first[i] * shift > 1e3 * squares
    return means, scatter, spoilt


def add_spread(scatter, weights, vectors):
    """Add to each component's scatter, in place, that of a weight at the distance of a vector.

    If there is one matrix for all components, it gets them all.
    """
    cdef Values out = Values(scatter), weight = Values(weights), vector = Values(vectors)
    cdef Py_ssize_t k, i, j, d = vector.size // weight.size
    cdef const double* x
    cdef double* row
    for k in range(weight.size):
        x = vector.first + k * d
        for i in range(d if weight.first[k] else 0):
            if out.view.ndim == vector.view.ndim:
                out.first[k * d + i] += weight.first[k] * (x[i] * x[i])
                continue
            row = out.first + (k * d + i) * d % out.size
            for j in range(d):
                row[j] += weight.first[k] * (x[i] * x[j])
