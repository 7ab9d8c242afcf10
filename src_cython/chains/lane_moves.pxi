# A chain with a matrix for each row, in lockstep. Each step is a group of its own.
#
# The matrices are found for a tile's worth of steps at a time, and are kept for the way back. That
# takes the derivative of each step forward, and a value times its derivative is its posterior.
#
# Uses: vector, memory, tile, matrices, lanes.

cdef enum:
    TILE_STEPS = TILE // LANES


cdef struct Arrival:
    Py_ssize_t source, column


@cython.final
cdef class LaneMoves(Lanes):
    """Moves into each row by the `matrices` of its last columns."""

    cdef RowMatrices matrices
    cdef Py_ssize_t* targets  # of each move
    cdef Arrival* arrivals  # the moves in order of their targets
    cdef Py_ssize_t* first_arrivals  # of each target
    cdef vec* forward  # each step's message, from a step -1 of zeros
    cdef vec* chances  # for each tile of steps, a column for each move
    cdef vec* inputs  # of one tile of steps, in columns
    cdef vec* flows  # the posteriors of its moves, likewise
    cdef vec* slopes  # the derivatives in a step's message, and then in what enters each state
    cdef vec* counts

    def __init__(self, *, RowMatrices matrices not None, Py_ssize_t capacity):
        cdef Py_ssize_t n = matrices.n_sources, n_forward = (capacity + 1) * n
        cdef Py_ssize_t n_tiles = capacity // TILE_STEPS + 1 if matrices.n_inputs else 1
        cdef Py_ssize_t n_chances = n_tiles * matrices.n_moves * PITCH
        if matrices.n_targets != n:
            raise ValueError("The transitions must be a square matrix.")
        self.matrices = matrices
        self.forward = self.prepare(n, matrices.n_inputs, 1, capacity, n_forward + n_chances) + n
        self.chances = self.forward - n + n_forward
        memset(self.forward - n, 0, n * sizeof(vec))
        self.inputs = self.memory.vectors(matrices.n_inputs * PITCH)
        self.flows = self.memory.vectors(matrices.n_moves * PITCH)
        self.slopes, self.counts = self.memory.vectors(2 * n), self.memory.vectors(matrices.n_moves)
        self.list_moves()

    cdef int list_moves(self) except -1:
        cdef Py_ssize_t i, m, n = self.n_states, n_moves = self.matrices.n_moves
        self.targets, self.first_arrivals = self.memory.indices(n_moves), self.memory.indices(n + 1)
        self.arrivals = <Arrival*> self.memory.bytes(n_moves, sizeof(Arrival), False)
        cdef Py_ssize_t* filled = self.memory.indices(n)
        for m in range(n_moves):
            self.targets[m] = self.matrices.places[m] % n
            self.first_arrivals[self.targets[m] + 1] += 1
        for i in range(n):
            self.first_arrivals[i + 1] += self.first_arrivals[i]
        for m in range(n_moves):
            i = self.targets[m]
            self.arrivals[self.first_arrivals[i] + filled[i]] = Arrival(
                self.matrices.places[m] // n, m * PITCH
            )
            filled[i] += 1
        return 0

    cdef int begin_sums(self) except -1:
        return self.matrices.begin_sums()

    cdef inline vec* chances_from(self, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t tile = first // TILE_STEPS if self.n_inputs else 0
        return self.chances + tile * self.matrices.n_moves * PITCH

    cdef Py_ssize_t load_inputs(self, Py_ssize_t first, Py_ssize_t n_steps) noexcept nogil:
        """Write the inputs of a tile of steps, padded to whole strips. Return how many that is."""
        cdef Py_ssize_t a, t, padded = (n_steps + STRIP - 1) // STRIP * STRIP
        cdef const vec* inputs = self.cells + first * self.pitch + self.n_states + 1
        for a in range(self.n_inputs):
            for t in range(padded):
                self.inputs[a * PITCH + t] = inputs[t * self.pitch + a] if t < n_steps else splat(0)
        return padded

    cdef inline int spend(self, Tile tile) except -1 nogil:
        return tile.spend(TILE * (self.matrices.work_per_row + self.matrices.n_moves))

    cdef int advance(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t first, t, n_steps
        cdef vec* chances
        for first from 0 <= first < self.n_steps by TILE_STEPS:
            n_steps, chances = min(self.n_steps - first, TILE_STEPS), self.chances_from(first)
            if self.n_inputs or not first:  # without inputs, the first tile's serve for all
                self.matrices.find(self.inputs, self.load_inputs(first, n_steps), chances, NULL)
            for t in range(n_steps):
                self.take_step(first + t, chances + t)
            self.spend(tile)
        return 0

    cdef inline void take_step(self, Py_ssize_t t, const vec* chances) noexcept nogil:
        cdef Py_ssize_t k, i, n = self.n_states
        cdef const Py_ssize_t* first_arrivals = self.first_arrivals
        cdef const Arrival* arrivals = self.arrivals
        cdef const vec* evidence = self.cells + t * self.pitch
        cdef vec* message = self.forward + t * n
        cdef vec entering, total = splat(0), opens = self.opens[t]
        for k in range(n):
            entering = splat(0)
            for i in range(first_arrivals[k], first_arrivals[k + 1]):
                entering += message[arrivals[i].source - n] * chances[arrivals[i].column]
            message[k] = if_greater(opens, splat(0), splat(1), entering) * evidence[k] + FLOOR
            total += message[k]
        self.totals[t + 1] = total
        total = splat(1) / total
        for k in range(n):
            message[k] *= total

    cdef int go_back(
        self, Tile tile, Py_ssize_t first_owned, bint with_sums, vec* floor_share
    ) except -1 nogil:
        cdef Py_ssize_t t, n_steps, first = (self.n_steps - 1) // TILE_STEPS * TILE_STEPS
        cdef vec of_floors = splat(0)
        memset(self.slopes, 0, self.n_states * sizeof(vec))
        while first >= 0 and first + TILE_STEPS >= first_owned:  # an edge needs the step before
            n_steps = min(self.n_steps - first, TILE_STEPS)
            for t in range(n_steps - 1, -1, -1):
                of_floors += self.undo_step(first + t, self.chances_from(first) + t, self.flows + t)
            self.write_edges(first, first + n_steps)
            if with_sums:
                self.accumulate(first, n_steps)
            self.spend(tile)
            first -= TILE_STEPS
        floor_share[0] = of_floors
        return 0

    cdef inline vec undo_step(self, Py_ssize_t t, const vec* chances, vec* flows) noexcept nogil:
        """Write a step's posteriors and `flows`, and return the posterior of its floors."""
        cdef Py_ssize_t k, m, n = self.n_states
        cdef const Py_ssize_t* first_moves = self.matrices.first_moves
        cdef const Py_ssize_t* targets = self.targets
        cdef const vec* message = self.forward + t * n
        cdef vec* cells = self.cells + t * self.pitch
        cdef vec* slopes = self.slopes
        cdef vec* entering = self.slopes + n
        cdef vec slope, term, before, of_floors = splat(0), owned = self.owned[t]
        cdef vec opens = self.opens[t], closes = self.closes[t + 1]
        cdef vec inverse = splat(1) / self.totals[t + 1]
        for k in range(n):
            slope = if_greater(closes, splat(0), splat(1), slopes[k])
            entering[k] = unless(opens, (slope * inverse) * cells[k])
            of_floors += slope * inverse
            cells[k] = message[k] * slope
        for k in range(n):
            slope, before = splat(0), message[k - n] * owned
            for m in range(first_moves[k], first_moves[k + 1]):
                term = chances[m * PITCH] * entering[targets[m]]
                flows[m * PITCH] = before * term
                slope += term
            slopes[k] = slope
        return of_floors * FLOOR * owned

    cdef void write_edges(self, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Write those that follow these steps."""
        cdef Py_ssize_t end, segment, k, t
        cdef Edge* edge
        for end in range(2):
            for segment in range(LANES):
                t, edge = self.edge_steps[end][segment] - 1, self.edges[end][segment]
                if first <= t < stop:
                    for k in range(self.n_states):
                        edge.forward[k] = lane(self.forward[t * self.n_states + k], segment)
                        edge.posterior[k] = lane(self.cells[t * self.pitch + k], segment)

    cdef void accumulate(self, Py_ssize_t first, Py_ssize_t n_steps) noexcept nogil:
        cdef Py_ssize_t m, t, padded = self.load_inputs(first, n_steps)
        for m in range(self.matrices.n_moves):
            for t in range(n_steps, padded):
                self.flows[m * PITCH + t] = splat(0)
            self.counts[m] += column_sum(self.flows + m * PITCH, padded)
        self.matrices.accumulate(self.inputs, self.chances_from(first), self.flows, padded)

    def sums(self):
        """Return the expected transitions with the sums of the matrices, and no stays."""
        counts = np.zeros((self.n_states, self.n_states))
        cdef double* out = cells_of(counts, self.n_states * self.n_states)
        cdef Py_ssize_t m
        for m in range(self.matrices.n_moves):
            out[self.matrices.places[m]] = lane_sum(self.counts[m])
        return {"transitions": counts, **self.matrices.sums()}, []
