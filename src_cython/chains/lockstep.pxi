# The recursions of a chain with few states, over LANES runs of rows at once: one in each lane.
#
# A message is a vector for each state here, so no lane is idle and no step needs a shuffle. Every
# transition must be at least 1e-50, as for scaled arithmetic: then no lane can become impossible.
#
# Uses: vector, chain.

cdef enum:
    LOCKSTEP_STATES = 6  # more fill the lanes well enough by themselves
    # A step over so few states mostly waits for the one before, so warm-ups share a loop.
    MOST_STATES_BOTH_WAYS = REGISTERS // 4
    MOST_STATES_COUNTED_AT_ONCE = 1 + REGISTERS // 16  # on the way back, in spare registers
    MET_STEPS = 16  # few enough that their backward messages stay in L1


cdef struct Lockstep:
    # State k's value at step t is at [k * pitch + t].
    Py_ssize_t n_states, n_steps, pitch
    vec* evidence
    vec* forward  # from step -1, which repeats the messages that enter
    vec* in_order  # a column of rows for each state: their evidence, and then their posteriors
    uint8_t* rescaled  # whether the forward messages were, at each step
    # Few steps are marked, and only those have a value in the next two.
    uint8_t* marked  # up to step n_steps
    vec* opens  # one in the lanes where a sequence begins
    vec* removed  # what was divided out of the forward messages before that step
    # A message for each direction, LOCKSTEP_STATES vectors apart.
    vec* entering
    vec* leaving
    # Up to MET_STEPS steps of the way back, with state k's value at step t at [k * MET_STEPS + t].
    vec* later  # the next step's message, or zero in another sequence
    vec* joint  # the forward message times the prediction
    uint8_t* stays  # Viterbi: the lanes in which a state's one best predecessor is itself
    const vec* matrix  # each entry in every lane, in rows of LOCKSTEP_STATES


cdef inline vec largest_lanes(int n, const vec* message) noexcept nogil:
    cdef vec top = message[0]
    cdef int k
    for k in range(1, n):
        top = vmax(message[k], top)
    return top


cdef inline bint has_sunk(Arithmetic arithmetic, int n, const vec* message) noexcept nogil:
    cdef vec low = splat(BEST_LOW if arithmetic == BEST else SCALED_LOW)
    return rarely(greater_lanes(low, largest_lanes(n, message)))


cdef inline vec rescale_lanes(Arithmetic arithmetic, int n, vec* message) noexcept nogil:
    """Put each lane's message at the top of its range. Return the exponent or log removed."""
    cdef vec factor, top = largest_lanes(n, message)
    cdef int k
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


cdef inline void step_lanes(
    Arithmetic arithmetic, int direction, int n, const Lockstep* lanes, vec* message,
    vec* predicted, Py_ssize_t t,
) noexcept nogil:
    """Take `message`, which is in registers, to step `t`."""
    cdef vec ones = splat(0 if arithmetic == BEST else SCALED_HIGH)
    cdef int k
    if arithmetic == BEST:
        predict_best_lanes(n, lanes.matrix, message, predicted, lanes.stays + t * LOCKSTEP_STATES)
    else:
        predict_lanes(direction, n, lanes.matrix, message, predicted)
    if rarely(lanes.marked[t + direction]):
        for k in range(n):
            predicted[k] = if_greater(lanes.opens[t + direction], splat(0), ones, predicted[k])
    for k in range(n):
        if arithmetic == BEST:
            message[k] = predicted[k] + lanes.evidence[k * lanes.pitch + t]
        else:
            message[k] = predicted[k] * lanes.evidence[k * lanes.pitch + t]


cdef inline void warm_steps(
    Arithmetic arithmetic, int n, Lockstep lanes, Py_ssize_t n_steps, bint forward, bint backward
) noexcept nogil:
    """Guess the messages that leave in either direction or both, from the last `n_steps`."""
    cdef vec ahead[LOCKSTEP_STATES]
    cdef vec behind[LOCKSTEP_STATES]
    cdef vec predicted[LOCKSTEP_STATES]
    cdef Py_ssize_t t, k, first = lanes.n_steps - n_steps
    for k in range(n):
        ahead[k] = behind[k] = splat(0 if arithmetic == BEST else SCALED_HIGH)
    for t in range(n_steps):
        if forward:
            step_lanes(arithmetic, FORWARD, n, &lanes, ahead, predicted, first + t)
            if has_sunk(arithmetic, n, ahead):
                rescale_lanes(arithmetic, n, ahead)
        if backward:
            step_lanes(arithmetic, BACKWARD, n, &lanes, behind, predicted, n_steps - 1 - t)
            if has_sunk(arithmetic, n, behind):
                rescale_lanes(arithmetic, n, behind)
    for k in range(n):
        if forward:
            lanes.leaving[k] = ahead[k]
        if backward:
            lanes.leaving[LOCKSTEP_STATES + k] = behind[k]


