# The recursions of a chain with few states, over LANES runs of rows at once: one in each lane.
#
# A message is a vector for each state here, so no lane is idle and no step needs a shuffle. Every
# transition must be at least 1e-50, as for scaled arithmetic: then no lane can become impossible.
#
# Uses: vector, chain.

cdef enum:
    LOCKSTEP_STATES = 6  # more fill the lanes well enough by themselves
    # A step over so few states mostly waits for the one before, so both directions share a loop.
    MOST_STATES_BOTH_WAYS = REGISTERS // 4
    COUNTED_STEPS = 32  # few enough for L1


cdef struct Lockstep:
    # State k's value at step t is at [k * pitch + t].
    Py_ssize_t n_states, n_steps, pitch
    vec* evidence
    vec* opens  # one in the lanes where a sequence begins, up to step n_steps
    vec* forward  # from step -1, which has the messages that enter
    vec* backward  # up to step n_steps, likewise
    vec* posteriors  # first the backward predictions
    vec* removed  # at each step, what has been divided out of the forward messages so far
    uint8_t* stays  # Viterbi: the lanes in which a state's one best predecessor is itself
    const vec* matrix  # each entry in every lane, in rows of LOCKSTEP_STATES


cdef inline vec rescale_lanes(Arithmetic arithmetic, int n, vec* message) noexcept nogil:
    """Keep each lane's message in range. Return the exponent, or logarithm, that was removed."""
    cdef vec factor, top = message[0]
    cdef int k
    for k in range(1, n):
        top = vmax(message[k], top)
    if not rarely(greater_lanes(splat(BEST_LOW if arithmetic == BEST else SCALED_LOW), top)):
        return splat(-0.0)
    if arithmetic == BEST:
        for k in range(n):
            message[k] -= top
        return top
    factor = SCALED_HIGH * (mantissa_of(top) / top)
    for k in range(n):
        message[k] *= factor
    return exponent_of(top) - <double> SCALED_HIGH_EXPONENT


cdef inline void predict_lanes(
    int direction, int n, const vec* matrix, const vec* message, vec* predicted
) noexcept nogil:
    cdef int i, j, source = LOCKSTEP_STATES if direction == FORWARD else 1
    cdef int target = 1 if direction == FORWARD else LOCKSTEP_STATES
    for j in range(n):
        predicted[j] = message[0] * matrix[j * target]
    for i in range(1, n):
        for j in range(n):
            predicted[j] += message[i] * matrix[i * source + j * target]


cdef inline void predict_best_lanes(
    int n, const vec* matrix, const vec* message, vec* predicted, uint8_t* stays
) noexcept nogil:
    cdef vec staying
    cdef int i, j
    for j in range(n):  # first the best of the other states
        i = 1 if j == 0 else 0
        predicted[j] = message[i] + matrix[i * LOCKSTEP_STATES + j]
    for i in range(1, n):
        for j in range(n):
            if i != j and not (i == 1 and j == 0):
                predicted[j] = vmax(message[i] + matrix[i * LOCKSTEP_STATES + j], predicted[j])
    for j in range(n):
        staying = message[j] + matrix[j * LOCKSTEP_STATES + j]
        stays[j] = <uint8_t> greater_lanes(staying, predicted[j])
        predicted[j] = vmax(staying, predicted[j])


cdef inline vec step_lanes(
    Arithmetic arithmetic, int direction, int n, const Lockstep* lanes, vec* message, Py_ssize_t t
) noexcept nogil:
    """Take `message`, which is in registers, to step `t`. Return what was removed from it."""
    cdef vec predicted[LOCKSTEP_STATES]
    cdef vec removed, opens = lanes.opens[t + direction]
    cdef vec ones = splat(0 if arithmetic == BEST else SCALED_HIGH)
    cdef vec* out = lanes.forward if direction == FORWARD else lanes.backward
    cdef int k
    if arithmetic == BEST:
        predict_best_lanes(n, lanes.matrix, message, predicted, lanes.stays + t * LOCKSTEP_STATES)
    else:
        predict_lanes(direction, n, lanes.matrix, message, predicted)
    if rarely(greater_lanes(opens, splat(0))):
        for k in range(n):
            predicted[k] = if_greater(opens, splat(0), ones, predicted[k])
    for k in range(n):
        if arithmetic == BEST:
            message[k] = predicted[k] + lanes.evidence[k * lanes.pitch + t]
        else:
            message[k] = predicted[k] * lanes.evidence[k * lanes.pitch + t]
        if direction == BACKWARD:
            lanes.posteriors[k * lanes.pitch + t] = predicted[k]
    removed = rescale_lanes(arithmetic, n, message)
    for k in range(n):
        out[k * lanes.pitch + t] = message[k]
    return removed


cdef inline void run_lanes(
    Arithmetic arithmetic, int n, Lockstep lanes, Py_ssize_t n_steps, bint forward, bint backward
) noexcept nogil:
    """Take the last `n_steps` in either direction or both, from the message stored before them."""
    cdef vec ahead[LOCKSTEP_STATES]
    cdef vec behind[LOCKSTEP_STATES]
    cdef vec removed = splat(0)
    cdef Py_ssize_t t, k, first = lanes.n_steps - n_steps
    for k in range(n):
        if forward:
            ahead[k] = lanes.forward[k * lanes.pitch + first - 1]
        if backward:
            behind[k] = lanes.backward[k * lanes.pitch + n_steps]
    for t in range(n_steps):
        if forward:
            removed += step_lanes(arithmetic, FORWARD, n, &lanes, ahead, first + t)
            lanes.removed[first + t] = removed
        if backward:
            step_lanes(arithmetic, BACKWARD, n, &lanes, behind, n_steps - 1 - t)


