# What each column of a table holds, so that it can be checked against a family's support.
#
# Uses: vector, tile.

cdef extern from *:
    """
    #define ALL_WHOLE 4503599627370496.0 /* 2^52: no larger double has a fraction */
    """
    const double ALL_WHOLE


def column_ranges(Rows rows, Py_ssize_t start, Py_ssize_t stop):
    """Return each column's least and greatest value, and whether it has NaN, and fractions."""
    result = np.zeros((4, rows.n_columns))
    result[0], result[1] = INFINITY, -INFINITY
    cdef double[:, ::1] out = result
    cdef Tile tile = Tile(rows, rows.n_columns)
    cdef Py_ssize_t at, j, v
    cdef vec x, size, rest, negated, high, gaps, fractions
    with nogil:
        for at from start <= at < stop by TILE:
            tile.load(at, stop)
            for j in range(rows.n_columns):
                negated, high = splat(-out[0, j]), splat(out[1, j])
                gaps = fractions = splat(0)
                for v in range(tile.n_vectors):  # of NaN and a number, vmax gives the number
                    x = tile.x[j * PITCH + v]
                    negated, high = vmax(-x, negated), vmax(x, high)
                    size = vmax(x, -x)
                    gaps += if_greater(size, splat(-1), splat(0), splat(1))
                    size = vmin(size, splat(ALL_WHOLE))
                    rest = size - ((size + ALL_WHOLE) - ALL_WHOLE)
                    fractions = vmax(vmax(rest, -rest), fractions)
                out[0, j], out[1, j] = -lane_max(negated), lane_max(high)
                out[2, j] += lane_sum(gaps)
                out[3, j] += lane_max(fractions)
    return result[0], result[1], result[2] > 0, result[3] > 0
