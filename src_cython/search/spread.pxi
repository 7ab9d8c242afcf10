# What outliers cannot change about a column, and the precision that it was recorded with.
#
# Uses: memory.

# Values below this share of a column's ordinary ones are zeros that have picked up rounding errors.
cdef double NOISE_ABOUT_ZERO = 1e-7


def describe_sorted(const double[:, ::1] columns):
    """Describe rows of ascending values, after which may come NaN.

    Returns their medians, the ranges between their first and last deciles, the first deciles of the
    steps between distinct values, the numbers of those values, and the shares of the cells that
    equal another. The commonest value is left out of that share.
    """
    result = np.zeros((5, columns.shape[0]))
    cdef double[:, ::1] out = result
    cdef Memory memory = Memory()
    cdef double* steps = memory.doubles(columns.shape[1])
    cdef const double* x
    cdef double low, high, noise, value, previous
    cdef Py_ssize_t i, j, n, n_steps, run, longest, n_alone
    for j in range(columns.shape[0]):
        x, n = &columns[j, 0], columns.shape[1]
        while n and isnan(x[n - 1]):
            n -= 1
        if not n:
            continue
        low, high = x[n // 10], x[n * 9 // 10]
        noise = NOISE_ABOUT_ZERO * max(fabs(low), fabs(high))
        n_steps = run = longest = n_alone = 0
        for i in range(n):
            value = 0 if fabs(x[i]) < noise else x[i]
            if i and value != previous:
                steps[n_steps] = value - previous
                n_steps, n_alone, run = n_steps + 1, n_alone + (run == 1), 0
            previous, run = value, run + 1
            longest = max(longest, run)
        n_alone += (run == 1) - (longest == 1)
        out[0, j], out[1, j], out[3, j] = x[n // 2], high - low, n_steps + 1
        if n_steps:
            out[2, j] = select(steps, n_steps, n_steps // 10)
            out[4, j] = 1 - n_alone / <double> (n - longest)
    return result


cdef double select(double* values, Py_ssize_t n, Py_ssize_t rank) noexcept nogil:
    """The value that would stand at `rank` if they were sorted (Hoare). It reorders them."""
    cdef Py_ssize_t i, j, first = 0, last = n - 1
    cdef double pivot
    while first < last:
        pivot, i, j = values[(first + last) // 2], first, last
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if rank <= j:
            last = j
        elif rank >= i:
            first = i
        else:
            break
    return values[rank]
