# Vector maths. Cython takes `vec` for a double, so its arithmetic becomes vector instructions.
#
# Uses: vector.h.

cdef extern from "foundation/vector.h" nogil:
    ctypedef double vec
    enum:
        LANES
        REGISTERS
    vec splat(double x)
    double lane(vec x, Py_ssize_t i)
    vec spread(vec x, Py_ssize_t i)
    bint rarely(unsigned condition)
    void prefetch(const void* address)
    vec vmax(vec a, vec b)
    vec vmin(vec a, vec b)
    vec vsqrt(vec x)
    vec load_floats(const float* x)
    vec vfma(vec a, vec b, vec c)
    vec if_greater(vec a, vec b, vec yes, vec no)
    vec is_equal(vec a, vec b)
    unsigned greater_lanes(vec a, vec b)
    vec scale_down(vec x, vec n)
    vec scale_by_sixteenths(vec p, vec n, vec marked)
    vec mantissa_of(vec x)
    vec exponent_of(vec x)
    void exchange(vec* a, vec* b, int width)
    unsigned flush_denormals()
    unsigned keep_denormals()
    void restore_denormals(unsigned mode)

cdef extern from *:
    """
    #define LN_2 0.6931471805599453
    #define LOG2_E 1.4426950408889634
    #define LOG_2PI 1.8378770664093453
    #define ROUNDER 6755399441055744.0 /* 1.5 * 2^52: adding it drops the fraction */
    #define SQRT_2 1.4142135623730951
    #define ATANH_RANGE 0.1716 /* (sqrt 2 - 1) / (sqrt 2 + 1), which is all that log needs */
    #define EXP_UNDERFLOW (-800.0) /* exp is zero below this, so it can stand in for -inf */
    """
    const double LN_2, LOG2_E, LOG_2PI, ROUNDER, SQRT_2, ATANH_RANGE, EXP_UNDERFLOW

cdef enum:
    PRODUCT_WIDTH = 2 + REGISTERS // 16  # vectors in four rows of a product that fit in registers
    CLASHING_STRIDE = 128  # rows of a multiple of this many doubles compete for cache sets


cdef inline Py_ssize_t vectors_for(Py_ssize_t n) noexcept nogil:
    return (n + LANES - 1) // LANES


cdef inline double lane_sum(vec x) noexcept nogil:
    cdef vec other
    cdef int level
    for level in range(3):
        if (4 >> level) < LANES:
            other = x
            exchange(&x, &other, 4 >> level)
            x = x + other
    return lane(x, 0)


cdef inline double lane_max(vec x) noexcept nogil:
    cdef vec other
    cdef int level
    for level in range(3):
        if (4 >> level) < LANES:
            other = x
            exchange(&x, &other, 4 >> level)
            x = vmax(x, other)
    return lane(x, 0)


cdef inline double dot(const vec* a, const vec* b, Py_ssize_t width) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t v
    for v in range(width):
        total += a[v] * b[v]
    return lane_sum(total)


cdef inline vec fold_lanes(vec* rows, bint largest) noexcept nogil:
    """The sum, or the largest, of the lanes of each of LANES rows. It overwrites them."""
    fold_pairs(rows, 1, largest)
    fold_pairs(rows, 2, largest)
    fold_pairs(rows, 4, largest)
    return rows[0]


