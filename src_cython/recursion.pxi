# The forward, backward and Viterbi recursions over a run of rows within one sequence.
# They know nothing of emissions: the evidence is a lattice with one message for each row.

cdef struct Run:
    Py_ssize_t n_rows
    const vec* message  # that of the row before the run, or NULL at the sequence's end
    vec* evidence
    vec* out
    vec* scratch  # three times `width` vectors


cdef struct Smoothing:
    vec* forward  # the run's forward messages
    vec* posteriors  # `width` vectors a row
    vec* counts  # of transitions, transposed; or NULL


cdef inline double run_steps(
    Chain chain, Arithmetic arithmetic, Py_ssize_t n, bint few, int direction,
    Run run, Smoothing* smoothing,
) noexcept nogil:
    """Take the steps; with `smoothing`, meet the forward messages on the way back.

    The messages and counts of `few` states stay in registers.
    """
    cdef vec held[2 * FEW_STATES]
    cdef vec work[3 * FEW_STATES]
    cdef vec few_counts[FEW_STATES * FEW_STATES]
    cdef Py_ssize_t t, v, width = padded_pitch(n)
    cdef Py_ssize_t pitch = 2 * width if arithmetic == WIDE else width
    cdef Py_ssize_t row = 0 if direction == FORWARD else run.n_rows - 1
    cdef vec* predicted = &work[0] if few else run.scratch
    cdef vec* share = predicted + pitch
    cdef Matrix matrix = chain.matrices[direction]
    cdef const vec* ones = chain.ones
    cdef const vec* message = run.message
    cdef bint linked = message != NULL, counting = smoothing != NULL and smoothing.counts != NULL
    cdef double removed = 0
    if few:
        copy_vectors(message if linked else ones, held, pitch)
        message = held
        for v in range(n * width):
            few_counts[v] = splat(0)
    for t in range(run.n_rows - 1, -1, -1):
        if linked:
            predict(arithmetic, &matrix, n, few, message, predicted)
        else:
            copy_vectors(ones, predicted, pitch)
        if smoothing != NULL:
            meet(
                arithmetic, width, smoothing.forward + row * pitch, predicted, share,
                smoothing.posteriors + row * width,
            )
            if arithmetic == SCALED and not few:
                # The caller counts them as a product of these rows and the backward messages.
                for v in range(width):
                    smoothing.forward[row * pitch + v] = share[v] if linked else splat(0)
            elif counting and linked:
                count_transitions(
                    arithmetic, &matrix, n, few, message, predicted, share,
                    &few_counts[0] if few else smoothing.counts,
                )
        removed += absorb(
            arithmetic, width, ones, predicted, run.evidence + row * pitch,
            &held[0] if few else run.out + row * pitch, t % 16 == 0,
        )
        if few:
            copy_vectors(held, run.out + row * pitch, pitch)
        else:
            message = run.out + row * pitch
        linked = True
        row += 1 if direction == FORWARD else -1
    if few and counting:
        for v in range(n * width):
            smoothing.counts[v] += few_counts[v]
    return removed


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


cdef inline void count_transitions(
    Arithmetic arithmetic, const Matrix* matrix, Py_ssize_t n, bint few, const vec* message,
    const vec* predicted, const vec* share, vec* counts,
) noexcept nogil:
    """Divide each state's posterior among the terms that made its backward prediction.

    Scaled counts leave out the transition probabilities, a factor that is the same at each step.
    """
    cdef Py_ssize_t v, j, first = 0, stop = n, width = padded_pitch(n)
    cdef vec term
    for v in range(width):
        if not few:
            first, stop = matrix.reach[2 * v], matrix.reach[2 * v + 1]
        for j in range(first, stop):
            term = entry(message, j, few)
            if arithmetic == WIDE:
                term *= aligned(message, j, few, matrix.rows + v, width, predicted[width + v])
            counts[j * width + v] += share[v] * term


cdef inline double run_unrolled(
    Chain chain, Arithmetic arithmetic, int direction, Run run, Smoothing* smoothing
) noexcept nogil:
    # An odd number of states runs as the next even one: the extra state is impossible.
    cdef Py_ssize_t n = chain.n_states
    if n <= 2:
        return run_steps(chain, arithmetic, 2, True, direction, run, smoothing)
    if n <= 4:
        return run_steps(chain, arithmetic, 4, True, direction, run, smoothing)
    if n <= 6:
        return run_steps(chain, arithmetic, 6, True, direction, run, smoothing)
    if n <= FEW_STATES:
        return run_steps(chain, arithmetic, 8, True, direction, run, smoothing)
    return run_steps(chain, arithmetic, n, False, direction, run, smoothing)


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
