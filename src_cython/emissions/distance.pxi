# Squared Mahalanobis distances from a tile's rows to means.
#
# The mean is subtracted before anything is multiplied, so large offsets lose nothing. Each
# routine writes `offset + slope * distance`, which saves log-densities a pass.
#
# Uses: vector, tile.

cdef enum:
    PANEL = 4  # whitened coordinates computed together
    PANEL_VECTORS = REGISTERS // 8  # and for how many vectors of rows
    COLUMNS_BETWEEN_CHECKS = 12  # of whether a distance still matters


cdef inline void whiten_panel(
    const vec* x, const double* mean, const double* factor, Py_ssize_t d,
    Py_ssize_t first, int width, vec* squares, vec* whitened,
) noexcept nogil:
    """Compute coordinates first..first + width of factor @ (x - mean), with a lower `factor`.

    They go to `whitened`, or if that is NULL their squares are added to `squares`.
    """
    cdef vec y[PANEL][PANEL_VECTORS]
    cdef vec centred
    cdef const double* rows = factor + first * d
    cdef Py_ssize_t i, c, s
    for s in range(PANEL_VECTORS):
        centred = x[first * PITCH + s] - mean[first]
        for c in range(width):
            y[c][s] = rows[c * d + first] * centred
    for i in range(1, width):
        for s in range(PANEL_VECTORS):
            centred = x[(first + i) * PITCH + s] - mean[first + i]
            for c in range(width):
                if c >= i:
                    y[c][s] += rows[c * d + first + i] * centred
    for i in range(first):
        for s in range(PANEL_VECTORS):
            centred = x[i * PITCH + s] - mean[i]
            for c in range(width):
                y[c][s] += rows[c * d + i] * centred
    for c in range(width):
        for s in range(PANEL_VECTORS):
            if whitened == NULL:
                squares[s] += y[c][s] * y[c][s]
            else:
                whitened[(first + c) * PITCH + s] = y[c][s]


cdef inline void whiten_strip(
    const vec* x, const double* mean, const double* factor, Py_ssize_t d,
    vec* squares, vec* whitened,
) noexcept nogil:
    # The odd coordinates come first, where the triangle is smallest.
    cdef Py_ssize_t first
    if d % PANEL == 1:
        whiten_panel(x, mean, factor, d, 0, 1, squares, whitened)
    elif d % PANEL == 2:
        whiten_panel(x, mean, factor, d, 0, 2, squares, whitened)
    elif d % PANEL == 3:
        whiten_panel(x, mean, factor, d, 0, 3, squares, whitened)
    for first from d % PANEL <= first < d by PANEL:
        whiten_panel(x, mean, factor, d, first, PANEL, squares, whitened)


cdef void whiten(
    Tile tile, const double* mean, const double* factor, vec* whitened
) noexcept nogil:
    cdef vec unused[PANEL_VECTORS]
    cdef Py_ssize_t v
    for v from 0 <= v < tile.n_vectors by PANEL_VECTORS:
        whiten_strip(tile.x + v, mean, factor, tile.n_columns, unused, whitened + v)


cdef inline void full_distances_of_size(
    const vec* x, Py_ssize_t n_vectors, Py_ssize_t d, const double* mean, const double* factor,
    double offset, double slope, vec* out,
) noexcept nogil:
    cdef vec squares[PANEL_VECTORS]
    cdef Py_ssize_t v, s
    for v from 0 <= v < n_vectors by PANEL_VECTORS:
        for s in range(PANEL_VECTORS):
            squares[s] = splat(-0.0)
        whiten_strip(x + v, mean, factor, d, squares, NULL)
        for s in range(PANEL_VECTORS):
            out[v + s] = offset + slope * squares[s]


cdef void full_distances(
    const vec* x, Py_ssize_t n_vectors, Py_ssize_t d, const double* mean, const double* factor,
    double offset, double slope, vec* out,
) noexcept nogil:
    """Distances to one mean. `factor` is the transposed Cholesky factor of the precision."""
    if d == 2:  # a constant size lets the compiler unroll
        full_distances_of_size(x, n_vectors, 2, mean, factor, offset, slope, out)
    elif d == 3:
        full_distances_of_size(x, n_vectors, 3, mean, factor, offset, slope, out)
    else:
        full_distances_of_size(x, n_vectors, d, mean, factor, offset, slope, out)


cdef inline void strip_distances(
    const vec* x, Py_ssize_t d, const double* means, const double* scales, int n, vec* squares
) noexcept nogil:
    """One strip's distances to `n` means, with a scale for each column unless that is NULL."""
    cdef Py_ssize_t s
    for s in range(n * STRIP):
        squares[s] = splat(0)
    add_squares(x, d, 0, d, means, scales, n, squares)


cdef inline void capped_distances(
    const vec* x, Py_ssize_t d, const double* means, int n, const vec* caps, vec* squares
) noexcept nogil:
    """The lesser of each row's cap and its Euclidean `strip_distances`, which can end early."""
    cdef Py_ssize_t first, s
    cdef vec room
    for s in range(n * STRIP):
        squares[s] = splat(0)
    for first from 0 <= first < d by COLUMNS_BETWEEN_CHECKS:
        add_squares(x, d, first, min(first + COLUMNS_BETWEEN_CHECKS, d), means, NULL, n, squares)
        if first + COLUMNS_BETWEEN_CHECKS < d:
            room = splat(0)
            for s in range(n * STRIP):
                room = vmax(caps[s % STRIP] - squares[s], room)
            if not greater_lanes(room, splat(0)):
                break
    for s in range(n * STRIP):
        squares[s] = vmin(squares[s], caps[s % STRIP])


cdef inline void add_squares(
    const vec* x, Py_ssize_t d, Py_ssize_t first, Py_ssize_t stop, const double* means,
    const double* scales, int n, vec* squares,
) noexcept nogil:
    cdef vec y
    cdef Py_ssize_t j, k, s
    for j in range(first, stop):
        for k in range(n):
            for s in range(STRIP):
                y = x[j * PITCH + s] - means[k * d + j]
                if scales != NULL:
                    y = y * scales[k * d + j]
                squares[k * STRIP + s] += y * y


cdef inline void write_distances(
    const vec* x, Py_ssize_t d, Py_ssize_t first, int n, const double* means,
    const double* scales, const double* offsets, const double* slopes, vec* out,
) noexcept nogil:
    cdef vec squares[8]  # two strips
    cdef Py_ssize_t k, s
    if scales == NULL:
        strip_distances(x, d, means + first * d, NULL, n, squares)
    else:
        strip_distances(x, d, means + first * d, scales + first * d, n, squares)
    for k in range(n):
        for s in range(STRIP):
            out[(first + k) * PITCH + s] = (
                offsets[first + k] + slopes[first + k] * squares[k * STRIP + s]
            )


cdef void diagonal_distances(
    const vec* x, Py_ssize_t n_vectors, Py_ssize_t d, Py_ssize_t n_means, const double* means,
    const double* scales, const double* offsets, const double* slopes, vec* out,
) noexcept nogil:
    """Distances to several means, Euclidean if `scales` is NULL. Pairs share their loads."""
    cdef Py_ssize_t v, k
    for v from 0 <= v < n_vectors by STRIP:  # outermost, so that the strip stays in L1
        for k in range(0, n_means - 1, 2):
            write_distances(x + v, d, k, 2, means, scales, offsets, slopes, out + v)
        if n_means % 2:
            write_distances(x + v, d, n_means - 1, 1, means, scales, offsets, slopes, out + v)
