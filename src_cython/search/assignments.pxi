# The arithmetic around a start, which would take NumPy longer than the start's own pass.
#
# Uses: memory, arrays, summaries (NO_DATA), tables (total_of).

def tally(const int32_t[::1] states, const double[::1] weights, Py_ssize_t n_states):
    """Return the weight of each state's rows. -1 is no state, and `weights` may be None."""
    cdef Py_ssize_t i
    cdef bint weighted = weights is not None
    if weighted and weights.shape[0] != states.shape[0]:
        raise ValueError("The weights and the states must have the same rows.")
    result = np.zeros(n_states)
    cdef double* counts = cells_of(result, n_states)
    for i in range(states.shape[0]):
        if 0 <= states[i] < n_states:
            counts[states[i]] += weights[i] if weighted else 1
    return result


def grouping_key(const int32_t[::1] states, Py_ssize_t n_states):
    """Return the sums of each group's row numbers, which tell groupings apart, in order."""
    cdef Memory memory = Memory()
    cdef int64_t* sums = <int64_t*> memory.bytes(n_states, sizeof(int64_t), True)
    cdef Py_ssize_t i
    for i in range(states.shape[0]):
        if 0 <= states[i] < n_states:
            sums[states[i]] += i
    return tuple(sorted([sums[i] for i in range(n_states)]))


def merge_cheapest_pair(double[:, ::1] centres, const double[::1] sizes):
    """Merge the two clusters that cost least (Ward), in place. Return the kept and the freed."""
    cdef Py_ssize_t a, b, j, kept = 0, freed = 0, n = centres.shape[0], d = centres.shape[1]
    cdef double cost, share, least = INFINITY, best_share = 0
    if sizes.shape[0] != n:
        raise ValueError("Each centre needs a size.")
    for a in range(n):
        for b in range(a + 1, n):
            cost = 0
            for j in range(d):
                cost += (centres[a, j] - centres[b, j]) * (centres[a, j] - centres[b, j])
            share = max(sizes[b], NO_DATA) / (max(sizes[a], NO_DATA) + max(sizes[b], NO_DATA))
            cost *= max(sizes[a], NO_DATA) * share
            if cost < least:
                kept, freed, least, best_share = a, b, cost, share
    for j in range(d if n else 0):
        centres[kept, j] += best_share * (centres[freed, j] - centres[kept, j])
    return kept, freed


def raised_probabilities(table, allowed, counts):
    """Raise each `allowed` entry to its share of one more observation, and normalise the rows.

    The `counts` have a row, of any length, for each of the table's.
    """
    result = copy_of(table)
    allowed, counts = asarray(allowed, float64, "C"), asarray(counts, float64, "C")
    cdef Py_ssize_t row, i, size = result.size, width = result.shape[result.ndim - 1]
    cdef Py_ssize_t n_rows = size // max(width, 1), n_counts = counts.size // max(n_rows, 1)
    cdef double* out = cells_of(result, size)
    cdef const double* is_allowed = cells_of(allowed, size)
    cdef const double* seen = cells_of(counts, n_rows * n_counts)
    cdef double floor, total
    for row in range(n_rows):
        floor = 1 / (total_of(seen + row * n_counts, n_counts) + 1) / width
        for i in range(row * width, (row + 1) * width):
            if is_allowed[i] and out[i] < floor:
                out[i] = floor
        total = total_of(out + row * width, width)
        for i in range(row * width, (row + 1) * width):
            out[i] /= total
    return result