cdef inline void forward_steps(Arithmetic arithmetic, int n, Lockstep lanes) noexcept nogil:
    cdef vec message[LOCKSTEP_STATES]
    cdef vec predicted[LOCKSTEP_STATES]
    cdef vec removed = splat(0)
    cdef Py_ssize_t t, k
    for k in range(n):
        message[k] = lanes.forward[k * lanes.pitch - 1] = lanes.entering[k]
    memset(lanes.rescaled, False, lanes.n_steps + 1)
    for t in range(lanes.n_steps):
        if rarely(lanes.marked[t]):
            lanes.removed[t] = removed
        step_lanes(arithmetic, FORWARD, n, &lanes, message, predicted, t)
        if has_sunk(arithmetic, n, message):
            removed += rescale_lanes(arithmetic, n, message)
            lanes.rescaled[t] = True
        for k in range(n):
            lanes.forward[k * lanes.pitch + t] = message[k]
    lanes.removed[lanes.n_steps] = removed
    for k in range(n):
        lanes.leaving[k] = message[k]


cdef inline void warm_lanes_of_size(
    Arithmetic arithmetic, int n, const Lockstep* lanes, Py_ssize_t n_steps, bint both
) noexcept nogil:
    if arithmetic == BEST:
        warm_steps(BEST, n, lanes[0], n_steps, True, False)
    elif n <= MOST_STATES_BOTH_WAYS and both:
        warm_steps(SCALED, n, lanes[0], n_steps, True, True)
    else:
        warm_steps(SCALED, n, lanes[0], n_steps, True, False)
        if n > MOST_STATES_BOTH_WAYS and both:
            warm_steps(SCALED, n, lanes[0], n_steps, False, True)


cdef void warm_lanes(
    Arithmetic arithmetic, const Lockstep* lanes, Py_ssize_t n_steps, bint both
) noexcept nogil:
    """Do `warm_steps` forward, or in `both` directions."""
    cdef Py_ssize_t n = lanes.n_states  # as a constant, it keeps the messages in registers
    if n == 2:
        warm_lanes_of_size(arithmetic, 2, lanes, n_steps, both)
    elif n == 3:
        warm_lanes_of_size(arithmetic, 3, lanes, n_steps, both)
    elif n == 4:
        warm_lanes_of_size(arithmetic, 4, lanes, n_steps, both)
    elif n == 5:
        warm_lanes_of_size(arithmetic, 5, lanes, n_steps, both)
    else:
        warm_lanes_of_size(arithmetic, 6, lanes, n_steps, both)


cdef inline void advance_lanes_of_size(
    Arithmetic arithmetic, int n, const Lockstep* lanes
) noexcept nogil:
    if arithmetic == BEST:
        forward_steps(BEST, n, lanes[0])
    else:
        forward_steps(SCALED, n, lanes[0])


cdef void advance_lanes(Arithmetic arithmetic, const Lockstep* lanes) noexcept nogil:
    """Write the forward messages, from those that enter."""
    cdef Py_ssize_t n = lanes.n_states
    if n == 2:
        advance_lanes_of_size(arithmetic, 2, lanes)
    elif n == 3:
        advance_lanes_of_size(arithmetic, 3, lanes)
    elif n == 4:
        advance_lanes_of_size(arithmetic, 4, lanes)
    elif n == 5:
        advance_lanes_of_size(arithmetic, 5, lanes)
    else:
        advance_lanes_of_size(arithmetic, 6, lanes)


