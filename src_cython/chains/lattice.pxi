# A block of rows as evidence for the chain: emissions, transposed to states across lanes.
#
# Uses: vector, memory, tile, emission, chain, recursion, lockstep, segments.

cdef enum:
    SPARING_STATES = 4  # with more, sparing one exponential costs more than it saves


@cython.final
cdef class Lattice:
    """One thread's workspace for up to `capacity` consecutive rows.

    `bounds` holds the first row of each sequence, then the number of rows.
    """

    cdef Emission emission
    cdef PackedChain chain
    cdef Tile tile
    cdef Memory memory
    cdef const int64_t[::1] bounds
    cdef const double[:, ::1] log_starts  # unless None, in place of the chain's: one, or one each
    cdef Py_ssize_t capacity, start, stop
    cdef vec* evidence  # each row divided by its largest value
    cdef double* shifts  # the logarithms of those values
    cdef vec* exponents  # of a tile's wide evidence
    cdef vec* scratch

    def __cinit__(
        self, Emission emission, Rows rows, bounds, PackedChain chain, Py_ssize_t capacity
    ):
        self.emission, self.chain, self.bounds, self.memory = emission, chain, bounds, Memory()
        self.log_starts = None
        self.tile = Tile(rows, emission.work_per_row + 4 * chain.work_per_step)
        self.capacity = capacity + STRIP * LANES  # tiles are written in whole strips
        self.evidence = self.allocate()
        self.shifts = <double*> self.memory.bytes(self.capacity, sizeof(double), False)
        self.scratch = self.memory.vectors(chain.pitch)
        if chain.arithmetic == WIDE:
            self.exponents = self.memory.vectors(chain.width * LANES * PITCH)

    cdef vec* allocate(self) except NULL:
        """Make room for another message for each row."""
        return <vec*> self.memory.bytes(self.capacity * self.chain.pitch, sizeof(vec), False)

    cdef inline vec* row(self, vec* messages, Py_ssize_t row) noexcept nogil:
        return messages + (row - self.start) * self.chain.pitch

    cdef inline Py_ssize_t sequence_of(self, Py_ssize_t row) noexcept nogil:
        return find_sequence(&self.bounds[0], self.bounds.shape[0] - 1, row)

    cdef inline Py_ssize_t first_sequence_from(self, Py_ssize_t row) noexcept nogil:
        """The first sequence that begins at `row` or later."""
        cdef Py_ssize_t sequence = self.sequence_of(row)
        return sequence + (self.bounds[sequence] < row)

    cdef inline Run run(
        self, Py_ssize_t start, Py_ssize_t stop, const vec* message, vec* out
    ) noexcept nogil:
        return Run(
            stop - start, message, self.row(self.evidence, start), self.row(out, start), NULL,
            self.scratch,
        )

    cdef double shift(self, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
        """The logarithm of what these rows' evidence was divided by."""
        cdef const double* shifts = self.shifts + start - self.start
        cdef Py_ssize_t i, n = stop - start
        cdef Py_ssize_t in_strips = n // (STRIP * LANES) * STRIP
        cdef vec total = column_sum(<const vec*> shifts, in_strips)
        for i in range(in_strips, n // LANES):
            total += (<const vec*> shifts)[i]
        cdef double result = lane_sum(total)
        for i in range(n - n % LANES, n):
            result += shifts[i]
        return result

    cdef inline int load(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        self.start = self.stop = start
        return self.extend(stop)

    cdef int extend(self, Py_ssize_t stop) except -1 nogil:
        """Load the rows that follow the loaded ones, up to `stop`."""
        cdef Py_ssize_t at, start = self.stop, width = self.chain.width, pitch = self.chain.pitch
        self.stop = stop
        for at from start <= at < stop by TILE:
            self.encode_tile(at, self.emission.scores, PITCH)
            if self.chain.arithmetic == WIDE:
                transpose_to_rows(
                    self.exponents, self.tile.n_rows, width,
                    self.row(self.evidence, at) + width, pitch,
                )
            transpose_to_rows(
                self.emission.scores, self.tile.n_rows, width, self.row(self.evidence, at), pitch
            )
        return 0

    cdef int load_segments(
        self, Py_ssize_t start, Py_ssize_t stop, Segments segments
    ) except -1 nogil:
        """Do `load`, but put the evidence in `segments`."""
        cdef Py_ssize_t at
        self.start, self.stop = start, stop
        segments.begin(stop - start)
        for at from start <= at < stop by TILE:
            self.encode_tile(at, <vec*> (segments.in_order(0) + at - start), segments.lanes.pitch)
        cdef Py_ssize_t sequence = self.first_sequence_from(start)
        while self.bounds[sequence] < stop:
            segments.open_sequence(self.bounds[sequence] - start)
            sequence += 1
        return 0

    cdef int encode_tile(self, Py_ssize_t start, vec* out, Py_ssize_t pitch) except -1 nogil:
        """Write the evidence of the tile at `start`, in columns that lie `pitch` vectors apart."""
        cdef Py_ssize_t k, sequence = self.first_sequence_from(start)
        cdef double* scores = <double*> self.emission.scores
        cdef const double* log_start
        self.tile.load(start, self.stop)
        self.emission.log_density(self.tile)
        if self.tile.rows.weighted:
            self.raise_to_weights()
        self.emission.rule_out_other_states(self.tile)
        # As evidence, start probabilities need no care for zeros, and both ends are alike.
        while self.bounds[sequence] < start + self.tile.n_rows:
            log_start = self.log_start(sequence)
            for k in range(self.chain.n_states):
                scores[k * STRIDE + self.bounds[sequence] - start] += log_start[k]
            sequence += 1
        if self.chain.arithmetic == SCALED and self.chain.n_states == 2:
            self.encode_few_states(2, out, pitch)
        elif self.chain.arithmetic == SCALED and self.chain.n_states == 3:
            self.encode_few_states(3, out, pitch)
        elif self.chain.arithmetic == SCALED and self.chain.n_states == SPARING_STATES:
            self.encode_few_states(SPARING_STATES, out, pitch)
        elif self.chain.arithmetic == SCALED:
            self.encode(SCALED, out, pitch)
        elif self.chain.arithmetic == BEST:
            self.encode(BEST, out, pitch)
        else:
            self.encode(WIDE, out, pitch)
        return 0

    cdef inline const double* log_start(self, Py_ssize_t sequence) noexcept nogil:
        if self.log_starts is None:
            return &self.chain.log_start[0]
        return &self.log_starts[sequence if self.log_starts.shape[0] > 1 else 0, 0]

    cdef void raise_to_weights(self) noexcept nogil:
        cdef Py_ssize_t k, v
        cdef vec* scores
        cdef const vec* weights = self.tile.weights
        for k in range(self.chain.n_states):
            scores = self.emission.scores + k * PITCH
            for v in range(self.tile.n_vectors):
                scores[v] = if_greater(weights[v], splat(0), weights[v] * scores[v], splat(0))

    cdef inline void encode(self, Arithmetic arithmetic, vec* out, Py_ssize_t pitch) noexcept nogil:
        """Turn the tile's log-densities into evidence.

        The columns that pad a row stay as they are: zero, or as a logarithm finite. The matrices
        and `PackedChain.ones` make those states impossible.
        """
        cdef vec top[STRIP]
        cdef vec gap
        cdef vec* scores = self.emission.scores
        cdef vec* shifts = <vec*> (self.shifts + self.tile.start - self.start)
        cdef Py_ssize_t v, k, s, at
        for v from 0 <= v < self.tile.n_vectors by STRIP:
            self.tile.look_ahead(v)
            largest_scores(scores + v, self.chain.n_states, top)
            for s in range(STRIP):
                shifts[v + s] = top[s]
                # An impossible row counts for every state alike; its shift of -inf tells.
                if rarely(greater_lanes(splat(-DBL_MAX), top[s])):
                    for at from v + s <= at < self.chain.n_states * PITCH by PITCH:
                        scores[at] = if_greater(top[s], splat(-INFINITY), scores[at], splat(0))
                    top[s] = if_greater(top[s], splat(-INFINITY), top[s], splat(0))
            for k in range(self.chain.n_states):
                for s in range(STRIP):
                    at = k * PITCH + v + s
                    gap = scores[at] - top[s]
                    if arithmetic == SCALED:
                        out[k * pitch + v + s] = vexp(gap)
                    elif arithmetic == WIDE:
                        out[k * pitch + v + s] = vexp_wide(gap, self.exponents + at)
                    else:
                        out[k * pitch + v + s] = vmax(gap, splat(-INFINITY))

    cdef inline void encode_few_states(self, int n, vec* out, Py_ssize_t pitch) noexcept nogil:
        """Do `encode(SCALED)` with one exponential fewer.

        The largest value becomes one, so its state finds the first state's in place of its own.
        """
        cdef vec logs[SPARING_STATES]
        cdef vec top, found, of_first = splat(1)
        cdef vec* scores = self.emission.scores
        cdef vec* shifts = <vec*> (self.shifts + self.tile.start - self.start)
        cdef Py_ssize_t v, at, n_vectors = self.tile.n_vectors
        cdef int k
        for v from 0 <= v < n_vectors by STRIP:
            self.tile.look_ahead(v)
            for at in range(v, v + STRIP):
                for k in range(n):
                    logs[k] = vmax(scores[k * PITCH + at], splat(-INFINITY))
                shifts[at] = top = largest_lanes(n, logs)
                for k in range(1, n):
                    found = vexp(if_greater(top, logs[k], logs[k], logs[0]) - top)
                    out[k * pitch + at] = if_greater(top, logs[k], found, splat(1))
                    of_first = found if k == 1 else if_greater(top, logs[k], of_first, found)
                out[at] = if_greater(top, logs[0], of_first, splat(1))

    cdef void write_posterior(
        self, const vec* forward, const vec* backward, double* out
    ) noexcept nogil:
        """Write one row's probabilities, from its forward message and backward prediction."""
        cdef Py_ssize_t v, width = self.chain.width
        cdef vec top = splat(-DBL_MAX), total = splat(0)
        cdef bint wide = self.chain.arithmetic == WIDE
        if wide:
            for v in range(width):
                top = vmax(forward[width + v] + backward[width + v], top)
            top = splat(lane_max(top))
        for v in range(width):
            self.scratch[v] = forward[v] * backward[v]
            if wide:
                self.scratch[v] = scale_down(
                    self.scratch[v], forward[width + v] + backward[width + v] - top
                )
            total += self.scratch[v]
        cdef double scale = 1 / lane_sum(total)
        for v in range(self.chain.n_states):
            out[v] = (<double*> self.scratch)[v] * scale


def log_lattices(Emission emission, Rows rows, PackedChain chain):
    """Return the logarithms of one sequence's forward and backward predictions, (2, n, K).

    Neither includes its own row's evidence, nor the first forward row the start probabilities.
    """
    cdef Py_ssize_t i, t, k, n = rows.n_rows
    cdef Lattice lattice = Lattice(emission, rows, np.array([0, n], np.int64), chain, n)
    result = np.empty((2, n, chain.n_states))
    cdef double[:, :, ::1] out = result
    cdef vec* messages = lattice.allocate()
    cdef vec* predictions = lattice.memory.vectors(chain.pitch)
    cdef double scale, removed
    cdef int direction
    cdef Run run
    with nogil:
        lattice.load(0, n)
        for direction in range(2):
            run.message, scale = NULL, 0
            for i in range(n):
                t = i if direction == FORWARD else n - 1 - i
                run = lattice.run(t, t + 1, run.message, messages)
                run.predictions = predictions
                removed = advance(chain, direction, run)
                for k in range(chain.n_states):
                    out[direction, t, k] = scale + chain.log_entry(predictions, k)
                scale += lattice.shifts[t] + removed
                run.message = run.out
    return result
