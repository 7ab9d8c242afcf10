# Segments that overlap their neighbours, so that any lane of any thread can take one.
#
# A segment runs from a warm-up before the rows that it owns to one after them, as if that were all
# of the sequence. Where two segments meet, one has therefore guessed the forward message that the
# other has found, and the other has guessed the posterior. Their results stand if both agree.
#
# Uses: vector, memory, tile, emission, chain, lattice, lanes, uses.

cdef enum:  # the rows that bound a segment
    FIRST_ROW
    START_ROW  # the first that it owns
    STOP_ROW
    END_ROW


@cython.final
cdef class Seams:
    """What `n_segments` segments leave for each other, and for the scores of their sequences."""

    cdef Memory memory
    cdef Edge* edges  # two for each segment
    cdef double[::1] _scores, _continued
    cdef readonly object scores, continued  # as in `Checkpoints`

    def __init__(self, Py_ssize_t n_segments, Py_ssize_t n_sequences):
        self.memory = Memory()
        self.edges = <Edge*> self.memory.bytes(2 * n_segments, sizeof(Edge), True)
        self._scores = self.scores = np.zeros(n_sequences)
        self._continued = self.continued = np.zeros(n_segments)

    def wrong(self, Lanes lanes not None):
        """Return where a segment disagrees with the next: in its message, and in its posterior."""
        cdef Py_ssize_t i, n = self._continued.shape[0] - 1
        result = np.zeros((2, n), np.uint8)
        cdef uint8_t[:, ::1] out = result
        cdef const Edge* earlier
        with FlushDenormals(), nogil:
            for i in range(n):
                earlier = self.edges + 2 * i + OWN_STOP
                if earlier.size and earlier[1].size:
                    out[FORWARD, i] = not lanes.messages_agree(earlier, earlier + 1)
                    out[BACKWARD, i] = not lanes.posteriors_agree(earlier, earlier + 1)
        return result.view(bool)


