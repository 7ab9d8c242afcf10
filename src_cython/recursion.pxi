# The forward, backward and Viterbi recursions over a run of rows within one sequence.
# They know nothing of emissions: the evidence is a lattice with one message for each row.

cdef struct Run:
    Py_ssize_t n_rows
    const vec* message  # that of the row before the run, or NULL at the sequence's end
    vec* evidence
    vec* out
    vec* scratch  # one message


cdef inline double advance_steps(
    Chain chain, Arithmetic arithmetic, Py_ssize_t n, int direction, Run run
) noexcept nogil:
    cdef vec registers[2 * FEW_STATES]
    cdef vec* predicted = &registers[0] if n <= FEW_STATES else run.scratch
    cdef Py_ssize_t t, v, width = padded_pitch(n)
    cdef Py_ssize_t pitch = 2 * width if arithmetic == WIDE else width
    cdef Py_ssize_t at = 0 if direction == FORWARD else (run.n_rows - 1) * pitch
    cdef Py_ssize_t stride = pitch if direction == FORWARD else -pitch
    cdef Matrix matrix = chain.matrices[direction]
    cdef const vec* message = run.message
    cdef double removed = 0
    for t in range(run.n_rows - 1, -1, -1):
        if message == NULL:
            for v in range(pitch):
                predicted[v] = chain.ones[v]
        else:
            predict(arithmetic, &matrix, n, width, message, predicted)
        removed += absorb(
            chain, arithmetic, width, predicted, run.evidence + at, run.out + at, t % 16 == 0
        )
        message = run.out + at
        at += stride
    return removed


cdef struct Smoothing:
    vec* forward  # the run's forward messages
    vec* posteriors  # `width` vectors a row
    vec* counts  # transitions, or NULL


cdef inline void smooth_steps(
    Chain chain, Arithmetic arithmetic, Py_ssize_t n, Run run, Smoothing smoothing
) noexcept nogil:
    """Run backward, and meet the forward messages.

    Wide transition counts are added here, transposed. Scaled ones are left as an outer product:
    each forward message is divided by its row's total, ready for the next row's backward one.
    """
    cdef vec registers[3 * FEW_STATES]
    cdef vec* predicted = &registers[0] if n <= FEW_STATES else run.scratch
    cdef Py_ssize_t t, v, width = padded_pitch(n)
    cdef Py_ssize_t pitch = 2 * width if arithmetic == WIDE else width
    cdef vec* share = predicted + 2 * width
    cdef Matrix matrix = chain.matrices[BACKWARD]
    cdef const vec* message = run.message
    cdef vec* forward
    cdef vec* posterior
    for t in range(run.n_rows - 1, -1, -1):
        forward, posterior = smoothing.forward + t * pitch, smoothing.posteriors + t * width
        if message == NULL:
            for v in range(pitch):
                predicted[v] = chain.ones[v]
        else:
            predict(arithmetic, &matrix, n, width, message, predicted)
        meet(arithmetic, width, forward, predicted, share, posterior)
        if smoothing.counts != NULL and arithmetic == SCALED:
            for v in range(width):
                forward[v] = share[v] if message != NULL else splat(0)
        elif smoothing.counts != NULL and message != NULL:
            count_wide(&matrix, n, width, message, predicted, share, smoothing.counts)
        absorb(
            chain, arithmetic, width, predicted, run.evidence + t * pitch, run.out + t * pitch,
            t % 16 == 0,
        )
        message = run.out + t * pitch


cdef inline void meet(
    Arithmetic arithmetic, Py_ssize_t width, const vec* forward, const vec* backward,
    vec* share, vec* posterior,
) noexcept nogil:
    """posterior = share * backward, where `share` is `forward` scaled to make it sum to one.

    Scaled shares carry an extra factor of SCALED_HIGH ** 2, to keep them from underflow.
    """
    cdef vec top = splat(-DBL_MAX), total = splat(0)
    cdef Py_ssize_t v
    if arithmetic == WIDE:
        for v in range(width):
            top = vmax(forward[width + v] + backward[width + v], top)
        top = splat(lane_max(top))
    for v in range(width):
        share[v] = forward[v]
        if arithmetic == WIDE:
            share[v] = scale_down(share[v], forward[width + v] + backward[width + v] - top)
        total += share[v] * backward[v]
    cdef double scale = 1 / lane_sum(total)
    for v in range(width):
        posterior[v] = share[v] * backward[v] * scale
        share[v] *= scale if arithmetic == WIDE else scale * (SCALED_HIGH * SCALED_HIGH)


