# Transition matrices without their zeros, so that a step costs only the allowed transitions.
#
# The columns are taken LANES at a time. Each such group lists the rows in which it has any allowed
# transition, with a vector of logarithms for each. A step then needs no gather, and is never
# more work than with the whole matrix.
#
# Uses: vector, memory.

cdef struct Sparse:
    Py_ssize_t* firsts  # each group's first entry, then the number of entries; all even
    int32_t* sources  # each entry's row, ascending within a group
    vec* entries


cdef Py_ssize_t mark_allowed(
    const double[:, :] logs, uint8_t* allowed, uint8_t* transposed
) noexcept nogil:
    """Set allowed[group * n + row], and the same for the transpose. Count the former."""
    cdef Py_ssize_t i, j, n = logs.shape[0], count = 0
    for i in range(n):
        for j in range(n):
            if logs[i, j] > -INFINITY:
                count += not allowed[j // LANES * n + i]
                allowed[j // LANES * n + i] = transposed[i // LANES * n + j] = True
    return count


cdef int compress(
    Sparse* matrix, const double[:, :] logs, const uint8_t* allowed, Py_ssize_t width,
    Py_ssize_t entry_pitch, Memory memory,
) except -1:
    """Fill `matrix` with `width` groups of the allowed logarithms, `entry_pitch` vectors apart."""
    cdef Py_ssize_t v, i, j, at, n = logs.shape[0]
    matrix.firsts = memory.indices(width + 1)
    for v in range(width):
        at = 0
        for i in range(n):
            at += allowed[v * n + i]
        matrix.firsts[v + 1] = matrix.firsts[v] + at + at % 2
    matrix.sources = <int32_t*> memory.bytes(matrix.firsts[width], sizeof(int32_t), True)
    matrix.entries = memory.vectors(matrix.firsts[width] * entry_pitch)
    for at in range(matrix.firsts[width]):
        matrix.entries[at * entry_pitch] = splat(-INFINITY)
    for v in range(width):
        at = matrix.firsts[v]
        for i in range(n):
            if allowed[v * n + i]:
                matrix.sources[at] = <int32_t> i
                for j in range(v * LANES, min((v + 1) * LANES, n)):
                    (<double*> (matrix.entries + at * entry_pitch))[j % LANES] = logs[i, j]
                at += 1
    return 0


cdef inline Py_ssize_t source_of(const int32_t* sources, Py_ssize_t i) noexcept nogil:
    """The row of an entry. NULL stands for a list of every row."""
    return i if sources == NULL else sources[i]
