# A list of transitions, whose probabilities may depend on the row that they enter.
#
# Steps take the targets LANES at a time. As in sparse.pxi, each such group has an entry, a vector
# of probabilities, for each source that leads to it.
#
# Uses: vector, memory, tile, emission, wide, matrices.

cdef struct Move:
    Py_ssize_t source, target
    Py_ssize_t column  # its entry times LANES, plus its lane
    Py_ssize_t share  # its place in a row's record


@cython.final
cdef class Moves:
    """One thread's view of a chain's transitions: shared parameters, its own sums.

    They are one matrix of `log_transitions`, or else the `matrices` of a row's last columns.
    """

    cdef Memory memory
    cdef Py_ssize_t n_states, width, n_moves, n_inputs, n_entries
    cdef Move* moves  # in order of their sources
    cdef Py_ssize_t* first_moves  # of each source
    cdef Py_ssize_t* first_entries  # of each group
    cdef Py_ssize_t* sources  # of each entry
    # A row's record has each entry's terms, `spacing` apart, and then one over each target's sum.
    cdef Py_ssize_t spacing, record_size
    cdef RowMatrices matrices
    cdef vec* found  # what they give: a column for each move, and then one for its exponents
    cdef Py_ssize_t pitch  # between columns: a tile's, or one vector without inputs
    cdef vec* mantissas  # a column for each lane of each entry
    cdef vec* exponents
    cdef vec* entries  # the same by rows: mantissas, then exponents
    cdef vec* flows  # each move's posterior probability at each row, or summed if without inputs
    cdef double* counts

    def __init__(self, *, log_transitions=None, RowMatrices matrices=None):
        allowed = log_transitions > -INFINITY if matrices is None else matrices.allowed
        cdef Py_ssize_t i, n = len(allowed), n_columns
        cdef vec exponent
        if allowed.shape != (n, n):
            raise ValueError("The transitions must be a square matrix.")
        self.matrices, self.memory = matrices, Memory()
        self.n_states, self.width = n, padded_pitch(n)
        self.n_inputs = 0 if matrices is None else matrices.n_inputs
        self.list_moves(np.ascontiguousarray(allowed, np.uint8))
        self.pitch, n_columns = PITCH if self.n_inputs else 1, self.n_entries * LANES
        self.entries = self.memory.vectors(2 * self.n_entries * (TILE if self.n_inputs else 1))
        self.flows = self.memory.vectors(self.n_moves * self.pitch)
        self.counts = self.memory.doubles(self.n_moves)
        if self.n_inputs:
            self.found = self.memory.vectors(2 * self.n_moves * PITCH)
            self.mantissas = self.memory.vectors(n_columns * PITCH)
            self.exponents = self.memory.vectors(n_columns * PITCH)
            for i in range(n_columns * PITCH):
                self.exponents[i] = splat(-INFINITY)
            return
        cdef const double[:, :] logs = log_transitions
        cdef double* entries = <double*> self.entries
        for i in range(n_columns):
            entries[n_columns + i] = -INFINITY
        for i in range(self.n_moves):
            entries[self.moves[i].column] = lane(
                vexp_wide(splat(logs[self.moves[i].source, self.moves[i].target]), &exponent), 0
            )
            entries[n_columns + self.moves[i].column] = lane(exponent, 0)

    cdef int list_moves(self, const uint8_t[:, ::1] allowed) except -1:
        cdef Py_ssize_t i, j, v, entry, m = 0, n = self.n_states
        cdef Py_ssize_t* entry_of = self.memory.indices(n * self.width)
        self.first_entries = self.memory.indices(self.width + 1)
        self.sources = self.memory.indices(n * self.width)
        for v in range(self.width):
            for i in range(n):
                entry = 0
                for j in range(v * LANES, min((v + 1) * LANES, n)):
                    entry += allowed[i, j] > 0
                if entry:
                    entry_of[i * self.width + v], self.sources[self.n_entries] = self.n_entries, i
                    self.n_moves, self.n_entries = self.n_moves + entry, self.n_entries + 1
            self.first_entries[v + 1] = self.n_entries
        self.spacing = min(n, LANES)  # each vector is stored over the unused lanes of the last
        self.record_size = self.n_entries * self.spacing + n
        self.moves = <Move*> self.memory.bytes(self.n_moves, sizeof(Move), False)
        self.first_moves = self.memory.indices(n + 1)
        for i in range(n):
            for j in range(n):
                if allowed[i, j]:
                    entry = entry_of[i * self.width + j // LANES]
                    self.moves[m] = Move(
                        i, j, entry * LANES + j % LANES, entry * self.spacing + j % LANES
                    )
                    m += 1
            self.first_moves[i + 1] = m
        return 0

    cdef int begin_sums(self) except -1:
        return self.matrices.begin_sums() if self.n_inputs else 0

    cdef inline const vec* inputs_of(self, Tile tile) noexcept nogil:
        return tile.x + (tile.n_columns - self.n_inputs) * PITCH

    cdef void load(self, Tile tile) noexcept nogil:
        """Find the entries for the steps into each row of the tile."""
        cdef Py_ssize_t m, n = self.n_entries, n_bytes = tile.n_vectors * sizeof(vec)
        cdef vec* exponents = self.found + self.n_moves * PITCH
        self.matrices.find(self.inputs_of(tile), tile.n_vectors, self.found, exponents)
        for m in range(self.n_moves):
            memcpy(self.mantissas + self.moves[m].column * PITCH, self.found + m * PITCH, n_bytes)
            memcpy(self.exponents + self.moves[m].column * PITCH, exponents + m * PITCH, n_bytes)
        transpose_to_rows(self.mantissas, tile.n_rows, n, self.entries, 2 * n)
        transpose_to_rows(self.exponents, tile.n_rows, n, self.entries + n, 2 * n)

    cdef inline void step(
        self, Py_ssize_t width, Py_ssize_t row, bint best, const vec* leaving, vec* entering,
        double* record,
    ) noexcept nogil:
        """Move into a row of the tile, and record the terms of what enters each state."""
        cdef Py_ssize_t v, i, first, stop, n = self.n_entries, spacing = self.spacing
        cdef const vec* entries = self.entries + (2 * n * row if self.n_inputs else 0)
        cdef const Py_ssize_t* sources = self.sources
        cdef const double* exponents = exponents_of(leaving, width)
        cdef vec top, term, total
        for v in range(width):
            first, stop = self.first_entries[v], self.first_entries[v + 1]
            top, total = splat(-DBL_MAX), splat(0)
            for i in range(first, stop):
                top = vmax(exponents[sources[i]] + entries[n + i], top)
            for i in range(first, stop):
                term = scale_down(
                    (<const double*> leaving)[sources[i]] * entries[i],
                    (exponents[sources[i]] + entries[n + i]) - top,
                )
                (<vec*> (record + i * spacing))[0] = term
                total = vmax(term, total) if best else total + term
            widen(total, top, entering + v, width)
            (<vec*> (record + n * spacing))[v] = inverse_or_zero(total)

    cdef inline void step_back(
        self, Py_ssize_t row, const double* record, const double* entered, double* left
    ) noexcept nogil:
        """Divide the posterior of entering each state at a row of the tile among the moves."""
        cdef Py_ssize_t k, m, target, stride = self.pitch * LANES
        cdef double* flows = <double*> self.flows + (row if self.n_inputs else 0)
        cdef const double* inverses = record + self.n_entries * self.spacing
        cdef const Move* moves = self.moves
        cdef double flow, total
        for k in range(self.n_states):
            total = 0
            for m in range(self.first_moves[k], self.first_moves[k + 1]):
                target = moves[m].target
                flow = (record[moves[m].share] * inverses[target]) * entered[target]
                flows[m * stride] += flow
                total += flow
            left[k] = total

    cdef Py_ssize_t pick_source(
        self, const double* record, Py_ssize_t target, const double* uniform
    ) noexcept nogil:
        cdef Py_ssize_t first = self.first_entries[target // LANES]
        cdef Py_ssize_t n = self.first_entries[target // LANES + 1] - first
        cdef const double* terms = record + first * self.spacing + target % LANES
        cdef double inverse = record[self.n_entries * self.spacing + target]
        if not n:  # the rows are impossible
            return target
        return self.sources[first + pick_share(terms, n, self.spacing, inverse, uniform)]

    cdef void clear_flows(self) noexcept nogil:
        memset(self.flows, 0, self.n_moves * self.pitch * sizeof(vec))

    cdef void accumulate(self, Tile tile) noexcept nogil:
        """Add the tile's flows to the counts, and to the sums of any matrices."""
        cdef Py_ssize_t m
        if not self.n_inputs:
            for m in range(self.n_moves):
                self.counts[m] += lane(self.flows[m], 0)
            return
        for m in range(self.n_moves):
            self.counts[m] += lane_sum(column_sum(self.flows + m * PITCH, tile.n_vectors))
        self.matrices.find(self.inputs_of(tile), tile.n_vectors, self.found, NULL)
        self.matrices.accumulate(self.inputs_of(tile), self.found, self.flows, tile.n_vectors)

    def sums(self):
        """Return the expected transitions and the sums of any matrices."""
        counts = np.zeros((self.n_states, self.n_states))
        cdef double[:, ::1] out = counts
        cdef Py_ssize_t m
        for m in range(self.n_moves):
            out[self.moves[m].source, self.moves[m].target] = self.counts[m]
        return {"transitions": counts, **(self.matrices.sums() if self.n_inputs else {})}
