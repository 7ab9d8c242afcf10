# Turning orthogonal axes to suit symmetric matrices, one pair of axes at a time.
#
# Each turn waits for two roots and two divisions, so matrices lie across the lanes and wait
# together. A batch is d x d vectors, which hold a matrix in each lane. Axes are rows.
#
# Uses: vector.

cdef double NEARLY_DIAGONAL = 1e-11  # a correlation that needs no further sweep

cdef enum:
    MOST_JACOBI_SWEEPS = 30  # it converges quadratically, and seldom needs ten


cdef inline double* cell_of(
    vec* batches, Py_ssize_t size, Py_ssize_t k, Py_ssize_t i
) noexcept nogil:
    """Value `i` of item `k`, where each item has `size` values."""
    return <double*> (batches + k // LANES * size + i) + k % LANES


cdef void to_batches(const double* items, Py_ssize_t n, Py_ssize_t size, vec* out) noexcept nogil:
    """Lay `n` items across the lanes. Spare lanes repeat the last."""
    cdef Py_ssize_t k, i
    for k in range(vectors_for(n) * LANES):
        for i in range(size):
            cell_of(out, size, k, i)[0] = items[min(k, n - 1) * size + i]


cdef void from_batches(vec* batches, Py_ssize_t n, Py_ssize_t size, double* out) noexcept nogil:
    cdef Py_ssize_t k, i
    for k in range(n):
        for i in range(size):
            out[k * size + i] = cell_of(batches, size, k, i)[0]


cdef inline void write_identity(vec* batch, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t j
    memset(batch, 0, d * d * sizeof(vec))
    for j in range(d):
        batch[j * d + j] = splat(1)


cdef void change_basis(
    const vec* matrix, const vec* axes, Py_ssize_t d, vec* row, vec* out
) noexcept nogil:
    """Write axes @ matrix @ axes.T, for a batch."""
    cdef Py_ssize_t p, q, j
    for p in range(d):
        for j in range(d):
            row[j] = lanewise_dot(axes + p * d, matrix + j * d, d)
        for q in range(p + 1):
            out[p * d + q] = out[q * d + p] = lanewise_dot(row, axes + q * d, d)


cdef inline vec lanewise_dot(const vec* a, const vec* b, Py_ssize_t n) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t i
    for i in range(n):
        total += a[i] * b[i]
    return total


cdef void multiply_out(
    const vec* variances, const vec* axes, Py_ssize_t d, vec* out
) noexcept nogil:
    """Write axes.T @ diag(variances) @ axes, for a batch."""
    cdef Py_ssize_t p, i, j
    cdef vec scale
    memset(out, 0, d * d * sizeof(vec))
    for i in range(d):
        for p in range(d):
            scale = variances[p] * axes[p * d + i]
            for j in range(i + 1):
                out[i * d + j] += scale * axes[p * d + j]
        for j in range(i):
            out[j * d + i] = out[i * d + j]


cdef void diagonalise(vec* matrix, Py_ssize_t d, vec* row, vec* axes) noexcept nogil:
    """Turn each lane's axes until its matrix about them is diagonal and ascending.

    This is Jacobi's method, which keeps small eigenvalues precise if columns differ in their units.
    """
    cdef Py_ssize_t j
    cdef vec trace = splat(0)
    for j in range(d):
        trace += matrix[j * d + j]
    for j in range(d):
        row[j] = splat(1) / ((j + 1.0) * trace)
    for _ in range(MOST_JACOBI_SWEEPS):
        if is_ascending_diagonal(matrix, d):
            return
        sweep_axes(matrix, row, 1, d, axes, False)


cdef bint is_ascending_diagonal(const vec* matrix, Py_ssize_t d) noexcept nogil:
    cdef Py_ssize_t p, q
    cdef vec low, high, allowed
    for p in range(d):
        for q in range(p + 1, d):
            low, high = matrix[p * d + p], matrix[q * d + q]
            allowed = NEARLY_DIAGONAL * vsqrt(vmax(low, -low)) * vsqrt(vmax(high, -high))
            if greater_lanes(low, high) or greater_lanes(
                vmax(matrix[p * d + q], -matrix[p * d + q]), allowed
            ):
                return False
    return True


cdef vec sweep_axes(
    vec* scatter, const vec* precisions, Py_ssize_t n_batches, Py_ssize_t d, vec* axes, bint shared
) noexcept nogil:
    """Lower the sum of precision * scatter along the axes, and return by how much.

    If the axes are `shared`, they are the same in every lane, and the sum is over the lanes too.
    """
    cdef Py_ssize_t p, q, batch
    cdef vec a, b, pull, cosine, sine, gain = splat(0)
    cdef vec* matrix
    for p in range(d):
        for q in range(p + 1, d):
            a = b = splat(0)
            for batch in range(n_batches):
                matrix = scatter + batch * d * d
                pull = precisions[batch * d + p] - precisions[batch * d + q]
                a += 0.5 * pull * (matrix[p * d + p] - matrix[q * d + q])
                b += pull * matrix[p * d + q]
            if shared:
                a, b = splat(lane_sum(a)), splat(lane_sum(b))
            gain += best_turn(a, b, &cosine, &sine)
            turn_pair(axes + p * d, axes + q * d, 1, d, cosine, sine)
            for batch in range(n_batches):
                matrix = scatter + batch * d * d
                turn_pair(matrix + p * d, matrix + q * d, 1, d, cosine, sine)
                turn_pair(matrix + p, matrix + q, d, d, cosine, sine)
    return gain


cdef inline vec best_turn(vec a, vec b, vec* cosine, vec* sine) noexcept nogil:
    """Find the angle t that minimises a cos 2t + b sin 2t, and return what that gains over zero."""
    cdef vec zero = splat(0), radius = vsqrt(a * a + b * b)
    radius = if_greater(splat(INFINITY), radius, radius, zero)  # and where it is zero, none turns
    a, b = if_greater(radius, zero, a, splat(-1)), if_greater(radius, zero, b, zero)
    cdef vec ratio = -b / (radius + vmax(a, -a))
    cdef vec larger = splat(1) / vsqrt(1.0 + ratio * ratio), smaller = ratio * larger
    cosine[0], sine[0] = if_greater(zero, a, larger, smaller), if_greater(zero, a, smaller, larger)
    return if_greater(zero, a, -b * ratio, radius + a)


cdef inline void turn_pair(
    vec* first, vec* second, Py_ssize_t stride, Py_ssize_t n, vec cosine, vec sine
) noexcept nogil:
    cdef Py_ssize_t i
    cdef vec x, y
    for i in range(n):
        x, y = first[i * stride], second[i * stride]
        first[i * stride], second[i * stride] = cosine * x + sine * y, cosine * y - sine * x
