# Wide messages, laid out as in chain.pxi, and the shares that their states have.
#
# Mantissas are positive and near one. Exponents are whole numbers, or -inf for zero.
#
# Uses: vector.

cdef extern from *:
    """
    /* Exponents within this of zero add exactly. Larger ones are brought back. */
    #define FAR_EXPONENT 0x1p32
    """
    const double FAR_EXPONENT


cdef inline void widen(vec value, vec exponent, vec* out, Py_ssize_t width) noexcept nogil:
    """Write value * 2^exponent to a vector of a message, with mantissas from one to two."""
    out[0] = mantissa_of(value)
    out[width] = if_greater(value, splat(0), exponent + exponent_of(value), splat(-INFINITY))


cdef inline void multiply_wide(
    const vec* first, const vec* second, vec* out, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(width):
        widen(first[v] * second[v], first[width + v] + second[width + v], out + v, width)


cdef inline vec inverse_or_zero(vec x) noexcept nogil:
    return if_greater(x, splat(0), splat(1) / x, splat(0))


cdef inline double* exponents_of(const vec* message, Py_ssize_t width) noexcept nogil:
    return <double*> (message + width)


cdef inline double top_exponent(const vec* message, Py_ssize_t width, Py_ssize_t n) noexcept nogil:
    cdef double top = -INFINITY
    cdef Py_ssize_t k
    for k in range(n):
        top = max(top, exponents_of(message, width)[k])
    return top


cdef inline bint is_far(double exponent) noexcept nogil:
    return FAR_EXPONENT < fabs(exponent) < INFINITY


cdef double write_shares(
    const vec* message, Py_ssize_t width, Py_ssize_t n, bint best, double* shares
) noexcept nogil:
    """Divide `n` states by their sum, or if `best` by the largest, and return its logarithm."""
    cdef double total = 0, top = max(top_exponent(message, width, n), -DBL_MAX)
    cdef vec power
    cdef Py_ssize_t k
    for k in range(n):
        power = splat(exponents_of(message, width)[k] - top)
        shares[k] = lane(scale_down(splat((<const double*> message)[k]), power), 0)
        total = max(total, shares[k]) if best else total + shares[k]
    if not total > 0:
        return -INFINITY
    for k in range(n):
        shares[k] /= total
    return log(total) + top * LN_2


cdef Py_ssize_t pick_share(
    const double* shares, Py_ssize_t n, Py_ssize_t step, double scale, const double* uniform
) noexcept nogil:
    """Draw one of `n` shares, or take the first largest if `uniform` is NULL.

    They lie `step` apart, and times `scale` they sum to one.
    """
    cdef Py_ssize_t i, picked = 0
    cdef double running = 0
    for i in range(n):
        if uniform == NULL:
            if shares[i * step] > shares[picked * step]:
                picked = i
        elif shares[i * step] > 0 and running <= uniform[0]:
            picked = i
            running += shares[i * step] * scale
    return picked