cdef inline void backward_steps(
    int n, Lockstep lanes, Py_ssize_t first, Py_ssize_t n_steps, vec* counts
) noexcept nogil:
    """Take the backward message in `leaving` down to step `first`.

    With few states, a step mostly waits for the one before, and adds to `counts` meanwhile.

    The products of forward messages and backward predictions have the same total at each step of
    a sequence, unless one was rescaled. So that total is seldom found, and is set to SHARE_SCALE.
    """
    cdef vec message[LOCKSTEP_STATES]
    cdef vec predicted[LOCKSTEP_STATES]
    cdef vec opens, scale
    cdef Py_ssize_t t, i, k, at
    for k in range(n):
        message[k] = lanes.leaving[LOCKSTEP_STATES + k]
    for t in range(n_steps - 1, -1, -1):
        at = first + t
        predict_lanes(BACKWARD, n, lanes.matrix, message, predicted)
        if rarely(lanes.marked[at + 1] | lanes.rescaled[at + 1] | (t == n_steps - 1)):
            opens = lanes.opens[at + 1] if lanes.marked[at + 1] else splat(0)
            scale = splat(-0.0)
            for k in range(n):
                predicted[k] = if_greater(opens, splat(0), splat(SCALED_HIGH), predicted[k])
                scale += lanes.forward[k * lanes.pitch + at] * predicted[k]
            scale = splat(SHARE_SCALE) / scale
            for k in range(n):
                predicted[k] *= scale
                message[k] *= scale * (1.0 - opens)
        for k in range(n):
            if n <= MOST_STATES_COUNTED_AT_ONCE:
                for i in range(n):
                    counts[i * LOCKSTEP_STATES + k] += (
                        lanes.forward[i * lanes.pitch + at] * message[k]
                    )
            else:
                lanes.later[k * MET_STEPS + t] = message[k]
            lanes.joint[k * MET_STEPS + t] = lanes.forward[k * lanes.pitch + at] * predicted[k]
            message[k] = predicted[k] * lanes.evidence[k * lanes.pitch + at]
    for k in range(n):
        lanes.leaving[LOCKSTEP_STATES + k] = message[k]


cdef inline void write_steps(
    int n, Lockstep lanes, Py_ssize_t first, Py_ssize_t n_steps
) noexcept nogil:
    """Write the posteriors."""
    cdef vec square[8]
    cdef double* out
    cdef Py_ssize_t t
    cdef int i, k
    for t from 0 <= t < n_steps by LANES:
        for k in range(n):
            for i in range(LANES):
                square[i] = lanes.joint[k * MET_STEPS + t + i] * (1 / SHARE_SCALE)
            out = <double*> (lanes.in_order + k * lanes.pitch) + first + t
            transpose_square(<double*> square, LANES, out, lanes.n_steps)


cdef inline void count_steps(
    int n, int height, Lockstep lanes, Py_ssize_t state, Py_ssize_t first, Py_ssize_t n_steps,
    vec* counts,
) noexcept nogil:
    """Add the transitions out of `height` states from `state` on, whose sums fit in registers."""
    cdef const vec* forward = lanes.forward + state * lanes.pitch + first
    cdef vec sums[LOCKSTEP_STATES][LOCKSTEP_STATES]
    cdef Py_ssize_t t
    cdef int i, j
    for i in range(height):
        for j in range(n):
            sums[i][j] = counts[(state + i) * LOCKSTEP_STATES + j]
    for t in range(n_steps):
        for j in range(n):
            for i in range(height):
                sums[i][j] += forward[i * lanes.pitch + t] * lanes.later[j * MET_STEPS + t]
    for i in range(height):
        for j in range(n):
            counts[(state + i) * LOCKSTEP_STATES + j] = sums[i][j]


cdef inline void meet_lanes_of_size(int n, const Lockstep* lanes, vec* counts) noexcept nogil:
    cdef int i, height = min(n, (REGISTERS - 1) // (n + 1), 4)
    cdef Py_ssize_t first, stop = lanes.n_steps
    cdef vec at_once[LOCKSTEP_STATES * LOCKSTEP_STATES]
    cdef int j
    for i in range(n):
        for j in range(n):
            at_once[i * LOCKSTEP_STATES + j] = splat(0)
    copy_vectors(lanes.entering + LOCKSTEP_STATES, lanes.leaving + LOCKSTEP_STATES, n)
    while stop:
        first = max(stop - MET_STEPS, 0)
        backward_steps(n, lanes[0], first, stop - first, at_once)
        write_steps(n, lanes[0], first, stop - first)
        if counts != NULL and n > MOST_STATES_COUNTED_AT_ONCE:
            for i from 0 <= i <= n - height by height:
                count_steps(n, height, lanes[0], i, first, stop - first, counts)
            if n % height:
                count_steps(n, n % height, lanes[0], n - n % height, first, stop - first, counts)
        stop = first
    if counts != NULL and n <= MOST_STATES_COUNTED_AT_ONCE:
        for i in range(n):
            for j in range(n):
                counts[i * LOCKSTEP_STATES + j] += at_once[i * LOCKSTEP_STATES + j]
    rescale_lanes(SCALED, n, lanes.leaving + LOCKSTEP_STATES)


cdef void meet_lanes(const Lockstep* lanes, vec* counts) noexcept nogil:
    """Go back from the messages that enter, write the posteriors, and add to any `counts`.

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
