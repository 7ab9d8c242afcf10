# The leap of accelerated EM: SQUAREM (Varadhan and Roland, 2008) on sufficient statistics.
#
# Uses: checks, arrays.

cdef double LEAST_KEPT = 0.1  # of a statistic that cannot be negative, so that no leap makes a zero


cdef inline double extrapolate(
    double first, double second, double third, double length, bint is_signed
) noexcept nogil:
    cdef double change = second - first
    cdef double ahead = first + 2 * length * change + length * length * (third - second - change)
    if not is_signed and third >= 0 and ahead < LEAST_KEPT * third:
        return LEAST_KEPT * third
    return ahead


def extrapolated(first, second, third, double length, bint is_signed):
    """Return where a statistic is headed, from its values at three steps of EM.

    `length` is how many steps are thought to remain. Unless it `is_signed`, an entry that is not
    negative does not become so.
    """
    first, second = asarray(first, float64, "C"), asarray(second, float64, "C")
    result = copy_of(third)
    cdef Values out = Values(result)
    cdef const double* a = cells_of(first, out.size)
    cdef const double* b = cells_of(second, out.size)
    cdef Py_ssize_t i
    for i in range(out.size):
        out.first[i] = extrapolate(a[i], b[i], out.first[i], length, is_signed)
    return result
