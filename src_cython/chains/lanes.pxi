# What the lockstep recursions share of chains that no one matrix describes.
#
# Each lane holds pieces of sequences, one after another. Steps come in groups, and a piece is
# padded in front so that it ends with a group. Messages are plain doubles, which are divided by
# their total after each group.
#
# No bound on what underflows is known in advance, since a move may have any probability. So the way
# forward adds FLOOR to each state at each step, which is more than underflow can take. The result
# is then too large, by at most the posterior of the paths that begin at a floor. The way back finds
# that posterior with the others, and the result stands only if it is negligible.
#
# Uses: vector, memory, tile, chain.

cdef extern from *:
    """
    #define FLOOR 0x1p-960 /* 2^62 times what one operation can lose */
    #define MOST_FLOOR_SHARE 0x1p-100
    """
    const double FLOOR, MOST_FLOOR_SHARE

cdef enum:
    MOST_MANTISSAS = 512  # whose product cannot overflow

cdef enum:  # the ends of the rows that a lane owns
    OWN_START
    OWN_STOP


cdef struct Edge:
    # What one segment makes of the point where it meets the next, with `size` values for each
    # state. The first is for the state's being left at the row before.
    Py_ssize_t size
    double* forward
    double* posterior


cdef class Lanes:
    """One thread's workspace for up to `capacity` steps, and its sums."""

    cdef Memory memory
    cdef readonly Py_ssize_t n_states
    cdef Py_ssize_t n_inputs, group, capacity, n_steps
    # Each step has each state's evidence, then the logarithm of what that was divided by, and then
    # the inputs. The way back puts the posteriors in place of the evidence.
    cdef vec* cells
    cdef Py_ssize_t pitch
    cdef vec* opens  # for each step, one where a piece begins
    # For the start of each group, and for the end of the last:
    cdef vec* closes  # one where a piece has just ended
    cdef vec* totals  # of the forward messages, before they are divided by it
    cdef vec* owned  # one where the group's rows count
    cdef vec* logs  # the log-likelihood of the piece's owned rows, where those end
    # Where each lane meets a neighbour: the step, or -1, and what the way back is to fill.
    cdef Py_ssize_t edge_steps[2][8]
    cdef Edge* edges[2][8]

    cdef vec* prepare(
        self, Py_ssize_t n_states, Py_ssize_t n_inputs, Py_ssize_t group, Py_ssize_t capacity,
        Py_ssize_t n_further,
    ) except NULL:
        """Make room, and return `n_further` vectors for the subclass."""
        cdef Py_ssize_t n_groups = capacity // group + 1
        if capacity % group or capacity % LANES:
            raise ValueError("The workspace must hold whole groups and whole vectors of steps.")
        self.n_states, self.n_inputs, self.group = n_states, n_inputs, group
        self.capacity, self.pitch, self.memory = capacity, n_states + 1 + n_inputs, Memory()
        # The C library keeps one large allocation for the next task, but would return several.
        self.cells = <vec*> self.memory.bytes(
            capacity * (self.pitch + 1) + 4 * n_groups + n_further, sizeof(vec), False
        )
        self.opens = self.cells + capacity * self.pitch
        self.closes = self.opens + capacity
        self.totals, self.owned = self.closes + n_groups, self.closes + 2 * n_groups
        self.logs = self.closes + 3 * n_groups
        return self.closes + 4 * n_groups

    cdef int begin_sums(self) except -1:
        """Allocate what `go_back` adds to."""
        return 0

    cdef int advance(self, Tile tile) except -1 nogil:
        """Go forward, and write `totals`. The work is spent on `tile`."""
        return 0

    cdef int go_back(
        self, Tile tile, Py_ssize_t first, bint with_sums, vec* floor_share
    ) except -1 nogil:
        """Write the edges, and the posteriors from step `first` on.

        `floor_share` gets the posterior of the floors in the owned rows.
        """
        return 0

    def sums(self):
        """Return the sums of the moves by name, and a list of any of the stays."""
        return {}, []

    cdef Py_ssize_t edge_size(self, Py_ssize_t step) noexcept nogil:
        """How many values each state needs in an edge before this step."""
        return 1

    # Whether the guesses of two segments are what the other has found, to rounding:

    cdef bint messages_agree(self, const Edge* earlier, const Edge* later) noexcept nogil:
        """No later step can enlarge a relative difference in every state."""
        cdef Py_ssize_t k
        for k in range(self.n_states):
            if not is_rounding(earlier.forward[k * earlier.size], later.forward[k * later.size]):
                return False
        return True

    cdef bint posteriors_agree(self, const Edge* earlier, const Edge* later) noexcept nogil:
        """No step back can enlarge the sum of their differences."""
        cdef Py_ssize_t k, i
        cdef double difference = 0
        for k in range(self.n_states):
            for i in range(max(earlier.size, later.size)):
                difference += fabs(
                    value_at(earlier.posterior, earlier.size, k, i)
                    - value_at(later.posterior, later.size, k, i)
                )
        return difference <= ROUNDING

    cdef void write_logs(self) noexcept nogil:
        cdef Py_ssize_t g, t, group = self.group, pitch = self.pitch
        cdef const vec* shifts = self.cells + self.n_states
        cdef vec own, product = splat(1), so_far = splat(0)
        for g in range(self.n_steps // group):
            own = exponent_of(self.totals[g + 1]) * LN_2
            for t in range(g * group, (g + 1) * group):
                own += shifts[t * pitch]
            so_far = unless(self.closes[g], so_far) + only_if(self.owned[g], own)
            product = if_greater(self.closes[g], splat(0), splat(1), product) * if_greater(
                self.owned[g], splat(0), mantissa_of(self.totals[g + 1]), splat(1)
            )
            # Mantissas are multiplied, and their logarithm is taken only where it is read.
            if g % MOST_MANTISSAS == 0 or greater_lanes(
                self.closes[g + 1] + self.owned[g], self.owned[g + 1]
            ):
                self.logs[g + 1] = so_far = so_far + vlog(product)
                product = splat(1)


cdef inline vec only_if(vec condition, vec x) noexcept nogil:
    return if_greater(condition, splat(0), x, splat(0))


cdef inline vec unless(vec condition, vec x) noexcept nogil:
    return if_greater(condition, splat(0), splat(0), x)


cdef inline bint is_rounding(double found, double guessed) noexcept nogil:
    return fabs(found - guessed) <= ROUNDING * found


cdef inline double value_at(
    const double* values, Py_ssize_t size, Py_ssize_t k, Py_ssize_t i
) noexcept nogil:
    return values[k * size + i] if i < size else 0
