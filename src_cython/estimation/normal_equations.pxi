# Symmetric systems of least squares, whose inputs may be in any units, constant or collinear.
#
# Uses: memory, checks, arrays, summaries (NO_DATA).

# An input is collinear with others if they leave less than this share of its scatter, times their
# number.
cdef double COLLINEAR = 1e-13


cdef inline double inner_product(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(n):
        total += a[i] * b[i]
    return total


cdef inline void add_multiple(
    double* out, double factor, const double* x, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += factor * x[i]


@cython.final
cdef class NormalEquations:
    """Solves systems of `p` unknowns, by Cholesky's method with pivoting, in standard units.

    An answer has no part along a direction in which the inputs are collinear, or along an input
    whose diagonal entry is within `negligible`.
    """

    cdef Memory memory
    cdef Py_ssize_t p, rank
    cdef Py_ssize_t* order  # of the pivots, and then the other inputs
    cdef double* rows  # those of the factor, and then an orthonormal basis of what they lack
    cdef double* negligible
    cdef double* scales
    cdef double* left  # of the diagonal, or of a target
    cdef double* halfway

    def __cinit__(self, Py_ssize_t p):
        self.p, self.memory = p, Memory()
        self.order, self.rows = self.memory.indices(p), self.memory.doubles(p * p)
        self.negligible, self.scales = self.memory.doubles(p), self.memory.doubles(p)
        self.left, self.halfway = self.memory.doubles(p), self.memory.doubles(p)

    cdef void factorise(self, const double* matrix, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t i
        cdef double diagonal
        for i in range(self.p):
            diagonal = matrix[i * (stride + 1)]
            self.order[i], self.left[i] = i, diagonal > max(self.negligible[i], NO_DATA)
            self.scales[i] = 1 / sqrt(diagonal) if self.left[i] else 0
        self.rank = 0
        while self.rank < self.p and self.add_pivot(matrix, stride):
            self.rank += 1
        for i in range(self.rank, self.p):
            self.add_null_vector(i)

    cdef bint add_pivot(self, const double* matrix, Py_ssize_t stride) noexcept nogil:
        """Take the input that the pivots explain least, unless they explain them all."""
        cdef Py_ssize_t i, best = self.rank, p = self.p, r = self.rank
        cdef double* row = self.rows + r * p
        for i in range(r + 1, p):
            if self.left[self.order[i]] > self.left[self.order[best]]:
                best = i
        cdef Py_ssize_t j = self.order[best]
        if not self.left[j] > COLLINEAR * p:
            return False
        self.order[best], self.order[r] = self.order[r], j
        for i in range(p):
            row[i] = matrix[j * stride + i] * self.scales[j] * self.scales[i]
        for i in range(r):
            add_multiple(row, -self.rows[i * p + j], self.rows + i * p, p)
        cdef double root = sqrt(self.left[j])
        for i in range(p):
            row[i] /= root
            self.left[i] -= row[i] * row[i]
        for i in range(r):
            row[self.order[i]] = 0
        row[j] = root
        return True

    cdef void add_null_vector(self, Py_ssize_t at) noexcept nogil:
        cdef Py_ssize_t i, p = self.p
        cdef double* row = self.rows + at * p
        memset(row, 0, p * sizeof(double))
        memset(self.halfway, 0, p * sizeof(double))
        row[self.order[at]] = 1
        self.substitute_back(row)
        self.project(row, at)
        cdef double length = sqrt(inner_product(row, row, p))
        for i in range(p):
            row[i] /= length

    cdef void substitute_back(self, double* x) noexcept nogil:
        """Fill in the pivots' entries, which are zero, so that the factor times x is `halfway`."""
        cdef Py_ssize_t i
        cdef const double* row
        for i in range(self.rank - 1, -1, -1):
            row = self.rows + i * self.p
            x[self.order[i]] = (
                self.halfway[i] - inner_product(row, x, self.p)
            ) / row[self.order[i]]

    cdef void project(self, double* x, Py_ssize_t stop) noexcept nogil:
        """Take out of x its parts along the null vectors before the row `stop`."""
        cdef Py_ssize_t i, p = self.p
        for i in range(self.rank, stop):
            add_multiple(x, -inner_product(self.rows + i * p, x, p), self.rows + i * p, p)

    cdef void solve(self, double* x) noexcept nogil:
        """Replace a target by its answer."""
        cdef Py_ssize_t i, p = self.p
        for i in range(p):
            self.left[i], x[i] = x[i] * self.scales[i], 0
        self.project(self.left, p)
        for i in range(self.rank):
            self.halfway[i] = self.left[self.order[i]] / self.rows[i * p + self.order[i]]
            add_multiple(self.left, -self.halfway[i], self.rows + i * p, p)
        self.substitute_back(x)
        self.project(x, p)
        for i in range(p):
            x[i] *= self.scales[i]


def solve_normal_equations(matrices, targets):
    """Solve symmetric systems (K, p, p) for `targets` (K, p, d), as `NormalEquations` does."""
    cdef Py_ssize_t k, j, n, p, d
    n, p, d = targets.shape
    matrices, answers = asarray(matrices, float64, "C"), copy_of(targets.swapaxes(1, 2))
    cdef const double* matrix = cells_of(matrices, n * p * p)
    cdef double* answer = cells_of(answers, n * d * p)
    cdef NormalEquations equations = NormalEquations(p)
    with nogil:
        for k in range(n):
            equations.factorise(matrix + k * p * p, p)
            for j in range(d):
                equations.solve(answer + (k * d + j) * p)
    return answers.swapaxes(1, 2)
