# Cholesky factors of many small matrices in one call, the same for any BLAS and thread count.
#
# Uses: vector, memory.

cdef double MOST_ASYMMETRY = 1e-5  # enough for a matrix that was computed in float32


cdef bint factorise(
    const double* matrix, Py_ssize_t d, vec* lower, vec* upper, vec* row
) noexcept nogil:
    """Write matrix = lower @ upper with lower = upper.T, or return False if it is not positive.

    Both have rows of vectors_for(d) vectors, and `upper` must be zero below its diagonal.
    """
    cdef Py_ssize_t i, j, v, pitch = vectors_for(d), stride = pitch * LANES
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
            (<double*> upper)[i * stride + j] = (<double*> lower)[j * stride + i] = value
    return True


cdef void invert_upper(const vec* upper, Py_ssize_t d, vec* inverse, vec* row) noexcept nogil:
    """Invert by back substitution. `inverse` must be zero below its diagonal."""
    cdef Py_ssize_t i, j, v, stop, pitch = vectors_for(d), stride = pitch * LANES
    cdef const double* coefficients
    cdef double scale
    for i in range(d - 1, -1, -1):
        coefficients = <const double*> upper + i * stride
        for v in range(i // LANES, pitch, 4):
            stop = min((v + 4) * LANES, d)  # later rows are zero in these columns
            combine_rows(
                coefficients + i + 1, stop - i - 1, inverse + (i + 1) * pitch + v, pitch,
                row + v, min(pitch - v, 4),
            )
        scale = 1 / coefficients[i]
        (<double*> inverse)[i * stride + i] = scale
        for j in range(i + 1, d):
            (<double*> inverse)[i * stride + j] = -scale * (<double*> row)[j]


@cython.final
cdef class Factoriser:
    """A workspace for the precision factors of d x d covariances."""

    cdef Memory memory
    cdef Py_ssize_t d
    cdef vec* lower
    cdef vec* upper
    cdef vec* inverse
    cdef vec* row

    def __cinit__(self, Py_ssize_t d):
        cdef Py_ssize_t pitch = vectors_for(d)
        self.memory, self.d = Memory(), d
        self.lower, self.upper = self.memory.vectors(d * pitch), self.memory.vectors(d * pitch)
        self.inverse, self.row = self.memory.vectors((d + 1) * pitch), self.memory.vectors(pitch)

    cdef double precision_factor(self, const double* covariance, double* out) noexcept nogil:
        """Do what `precision_factors` does, for one matrix."""
        cdef Py_ssize_t i, d = self.d, pitch = vectors_for(d)
        cdef const vec* row
        cdef double trace = 0
        if not factorise(covariance, d, self.lower, self.upper, self.row):
            for i in range(d * d):
                out[i] = NAN
            return INFINITY
        invert_upper(self.upper, d, self.inverse, self.row)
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
