# Copying small arrays between NumPy and plain memory.
#
# Uses: memory, checks (Values).

cdef object empty = np.empty


cdef int read_array(value, double* out, Py_ssize_t size) except -1:
    """Copy an array of exactly `size` values."""
    cdef Values values = Values.__new__(Values, asarray(value, float64, "C"))
    if values.size != size:
        raise ValueError(f"Expected an array of {size} values, but got {values.size}.")
    memcpy(out, values.first, size * sizeof(double))
    return 0


cdef double* repeated(Memory memory, value, Py_ssize_t size) except NULL:
    """Return `size` values: a number, or an array that is repeated along new leading axes."""
    cdef double* out = <double*> memory.bytes(size, sizeof(double), False)
    cdef Py_ssize_t i
    cdef double number
    if isinstance(value, (float, int)):
        number = value
        for i in range(size):
            out[i] = number
        return out
    cdef Values values = Values(asarray(value, float64, "C"))
    if not values.size or size % values.size:
        raise ValueError(f"An array of {values.size} values does not repeat to {size}.")
    for i in range(size // values.size):
        memcpy(out + i * values.size, values.first, values.size * sizeof(double))
    return out


cdef object new_array(const double* values, shape):
    array = empty(shape)
    cdef Values out = Values.__new__(Values, array)
    memcpy(out.first, values, out.size * sizeof(double))
    return array


cdef double* cells_of(array, Py_ssize_t size) except NULL:
    """Return the cells of a C-contiguous float64 array of `size` values, which the caller keeps."""
    cdef Values values = Values.__new__(Values, array)
    if values.size != size:
        raise ValueError(f"Expected an array of {size} values, but got {values.size}.")
    return values.first


cdef object copy_of(value):
    return asarray(value, float64).copy()


cdef Py_ssize_t product_of(tuple shape) except -1:
    cdef Py_ssize_t length, size = 1
    for length in shape:
        size *= length
    return size


cdef bint all_equal(const double* values, Py_ssize_t size, double value) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        if values[i] != value:
            return False
    return True
