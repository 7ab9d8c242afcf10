# Covariance matrices that must exceed, in every direction, a diagonal matrix of floors.
#
# Uses: memory, arrays, cholesky, jacobi.

cdef double ON_THE_FLOOR = 1e-9  # a shortfall of this share is only the M-step's tolerance
# Beside a floor below this share of its column's variance, rounding would decide the eigenvalues.
cdef double LEAST_FLOOR = 1e-10
LEAST_FLOOR_SHARE = LEAST_FLOOR

cdef enum:
    MOST_LIFTED_COLUMNS = 16  # beyond which LAPACK finds axes sooner, even by way of Python


@cython.final
cdef class MatrixFloors:
    """Tests d x d matrices against `floors`, and raises them to those."""

    cdef Memory memory
    cdef Py_ssize_t d
    cdef Factoriser factoriser
    cdef double* floors
    cdef double* roots  # of the floors
    cdef double* matrix
    cdef double* row
    cdef vec* scaled  # a matrix in units of the floors, in every lane
    cdef vec* axes
    cdef vec* spare

    def __cinit__(self, Py_ssize_t d, floors):
        self.d, self.memory, self.factoriser = d, Memory(), Factoriser(d)
        self.floors, self.matrix = repeated(self.memory, floors, d), self.memory.doubles(d * d)
        if d <= MOST_LIFTED_COLUMNS:
            self.roots = self.memory.doubles(2 * d)
            self.scaled = <vec*> self.memory.bytes(d * (2 * d + 1), sizeof(vec), False)
            self.row, self.axes = self.roots + d, self.scaled + d * d
            self.spare = self.axes + d * d

    cdef bint hold(self, const double* covariance, const double* factor) noexcept nogil:
        """Return whether a matrix with this precision factor is above the floors, or on them."""
        cdef Py_ssize_t i, j, d = self.d
        cdef double trace = 0
        # This trace bounds the largest eigenvalue of the precision, in units of the floors.
        for i in range(d):
            for j in range(i, d):
                trace += self.floors[i] * (factor[i * d + j] * factor[i * d + j])
        if not trace >= 1:
            return trace < 1
        memcpy(self.matrix, covariance, d * d * sizeof(double))
        for i in range(d):
            self.matrix[i * (d + 1)] -= (1 - ON_THE_FLOOR) * self.floors[i]
        return factorise(
            self.matrix, d, self.factoriser.pitch, self.factoriser.lower, self.factoriser.upper,
            self.factoriser.row,
        )

    cdef bint lift(self, double* covariance) noexcept nogil:
        """Raise its eigenvalues, in units of the floors, to one. Return whether that was done."""
        cdef Py_ssize_t i, j, d = self.d
        cdef double shortfall
        if self.axes == NULL:
            return False
        for i in range(d):
            if not self.floors[i] > LEAST_FLOOR * fabs(covariance[i * (d + 1)]):
                return False
            self.roots[i] = sqrt(self.floors[i])
        # Adding one keeps the axes, and spares Jacobi's method eigenvalues that are only rounding.
        for i in range(d):
            for j in range(d):
                self.scaled[i * d + j] = splat(
                    covariance[i * d + j] / (self.roots[i] * self.roots[j]) + (i == j)
                )
        write_identity(self.axes, d)
        diagonalise(self.scaled, d, self.spare, self.axes)
        for i in range(d):
            shortfall = 2 - lane(self.scaled[i * (d + 1)], 0)
            if shortfall > 0:
                for j in range(d):
                    self.row[j] = lane(self.axes[i * d + j], 0) * self.roots[j]
                add_outer(covariance, shortfall, self.row, d, True)
        return True