@cython.final
cdef class Overlaps:
    """One thread's work on `segments` (n, 4), each of which must fit in a lane.

    Where one is cut from a sequence, a whole number of groups must be left of that.
    `log_starts` has one row, or one for each sequence.
    """

    cdef Lattice lattice
    cdef Lanes lanes
    cdef Seams seams
    cdef const int64_t[:, ::1] segments
    cdef int32_t* steps  # for each lane, that of each of its rows

    def __init__(
        self, Emission emission not None, Rows rows not None, *, bounds, log_starts, segments,
        Lanes lanes not None, Seams seams not None,
    ):
        cdef Py_ssize_t n = emission.n_states
        if not (
            lanes.n_states == n == log_starts.shape[1]
            and lanes.n_inputs <= rows.n_columns
            and len(log_starts) in (1, len(bounds) - 1)
            and len(seams.scores) == len(bounds) - 1
            and segments.shape == (len(seams.continued), 4)
        ):
            raise ValueError("The chain does not fit the emission or the sequences.")
        self.lanes, self.seams, self.segments = lanes, seams, segments
        # A chain that mixes has the lattice give plain evidence.
        self.lattice = Lattice(
            emission, rows, bounds, PackedChain(np.zeros(n), np.zeros((n, n))), TILE
        )
        self.lattice.log_starts = log_starts
        self.steps = <int32_t*> self.lattice.memory.bytes(
            LANES * lanes.capacity, sizeof(int32_t), False
        )

    def run(self, const int64_t[::1] chosen, Uses uses not None):
        """Take the `chosen` segments. Return False if they need wide arithmetic."""
        cdef Py_ssize_t at
        cdef bint is_safe = True
        if uses.with_sums:
            self.lattice.emission.begin_sums()
            self.lanes.begin_sums()
        with FlushDenormals(), nogil:
            for at from 0 <= at < chosen.shape[0] by LANES:
                is_safe = self.run_block(&chosen[at], min(chosen.shape[0] - at, LANES), uses)
                if not is_safe:
                    break
        return is_safe

    cdef bint run_block(self, const int64_t* chosen, Py_ssize_t n, Uses uses) except -1 nogil:
        cdef Py_ssize_t i, first = self.lay_out(chosen, n)
        cdef vec floor_share
        for i in range(n):
            self.load(i, &self.segments[chosen[i], 0])
        self.transpose(self.lanes.pitch)
        self.lanes.advance(self.lattice.tile)
        self.lanes.write_logs()
        self.make_edges(chosen, n)
        self.lanes.go_back(self.lattice.tile, first, uses.with_sums, &floor_share)
        if not lane_sum(floor_share) <= MOST_FLOOR_SHARE:
            return False
        if uses.wants_rows():
            self.transpose(self.lanes.n_states)
        for i in range(n):
            self.write_scores(i, chosen[i])
            if uses.wants_rows():
                self.hand_over(i, &self.segments[chosen[i], 0], uses, 2 * lane(floor_share, i))
        return True

    cdef inline int32_t* steps_from(
        self, Py_ssize_t i, const int64_t* rows, Py_ssize_t row
    ) noexcept nogil:
        return self.steps + i * self.lanes.capacity + row - rows[FIRST_ROW]

    cdef Py_ssize_t lay_out(self, const int64_t* chosen, Py_ssize_t n) except -1 nogil:
        """Give each segment a lane, and each row a step. Return the first step that is owned."""
        cdef Py_ssize_t i, t, start, stop, group = self.lanes.group
        cdef Py_ssize_t first = self.lanes.capacity, n_groups = first // group + 1
        cdef Py_ssize_t lengths[8]
        cdef const int64_t* rows
        memset(self.lanes.opens, 0, self.lanes.capacity * sizeof(vec))
        memset(self.lanes.closes, 0, n_groups * sizeof(vec))
        memset(self.lanes.owned, 0, n_groups * sizeof(vec))
        self.lanes.n_steps = 0
        for i in range(LANES):
            lengths[i] = 0
            self.lanes.edge_steps[OWN_START][i] = self.lanes.edge_steps[OWN_STOP][i] = -1
        for i in range(n):
            rows = &self.segments[chosen[i], 0]
            lengths[i] = self.place(i, rows)
            start, stop = 0, lengths[i] - (rows[END_ROW] - rows[STOP_ROW])
            if rows[FIRST_ROW] < rows[START_ROW]:
                start = self.steps_from(i, rows, rows[START_ROW])[0]
                self.lanes.edge_steps[OWN_START][i] = start
            if rows[STOP_ROW] < rows[END_ROW]:
                self.lanes.edge_steps[OWN_STOP][i] = stop
            for t in range(start // group, stop // group):
                (<double*> (self.lanes.owned + t))[i] = 1
            first, self.lanes.n_steps = min(start, first), max(lengths[i], self.lanes.n_steps)
        self.lanes.n_steps = vectors_for(self.lanes.n_steps) * LANES
        for i in range(LANES):
            self.pad(i, lengths[i], self.lanes.n_steps)
        return first

    cdef Py_ssize_t place(self, Py_ssize_t i, const int64_t* rows) except -1 nogil:
        """Mark the pieces of a lane's segment, and return how many steps they take."""
        cdef Py_ssize_t t, size, n_groups = 0, step = 0, row = rows[FIRST_ROW]
        cdef Py_ssize_t n_pads, group = self.lanes.group, sequence = self.lattice.sequence_of(row)
        cdef int32_t* steps
        while row < rows[END_ROW]:
            size = min(self.lattice.bounds[sequence + 1], rows[END_ROW]) - row
            n_groups += size if group == 1 else (size + group - 1) // group
            if n_groups * group > self.lanes.capacity:
                with gil:
                    raise ValueError("A segment does not fit the workspace.")
            n_pads = n_groups * group - size - step
            self.pad(i, step, step + n_pads)
            step, steps = step + n_pads, self.steps_from(i, rows, row)
            (<double*> (self.lanes.opens + step))[i] = 1
            (<double*> (self.lanes.closes + n_groups))[i] = 1
            for t in range(size):
                steps[t] = <int32_t> (step + t)
            step, row, sequence = step + size, row + size, sequence + 1
        return step

    cdef inline void pad(self, Py_ssize_t i, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
        """Make steps of a lane impossible."""
        cdef Py_ssize_t t, k, pitch = self.lanes.pitch
        for t in range(first, stop):
            for k in range(pitch):
                (<double*> (self.own_cells(i) + k))[place_of(t, pitch)] = 0

    # Rows come and go a vector at a time. So in each square of LANES steps, a lane has a whole
    # vector of each column until the square is transposed.

    cdef inline vec* own_cells(self, Py_ssize_t i) noexcept nogil:
        return self.lanes.cells + i * self.lanes.pitch

    cdef void transpose(self, Py_ssize_t n_columns) noexcept nogil:
        cdef Py_ssize_t t, k, stride = self.lanes.pitch * LANES
        cdef double* square
        for t from 0 <= t < self.lanes.n_steps by LANES:
            for k in range(n_columns):
                square = <double*> (self.lanes.cells + k) + t * stride
                transpose_square(square, stride, square, stride)

    cdef int load(self, Py_ssize_t i, const int64_t* rows) except -1 nogil:
        cdef Py_ssize_t at, k, size, n = self.lanes.n_states, n_inputs = self.lanes.n_inputs
        cdef Py_ssize_t pitch = self.lanes.pitch
        cdef vec* scores = self.lattice.emission.scores
        cdef const vec* inputs = self.lattice.tile.x
        cdef vec* cells = self.own_cells(i)
        cdef const int32_t* steps
        inputs += (self.lattice.tile.n_columns - n_inputs) * PITCH
        for at from rows[FIRST_ROW] <= at < rows[END_ROW] by TILE:
            self.lattice.start, self.lattice.stop = at, rows[END_ROW]
            self.lattice.encode_tile(at, scores, PITCH)
            size, steps = self.lattice.tile.n_rows, self.steps_from(i, rows, at)
            for k in range(n):
                put_down(scores + k * PITCH, size, steps, pitch, cells + k)
            put_down(<const vec*> self.lattice.shifts, size, steps, pitch, cells + n)
            for k in range(n_inputs):
                put_down(inputs + k * PITCH, size, steps, pitch, cells + n + 1 + k)
        return 0

    cdef int make_edges(self, const int64_t* chosen, Py_ssize_t n) except -1 with gil:
        cdef Py_ssize_t i, end, size
        cdef Edge* edge
        for i in range(n):
            for end in range(2):
                if self.lanes.edge_steps[end][i] >= 0:
                    edge = self.lanes.edges[end][i] = self.seams.edges + 2 * chosen[i] + end
                    edge.size = self.lanes.edge_size(self.lanes.edge_steps[end][i])
                    size = self.lanes.n_states * edge.size
                    edge.forward = self.seams.memory.doubles(2 * size)
                    edge.posterior = edge.forward + size
        return 0

    cdef void write_scores(self, Py_ssize_t i, Py_ssize_t segment) noexcept nogil:
        cdef const int64_t* rows = &self.segments[segment, 0]
        cdef Py_ssize_t stop, row = rows[START_ROW], sequence = self.lattice.sequence_of(row)
        cdef uint32_t step
        cdef double score
        while row < rows[STOP_ROW]:
            stop = min(self.lattice.bounds[sequence + 1], rows[STOP_ROW])
            step = self.steps_from(i, rows, stop - 1)[0]
            score = lane(self.lanes.logs[step // <uint32_t> self.lanes.group + 1], i)
            if row == self.lattice.bounds[sequence]:
                self.seams._scores[sequence] = score
            else:
                self.seams._continued[segment] = score
            row, sequence = stop, sequence + 1

    cdef int hand_over(
        self, Py_ssize_t i, const int64_t* rows, Uses uses, double least
    ) except -1 nogil:
        cdef Py_ssize_t at, k, v, size, n = self.lanes.n_states
        cdef Py_ssize_t sequence = self.lattice.first_sequence_from(rows[START_ROW])
        cdef double* scores = <double*> self.lattice.emission.scores
        for at from rows[START_ROW] <= at < rows[STOP_ROW] by TILE:
            self.lattice.tile.load(at, rows[STOP_ROW])
            for v from 0 <= v < self.lattice.tile.n_vectors by STRIP:
                self.lattice.tile.look_ahead(v)
            if self.lattice.emission.keeps_terms:
                self.lattice.emission.log_density(self.lattice.tile)
            size = self.lattice.tile.n_rows
            for k in range(n):
                pick_up(
                    self.own_cells(i) + k, size, self.steps_from(i, rows, at), self.lanes.pitch,
                    <vec*> scores + k * PITCH,
                )
                for v in range(size, self.lattice.tile.n_vectors * LANES):
                    scores[k * STRIDE + v] = 0
            while uses.with_sums and self.lattice.bounds[sequence] < at + size:
                v = self.lattice.bounds[sequence] - at
                for k in range(n):
                    uses.starts[sequence, k] = scores[k * STRIDE + v]
                sequence += 1
            uses.take(self.lattice.emission, self.lattice.tile, least)
        return 0


cdef inline Py_ssize_t place_of(Py_ssize_t step, Py_ssize_t pitch) noexcept nogil:
    """Where a step lies in a lane's own cells of a column, in doubles."""
    return (step - step % LANES) * pitch * LANES + step % LANES


cdef inline Py_ssize_t whole_vectors(const int32_t* steps, Py_ssize_t n) noexcept nogil:
    """How many vectors of these rows can be copied as they are."""
    return n // LANES if steps[0] % LANES == 0 and steps[n - 1] - steps[0] == n - 1 else 0


cdef inline void put_down(
    const vec* column, Py_ssize_t n, const int32_t* steps, Py_ssize_t pitch, vec* cells
) noexcept nogil:
    cdef Py_ssize_t i, n_whole = whole_vectors(steps, n), first = steps[0]
    for i in range(n_whole):
        cells[(first + i * LANES) * pitch] = column[i]
    for i in range(n_whole * LANES, n):
        (<double*> cells)[place_of(steps[i], pitch)] = (<const double*> column)[i]


cdef inline void pick_up(
    const vec* cells, Py_ssize_t n, const int32_t* steps, Py_ssize_t pitch, vec* column
) noexcept nogil:
    cdef Py_ssize_t i, n_whole = whole_vectors(steps, n), first = steps[0]
    for i in range(n_whole):
        column[i] = cells[(first + i * LANES) * pitch]
    for i in range(n_whole * LANES, n):
        (<double*> column)[i] = (<const double*> cells)[place_of(steps[i], pitch)]
