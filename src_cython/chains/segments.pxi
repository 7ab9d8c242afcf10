# A block cut into LANES segments of equal length, which run in lockstep.
#
# The messages that enter the segments are found as those that enter blocks are: guessed from a
# warm-up, and then compared with the ones that really left their neighbours. Until all agree, the
# run is repeated from those. Each run makes at least one more segment right. Where a warm-up would
# not do, a chain with the fewest states works them out instead (`transfer.pxi`).
#
# After the block's rows comes one whose evidence is the backward message that enters the block.
# Further rows, each a sequence of its own, pad the last segments.
#
# Uses: vector, memory, tile, chain, lockstep, transfer.

cdef enum:
    LEAST_GUESSED_ROWS = 64 * LANES  # shorter segments would be mostly warm-up
    LEAST_SEGMENTED_ROWS = 24 * LANES  # and shorter ones still, mostly set-up
    LEAST_WARM_UP = 32  # steps
    WARM_UP_MEMORY = 16  # each right guess takes one part in this many off the warm-up
    STEP_MULTIPLE = 8  # segments hold whole squares to transpose, and together whole strips


def suits_segments(PackedChain chain):
    """Whether the chain's blocks run in segments, which gain from long blocks."""
    return chain.mixes and 2 <= chain.n_states <= LOCKSTEP_STATES


cdef inline bint suits_transfer(PackedChain chain) noexcept nogil:
    return chain.arithmetic == SCALED and chain.n_states <= TRANSFER_STATES


