# Cholesky factors of many small matrices in one call, the same for any BLAS and thread count.
#
# Uses: vector, memory.

cdef bint factorise(
    const double* matrix, Py_ssize_t d, vec* lower, vec* upper, vec* row
) noexcept nogil:
    """Write matrix = lower @ upper with lower = upper.T, or return False if it is not positive.

    Both have rows of vectors_for(d) vectors, and `upper` must be zero below its diagonal.
    """
    cdef Py_ssize_t i, j, v, pitch = vectors_for(d), span = pitch * LANES
    cdef double* known = <double*> row
    cdef double pivot, value
    for i in range(d):
        v = i // LANES
        combine_rows(<double*> (lower + i * pitch), i, upper + v, pitch, row + v, pitch - v)
        pivot = matrix[i * d + i] - known[i]
        if not 0 < pivot < INFINITY:
            return False
        pivot = 1 / sqrt(pivot)
        for j in range(i, d):
            value = (matrix[i * d + j] - known[j]) * pivot
            (<double*> upper)[i * span + j] = (<double*> lower)[j * span + i] = value
    return True


cdef void invert_upper(const vec* upper, Py_ssize_t d, vec* inverse, vec* row) noexcept nogil:
    """Invert by back substitution. `inverse` must be zero below its diagonal."""
    cdef Py_ssize_t i, j, v, stop, pitch = vectors_for(d), span = pitch * LANES
    cdef const double* coefficients
    cdef double scale
    for i in range(d - 1, -1, -1):
        coefficients = <const double*> upper + i * span
        for v in range(i // LANES, pitch, 4):
            stop = min((v + 4) * LANES, d)  # later rows are zero in these columns
            combine_rows(
                coefficients + i + 1, stop - i - 1, inverse + (i + 1) * pitch + v, pitch,
                row + v, min(pitch - v, 4),
            )
        scale = 1 / coefficients[i]
        (<double*> inverse)[i * span + i] = scale
        for j in range(i + 1, d):
            (<double*> inverse)[i * span + j] = -scale * (<double*> row)[j]


def precision_factors(const double[:, :, ::1] covariances, double[:, :, ::1] out):
    """Write upper-triangular U with U @ U.T = inv(covariance), or NaN where there is none.

    Returns the largest trace of an inverse correlation matrix, which is huge near singularity.
    """
    cdef Py_ssize_t k, i, j, d = covariances.shape[1], pitch = vectors_for(d)
    cdef Memory memory = Memory()
    cdef vec* lower = memory.vectors(d * pitch)
    cdef vec* upper = memory.vectors(d * pitch)
    cdef vec* inverse = memory.vectors((d + 1) * pitch)
    cdef vec* row = memory.vectors(pitch)
    cdef bint positive
    cdef double trace, worst = 0
    with nogil:
        for k in range(covariances.shape[0]):
            positive = factorise(&covariances[k, 0, 0], d, lower, upper, row)
            if positive:
                invert_upper(upper, d, inverse, row)
            trace = 0 if positive else INFINITY
            for i in range(d):
                if positive:
                    memcpy(&out[k, i, 0], inverse + i * pitch, d * sizeof(double))
                    trace += covariances[k, i, i] * square_sum(inverse + i * pitch, pitch)
                for j in range(0 if positive else d):
                    out[k, i, j] = NAN
            worst = max(worst, trace)
    return worst


cdef inline double square_sum(const vec* row, Py_ssize_t width) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t v
    for v in range(width):
        total += row[v] * row[v]
    return lane_sum(total)


def is_upper_factor(const double[:, :, :] matrices):
    """Whether each matrix is upper triangular, with a positive diagonal."""
    cdef Py_ssize_t k, i, j
    for k in range(matrices.shape[0]):
        for i in range(matrices.shape[1]):
            if not matrices[k, i, i] > 0:
                return False
            for j in range(i):
                if matrices[k, i, j] != 0:
                    return False
    return True


def is_symmetric(const double[:, :, :] matrices):
    """Whether each matrix is symmetric, to 1e-5 of the scale that its diagonal gives."""
    cdef Py_ssize_t k, i, j
    cdef double gap
    for k in range(matrices.shape[0]):
        for i in range(matrices.shape[1]):
            for j in range(i):
                gap = matrices[k, i, j] - matrices[k, j, i]
                if gap and not (gap / matrices[k, i, i]) * (gap / matrices[k, j, j]) <= 1e-10:
                    return False
    return True
