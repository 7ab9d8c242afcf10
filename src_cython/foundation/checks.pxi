# Passes over small parameter arrays. NumPy's overhead on each would outweigh a small fit's work.
#
# Uses: vector.

cdef object ndarray = np.ndarray, asarray = np.asarray, float64 = np.dtype(np.float64)

MOST_FINGERPRINT_BYTES = 65536  # of an array


@cython.final
cdef class Values:
    """The values of a C-contiguous float64 array, which the caller has checked it is."""

    cdef Py_buffer view
    cdef double* first
    cdef Py_ssize_t size

    def __cinit__(self, array):
        PyObject_GetBuffer(array, &self.view, PyBUF_C_CONTIGUOUS)
        self.first, self.size = <double*> self.view.buf, self.view.len // 8
        if self.view.itemsize != 8:
            raise TypeError("Expected an array of float64.")

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


def least_finite(array):
    """Return the least value, or NaN if any is not finite."""
    cdef Values values = Values(asarray(array, float64, "C"))
    cdef Py_ssize_t i, whole = values.size // LANES
    cdef vec x, lowest = splat(INFINITY), zeros = splat(0)
    for i in range(whole):
        x = (<const vec*> values.first)[i]
        lowest = vmin(x, lowest)
        zeros += x - x  # NaN unless x is finite
    cdef double least = -lane_max(-lowest)
    for i in range(whole * LANES, values.size):
        if not isfinite(values.first[i]):
            return NAN
        least = min(least, values.first[i])
    return least if lane_sum(zeros) == 0 else NAN


def range_of_sums(array):
    """Return the least and the greatest sum along the last axis."""
    cdef Values values = Values(array)
    cdef Py_ssize_t i, j, n = values.view.shape[values.view.ndim - 1]
    cdef double total, least = INFINITY, most = -INFINITY
    cdef vec totals
    for i in range(values.size // n):
        totals = splat(0)
        for j in range(n // LANES):
            totals += (<const vec*> (values.first + i * n))[j]
        total = lane_sum(totals)
        for j in range(n - n % LANES, n):
            total += values.first[i * n + j]
        least, most = min(least, total), max(most, total)
    return least, most


def fingerprint(dict attributes, ignored):
    """Return a value that changes whenever the attributes do, even in place.

    Returns None if they are large, or hold things whose changes it could not see.
    """
    cdef list parts = []
    for name, value in attributes.items():
        if name not in ignored:
            parts.append(name)
            if not describe(value, parts):
                return None
    return parts


cdef bint describe(value, list parts) except -1:
    if value is None or isinstance(value, (int, float, str)):
        parts.append(type(value))
        parts.append(value)
    elif type(value) is ndarray and value.nbytes <= MOST_FINGERPRINT_BYTES:
        parts.append((id(value), value.shape, value.dtype, value.tobytes()))
    elif isinstance(value, (list, tuple)) and len(value) <= 16:
        parts.append((len(value),))
        for item in value:
            if not describe(item, parts):
                return False
    else:
        return False
    return True