cdef inline void run_lanes_of_size(
    Arithmetic arithmetic, int n, const Lockstep* lanes, Py_ssize_t n_steps, bint both
) noexcept nogil:
    if arithmetic == BEST:
        run_lanes(BEST, n, lanes[0], n_steps, True, False)
    elif n <= MOST_STATES_BOTH_WAYS and both:
        run_lanes(SCALED, n, lanes[0], n_steps, True, True)
    else:
        run_lanes(SCALED, n, lanes[0], n_steps, True, False)
        if n > MOST_STATES_BOTH_WAYS and both:
            run_lanes(SCALED, n, lanes[0], n_steps, False, True)


cdef void advance_lanes(
    Arithmetic arithmetic, const Lockstep* lanes, Py_ssize_t n_steps, bint both
) noexcept nogil:
    """Do `run_lanes` forward, or in `both` directions."""
    cdef Py_ssize_t n = lanes.n_states  # as a constant, it keeps the messages in registers
    if n == 2:
        run_lanes_of_size(arithmetic, 2, lanes, n_steps, both)
    elif n == 3:
        run_lanes_of_size(arithmetic, 3, lanes, n_steps, both)
    elif n == 4:
        run_lanes_of_size(arithmetic, 4, lanes, n_steps, both)
    elif n == 5:
        run_lanes_of_size(arithmetic, 5, lanes, n_steps, both)
    else:
        run_lanes_of_size(arithmetic, 6, lanes, n_steps, both)


cdef inline void meet_steps(
    int n, Lockstep lanes, Py_ssize_t first, Py_ssize_t stop
) noexcept nogil:
    """Do what `meet` does, and leave no share where the next row begins a sequence."""
    cdef vec scales[COUNTED_STEPS]
    cdef vec total, scale, message
    cdef Py_ssize_t t, k, at
    for t in range(first, stop):  # apart, since what waits for a division would stall the rest
        total = lanes.forward[t] * lanes.posteriors[t]
        for k in range(1, n):
            total += lanes.forward[k * lanes.pitch + t] * lanes.posteriors[k * lanes.pitch + t]
        scales[t - first] = splat(1) / total
    for t in range(first, stop):
        scale = scales[t - first] * (SHARE_SCALE - SHARE_SCALE * lanes.opens[t + 1])
        for k in range(n):
            at = k * lanes.pitch + t
            message = lanes.forward[at]
            lanes.posteriors[at] = (message * lanes.posteriors[at]) * scales[t - first]
            lanes.forward[at] = message * scale


cdef inline void count_steps(
    int n, int height, const vec* shares, const vec* later, Py_ssize_t pitch, Py_ssize_t n_steps,
    vec* counts,
) noexcept nogil:
    """Add the transitions out of `height` states, whose sums fit in registers."""
    cdef vec sums[LOCKSTEP_STATES][LOCKSTEP_STATES]
    cdef Py_ssize_t t
    cdef int i, j
    for i in range(height):
        for j in range(n):
            sums[i][j] = counts[i * LOCKSTEP_STATES + j]
    for t in range(n_steps):
        for j in range(n):
            for i in range(height):
                sums[i][j] += shares[i * pitch + t] * later[j * pitch + t]
    for i in range(height):
        for j in range(n):
            counts[i * LOCKSTEP_STATES + j] = sums[i][j]


cdef inline void meet_lanes_of_size(int n, const Lockstep* lanes, vec* counts) noexcept nogil:
    cdef int i, height = min(n, (REGISTERS - 1) // (n + 1), 4)
    cdef Py_ssize_t t, n_steps, pitch = lanes.pitch
    for t from 0 <= t < lanes.n_steps by COUNTED_STEPS:
        n_steps = min(lanes.n_steps - t, COUNTED_STEPS)
        meet_steps(n, lanes[0], t, t + n_steps)
        for i in range(n):
            transpose_squares(lanes.posteriors + i * pitch + t, n_steps)
        if counts == NULL:
            continue
        for i from 0 <= i <= n - height by height:
            count_steps(
                n, height, lanes.forward + i * pitch + t, lanes.backward + t + 1, pitch, n_steps,
                counts + i * LOCKSTEP_STATES,
            )
        if n % height:
            i = n - n % height
            count_steps(
                n, n % height, lanes.forward + i * pitch + t, lanes.backward + t + 1, pitch,
                n_steps, counts + i * LOCKSTEP_STATES,
            )


cdef void meet_lanes(const Lockstep* lanes, vec* counts) noexcept nogil:
    """Write the posteriors, in transposed squares, and add to `counts` unless it is NULL.

    Those are scaled as in `count_transitions`, and laid out like `matrix`.
    """
    cdef Py_ssize_t n = lanes.n_states
    if n == 2:
        meet_lanes_of_size(2, lanes, counts)
    elif n == 3:
        meet_lanes_of_size(3, lanes, counts)
    elif n == 4:
        meet_lanes_of_size(4, lanes, counts)
    elif n == 5:
        meet_lanes_of_size(5, lanes, counts)
    else:
        meet_lanes_of_size(6, lanes, counts)
