# Cholesky factors of many small matrices in one call, the same for any BLAS and thread count.
#
# Uses: vector, memory.

cdef double MOST_ASYMMETRY = 1e-5  # enough for a matrix that was computed in float32

cdef enum:
    # Rows whose terms from outside their block are summed together, as a product of matrices.
    FACTOR_BLOCK = 16


cdef bint factorise(
    const double* matrix, Py_ssize_t d, Py_ssize_t pitch, vec* lower, vec* upper, vec* row
) noexcept nogil:
    """Write matrix = lower @ upper with lower = upper.T, or return False if it is not positive.

    All have rows of `pitch` vectors, and `upper` must be zero below its diagonal.
    """
    cdef Py_ssize_t i, j, v, first, width = vectors_for(d), stride = pitch * LANES
    cdef double* known = <double*> row
    cdef double pivot, value
    for i in range(d):
        first = i - i % FACTOR_BLOCK if i < d - d % FACTOR_BLOCK else 0
        if first and i == first:
            memset(upper + i * pitch, 0, FACTOR_BLOCK * pitch * sizeof(vec))
            for v from i // LANES <= v < width by PRODUCT_WIDTH:
                add_product_panel(
                    <double*> upper + i, upper + v, i, pitch, FACTOR_BLOCK,
                    min(width - v, PRODUCT_WIDTH), False, upper + i * pitch + v,
                )
        v = i // LANES
        combine_rows(
            <double*> (lower + i * pitch) + first, i - first, upper + first * pitch + v, pitch,
            row + v, width - v,
        )
        if first:
            for v in range(first // LANES, width):
                row[v] += upper[i * pitch + v]
                upper[i * pitch + v] = splat(0)
        pivot = matrix[i * d + i] - known[i]
        if not 0 < pivot < INFINITY:
            return False
        pivot = 1 / sqrt(pivot)
        for j in range(i, d):
            value = (matrix[i * d + j] - known[j]) * pivot
            (<double*> upper)[i * stride + j] = (<double*> lower)[j * stride + i] = value
    return True


cdef void invert_upper(
    const vec* lower, const vec* upper, Py_ssize_t d, Py_ssize_t pitch, vec* inverse, vec* row
) noexcept nogil:
    """Invert `upper` by back substitution. `inverse` must be zero below its diagonal."""
    cdef Py_ssize_t i, j, v, end, stop, width = vectors_for(d), stride = pitch * LANES
    cdef const double* coefficients
    cdef double scale
    for i in range(d - 1, -1, -1):
        end = min(i - i % FACTOR_BLOCK + FACTOR_BLOCK, d)
        if end < d and i == end - 1:
            memset(inverse + (end - FACTOR_BLOCK) * pitch, 0, FACTOR_BLOCK * pitch * sizeof(vec))
            for v from end // LANES <= v < width by PRODUCT_WIDTH:
                stop = min((v + PRODUCT_WIDTH) * LANES, d)  # later rows are zero in these columns
                add_product_panel(
                    <const double*> (lower + end * pitch) + end - FACTOR_BLOCK,
                    inverse + end * pitch + v, stop - end, pitch, FACTOR_BLOCK,
                    min(width - v, PRODUCT_WIDTH), False,
                    inverse + (end - FACTOR_BLOCK) * pitch + v,
                )
        coefficients = <const double*> upper + i * stride
        v = i // LANES
        combine_rows(
            coefficients + i + 1, end - i - 1, inverse + (i + 1) * pitch + v, pitch, row + v,
            width - v,
        )
        if end < d:
            for v in range(end // LANES, width):
                row[v] += inverse[i * pitch + v]
        scale = 1 / coefficients[i]
        (<double*> inverse)[i * stride + i] = scale
        for j in range(i + 1, d):
            (<double*> inverse)[i * stride + j] = -scale * (<double*> row)[j]


@cython.final
cdef class Factoriser:
    """A workspace for the precision factors of d x d covariances."""

    cdef Memory memory
    cdef Py_ssize_t d, pitch
    cdef vec* lower
    cdef vec* upper
    cdef vec* inverse
    cdef vec* row

    def __cinit__(self, Py_ssize_t d):
        cdef Py_ssize_t pitch = staggered(vectors_for(d))
        self.memory, self.d, self.pitch = Memory(), d, pitch
        self.lower, self.upper = self.memory.vectors(d * pitch), self.memory.vectors(d * pitch)
        self.inverse, self.row = self.memory.vectors((d + 1) * pitch), self.memory.vectors(pitch)

    cdef double precision_factor(self, const double* covariance, double* out) noexcept nogil:
        """Do what `precision_factors` does, for one matrix."""
        cdef Py_ssize_t i, d = self.d, pitch = self.pitch
        cdef const vec* row
        cdef double trace = 0
        if not factorise(covariance, d, pitch, self.lower, self.upper, self.row):
            for i in range(d * d):
                out[i] = NAN
            return INFINITY
        invert_upper(self.lower, self.upper, d, pitch, self.inverse, self.row)
        for i in range(d):
            row = self.inverse + i * pitch
            memcpy(out + i * d, row, d * sizeof(double))
            trace += covariance[i * d + i] * dot(row, row, pitch)
        return trace


def precision_factors(const double[:, :, ::1] covariances, double[:, :, ::1] out):
    """Write upper-triangular U with U @ U.T = inv(covariance), or NaN where there is none.

    Returns the largest trace of an inverse correlation matrix, which is huge near singularity.
    """
    cdef Factoriser factoriser = Factoriser(covariances.shape[1])
    cdef Py_ssize_t k
    cdef double worst = 0
    with nogil:
        for k in range(covariances.shape[0]):
            worst = max(worst, factoriser.precision_factor(&covariances[k, 0, 0], &out[k, 0, 0]))
    return worst


def upper_roots(const double[:, :, ::1] precisions, double[:, :, ::1] out):
    """Write upper-triangular U with U @ U.T = precision, and return whether each has one."""
    cdef Py_ssize_t k, i, j, d = precisions.shape[1]
    cdef Factoriser space = Factoriser(d)
    cdef const double* row
    with nogil:
        for k in range(precisions.shape[0]):
            # Reversing the rows and the columns turns the usual lower factor into an upper one.
            for i in range(d):
                for j in range(i, d):
                    out[k, i, j] = precisions[k, d - 1 - j, d - 1 - i]
            if not factorise(&out[k, 0, 0], d, space.pitch, space.lower, space.upper, space.row):
                with gil:
                    return False
            for i in range(d):
                row = <const double*> (space.lower + (d - 1 - i) * space.pitch)
                for j in range(d):
                    out[k, i, j] = row[d - 1 - j]
    return True


def factor_products(const double[:, :, ::1] factors, double[:, :, ::1] out):
    """Write F @ F.T for each square F. Leading zeros, as of an upper triangle, cost nothing."""
    cdef Py_ssize_t k, i, j, v, first, stop, d = factors.shape[1]
    cdef Py_ssize_t pitch = staggered(padded_pitch(d))
    cdef Memory memory = Memory()
    cdef vec* columns = memory.vectors(d * pitch)
    cdef vec* sums = memory.vectors(FACTOR_BLOCK * pitch)
    with nogil:
        for k in range(factors.shape[0]):
            transpose(&factors[k, 0, 0], d, <double*> columns, pitch * LANES)
            for i from 0 <= i < d by FACTOR_BLOCK:
                first, stop = i, min(i + FACTOR_BLOCK, d)
                for j in range(i, stop):
                    first = leading_zeros(&factors[k, j, 0], first)
                memset(sums, 0, (stop - i) * pitch * sizeof(vec))
                for v from 0 <= v < vectors_for(stop) by PRODUCT_WIDTH:
                    add_product_panel(
                        <double*> (columns + first * pitch) + i, columns + first * pitch + v,
                        d - first, pitch, stop - i, min(vectors_for(stop) - v, PRODUCT_WIDTH),
                        False, sums + v,
                    )
                for j in range(i, stop):
                    memcpy(&out[k, j, 0], sums + (j - i) * pitch, (j + 1) * sizeof(double))
            mirror_lower(&out[k, 0, 0], d)


cdef inline Py_ssize_t leading_zeros(const double* values, Py_ssize_t most) noexcept nogil:
    cdef Py_ssize_t n = 0
    while n < most and values[n] == 0:
        n += 1
    return n


cdef void transpose(
    const double* matrix, Py_ssize_t d, double* out, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t i, j, whole = d - d % LANES
    for i from 0 <= i < whole by LANES:
        for j from 0 <= j < whole by LANES:
            transpose_square(matrix + j * d + i, d, out + i * stride + j, stride)
    for i in range(d):
        for j in range(whole if i < whole else 0, d):
            out[i * stride + j] = matrix[j * d + i]


def transposed(const double[:, :, ::1] matrices):
    """Return each square matrix's transpose, a few times sooner than NumPy if they are large."""
    cdef Py_ssize_t k, d = matrices.shape[1]
    result = np.empty((matrices.shape[0], d, d))
    cdef double[:, :, ::1] out = result
    for k in range(matrices.shape[0]):
        transpose(&matrices[k, 0, 0], d, &out[k, 0, 0], d)
    return result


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
    """Whether each matrix is symmetric, relative to the scale that its diagonal gives."""
    cdef Py_ssize_t k, i, j
    cdef double gap, squared
    for k in range(matrices.shape[0]):
        for i in range(matrices.shape[1]):
            for j in range(i):
                gap = matrices[k, i, j] - matrices[k, j, i]
                squared = (gap / matrices[k, i, i]) * (gap / matrices[k, j, j])
                if gap and not squared <= MOST_ASYMMETRY * MOST_ASYMMETRY:
                    return False
    return True
