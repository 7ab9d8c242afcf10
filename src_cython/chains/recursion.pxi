# The forward, backward and Viterbi recursions over a run of rows within one sequence.
# They know nothing of emissions: the evidence is a lattice with one message for each row.
#
# Uses: vector, sparse, chain.

cdef struct Run:
    Py_ssize_t n_rows
    const vec* message  # that of the row before the run, or NULL at the sequence's end
    const vec* evidence
    vec* out  # a message for each row; it may be `evidence`
    vec* predictions  # the same before the row's evidence; or NULL
    vec* scratch  # one message


cdef inline double take_step(
    Arithmetic arithmetic, Py_ssize_t n, bint few, const Matrix* matrix, const vec* ones,
    Run* run, vec* held, Py_ssize_t row, bint tidy,
) noexcept nogil:
    """Step to `row`. Unless it is NULL, `held` is a copy of the message, in registers."""
    cdef vec registers[2 * FEW_STATES]
    cdef vec* predicted = &registers[0] if few else run.scratch
    cdef Py_ssize_t width = padded_pitch(n), pitch = 2 * width if arithmetic == WIDE else width
    cdef Py_ssize_t at = row * pitch
    if run.message == NULL:
        copy_vectors(ones, predicted, pitch)
    else:
        predict(arithmetic, matrix, n, few, run.message if held == NULL else held, predicted)
    if run.predictions != NULL:
        copy_vectors(predicted, run.predictions + at, pitch)
    run.message = run.out + at
    cdef vec* out = run.out + at if held == NULL else held
    cdef double removed = absorb(arithmetic, width, ones, predicted, run.evidence + at, out, tidy)
    if held != NULL:
        copy_vectors(held, run.out + at, pitch)
    return removed


cdef inline double run_steps(
    PackedChain chain, Arithmetic arithmetic, Py_ssize_t n, bint few, int direction,
    Run run, Run* other,
) noexcept nogil:
    cdef Matrix matrix = chain.matrices[direction], transposed = chain.matrices[BACKWARD]
    cdef const vec* ones = chain.ones
    cdef Run back = run if other == NULL else other[0]
    cdef Py_ssize_t left, row
    cdef double removed = 0
    cdef bint tidy
    # Wide steps have work enough to hide the wait for memory.
    cdef vec registers[2][FEW_STATES]
    cdef vec* held = &registers[0][0] if few and arithmetic != WIDE else NULL
    cdef vec* held_back = &registers[1][0] if held != NULL else NULL
    if held != NULL:
        copy_vectors(ones if run.message == NULL else run.message, held, padded_pitch(n))
        copy_vectors(ones if back.message == NULL else back.message, held_back, padded_pitch(n))
    for left in range(run.n_rows - 1, -1, -1):
        row = run.n_rows - 1 - left if direction == FORWARD else left
        tidy = left % TIDY_STEPS == 0
        removed += take_step(arithmetic, n, few, &matrix, ones, &run, held, row, tidy)
        if other != NULL:
            take_step(arithmetic, n, few, &transposed, ones, &back, held_back, left, tidy)
    return removed


cdef inline double run_few(
    PackedChain chain, Arithmetic arithmetic, int direction, Run run, Run* other
) noexcept nogil:
    # An odd number of states runs as the next even one: the extra state is impossible.
    if chain.n_states <= 2:
        return run_steps(chain, arithmetic, 2, True, direction, run, other)
    if chain.n_states <= 4:
        return run_steps(chain, arithmetic, 4, True, direction, run, other)
    if chain.n_states <= 6:
        return run_steps(chain, arithmetic, 6, True, direction, run, other)
    return run_steps(chain, arithmetic, 8, True, direction, run, other)


cdef inline double run_alone(
    PackedChain chain, Arithmetic arithmetic, int direction, Run run
) noexcept nogil:
    if chain.n_states <= FEW_STATES:
        return run_few(chain, arithmetic, direction, run, NULL)
    return run_steps(chain, arithmetic, chain.n_states, False, direction, run, NULL)


cdef double advance(PackedChain chain, int direction, Run run) noexcept nogil:
    """Write each row's message; return the logarithm of what was divided out."""
    if chain.arithmetic == SCALED:
        return run_alone(chain, SCALED, direction, run)
    if chain.arithmetic == WIDE:
        return run_alone(chain, WIDE, direction, run)
    return run_alone(chain, BEST, direction, run)


cdef double advance_both(PackedChain chain, Run forward, Run backward) noexcept nogil:
    """Advance in both directions over the same rows; return as for the forward one.

    A step over few states mostly waits for the step before, so two cost little more than one.
    """
    if chain.n_states > FEW_STATES:
        advance(chain, BACKWARD, backward)
        return advance(chain, FORWARD, forward)
    if chain.arithmetic == SCALED:
        return run_few(chain, SCALED, FORWARD, forward, &backward)
    return run_few(chain, WIDE, FORWARD, forward, &backward)


cdef Py_ssize_t best_state(PackedChain chain, const vec* message) noexcept nogil:
    """The lowest state with the highest value."""
    cdef const double* values = <const double*> message
    cdef Py_ssize_t k, best = 0
    for k in range(1, chain.n_states):
        if values[k] > values[best]:
            best = k
    return best


cdef inline Py_ssize_t predecessor(
    PackedChain chain, const vec* message, Py_ssize_t state
) noexcept nogil:
    """The highest of the best states to have come from.

    Finding it again costs less than storing it for every state on the way forward.
    """
    if chain.matrices[BACKWARD].rows == NULL:
        return sparse_predecessor(&chain.matrices[FORWARD].sparse, <const double*> message, state)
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


cdef inline Py_ssize_t sparse_predecessor(
    const Sparse* matrix, const double* message, Py_ssize_t state
) noexcept nogil:
    cdef const double* arriving = <const double*> matrix.entries + state % LANES
    cdef Py_ssize_t i, best = state
    cdef double score, top = -DBL_MAX
    for i in range(matrix.firsts[state // LANES], matrix.firsts[state // LANES + 1]):
        score = message[matrix.sources[i]] + arriving[i * LANES]
        if score >= top:
            best, top = matrix.sources[i], score
    return best


cdef Py_ssize_t trace_back(
    PackedChain chain, const vec* messages, Py_ssize_t n_rows, Py_ssize_t state, int64_t* path
) noexcept nogil:
    """Follow the best path back from `state` at the last row; return its first state."""
    cdef Py_ssize_t t
    for t in range(n_rows - 1, -1, -1):
        if path != NULL:
            path[t] = state
        if t:
            state = predecessor(chain, messages + (t - 1) * chain.pitch, state)
    return state