cdef inline Py_ssize_t steps_for(Py_ssize_t n_rows) noexcept nogil:
    return (n_rows // (STEP_MULTIPLE * LANES) + 1) * STEP_MULTIPLE


@cython.final
cdef class Segments:
    """One thread's workspace for a block of up to `capacity` rows. Its first row is row 0.

    Row r is lane r // n_steps of step r % n_steps. Tiles come and go through `lanes.in_order`.
    """

    cdef PackedChain chain
    cdef Memory memory
    cdef Lockstep lanes
    cdef Py_ssize_t n_states, n_rows, n_steps
    cdef Py_ssize_t warm_up  # steps, which follow what recent blocks needed
    cdef Py_ssize_t least_warm_up
    cdef Py_ssize_t n_runs  # that the block has needed in either direction
    cdef bint forgets  # until the chain proves not to, within a segment
    cdef bint is_guessed  # whether the current block's messages are, from a warm-up
    cdef double links[8]  # log of the factor between the messages either side of a segment's start
    cdef vec* messages  # two with states across lanes
    cdef vec* counts

    def __cinit__(self, PackedChain chain, Py_ssize_t capacity, bint forgets):
        cdef Py_ssize_t i, n = chain.n_states
        self.chain, self.n_states, self.memory = chain, n, Memory()
        self.forgets = forgets
        self.expect_warm_up(0)
        self.lanes.n_states, self.lanes.pitch = n, steps_for(capacity) + 1
        self.lanes.evidence, self.lanes.in_order = self.columns(n), self.columns(n)
        self.lanes.forward = self.columns(n) + 1
        self.lanes.marked = <uint8_t*> self.memory.bytes(self.lanes.pitch, 1, False)
        self.lanes.opens, self.lanes.removed = self.columns(1), self.columns(1)
        self.lanes.entering = self.memory.vectors(2 * LOCKSTEP_STATES)
        self.lanes.leaving = self.memory.vectors(2 * LOCKSTEP_STATES)
        self.lanes.later = <vec*> self.memory.bytes(2 * n * MET_STEPS, sizeof(vec), False)
        self.lanes.joint = self.lanes.later + n * MET_STEPS
        self.lanes.rescaled = <uint8_t*> self.memory.bytes(self.lanes.pitch, 1, False)
        self.lanes.stays = <uint8_t*> self.memory.bytes(self.lanes.pitch, LOCKSTEP_STATES, False)
        self.messages = self.memory.vectors(2 * chain.pitch)
        for i in range(2):
            copy_vectors(chain.ones, self.messages + i * chain.pitch, chain.pitch)
        self.counts = self.memory.vectors(n * LOCKSTEP_STATES)
        self.lanes.matrix = self.memory.vectors(n * LOCKSTEP_STATES)
        self.read_matrix()

    cdef void read_matrix(self) noexcept nogil:
        """Copy the chain's transitions to every lane. Call it again if they have changed."""
        cdef vec* matrix = <vec*> self.lanes.matrix
        cdef const double* row
        cdef Py_ssize_t i, j
        for i in range(self.n_states):
            row = <const double*> (self.chain.matrices[FORWARD].rows + i * self.chain.pitch)
            for j in range(self.n_states):
                matrix[i * LOCKSTEP_STATES + j] = splat(row[j])

    cdef void expect_warm_up(self, Py_ssize_t n_steps) noexcept nogil:
        """Begin from a warm-up of which half has passed trials, or from a default for zero."""
        self.warm_up = max(n_steps, 2 * LEAST_WARM_UP)
        self.least_warm_up = self.warm_up // 2

    cdef vec* columns(self, Py_ssize_t n) except NULL:
        return <vec*> self.memory.bytes(n * self.lanes.pitch, sizeof(vec), False)

    cdef inline double* cell(self, const vec* column, Py_ssize_t row) noexcept nogil:
        return <double*> (column + row % self.n_steps) + row // self.n_steps

    cdef inline double* in_order(self, Py_ssize_t state) noexcept nogil:
        return <double*> (self.lanes.in_order + state * self.lanes.pitch)

    cdef inline bint suit(self, Py_ssize_t n_rows) noexcept nogil:
        if suits_transfer(self.chain):
            return n_rows >= LEAST_SEGMENTED_ROWS
        return self.forgets and n_rows >= LEAST_GUESSED_ROWS

    cdef void begin(self, Py_ssize_t n_rows) noexcept nogil:
        """Prepare for a block, whose evidence is then written `in_order`."""
        self.n_rows, self.n_steps = n_rows, steps_for(n_rows)
        self.lanes.n_steps = self.n_steps
        self.is_guessed = self.forgets and n_rows >= LEAST_GUESSED_ROWS
        memset(self.lanes.marked, False, self.n_steps + 1)
        self.mark(0)
        self.mark(self.n_steps)
        self.mark(n_rows % self.n_steps)  # so that what the last row has lost is noted

    cdef inline void mark(self, Py_ssize_t step) noexcept nogil:
        if not self.lanes.marked[step]:
            self.lanes.marked[step], self.lanes.opens[step] = True, splat(0)

    cdef void open_sequence(self, Py_ssize_t row) noexcept nogil:
        self.mark(row % self.n_steps)
        self.cell(self.lanes.opens, row)[0] = 1
        if row and row % self.n_steps == 0:  # it also follows the segment before
            (<double*> (self.lanes.opens + self.n_steps))[row // self.n_steps - 1] = 1

    cdef void finish(self, const vec* backward) noexcept nogil:
        """Complete the evidence, given the backward message that enters the block, or NULL."""
        cdef Py_ssize_t k, t, row, n_steps = self.n_steps
        cdef double top, even = 0 if self.chain.arithmetic == BEST else 1
        cdef double* rows
        cdef vec* steps
        for row in range(self.n_rows + (backward != NULL), self.n_steps * LANES):
            self.open_sequence(row)
        (<double*> (self.lanes.opens + self.n_steps))[LANES - 1] = 1
        for k in range(self.n_states):
            rows, steps = self.in_order(k), self.lanes.evidence + k * self.lanes.pitch
            for row in range(self.n_rows, n_steps * LANES):
                rows[row] = even
            if backward != NULL:
                top = lane_max(row_max(backward, self.chain.width))
                rows[self.n_rows] = (<const double*> backward)[k] / top
            for t from 0 <= t < n_steps by LANES:
                transpose_square(<const double*> rows + t, n_steps, <double*> (steps + t), LANES)

    cdef inline vec* extract(self, const double* value, Py_ssize_t pitch, int which) noexcept nogil:
        """Copy a value of each state, `pitch` vectors apart, into one of the two `messages`."""
        cdef vec* message = self.messages + which * self.chain.pitch
        cdef Py_ssize_t k
        for k in range(self.n_states):
            (<double*> message)[k] = value[k * pitch * LANES]
        return message

    # These three return a row with states across lanes, which lasts until the next call.

    cdef inline const vec* forward_message(self, Py_ssize_t row) noexcept nogil:
        return self.extract(self.cell(self.lanes.forward, row), self.lanes.pitch, 0)

    cdef inline const vec* first_backward_message(self) noexcept nogil:
        return self.extract(<const double*> (self.lanes.leaving + LOCKSTEP_STATES), 1, 0)

    cdef inline const vec* posterior(self, Py_ssize_t row) noexcept nogil:
        return self.extract(self.in_order(0) + row, self.lanes.pitch, 0)

    cdef inline double* entering(self, int direction, Py_ssize_t segment) noexcept nogil:
        return <double*> (self.lanes.entering + direction * LOCKSTEP_STATES) + segment

    cdef inline const double* arriving(self, int direction, Py_ssize_t segment) noexcept nogil:
        """The message that left a segment's neighbour. The ends wrap around, to no effect."""
        cdef Py_ssize_t neighbour = (segment + (LANES - 1 if direction == FORWARD else 1)) % LANES
        return <double*> (self.lanes.leaving + direction * LOCKSTEP_STATES) + neighbour

    cdef void advance(self, const vec* message, bint meeting) noexcept nogil:
        """Write the forward messages. If `meeting`, then `meet` must follow.

        `message` is the forward one that enters the block, or NULL.
        """
        cdef Py_ssize_t n_runs
        if self.is_guessed:
            warm_lanes(self.chain.arithmetic, &self.lanes, min(self.warm_up, self.n_steps), meeting)
        else:
            self.transfer(message, meeting)
        for n_runs in range(1, LANES + 1):
            self.hand_forward(message)
            advance_lanes(self.chain.arithmetic, &self.lanes)
            if self.all_agree(FORWARD):
                break
        self.n_runs = n_runs
        if not meeting:
            self.adapt()
        self.link()

    cdef void link(self) noexcept nogil:
        """Set `links`, by what `PackedChain.log_total` would say of each message."""
        cdef vec left = self.lanes.leaving[0], entered = self.lanes.entering[0]
        cdef vec ratios = splat(1)
        cdef bint best = self.chain.arithmetic == BEST
        cdef Py_ssize_t k, segment
        for k in range(1, self.n_states):
            if best:
                left = vmax(self.lanes.leaving[k], left)
                entered = vmax(self.lanes.entering[k], entered)
            else:
                left += self.lanes.leaving[k]
                entered += self.lanes.entering[k]
        for segment in range(1, LANES):
            self.links[segment] = lane(left, segment - 1) - lane(entered, segment)
            (<double*> &ratios)[segment] = lane(left, segment - 1) / lane(entered, segment)
        if not best:
            ratios = vlog(ratios)
            for segment in range(1, LANES):
                self.links[segment] = lane(ratios, segment)

    cdef void transfer(self, const vec* message, bint meeting) noexcept nogil:
        """Work out the messages that leave. Each crossing makes one more segment right."""
        cdef vec product[TRANSFER_STATES * TRANSFER_STATES]
        cdef Py_ssize_t k, _
        multiply_lanes(&self.lanes, product)
        for k in range(2 * LOCKSTEP_STATES):
            self.lanes.leaving[k] = splat(SCALED_HIGH)
        for _ in range(LANES - 1):
            self.hand_forward(message)
            cross_lanes(FORWARD, &self.lanes, product)
            if meeting:
                self.hand_on(BACKWARD)
                cross_lanes(BACKWARD, &self.lanes, product)

    cdef void hand_forward(self, const vec* message) noexcept nogil:
        """Do `hand_on`, and let the block's own `message` enter the first segment, unless NULL."""
        cdef Py_ssize_t k
        self.hand_on(FORWARD)
        if message != NULL:
            for k in range(self.n_states):
                self.entering(FORWARD, 0)[k * LANES] = (<const double*> message)[k]

    cdef void hand_on(self, int direction) noexcept nogil:
        """Let the message that left each segment enter the next."""
        cdef Py_ssize_t at, segment
        for at from 0 <= at < self.n_states * LANES by LANES:
            for segment in range(LANES):
                self.entering(direction, segment)[at] = self.arriving(direction, segment)[at]

    cdef bint all_agree(self, int direction) noexcept nogil:
        """Whether each sequence that runs into a segment did so with its neighbour's message."""
        cdef Py_ssize_t later, segment
        for later in range(1, LANES):
            segment = later if direction == FORWARD else later - 1
            if not lane(self.lanes.opens[0], later) and not self.chain.agree(
                self.extract(self.entering(direction, segment), 1, 0),
                self.extract(self.arriving(direction, segment), 1, 1),
            ):
                return False
        return True

    cdef void adapt(self) noexcept nogil:
        """Double the warm-up after a wrong guess, and let it shrink slowly after a right one."""
        cdef Py_ssize_t shorter = self.warm_up - self.warm_up // WARM_UP_MEMORY
        if not self.is_guessed:
            return
        if self.n_runs == 1:
            self.warm_up = max(shorter, self.least_warm_up)
        elif self.n_runs == 2 and self.warm_up < self.n_steps:
            self.warm_up *= 2
        else:
            self.forgets = False

    cdef void meet(self, vec* counts) noexcept nogil:
        """Go back, write the posteriors, and add to any `counts` as `count_transitions` does."""
        cdef Py_ssize_t i, j, n_runs, n = self.n_states
        for n_runs in range(1, LANES + 1):
            self.hand_on(BACKWARD)
            memset(self.counts, 0, n * LOCKSTEP_STATES * sizeof(vec))
            meet_lanes(&self.lanes, NULL if counts == NULL else self.counts)
            if self.all_agree(BACKWARD):
                break
        self.n_runs = max(self.n_runs, n_runs)
        self.adapt()
        if counts == NULL:
            return
        for i in range(n):
            for j in range(n):
                (<double*> (counts + j * self.chain.width))[i] += lane_sum(
                    self.counts[i * LOCKSTEP_STATES + j]
                )

    cdef void write_posteriors(self, double* out) noexcept nogil:
        cdef Py_ssize_t row, k, i, n = self.n_states
        cdef const double* values
        for row from 0 <= row < self.n_rows by LANES:
            for k in range(n):
                values = self.in_order(k) + row
                if row + LANES <= self.n_rows:  # a constant lets the compiler unroll
                    for i in range(LANES):
                        out[(row + i) * n + k] = values[i]
                else:
                    for i in range(self.n_rows - row):
                        out[(row + i) * n + k] = values[i]

    cdef double removed(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """What `advance` returns for these rows of one sequence."""
        cdef Py_ssize_t segment, n = self.n_steps
        cdef double links = 0, total = self.cell(self.lanes.removed + 1, stop - 1)[0]
        if start % n:
            total -= self.cell(self.lanes.removed, start)[0]
        for segment in range(start // n, (stop - 1) // n):
            total += lane(self.lanes.removed[n], segment)
            links += self.links[segment + 1]
        return links + (total if self.chain.arithmetic == BEST else total * LN_2)

    cdef void give(self, Tile tile, Py_ssize_t row, vec* columns) noexcept nogil:
        """Write the posteriors of the tile that starts at `row`, with zeros for its padding."""
        cdef Py_ssize_t k, i, n_vectors = tile.n_vectors
        for k in range(self.n_states):
            memcpy(columns + k * PITCH, self.in_order(k) + row, n_vectors * sizeof(vec))
            for i in range(tile.n_rows, n_vectors * LANES):
                (<double*> columns)[k * STRIDE + i] = 0

    cdef Py_ssize_t trace_back(
        self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t state, int64_t* path
    ) noexcept nogil:
        """Follow the best path back from `state` at row stop - 1; return its state at `start`."""
        cdef Py_ssize_t segment, t, offset, n = self.n_steps
        cdef const uint8_t* stays = self.lanes.stays
        cdef unsigned bit
        for segment in range((stop - 1) // n, start // n - 1, -1):
            offset, bit = segment * n, 1 << segment
            for t in range(min(stop - offset, n) - 1, max(start + 1 - offset, 0) - 1, -1):
                path[offset + t] = state
                if not stays[t * LOCKSTEP_STATES + state] & bit:
                    state = self.predecessor(segment, t, state)
        path[start] = state
        return state

    cdef inline Py_ssize_t predecessor(
        self, Py_ssize_t segment, Py_ssize_t t, Py_ssize_t state
    ) noexcept nogil:
        """The highest of the best states to have come from."""
        cdef const double* message = <const double*> (self.lanes.forward + t - 1) + segment
        cdef const vec* arriving = self.lanes.matrix + state
        cdef Py_ssize_t k, best = 0
        cdef double score, top = -INFINITY
        for k in range(self.n_states):
            score = message[k * self.lanes.pitch * LANES] + lane(arriving[k * LOCKSTEP_STATES], 0)
            best = k if score >= top else best
            top = max(score, top)
        return best