cdef inline void count_wide(
    const Matrix* matrix, Py_ssize_t n, Py_ssize_t width, const vec* message,
    const vec* predicted, const vec* share, vec* counts,
) noexcept nogil:
    """Divide each state's posterior among the terms that made its backward prediction."""
    cdef const double* values = <const double*> message
    cdef Py_ssize_t v, j, first = 0, stop = n
    cdef vec top, weight
    for v in range(width):
        top, weight = predicted[width + v], share[v]
        if n > FEW_STATES:
            first, stop = matrix.reach[2 * v], matrix.reach[2 * v + 1]
        for j in range(first, stop):
            counts[j * width + v] += weight * (
                values[j]
                * aligned(matrix.rows + 2 * j * width + v, width, values[width * LANES + j], top)
            )


cdef inline double run_steps(
    Chain chain, Arithmetic arithmetic, Py_ssize_t n, int direction, Run run, Smoothing* smoothing
) noexcept nogil:
    if smoothing == NULL:
        return advance_steps(chain, arithmetic, n, direction, run)
    smooth_steps(chain, arithmetic, n, run, smoothing[0])
    return 0


cdef inline double run_unrolled(
    Chain chain, Arithmetic arithmetic, int direction, Run run, Smoothing* smoothing
) noexcept nogil:
    # An odd number of states runs as the next even one: the extra state is impossible.
    cdef Py_ssize_t n = chain.n_states
    if n <= 2:
        return run_steps(chain, arithmetic, 2, direction, run, smoothing)
    if n <= 4:
        return run_steps(chain, arithmetic, 4, direction, run, smoothing)
    if n <= 6:
        return run_steps(chain, arithmetic, 6, direction, run, smoothing)
    if n <= FEW_STATES:
        return run_steps(chain, arithmetic, 8, direction, run, smoothing)
    return run_steps(chain, arithmetic, n, direction, run, smoothing)


cdef double advance(Chain chain, int direction, Run run) noexcept nogil:
    """Write each row's message to `run.out`; return the logarithm of what was divided out."""
    if chain.arithmetic == SCALED:
        return run_unrolled(chain, SCALED, direction, run, NULL)
    if chain.arithmetic == WIDE:
        return run_unrolled(chain, WIDE, direction, run, NULL)
    return run_unrolled(chain, BEST, direction, run, NULL)


cdef void smooth(Chain chain, Run run, Smoothing smoothing) noexcept nogil:
    """Write each row's backward message and posterior, and count transitions."""
    if chain.arithmetic == SCALED:
        run_unrolled(chain, SCALED, BACKWARD, run, &smoothing)
    else:
        run_unrolled(chain, WIDE, BACKWARD, run, &smoothing)


cdef Py_ssize_t best_state(Chain chain, const vec* message) noexcept nogil:
    """The lowest state with the highest value."""
    cdef const double* values = <const double*> message
    cdef Py_ssize_t k, best = 0
    for k in range(1, chain.n_states):
        if values[k] > values[best]:
            best = k
    return best


cdef inline Py_ssize_t predecessor(
    Chain chain, const vec* message, Py_ssize_t state
) noexcept nogil:
    """The highest of the best states to have come from.

    Finding it again costs less than storing it for every state on the way forward.
    """
    cdef const vec* arriving = chain.matrices[BACKWARD].rows + state * chain.pitch
    cdef double score, top = (<const double*> message)[state] + (<const double*> arriving)[state]
    cdef Py_ssize_t v, k, best = state
    cdef unsigned rivals, others = 0
    # Staying is usual, and guessing so lets the processor run ahead to earlier rows.
    for v in range(chain.width):
        rivals = greater_lanes(splat(top), message[v] + arriving[v]) ^ ((1 << LANES) - 1)
        others |= rivals ^ (1 << state % LANES if v == state // LANES else 0)
    if others:
        for k in range(chain.n_states):
            score = (<const double*> message)[k] + (<const double*> arriving)[k]
            if score >= top:
                best, top = k, score
    return best


cdef Py_ssize_t trace_back(
    Chain chain, const vec* messages, Py_ssize_t n_rows, Py_ssize_t state, int64_t* path
) noexcept nogil:
    """Follow the best path back from `state` at the last row; return its first state."""
    cdef Py_ssize_t t
    for t in range(n_rows - 1, -1, -1):
        if path != NULL:
            path[t] = state
        if t:
            state = predecessor(chain, messages + (t - 1) * chain.pitch, state)
    return state
