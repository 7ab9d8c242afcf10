# The messages between segments, for a chain that does not forget its start within one.
#
# The steps of a segment multiply out to one small matrix, which takes a message across all of it in
# either direction. That costs a run for each state, so it suits only the fewest states. The
# messages are checked afterwards, just as guesses from a warm-up are.
#
# Uses: vector, chain, lockstep.

cdef enum:
    TRANSFER_STATES = 4


cdef inline void multiply_steps(int n, Lockstep lanes, vec* out) noexcept nogil:
    """Write the product of each lane's steps after its first, as n rows of n, up to a factor."""
    cdef vec product[TRANSFER_STATES * TRANSFER_STATES]
    cdef vec predicted[TRANSFER_STATES]
    cdef vec total
    cdef Py_ssize_t t
    cdef int i, k
    for i in range(n):
        for k in range(n):
            product[i * n + k] = splat(SCALED_HIGH if i == k else 0)
    for t in range(1, lanes.n_steps):
        for i in range(n):
            predict_lanes(FORWARD, n, lanes.matrix, product + i * n, predicted)
            if rarely(lanes.marked[t]):  # a new sequence follows every state alike
                total = splat(0)
                for k in range(n):
                    total += product[i * n + k] * (1.0 / TRANSFER_STATES)
                for k in range(n):
                    predicted[k] = if_greater(lanes.opens[t], splat(0), total, predicted[k])
            for k in range(n):
                product[i * n + k] = predicted[k] * lanes.evidence[k * lanes.pitch + t]
        if has_sunk(SCALED, n * n, product):
            rescale_lanes(SCALED, n * n, product)
    copy_vectors(product, out, n * n)


cdef void multiply_lanes(const Lockstep* lanes, vec* out) noexcept nogil:
    if lanes.n_states == 2:  # as a constant, it keeps the product in registers
        multiply_steps(2, lanes[0], out)
    elif lanes.n_states == 3:
        multiply_steps(3, lanes[0], out)
    else:
        multiply_steps(4, lanes[0], out)


cdef void cross_lanes(int direction, const Lockstep* lanes, const vec* product) noexcept nogil:
    """Take the messages that enter across their segments, to become those that leave."""
    cdef vec message[TRANSFER_STATES]
    cdef vec* leaving = lanes.leaving + direction * LOCKSTEP_STATES
    cdef int i, k, n = <int> lanes.n_states
    cdef vec opens = lanes.opens[0 if direction == FORWARD else lanes.n_steps]
    predict_lanes(direction, n, lanes.matrix, lanes.entering + direction * LOCKSTEP_STATES, message)
    for k in range(n):
        message[k] = if_greater(opens, splat(0), splat(SCALED_HIGH), message[k])
        if direction == FORWARD:
            message[k] *= lanes.evidence[k * lanes.pitch]
    for k in range(n):
        leaving[k] = splat(0)
        for i in range(n):
            leaving[k] += message[i] * product[i * n + k if direction == FORWARD else k * n + i]
        if direction == BACKWARD:
            leaving[k] *= lanes.evidence[k * lanes.pitch]
    rescale_lanes(SCALED, n, leaving)
