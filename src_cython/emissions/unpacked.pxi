# Gaussian log-densities of a few rows, from parameters that are read where the user keeps them.
#
# Checking and packing a large model would cost far more than these products. So they read every
# parameter once, in float64 lanes, and any that is not allowed makes a result NaN or infinite.
#
# Uses: vector, memory, gaussian (Form).

cdef enum:
    FACTOR_ROWS = 4  # rows of a factor that are multiplied together


def unpacked_log_densities(
    const double[:, ::1] X, const floating[:, ::1] means, const floating[:, ::1] factors, str form
):
    """Return each row's log-density in each component, or None unless they are all finite.

    `factors` are upper Cholesky factors of the precisions, with a flattened row for each.
    """
    cdef Py_ssize_t i, k, d = X.shape[1]
    cdef Form kind = FORMS[form]
    cdef Memory memory = Memory()
    cdef vec* centred = memory.vectors(vectors_for(d))
    cdef vec* whitened = memory.vectors(vectors_for(d))
    cdef const floating* factor
    cdef double peak, distance
    cdef bint finite = True
    result = np.empty((X.shape[0], means.shape[0]))
    cdef double[:, ::1] out = result
    with nogil:
        for k in range(means.shape[0]):
            factor = &factors[0 if kind == TIED else k, 0]
            if kind == SPHERICAL:
                peak = d * log(factor[0])
            else:
                peak = log_product(factor, 1 if kind == DIAGONAL else d + 1, d, centred)
            for i in range(X.shape[0]):
                subtract(&X[i, 0], &means[k, 0], d, <double*> centred)
                distance = unpacked_distance(kind, centred, factor, d, whitened)
                out[i, k] = peak - 0.5 * (d * LOG_2PI + distance)
                finite &= isfinite(out[i, k]) != 0
    return result if finite else None


cdef inline vec load_values(const floating* x) noexcept nogil:
    if floating is double:
        return (<const vec*> x)[0]
    else:
        return load_floats(x)


cdef void subtract(const double* x, const floating* mean, Py_ssize_t d, double* out) noexcept nogil:
    """Write x - mean, and zeros to the end of the last vector."""
    cdef Py_ssize_t j
    for j in range(d):
        out[j] = x[j] - mean[j]
    for j in range(d, vectors_for(d) * LANES):
        out[j] = 0


cdef double log_product(
    const floating* values, Py_ssize_t stride, Py_ssize_t n, vec* scratch
) noexcept nogil:
    """The sum of the logarithms of `n` values, or NaN if any is not positive."""
    cdef vec total = splat(0), least = splat(1)
    cdef Py_ssize_t j, v
    scratch[vectors_for(n) - 1] = splat(1)
    for j in range(n):
        (<double*> scratch)[j] = values[j * stride]
    for v in range(vectors_for(n)):
        least = vmin(scratch[v], least)
        total += vlog(scratch[v])
    return NAN if greater_lanes(splat(DBL_MIN), least) else lane_sum(total)


cdef double unpacked_distance(
    Form form, const vec* centred, const floating* factor, Py_ssize_t d, vec* whitened
) noexcept nogil:
    cdef Py_ssize_t i, j, width = vectors_for(d)
    cdef bint is_upper = True
    memset(whitened, 0, width * sizeof(vec))
    if form == SPHERICAL:
        for j in range(d):
            (<double*> whitened)[j] = (<const double*> centred)[j] * factor[0]
    elif form == DIAGONAL:
        for j in range(d):
            (<double*> whitened)[j] = (<const double*> centred)[j] * factor[j]
    else:
        for i from 0 <= i <= d - FACTOR_ROWS by FACTOR_ROWS:
            is_upper &= add_factor_rows(<double*> centred, factor, d, i, FACTOR_ROWS, whitened)
        for i in range(d - d % FACTOR_ROWS, d):
            is_upper &= add_factor_rows(<double*> centred, factor, d, i, 1, whitened)
    return dot(whitened, whitened, width) if is_upper else NAN


cdef inline bint add_factor_rows(
    const double* centred, const floating* factor, Py_ssize_t d, Py_ssize_t first, int n,
    vec* whitened,
) noexcept nogil:
    """Add the terms of `n` rows of a factor. Return whether they are zero below the diagonal."""
    cdef const floating* rows = factor + first * d
    cdef double weights[FACTOR_ROWS]
    cdef vec below[FACTOR_ROWS]
    cdef vec value, total = splat(0)
    cdef Py_ssize_t v, j
    cdef bint is_upper = True
    cdef int r
    for r in range(n):
        weights[r], below[r] = centred[first + r], splat(0)
    for v in range(first // LANES):
        for r in range(n):
            value = load_values(rows + r * d + v * LANES)
            below[r] += value * value
    for v in range(first // LANES, d // LANES):
        value = whitened[v]
        for r in range(n):
            value += weights[r] * load_values(rows + r * d + v * LANES)
        whitened[v] = value
    for r in range(n):
        total += below[r]
        for j in range(first - first % LANES, first + r):
            is_upper &= rows[r * d + j] == 0
        for j in range(d - d % LANES, d):
            (<double*> whitened)[j] += weights[r] * rows[r * d + j]
    return is_upper and lane_sum(total) == 0
