# The leap of accelerated EM: SQUAREM (Varadhan and Roland, 2008) on sufficient statistics.
#
# Uses: checks, arrays.

cdef double LEAST_KEPT = 0.1  # of a statistic that cannot be negative, so that no leap makes a zero


cdef void extrapolate(
    const double* first, const double* second, const double* third, const uint8_t* is_signed,
    Py_ssize_t n, double length, double* out,
) noexcept nogil:
    cdef double change, ahead
    cdef Py_ssize_t i
    for i in range(n):
        change = second[i] - first[i]
        ahead = first[i] + 2 * length * change + length * length * (third[i] - second[i] - change)
        if not is_signed[i] and third[i] >= 0 and ahead < LEAST_KEPT * third[i]:
            ahead = LEAST_KEPT * third[i]
        out[i] = ahead


def extrapolated(first, second, third, const uint8_t[::1] is_signed, double length):
    """Return where statistics are headed, from their flat values at three steps of EM.

    `length` is how many steps are thought to remain. Unless it `is_signed`, an entry that is not
    negative does not become so.
    """
    cdef Py_ssize_t n = is_signed.shape[0]
    result = empty(n)
    extrapolate(
        cells_of(first, n), cells_of(second, n), cells_of(third, n), &is_signed[0], n, length,
        cells_of(result, n),
    )
    return result
