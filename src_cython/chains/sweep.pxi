# Chains that no one matrix describes: transitions that depend on inputs, and stays with durations.
#
# The way forward is in wide numbers, and records what share each move and each stay has of what it
# leads to. The way back only divides posteriors by those shares, so it needs neither evidence nor
# exponents, and a best or a random path follows the same shares.
#
# Uses: vector, memory, tile, emission, chain, lattice, wide, moves, stays, uses.

cdef enum:
    UNIFORMS_PER_ROW = 3  # of a random path: for a last state, a duration and a move
    WORK_PER_STAY_ENTRY = 2  # in multiplications


@cython.final
cdef class Sweep:
    """One thread's work on blocks of up to `capacity` rows. Without `stays`, each lasts one row.

    `log_starts` has one row, or one for each sequence, and `scores` gets each one's score.
    """

    cdef Lattice lattice
    cdef Moves moves
    cdef Stays stays
    cdef Py_ssize_t n_states, width, capacity
    cdef bint best
    cdef const double[:, ::1] log_starts
    cdef double[::1] scores
    cdef double score  # what has been divided out of the current sequence
    cdef vec* entering  # wide messages
    cdef vec* leaving
    cdef vec* present
    cdef double* records  # of the moves into each row
    cdef double* filtered  # each row's state probabilities, where they were needed
    # The posteriors, at one row, of leaving, entering and being in each state.
    cdef double* left
    cdef double* entered
    cdef double* occupied

    def __init__(
        self, Emission emission not None, Rows rows not None, *, bounds, log_starts, scores,
        Moves moves not None, Stays stays, Py_ssize_t capacity, bint best,
    ):
        cdef Py_ssize_t n = emission.n_states
        if not (
            moves.n_states == n == log_starts.shape[1]
            and (stays is None or stays.n_states == n)
            and moves.n_inputs <= rows.n_columns
            and len(log_starts) in (1, len(scores))
            and len(scores) == len(bounds) - 1
        ):
            raise ValueError("The chain does not fit the emission or the sequences.")
        self.moves, self.stays, self.log_starts, self.scores = moves, stays, log_starts, scores
        self.n_states, self.capacity, self.best = n, capacity, best
        # A chain without transitions has the lattice give wide evidence and nothing else.
        chain = PackedChain(np.zeros(n), np.broadcast_to(-INFINITY, (n, n)))
        self.lattice = Lattice(emission, rows, bounds, chain, TILE)
        cdef Memory memory = self.lattice.memory
        self.width = padded_pitch(n)
        self.entering = memory.vectors(6 * self.width)
        self.leaving, self.present = self.entering + 2 * self.width, self.entering + 4 * self.width
        self.records = <double*> memory.bytes(
            capacity * moves.record_size + self.width * LANES, sizeof(double), False
        )
        self.filtered = <double*> memory.bytes(capacity * n, sizeof(double), False)
        self.left = memory.doubles(3 * n)
        self.entered, self.occupied = self.left + n, self.left + 2 * n
        if stays is not None:
            stays.prepare(capacity, best)

    def begin_sums(self):
        """Allocate what `smooth` adds to."""
        self.lattice.emission.begin_sums()
        self.moves.begin_sums()

    cpdef Message save(self):
        """Return the message that leaves the last row taken."""
        cdef Message message = Message()
        message.memory, message.score = Memory(), self.score
        message.leaving = message.copy(self.leaving, 2 * self.width * sizeof(vec))
        if self.stays is not None:
            self.stays.save(message)
        return message

    cpdef restore(self, Message message):
        """Carry on from a message of the same chain."""
        self.score = message.score
        memcpy(self.leaving, message.leaving, 2 * self.width * sizeof(vec))
        if self.stays is not None:
            self.stays.restore(message)

    def advance(
        self, Py_ssize_t start, Py_ssize_t stop, double[:, ::1] filtered=None,
        double[:, ::1] predicted=None, double[:, ::1] finals=None,
    ):
        """Take a block, and write the state probabilities that are asked for.

        They are those after each row is seen, before it is seen, and at each sequence's last row.
        """
        cdef Py_ssize_t sequence, last, n = self.n_states
        cdef double* ahead = NULL if predicted is None else &predicted[start, 0]
        if not 0 <= start < stop <= min(start + self.capacity, self.lattice.tile.rows.n_rows):
            raise ValueError("The block does not fit the rows or the workspace.")
        with FlushDenormals(), nogil:
            self.run_forward(start, stop, filtered is not None, ahead)
        if filtered is not None:
            memcpy(&filtered[start, 0], self.filtered, 8 * (stop - start) * n)
        if finals is not None:
            for sequence in range(self.lattice.sequence_of(start), len(finals)):
                last = self.lattice.bounds[sequence + 1] - 1
                if last >= stop:
                    break
                memcpy(&finals[sequence, 0], self.filtered + (last - start) * n, 8 * n)

    cdef int run_forward(
        self, Py_ssize_t start, Py_ssize_t stop, bint filtering, double* predicted
    ) except -1 nogil:
        cdef Py_ssize_t k, t, at, first, end, sequence = self.lattice.sequence_of(start)
        cdef const int64_t* bounds = &self.lattice.bounds[0]
        cdef double log_total = 0
        cdef bint is_quick
        if self.stays is not None:
            for k in range(self.n_states):
                self.stays.move_window(k, 0)
        for at from start <= at < stop by TILE:
            is_quick = self.load(at, stop) and not (self.best or filtering or predicted != NULL)
            first = at
            while first < self.lattice.stop:
                end = min(bounds[sequence + 1], self.lattice.stop)
                t = first
                while t < end:
                    if t == bounds[sequence]:
                        self.begin_sequence(sequence)
                    else:
                        self.moves.step(
                            self.width, t - at, self.best, self.leaving, self.entering,
                            self.record(t - start),
                        )
                    log_total = self.take_row(
                        t, t - start, filtering or t + 1 == bounds[sequence + 1],
                        NULL if predicted == NULL else predicted + (t - start) * self.n_states,
                    )
                    t += 1
                    if is_quick and t < end - 1:  # only the first and the last row need care
                        self.take_rows(start, t, end - 1)
                        t = end - 1
                self.score += self.lattice.shift(first, end)
                if log_total == -INFINITY:
                    self.score = -INFINITY
                if end == bounds[sequence + 1]:
                    self.scores[sequence] = self.score + log_total
                    sequence += 1
                first = end
        return 0

    cdef bint load(self, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
        """Load a tile, and return whether it suits `take_rows`."""
        self.lattice.load(start, min(start + TILE, stop))
        self.lattice.tile.spend(TILE * self.work_per_row())
        if self.moves.n_inputs:
            self.moves.load(self.lattice.tile)
        if self.stays is None:
            return True
        return self.stays.begin_tile(self.lattice.evidence, self.lattice.tile.n_rows)

    cdef inline double* record(self, Py_ssize_t row) noexcept nogil:
        return self.records + row * self.moves.record_size

    cdef Py_ssize_t work_per_row(self) noexcept nogil:
        cdef Py_ssize_t work = WORK_PER_WIDE_TERM * LANES * self.moves.n_moves
        if self.stays is None:
            return work
        return work + WORK_PER_STAY_ENTRY * self.n_states * self.stays.reach

    cdef void begin_sequence(self, Py_ssize_t sequence) noexcept nogil:
        cdef Py_ssize_t k, row = sequence if self.log_starts.shape[0] > 1 else 0
        cdef Py_ssize_t v, width = self.width
        cdef double* logs = <double*> self.entering
        self.score = 0
        for k in range(width * LANES):
            logs[k] = self.log_starts[row, k] if k < self.n_states else -INFINITY
        for v in range(width):
            self.entering[v] = vexp_wide(self.entering[v], self.entering + width + v)
            widen(self.entering[v], self.entering[width + v], self.entering + v, width)
        if self.stays is not None:
            for k in range(self.n_states):
                self.stays.clear(k)

    cdef double take_row(
        self, Py_ssize_t t, Py_ssize_t row, bint filtering, double* predicted
    ) except? -1 nogil:
        """Go from entering to leaving. If `filtering`, return the log of the row's total."""
        cdef Py_ssize_t n = self.n_states, width = self.width
        cdef const vec* evidence = self.lattice.row(self.lattice.evidence, t)
        cdef double log_total = 0
        if self.stays is None:
            if predicted != NULL:
                write_shares(self.entering, width, n, False, predicted)
            self.observe(width, self.entering, evidence)
            if filtering:
                log_total = write_shares(self.leaving, width, n, self.best, self.filtered + row * n)
            return log_total
        self.stays.enter(self.entering)
        if predicted != NULL:
            self.write_present(predicted)
        self.score += LN_2 * self.stays.observe(
            evidence, is_far(top_exponent(self.entering, width, n))
        )
        if filtering:
            log_total = self.write_present(self.filtered + row * n)
        self.stays.leave(self.leaving)
        self.stays.record(width, row)
        if row % ROWS_BETWEEN_DROPS == 0:
            self.stays.drop_oldest()
        return log_total

    cdef void take_rows(self, Py_ssize_t start, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Step through rows inside a sequence, of the block that begins at `start`."""
        cdef vec registers[2]
        if self.width == 1:  # a constant lets the compiler unroll
            self.take_rows_of(1, registers, start, first, stop)
        else:
            self.take_rows_of(self.width, self.entering, start, first, stop)

    cdef inline void take_rows_of(
        self, Py_ssize_t width, vec* entering, Py_ssize_t start, Py_ssize_t first, Py_ssize_t stop
    ) noexcept nogil:
        cdef Py_ssize_t t, group, at = self.lattice.start
        cdef const vec* evidence
        cdef double* record
        cdef bint has_stays = self.stays is not None
        for group from first <= group < stop by LANES:
            if has_stays:
                self.stays.begin_group(width)
            for t in range(group, min(group + LANES, stop)):
                evidence = self.lattice.evidence + 2 * width * (t - at)
                record = self.record(t - start)
                self.moves.step(width, t - at, False, self.leaving, entering, record)
                if has_stays:
                    self.stays.take_row(width, t - group, entering, evidence, self.leaving)
                    self.stays.record(width, t - start)
                else:
                    self.observe(width, entering, evidence)
            if has_stays:
                self.stays.drop_oldest()

    cdef inline void observe(
        self, Py_ssize_t width, const vec* entering, const vec* evidence
    ) noexcept nogil:
        """Without stays, a state is left as soon as it is entered."""
        cdef Py_ssize_t v
        cdef double top
        multiply_wide(entering, evidence, self.leaving, width)
        if not greater_lanes(row_max(self.leaving + width, width), splat(-FAR_EXPONENT)):
            top = top_exponent(self.leaving, width, self.n_states)
            if is_far(top):
                self.score += top * LN_2
                for v in range(width):
                    self.leaving[width + v] -= top

    cdef double write_present(self, double* out) noexcept nogil:
        self.stays.under_way(self.present)
        return write_shares(self.present, self.width, self.n_states, self.best, out)

    cdef inline void occupy(self, Py_ssize_t row, bint is_last) noexcept nogil:
        """Go back from leaving a row of the block to being in it and entering it."""
        cdef Py_ssize_t k, n = self.n_states
        if is_last:
            memcpy(self.left, self.filtered + row * n, 8 * n)
        if self.stays is None:
            for k in range(n):
                self.occupied[k] = self.entered[k] = self.left[k]
        elif is_last:
            self.stays.step_back(LASTED, row, self.left, self.entered, self.occupied)
        else:
            self.stays.step_back(ENDED, row, self.left, self.entered, self.occupied)

    def smooth(self, Py_ssize_t start, Py_ssize_t stop, Uses uses not None):
        """Go back over the block just taken. Blocks must come in descending order."""
        cdef Emission emission = self.lattice.emission
        cdef Tile tile = self.lattice.tile
        cdef Py_ssize_t at, sequence = self.lattice.sequence_of(stop - 1)
        cdef double* firsts = &uses.starts[0, 0] if uses.with_sums else NULL
        with FlushDenormals(), nogil:
            if self.stays is not None:
                self.stays.begin_way_back(0, stop - start, stop < self.lattice.bounds[sequence + 1])
            for at from stop - 1 - (stop - 1 - start) % TILE >= at >= start by TILE:
                tile.load(at, stop)
                if emission.keeps_terms:
                    emission.log_density(tile)
                sequence = self.smooth_tile(start, sequence, firsts)
                if uses.with_sums:
                    self.moves.accumulate(tile)
                uses.take(emission, tile, 0)
                tile.spend(TILE * self.work_per_row())

    cdef Py_ssize_t smooth_tile(
        self, Py_ssize_t start, Py_ssize_t sequence, double* firsts
    ) noexcept nogil:
        """Write the tile's posteriors to the emission's scores. Return the next row's sequence."""
        cdef Py_ssize_t i, k, t, n = self.n_states
        cdef const int64_t* bounds = &self.lattice.bounds[0]
        cdef vec* posteriors = self.lattice.emission.scores
        memset(posteriors, 0, n * PITCH * sizeof(vec))
        self.moves.clear_flows()
        for i in range(self.lattice.tile.n_rows - 1, -1, -1):
            t = self.lattice.tile.start + i
            self.occupy(t - start, t + 1 == bounds[sequence + 1])
            for k in range(n):
                (<double*> posteriors)[k * STRIDE + i] = self.occupied[k]
            if t > bounds[sequence]:
                self.moves.step_back(i, self.record(t - start), self.entered, self.left)
            else:
                if firsts != NULL:
                    memcpy(firsts + sequence * n, self.entered, 8 * n)
                sequence -= 1
        return sequence

    def trace(
        self, Py_ssize_t start, Py_ssize_t stop, int64_t[:, ::1] paths, int64_t[:, ::1] places,
        const double[:, :, ::1] uniforms=None,
    ):
        """Follow paths back over the block just taken: the best, or else random ones.

        `places` carries each path's state, and the rows left of its stay, to the block before.
        `uniforms` has the shape (n_paths, stop - start, UNIFORMS_PER_ROW).
        """
        cdef Py_ssize_t p, t, row, state, n_left, sequence, n = self.n_states
        cdef const int64_t* bounds = &self.lattice.bounds[0]
        cdef const double* draws[UNIFORMS_PER_ROW]
        cdef bint is_last, is_random = uniforms is not None
        memset(draws, 0, sizeof(draws))
        with FlushDenormals(), nogil:
            for p in range(paths.shape[0]):
                state, n_left = places[p, 0], places[p, 1]
                sequence = self.lattice.sequence_of(stop - 1)
                for t in range(stop - 1, start - 1, -1):
                    row, is_last = t - start, t + 1 == bounds[sequence + 1]
                    if is_random:
                        draws[0] = &uniforms[p, row, 0]
                        draws[1], draws[2] = draws[0] + 1, draws[0] + 2
                    if is_last:
                        state, n_left = pick_share(self.filtered + row * n, n, 1, 1, draws[0]), 0
                    if not n_left:
                        n_left = 1 if self.stays is None else self.stays.pick_duration(
                            LASTED if is_last else ENDED, state, row, draws[1]
                        )
                    paths[p, t], n_left = state, n_left - 1
                    if t == bounds[sequence]:
                        sequence -= 1
                    elif not n_left:
                        state = self.moves.pick_source(self.record(row), state, draws[2])
                places[p, 0], places[p, 1] = state, n_left
                self.lattice.tile.spend((stop - start) * WORK_TO_LOAD_A_ROW)

    cdef int look_back(
        self, Py_ssize_t first, Py_ssize_t stop, Py_ssize_t horizon, double* out
    ) except -1 nogil:
        """Write posteriors of the block's rows up to `stop`, as if it ended at `horizon`."""
        cdef Py_ssize_t row, n = self.n_states
        if self.stays is not None:
            self.stays.begin_way_back(first, horizon, False)
        for row in range(horizon - 1, first - 1, -1):
            self.occupy(row, row + 1 == horizon)
            if row < stop:
                memcpy(out + row * n, self.occupied, 8 * n)
            if row > first:
                self.moves.step_back(0, self.record(row), self.entered, self.left)
        return self.lattice.tile.spend((horizon - first) * self.work_per_row())


@cython.final
cdef class SweepStreamer:
    """What `Streamer` is to a Markov chain. Each row costs `lag` steps back."""

    cdef Sweep sweep
    cdef Py_ssize_t lag
    cdef int64_t[::1] bounds
    cdef Message message  # that of the last row answered, or None

    def __init__(
        self, Emission emission, Rows rows, *, log_start, Moves moves, Stays stays, Py_ssize_t lag
    ):
        self.lag, self.bounds = lag, np.zeros(2, np.int64)
        self.sweep = Sweep(
            emission, rows, bounds=self.bounds, log_starts=log_start[None], scores=np.zeros(1),
            moves=moves, stays=stays, capacity=lag + STREAM_BATCH, best=False,
        )

    def update(self, Rows rows, double[:, ::1] out):
        """Do as `Streamer.update` does."""
        cdef Py_ssize_t start, due, n_due = out.shape[0]
        cdef Message message = self.message
        if not 0 <= rows.n_rows - n_due <= self.lag:
            raise ValueError("A stream needs its waiting rows again, and may leave up to its lag.")
        # The sequence may have begun before row 0, and does not end.
        self.bounds[0], self.bounds[1] = 0 if message is None else -1, rows.n_rows + 1
        self.sweep.lattice.tile.rows = rows
        try:
            for start from 0 <= start < max(n_due, 1) by STREAM_BATCH:
                due = min(start + STREAM_BATCH, n_due)
                if not self.take(message, start, min(due + self.lag, rows.n_rows)):
                    return False
                if due > start:
                    self.answer(due - start, rows.n_rows - start, &out[start, 0])
                    if due < rows.n_rows and self.lag:
                        self.take(message, start, due)
                    message = self.sweep.save()
        finally:
            self.sweep.lattice.tile.rows = None
        self.message = message
        return True

    cdef bint take(self, Message message, Py_ssize_t start, Py_ssize_t stop) except -1:
        """Filter rows after a message, and return whether they are possible."""
        if message is not None:
            self.sweep.restore(message)
        with FlushDenormals(), nogil:
            self.sweep.run_forward(start, stop, True, NULL)
        return self.sweep.score > -INFINITY

    cdef int answer(self, Py_ssize_t n_due, Py_ssize_t n_rows, double* out) except -1:
        cdef Py_ssize_t row
        with FlushDenormals(), nogil:
            for row in range(n_due):
                if row + 1 + self.lag >= n_rows:  # the rest look no further
                    self.sweep.look_back(row, n_due, n_rows, out)
                    break
                self.sweep.look_back(row, row + 1, row + 1 + self.lag, out)
        return 0