cdef inline void fold_pairs(vec* rows, int width, bint largest) noexcept nogil:
    cdef vec a, b
    cdef int i
    for i in range(LANES // (2 * width)):
        a, b = rows[2 * i], rows[2 * i + 1]
        exchange(&a, &b, width)
        rows[i] = vmax(a, b) if largest else a + b


cdef inline void transpose_square(
    const floating* source, Py_ssize_t source_stride, double* target, Py_ssize_t target_stride
) noexcept nogil:
    """Transpose LANES x LANES values."""
    cdef vec row[8]
    cdef int i, level
    for i in range(LANES):
        if floating is double:
            row[i] = (<const vec*> (source + i * source_stride))[0]
        else:
            row[i] = load_floats(source + i * source_stride)
    for level in range(3):
        for i in range(LANES):
            if (1 << level) < LANES and not i & (1 << level):
                exchange(&row[i], &row[i + (1 << level)], 1 << level)
    for i in range(LANES):
        (<vec*> (target + i * target_stride))[0] = row[i]


cdef void mirror_lower(double* matrix, Py_ssize_t d) noexcept nogil:
    """Copy the lower triangle to the upper, in whole squares where they fit."""
    cdef Py_ssize_t i, j, whole = d - d % LANES
    for i from 0 <= i < whole by LANES:
        for j from i + LANES <= j < whole by LANES:
            transpose_square(<const double*> matrix + j * d + i, d, matrix + i * d + j, d)
    for i in range(d):
        for j in range(i - i % LANES if i < whole else 0, i):
            matrix[j * d + i] = matrix[i * d + j]


cdef inline vec exp2_fraction(vec f) noexcept nogil:
    """2^f for |f| <= 1/2: a Chebyshev fit, good to 7e-18 before rounding."""
    # Odd and even powers go side by side, which halves the chain of dependent operations.
    cdef vec square = f * f
    cdef vec odd = 4.4549605981865186e-10 * square + 1.0178062445845774e-07
    cdef vec even = 7.072585949269223e-09 * square + 1.321544258792169e-06
    odd, even = odd * square + 1.525273382983612e-05, even * square + 0.0001540353044173605
    odd, even = odd * square + 0.0013333558146416936, even * square + 0.009618129107606888
    odd, even = odd * square + 0.0555041086648216, even * square + 0.24022650695910097
    return (even * f + (odd * square + 0.6931471805599453)) * f + 1.0


cdef inline vec vexp(vec x) noexcept nogil:
    """exp(x) for x <= 0. NaN counts as -inf."""
    x = vmax(x, splat(EXP_UNDERFLOW))
    if LANES == 8:
        return vexp_by_table(x)
    cdef vec n = (x * LOG2_E + ROUNDER) - ROUNDER
    return scale_down(exp2_fraction(x * LOG2_E - n), n)


cdef inline vec vexp_by_table(vec x) noexcept nogil:
    cdef vec marked = x * LOG2_E + ROUNDER / 16
    cdef vec n = marked - ROUNDER / 16
    cdef vec f = x * LOG2_E - n  # at most 1/32, where this fit is good to 2e-17
    cdef vec square = f * f
    cdef vec high = 0.00015403723980749256 * f + 0.0013333781576784268
    cdef vec middle = 0.009618129106919537 * f + 0.0555041086566393
    cdef vec low = 0.24022650695910075 * f + 0.6931471805599457
    return scale_by_sixteenths(((high * square + middle) * square + low) * f + 1.0, n, marked)


cdef inline vec vexp_wide(vec x, vec* exponent) noexcept nogil:
    """The mantissa of exp(x) for x <= 0, whose exponent may lie far below a double's."""
    x = vmax(x, splat(-INFINITY))
    cdef vec n = (x * LOG2_E - ROUNDER) + ROUNDER
    exponent[0] = n
    # The clamp matters only where x is too large to have a fraction.
    return exp2_fraction(vmin(vmax(x * LOG2_E - n, splat(-0.51)), splat(0.51)))


cdef inline vec atanh_remainder(vec square) noexcept nogil:
    """(2 atanh(s) - 2 s) / s^3, given s^2, for |s| up to ATANH_RANGE."""
    cdef vec series = splat(0)
    cdef int i
    for i in range(9):
        series = series * square + 2.0 / (19 - 2 * i)
    return series


cdef inline vec vlog(vec x) noexcept nogil:
    """log(x) for positive, finite, normal x, by the series of 2 atanh((m - 1) / (m + 1))."""
    cdef vec m = mantissa_of(x)
    cdef vec halve = if_greater(m, splat(SQRT_2), splat(1), splat(0))
    m = m - 0.5 * halve * m
    cdef vec s = (m - 1.0) / (m + 1.0)
    return (exponent_of(x) + halve) * LN_2 + s * (atanh_remainder(s * s) * (s * s) + 2.0)


cdef inline void combine_block(
    const double* weights, Py_ssize_t n, const vec* rows, Py_ssize_t pitch, vec* out, int width
) noexcept nogil:
    # Two sets of sums halve the chain of dependent additions.
    cdef vec even[4]
    cdef vec odd[4]
    cdef Py_ssize_t i
    cdef int v
    for v in range(width):
        even[v] = weights[n - 1] * rows[(n - 1) * pitch + v] if n & 1 else splat(0)
        odd[v] = splat(-0.0)
    for i in range(n // 2):
        for v in range(width):
            even[v] += weights[2 * i] * rows[2 * i * pitch + v]
            odd[v] += weights[2 * i + 1] * rows[(2 * i + 1) * pitch + v]
    for v in range(width):
        out[v] = even[v] + odd[v]


cdef inline void combine_rows(
    const double* weights, Py_ssize_t n, const vec* rows, Py_ssize_t pitch,
    vec* out, Py_ssize_t width,
) noexcept nogil:
    """out = weights @ rows, for `n` rows of `width` vectors that lie `pitch` apart."""
    cdef Py_ssize_t v, done = width - width % 4
    for v in range(0, done, 4):
        combine_block(weights, n, rows + v, pitch, out + v, 4)
    if width % 4 == 1:
        combine_block(weights, n, rows + done, pitch, out + done, 1)
    elif width % 4 == 2:
        combine_block(weights, n, rows + done, pitch, out + done, 2)
    elif width % 4 == 3:
        combine_block(weights, n, rows + done, pitch, out + done, 3)


cdef inline void outer_block(
    const double* left, const vec* right, Py_ssize_t n, Py_ssize_t pitch, vec* sums,
    int height, int width,
) noexcept nogil:
    cdef vec block[6][4]
    cdef Py_ssize_t t
    cdef int i, v
    for i in range(height):
        for v in range(width):
            block[i][v] = splat(0)
    for t in range(n):
        for i in range(height):
            for v in range(width):
                block[i][v] += left[t * pitch * LANES + i] * right[t * pitch + v]
    for i in range(height):
        for v in range(width):
            sums[i * pitch + v] += block[i][v]


cdef void add_outer_products(
    const vec* left, const vec* right, Py_ssize_t n, Py_ssize_t pitch,
    Py_ssize_t size, bint lower, vec* sums,
) noexcept nogil:
    """sums += left.T @ right, for `n` rows of `size` values; at least the triangle if `lower`.

    All three have rows of `pitch` vectors, as `padded_pitch(size)` gives.
    """
    cdef Py_ssize_t v, first
    if LANES == 8 and 4 < size <= 6:  # one pass is enough
        outer_block(<const double*> left, right, n, 1, sums, 6, 1)
        return
    for v from 0 <= v < vectors_for(size) by PRODUCT_WIDTH:
        first = v * LANES // 4 * 4 if lower else 0
        add_product_panel(
            <const double*> left + first, right + v, n, pitch, size - first,
            min(vectors_for(size) - v, PRODUCT_WIDTH), lower, sums + first * pitch + v,
        )


cdef void add_product_panel(
    const double* left, const vec* right, Py_ssize_t n, Py_ssize_t pitch, Py_ssize_t height,
    Py_ssize_t width, bint lower, vec* sums,
) noexcept nogil:
    """sums += left.T @ right, for up to PRODUCT_WIDTH vectors of `right`, which stay in cache.

    `height` counts as the next multiple of four. If `lower`, the panel starts on the diagonal,
    and what lies above that may be left out.
    """
    cdef Py_ssize_t i, row, v, needed
    for i in range(0, height, 4):
        for row in range(i, i + 4):  # a large matrix of sums lies beyond the L2 cache
            for v from 0 <= v < width by 8 // LANES:  # a cache line
                prefetch(sums + row * pitch + v)
        needed = min(vectors_for(i + 4), width) if lower and LANES >= 4 else width
        if PRODUCT_WIDTH == 4 and needed == 4:
            outer_block(left + i, right, n, pitch, sums + i * pitch, 4, 4)
        elif needed == 3:
            outer_block(left + i, right, n, pitch, sums + i * pitch, 4, 3)
        elif needed == 2:
            outer_block(left + i, right, n, pitch, sums + i * pitch, 4, 2)
        else:
            outer_block(left + i, right, n, pitch, sums + i * pitch, 4, 1)


cdef inline Py_ssize_t padded_pitch(Py_ssize_t size) noexcept nogil:
    """Vectors in a row of `size` values that is padded to a multiple of four."""
    return vectors_for((size + 3) // 4 * 4)


cdef inline Py_ssize_t staggered(Py_ssize_t pitch) noexcept nogil:
    """The pitch, or the next if that keeps a column's rows in different cache sets."""
    return pitch + (pitch * LANES % CLASHING_STRIDE == 0)
