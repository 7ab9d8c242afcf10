# Scoring, smoothing and decoding a block at a time, between checkpoints.
#
# Uses: vector, memory, tile, emission, chain, recursion, posterior, segments, lattice, checkpoints.

cdef enum:
    LEAST_LOOK_AHEAD = 64  # rows from which to guess the state in which a best path leaves a block


@cython.final
cdef class Trellis:
    """One thread's work on ranges of blocks.

    Messages are carried from block to block in the order of the visit. The others are guessed
    from `warm_up` rows, or if that is zero are taken as they stand. `forgets` says whether the
    chain may forget its start within a segment.
    """

    cdef Lattice lattice
    cdef Checkpoints points
    cdef PackedChain chain
    cdef Segments segments  # None unless they suit the chain
    cdef bint segmented  # whether the current block's messages are there, and not in lattices
    cdef Py_ssize_t first_row  # of that block, which a look ahead does not change
    cdef Py_ssize_t message_size
    cdef vec* forward
    cdef vec* backward  # NULL unless smoothing
    cdef vec* posteriors  # first the backward predictions
    cdef double* starts
    cdef vec* counts

    def __cinit__(self, Emission emission, Rows rows, Checkpoints points, bint forgets=True):
        self.points, self.chain = points, points.chain
        self.lattice = Lattice(emission, rows, points.bounds, self.chain, points.longest + 1)
        self.message_size = self.chain.pitch * sizeof(vec)
        if points.longest >= LEAST_SEGMENTED_ROWS and suits_segments(self.chain):
            self.segments = Segments(self.chain, points.longest, forgets)

    cdef int guess(self, int direction, Py_ssize_t block, Py_ssize_t warm_up) except -1 nogil:
        cdef vec* entering = self.points.entering(direction, block)
        cdef Py_ssize_t start, stop
        if entering == NULL or warm_up == 0:
            return 0
        self.load_beyond(direction, block, warm_up)
        start, stop = self.lattice.start, self.lattice.stop
        advance(self.chain, direction, self.lattice.run(start, stop, NULL, self.lattice.evidence))
        memcpy(
            entering,
            self.lattice.row(self.lattice.evidence, stop - 1 if direction == FORWARD else start),
            self.message_size,
        )
        return 0

    cdef int load_beyond(self, int direction, Py_ssize_t block, Py_ssize_t n_rows) except -1 nogil:
        """Load rows of the same sequence on the side where `direction` enters the block."""
        cdef Py_ssize_t edge = self.points.edges[block + direction], start = edge, stop = edge
        cdef Py_ssize_t sequence = self.lattice.sequence_of(edge)
        n_rows = min(n_rows, self.points.longest)
        if direction == FORWARD:
            start = max(edge - n_rows, self.points.bounds[sequence])
        else:
            stop = min(edge + n_rows, self.points.bounds[sequence + 1])
        return self.lattice.load(start, stop)

    def forgets(self, Py_ssize_t block, Py_ssize_t warm_up):
        """Whether a guess at this block's forward message comes out the same from half as far."""
        cdef vec* entering = self.points.entering(FORWARD, block)
        cdef vec* shorter = self.lattice.memory.vectors(self.chain.pitch)
        with FlushDenormals(), nogil:
            self.guess(FORWARD, block, warm_up // 2)
            memcpy(shorter, entering, self.message_size)
            self.guess(FORWARD, block, warm_up)
        return self.chain.agree(shorter, entering)

    cdef int fetch(
        self, int direction, Py_ssize_t block, bint carry, Py_ssize_t warm_up
    ) except -1 nogil:
        cdef vec* entering = self.points.entering(direction, block)
        cdef Py_ssize_t source = block - 1 if direction == FORWARD else block + 1
        if entering == NULL or not carry:
            return self.guess(direction, block, warm_up)
        memcpy(entering, self.points.leaving(direction, source), self.message_size)
        return 0

    cdef int enter(self, Py_ssize_t block, bint carry, Py_ssize_t warm_up) except -1 nogil:
        """Fetch a block's forward message, and load it."""
        if warm_up and not carry and self.segments is not None:
            self.segments.expect_warm_up(warm_up)
        self.fetch(FORWARD, block, carry, warm_up)
        return self.load(block)

    cdef int load(self, Py_ssize_t block) except -1 nogil:
        cdef Py_ssize_t start = self.points.edges[block], stop = self.points.edges[block + 1]
        cdef bint smoothing = self.backward != NULL
        self.first_row = start
        self.segmented = self.segments is not None and self.segments.suit(stop - start)
        if not self.segmented:
            return self.lattice.load(start, stop)
        self.lattice.load_segments(start, stop, self.segments)
        self.segments.finish(self.points.entering(BACKWARD, block) if smoothing else NULL)
        return 0

    cdef inline const vec* forward_message(self, vec* messages, Py_ssize_t row) noexcept nogil:
        if self.segmented:
            return self.segments.forward_message(row - self.first_row)
        return messages + (row - self.first_row) * self.chain.pitch

    cdef inline const vec* posterior(self, Py_ssize_t row) noexcept nogil:
        if self.segmented:
            return self.segments.posterior(row - self.lattice.start)
        return self.lattice.row(self.posteriors, row)

    cdef void run_forward(self, Py_ssize_t block, vec* out) noexcept nogil:
        """Write the loaded block's forward messages and scores, and if smoothing go back too."""
        cdef const vec* message = self.points.entering(FORWARD, block)
        cdef Py_ssize_t stop, start = self.lattice.start
        cdef Py_ssize_t sequence = self.lattice.sequence_of(start)
        cdef const vec* last = NULL
        cdef double score
        if self.segmented:
            self.segments.advance(message, self.backward != NULL)
        while start < self.lattice.stop:
            stop = min(self.points.bounds[sequence + 1], self.lattice.stop)
            if self.segmented:
                score = self.segments.removed(start - self.first_row, stop - self.first_row)
            elif self.backward == NULL:
                score = advance(self.chain, FORWARD, self.lattice.run(start, stop, message, out))
            else:
                score = advance_both(
                    self.chain, self.lattice.run(start, stop, message, out),
                    self.backward_run(block, start, stop),
                )
            last = self.forward_message(out, stop - 1)
            score += self.lattice.shift(start, stop) + self.chain.log_total(last)
            if message == NULL:
                self.points._scores[sequence] = score
            else:
                self.points._continued[block] = score - self.chain.log_total(message)
            if self.points.finals is not None and stop == self.points.bounds[sequence + 1]:
                self.lattice.write_posterior(
                    last, self.chain.ones, &self.points.finals[sequence, 0]
                )
            message, start, sequence = NULL, stop, sequence + 1
        self.leave(FORWARD, block, last)

    cdef void finish_smoothing(self, Py_ssize_t block) noexcept nogil:
        """After `run_forward`, write the posteriors, and count transitions if there are counts."""
        if self.segmented:
            self.segments.meet(self.counts)
            self.leave(BACKWARD, block, self.segments.first_backward_message())
            return
        self.leave(BACKWARD, block, self.backward)
        meet(self.chain, self.forward, self.posteriors, self.lattice.stop - self.lattice.start)
        if self.counts != NULL:
            self.count(block)

    cdef inline Run backward_run(
        self, Py_ssize_t block, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef Run run = self.lattice.run(start, stop, NULL, self.backward)
        run.predictions = self.lattice.row(self.posteriors, start)
        if stop == self.lattice.stop:
            run.message = self.points.entering(BACKWARD, block)
        return run

    cdef inline void leave(
        self, int direction, Py_ssize_t block, const vec* message
    ) noexcept nogil:
        memcpy(self.points.leaving(direction, block), message, self.message_size)
        self.points._swept[direction, block] = True

    cdef int sweep(self, int direction, Py_ssize_t block) except -1 nogil:
        cdef Py_ssize_t start = self.points.edges[block], stop = self.points.edges[block + 1]
        cdef Py_ssize_t end
        cdef const vec* message
        if direction == FORWARD:
            self.load(block)
            self.run_forward(block, self.lattice.evidence)
            return 0
        self.lattice.load(start, stop)
        end = min(self.points.bounds[self.lattice.sequence_of(start) + 1], stop)
        message = self.points.entering(BACKWARD, block) if end == stop else NULL
        advance(self.chain, BACKWARD, self.lattice.run(start, end, message, self.lattice.evidence))
        self.leave(BACKWARD, block, self.lattice.evidence)
        return 0

    def mend(self, int direction, Py_ssize_t first, Py_ssize_t stop):
        """Make right every message that enters these blocks, given the one that enters first."""
        cdef Py_ssize_t i, block, source
        with FlushDenormals(), nogil:
            for i in range(1, stop - first):
                block = first + i if direction == FORWARD else stop - 1 - i
                source = block - 1 if direction == FORWARD else block + 1
                if self.points.entering(direction, block) == NULL:
                    continue
                if not self.points._swept[direction, source]:
                    self.sweep(direction, source)
                if not self.points.is_right(direction, block):
                    self.fetch(direction, block, True, 0)
                    self.points._swept[direction, block] = self.points._done[block] = False

    def filter(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t warm_up, double[:, ::1] out):
        """Score the blocks, and write each row's causal state probabilities if `out` is given."""
        cdef Py_ssize_t block
        cdef bint needed, writing = out is not None
        if writing:  # rows are read from a lattice sooner than from segments
            self.segments = None
        with FlushDenormals(), nogil:
            for block in range(first, stop):
                needed = writing and not self.points._done[block]
                if needed or not self.points._swept[FORWARD, block]:
                    self.enter(block, warm_up and block > first, warm_up)
                    self.run_forward(block, self.lattice.evidence)
                    if writing:
                        self.write_filtered(&out[0, 0])
                self.points._done[block] = True

    cdef void write_filtered(self, double* out) noexcept nogil:
        cdef Py_ssize_t t
        for t in range(self.lattice.start, self.lattice.stop):
            self.lattice.write_posterior(
                self.lattice.row(self.lattice.evidence, t), self.chain.ones,
                out + t * self.chain.n_states,
            )

    cdef int begin_smoothing(self, bint with_counts) except -1:
        self.forward, self.backward = self.lattice.allocate(), self.lattice.allocate()
        self.posteriors = self.lattice.allocate()
        self.starts = self.lattice.memory.doubles(self.chain.n_states)
        if with_counts:
            self.counts = self.lattice.memory.vectors(count_vectors(self.chain))
        return 0

    def smooth(
        self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t warm_up, bint descending=False,
        bint with_sums=False, double[:, ::1] out=None, int64_t[::1] modes=None,
        double[:, ::1] imputed=None,
    ):
        """Compute the blocks' posteriors, and put them to the uses that are asked for.

        With sums, returns the emission family's, the expected starts and the transitions.
        """
        cdef Py_ssize_t i, block, t, n = self.chain.n_states
        cdef bint writing = out is not None, choosing = modes is not None
        cdef double* filled = NULL if imputed is None else &imputed[0, 0]
        self.begin_smoothing(with_sums)
        if with_sums:
            self.lattice.emission.begin_sums()
        with FlushDenormals(), nogil:
            for i in range(stop - first):
                block = stop - 1 - i if descending else first + i
                self.fetch(BACKWARD, block, descending and i > 0, warm_up)
                self.enter(block, not descending and i > 0, warm_up)
                self.run_forward(block, self.forward)
                self.finish_smoothing(block)
                if writing:
                    self.write_posteriors(&out[self.first_row, 0])
                if choosing:
                    for t in range(self.lattice.start, self.lattice.stop):
                        modes[t] = best_state(self.chain, self.posterior(t))
                if with_sums:
                    self.count_starts()
                if with_sums or filled != NULL:
                    self.hand_to_emission(filled)
                self.points._done[block] = True
        if not with_sums:
            return None
        transitions = np.empty((n, n))
        write_transitions(self.chain, self.counts, cells_of(transitions, n * n))
        return self.lattice.emission.sums(), new_array(self.starts, n), transitions

    cdef void write_posteriors(self, double* out) noexcept nogil:
        cdef Py_ssize_t t, k, n = self.chain.n_states
        if self.segmented:
            self.segments.write_posteriors(out)
            return
        for t in range(self.lattice.stop - self.lattice.start):
            for k in range(n):
                out[t * n + k] = (<double*> (self.posteriors + t * self.chain.pitch))[k]

    cdef void count_starts(self) noexcept nogil:
        cdef Py_ssize_t k, sequence = self.lattice.first_sequence_from(self.lattice.start)
        cdef const double* posterior
        while self.points.bounds[sequence] < self.lattice.stop:
            posterior = <const double*> self.posterior(self.points.bounds[sequence])
            for k in range(self.chain.n_states):
                self.starts[k] += posterior[k]
            sequence += 1

    cdef void count(self, Py_ssize_t block) noexcept nogil:
        """Add the transitions out of each row of the lattices."""
        cdef Py_ssize_t row, start = self.lattice.start, stop = self.lattice.stop
        cdef Py_ssize_t sequence = self.lattice.sequence_of(start)
        cdef const vec* beyond = self.points.entering(BACKWARD, block)
        while self.points.bounds[sequence] < stop:
            sequence += 1
            row = self.points.bounds[sequence] - 1
            if row < stop:
                end_sequence(
                    self.chain, self.lattice.row(self.forward, row),
                    self.lattice.row(self.posteriors, row),
                )
        if beyond != NULL:
            memcpy(self.lattice.row(self.backward, stop), beyond, self.message_size)
        count_transitions(
            self.chain, self.forward, self.posteriors, self.backward + self.chain.pitch,
            stop - start - (beyond == NULL), self.counts,
        )

    cdef int hand_to_emission(self, double* imputed) except -1 nogil:
        cdef Py_ssize_t at, v, width = self.chain.width
        cdef vec* scores = self.lattice.emission.scores
        if not self.segmented:
            memset(  # the rows that pad the last tile
                self.lattice.row(self.posteriors, self.lattice.stop), 0,
                STRIP * LANES * self.message_size,
            )
        for at from self.lattice.start <= at < self.lattice.stop by TILE:
            self.lattice.tile.load(at, self.lattice.stop)
            if self.lattice.emission.keeps_terms:
                self.lattice.emission.log_density(self.lattice.tile)
            if self.segmented:
                self.segments.give(self.lattice.tile, at - self.first_row, scores)
            else:
                transpose_to_columns(
                    self.lattice.row(self.posteriors, at), self.chain.pitch, width, scores,
                    self.lattice.tile.n_vectors,
                )
            if self.lattice.tile.rows.weighted:
                for v from 0 <= v < self.lattice.tile.n_vectors by STRIP:
                    scale_columns(scores + v, self.chain.n_states, self.lattice.tile.weights + v)
            if imputed == NULL:
                self.lattice.emission.accumulate(self.lattice.tile)
            elif self.lattice.tile.has_missing:
                self.lattice.emission.impute(self.lattice.tile, imputed)
        return 0

    def decode(self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t warm_up, int64_t[::1] path):
        """Write the blocks' best paths. One that ends inside a sequence looks ahead to guess."""
        cdef Py_ssize_t block, state
        self.forward = self.lattice.allocate()
        with FlushDenormals(), nogil:
            for block in range(first, stop):
                if not self.points._done[block]:
                    self.enter(block, warm_up and block > first, warm_up)
                    self.run_forward(block, self.forward)
                    state = self.guess_last_state(block, max(warm_up, LEAST_LOOK_AHEAD))
                    self.trace(block, state, &path[0])

    def mend_path(self, Py_ssize_t first, Py_ssize_t stop, int64_t[::1] path):
        """Decode again each block whose path does not meet that of the next."""
        cdef Py_ssize_t block, edge
        self.forward = self.lattice.allocate()
        with FlushDenormals(), nogil:
            for block in range(stop - 1, first, -1):
                edge = self.points.edges[block]
                if self.points.joined[block] and path[edge - 1] != self.points.wanted[block]:
                    self.enter(block - 1, False, 0)
                    self.run_forward(block - 1, self.forward)
                    self.trace(block - 1, self.points.wanted[block], &path[0])

    cdef Py_ssize_t guess_last_state(self, Py_ssize_t block, Py_ssize_t n_rows) except -1 nogil:
        cdef const vec* leaving = self.points.leaving(FORWARD, block)
        cdef vec* ahead = self.lattice.evidence
        cdef Py_ssize_t start, stop, state
        if not self.points.joined[block + 1]:
            return best_state(self.chain, leaving)
        self.load_beyond(BACKWARD, block, n_rows)
        start, stop = self.lattice.start, self.lattice.stop
        advance(self.chain, FORWARD, self.lattice.run(start, stop, leaving, ahead))
        state = best_state(self.chain, self.lattice.row(ahead, stop - 1))
        state = trace_back(self.chain, ahead, stop - start, state, NULL)
        return predecessor(self.chain, leaving, state)

    cdef void trace(self, Py_ssize_t block, Py_ssize_t state, int64_t* path) noexcept nogil:
        cdef Py_ssize_t start, edge = self.points.edges[block], stop = self.points.edges[block + 1]
        cdef Py_ssize_t sequence = self.lattice.sequence_of(stop - 1)
        cdef const vec* entering = self.points.entering(FORWARD, block)
        while True:
            start = max(self.points.bounds[sequence], edge)
            if self.segmented:
                state = self.segments.trace_back(start - edge, stop - edge, state, path + edge)
            else:
                state = trace_back(
                    self.chain, self.forward_message(self.forward, start), stop - start, state,
                    path + start,
                )
            if start == edge:
                break
            state = best_state(self.chain, self.forward_message(self.forward, start - 1))
            stop, sequence = start, sequence - 1
        if entering != NULL:
            self.points.wanted[block] = predecessor(self.chain, entering, state)
        self.points._done[block] = True
