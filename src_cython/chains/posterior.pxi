# Where forward messages meet backward predictions: posteriors and transition counts.
#
# Uses: vector, memory, sparse, chain.

cdef enum:
    COUNTED_ROWS = 64  # transitions are counted over this many rows at once, few enough for L1


cdef inline void meet_group(
    Arithmetic arithmetic, Py_ssize_t width, vec* forward, vec* predictions
) noexcept nogil:
    """Do `meet` for LANES rows, whose totals then take one vector and one division."""
    cdef vec folds[8]
    cdef vec each, scale
    cdef Py_ssize_t t, v, at, pitch = 2 * width if arithmetic == WIDE else width
    if arithmetic == WIDE:
        for t in range(LANES):
            folds[t] = splat(-DBL_MAX)
            for v in range(width):
                at = t * pitch + width + v
                forward[at] += predictions[at]
                folds[t] = vmax(forward[at], folds[t])
        each = fold_lanes(folds, True)
    for t in range(LANES):
        folds[t] = splat(-0.0)
        for v in range(width):
            at = t * pitch + v
            if arithmetic == WIDE:
                forward[at] = scale_down(forward[at], forward[at + width] - spread(each, t))
            predictions[at] *= forward[at]
            folds[t] += predictions[at]
    each = splat(1) / fold_lanes(folds, False)
    for t in range(LANES):
        scale = spread(each, t)
        for v in range(width):
            predictions[t * pitch + v] *= scale
            forward[t * pitch + v] *= scale if arithmetic == WIDE else scale * SHARE_SCALE


cdef inline void meet_groups(
    Arithmetic arithmetic, Py_ssize_t width, vec* forward, vec* predictions, Py_ssize_t n_rows
) noexcept nogil:
    cdef Py_ssize_t group, size = LANES * (2 * width if arithmetic == WIDE else width)
    for group in range(vectors_for(n_rows)):
        if width == 1:  # a constant lets the compiler unroll
            meet_group(arithmetic, 1, forward + group * size, predictions + group * size)
        else:
            meet_group(arithmetic, width, forward + group * size, predictions + group * size)


cdef void meet(PackedChain chain, vec* forward, vec* predictions, Py_ssize_t n_rows) noexcept nogil:
    """Turn backward predictions into posteriors, and forward messages into shares.

    A share is the posterior divided by the prediction, or by its mantissa. Scaled shares carry a
    factor SHARE_SCALE against underflow. Rows up to a multiple of LANES are overwritten.
    """
    if chain.arithmetic == SCALED:
        meet_groups(SCALED, chain.width, forward, predictions, n_rows)
    else:
        meet_groups(WIDE, chain.width, forward, predictions, n_rows)


cdef void end_sequence(PackedChain chain, vec* share, vec* posterior) noexcept nogil:
    """Keep a sequence's last row from being counted with the row after it."""
    cdef Py_ssize_t v
    for v in range(chain.width):
        share[v] = splat(0)
        if chain.arithmetic == WIDE:
            posterior[chain.width + v] = splat(INFINITY)


cdef Py_ssize_t count_vectors(PackedChain chain) noexcept nogil:
    """The room that transition counts take. They are laid out like the backward matrix."""
    if chain.arithmetic == WIDE:
        return chain.matrices[BACKWARD].sparse.firsts[chain.width]
    return chain.width * LANES * chain.width


cdef void count_transitions(
    PackedChain chain, const vec* shares, const vec* posteriors, const vec* later,
    Py_ssize_t n_rows, vec* counts,
) noexcept nogil:
    """Add each row's transitions to the next, whose backward message is `later`.

    Scaled counts leave out the transition probabilities, a factor that is the same at each step.
    """
    cdef Py_ssize_t t, n, at, width = chain.width
    for t from 0 <= t < n_rows by COUNTED_ROWS:
        n, at = min(n_rows - t, COUNTED_ROWS), t * chain.pitch
        if chain.arithmetic == SCALED:
            add_outer_products(later + at, shares + at, n, width, chain.n_states, False, counts)
        else:
            count_wide(chain, shares + at, posteriors + at + width, later + at, n, counts)


cdef inline void count_wide(
    PackedChain chain, const vec* shares, const vec* tops, const vec* later, Py_ssize_t n,
    vec* counts,
) noexcept nogil:
    """Divide each state's posterior among the terms that made its prediction."""
    cdef Py_ssize_t v, at, t, i, width = chain.width, pitch = chain.pitch
    cdef const Sparse* matrix = &chain.matrices[BACKWARD].sparse
    cdef const double* message
    cdef vec sums[2]
    for v in range(width):
        for at in range(matrix.firsts[v], matrix.firsts[v + 1], 2):
            sums[0] = sums[1] = splat(0)
            for t in range(n):
                for i in range(2):
                    message = <const double*> (later + t * pitch) + matrix.sources[at + i]
                    sums[i] += (message[0] * shares[t * pitch + v]) * aligned(
                        matrix.entries + 2 * (at + i), message[width * LANES], tops[t * pitch + v]
                    )
            counts[at] += sums[0]
            counts[at + 1] += sums[1]


cdef void write_transitions(PackedChain chain, const vec* counts, double* out) noexcept nogil:
    """Write the counts as a matrix (K, K), from each state to each."""
    cdef Py_ssize_t i, j, at, n = chain.n_states, stride = chain.width * LANES
    cdef const double* values = <const double*> counts
    cdef const double* probabilities = <const double*> chain.matrices[FORWARD].rows
    cdef const Sparse* matrix = &chain.matrices[BACKWARD].sparse
    memset(out, 0, n * n * sizeof(double))
    for i in range(n):
        if chain.arithmetic == SCALED:
            for j in range(n):
                out[i * n + j] = (
                    values[j * stride + i] * probabilities[i * stride + j] / SHARE_SCALE
                )
        else:
            for at in range(matrix.firsts[i // LANES], matrix.firsts[i // LANES + 1]):
                out[i * n + matrix.sources[at]] += values[at * LANES + i % LANES]
