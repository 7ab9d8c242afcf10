# A matrix of probabilities for each row, which that row's inputs decide.
#
# Uses: vector, memory, tile.

cdef class RowMatrices:
    """One thread's view of such matrices: shared parameters, its own sums.

    A move is an entry that is `allowed`, and moves are in order of their sources. Methods take
    whole strips of rows, in any order, as columns that lie PITCH apart: one for each input, or one
    for each move.
    """

    cdef Memory memory
    cdef readonly object allowed
    cdef Py_ssize_t n_sources, n_targets, n_moves, n_inputs, work_per_row
    cdef Py_ssize_t* first_moves  # of each source
    cdef Py_ssize_t* places  # of each move in the matrix

    cdef int prepare(self, allowed, Py_ssize_t n_inputs) except -1:
        cdef const uint8_t[:, ::1] is_move = np.ascontiguousarray(allowed, np.uint8)
        cdef Py_ssize_t i, j
        self.memory, self.allowed, self.n_inputs = Memory(), allowed, n_inputs
        self.n_sources, self.n_targets = is_move.shape[0], is_move.shape[1]
        self.first_moves = self.memory.indices(self.n_sources + 1)
        self.places = self.memory.indices(self.n_sources * self.n_targets)
        for i in range(self.n_sources):
            for j in range(self.n_targets):
                if is_move[i, j]:
                    self.places[self.n_moves] = i * self.n_targets + j
                    self.n_moves += 1
            self.first_moves[i + 1] = self.n_moves
        return 0

    cdef int begin_sums(self) except -1:
        """Allocate what `accumulate` adds to."""
        return 0

    cdef void find(
        self, const vec* inputs, Py_ssize_t n_vectors, vec* probabilities, vec* exponents
    ) noexcept nogil:
        """Write each move's probability or, unless `exponents` is NULL, its mantissa and exponent.

        A mantissa is then positive, and zero has the exponent -inf.
        """

    cdef void accumulate(
        self, const vec* inputs, const vec* probabilities, const vec* flows, Py_ssize_t n_vectors
    ) noexcept nogil:
        """Add rows whose moves have these plain `probabilities`, and the posteriors `flows`."""

    def sums(self):
        """Return what the M-step needs, by name."""
        return {}

    cdef Tile tile_for(self, inputs):
        if inputs.ndim != 2 or inputs.shape[1] != self.n_inputs:
            raise ValueError(f"Expected {self.n_inputs} inputs, but got the shape {inputs.shape}.")
        return Tile(Rows(inputs, accept="any"), self.work_per_row)

    def logs(self, inputs):
        """Return the logarithms of the matrix at each row of `inputs`."""
        cdef Tile tile = self.tile_for(inputs)
        result = np.full((len(inputs), self.n_sources * self.n_targets), -INFINITY)
        cdef double[:, ::1] out = result
        cdef vec* logs = tile.memory.vectors(2 * self.n_moves * PITCH)
        cdef vec* exponents = logs + self.n_moves * PITCH
        cdef Py_ssize_t at, m, v, i
        with FlushDenormals(), nogil:
            for at from 0 <= at < out.shape[0] by TILE:
                tile.load(at, out.shape[0])
                self.find(tile.x, tile.n_vectors, logs, exponents)
                for m in range(self.n_moves):
                    for v in range(m * PITCH, m * PITCH + tile.n_vectors):
                        logs[v] = vlog(logs[v]) + exponents[v] * LN_2
                    for i in range(tile.n_rows):
                        out[at + i, self.places[m]] = (<double*> logs)[m * STRIDE + i]
        return result.reshape(len(inputs), self.n_sources, self.n_targets)

    def sums_of(self, inputs, const double[:, ::1] flows):
        """Return the `sums` of rows of `inputs`, whose moves have the posteriors `flows`."""
        cdef Tile tile = self.tile_for(inputs)
        if flows.shape[0] != len(inputs) or flows.shape[1] != self.n_moves:
            raise ValueError("flows needs a row for each row, and a column for each move.")
        cdef vec* probabilities = tile.memory.vectors(2 * self.n_moves * PITCH)
        cdef vec* columns = probabilities + self.n_moves * PITCH
        cdef Py_ssize_t at, m, i
        self.begin_sums()
        with FlushDenormals(), nogil:
            for at from 0 <= at < flows.shape[0] by TILE:
                tile.load(at, flows.shape[0])
                for m in range(self.n_moves):
                    for i in range(tile.n_vectors * LANES):
                        (<double*> columns)[m * STRIDE + i] = (
                            flows[at + i, m] if i < tile.n_rows else 0
                        )
                self.find(tile.x, tile.n_vectors, probabilities, NULL)
                self.accumulate(tile.x, probabilities, columns, tile.n_vectors)
        return self.sums()


@cython.final
cdef class SameMatrices(RowMatrices):
    """One matrix of `log_probabilities` for every row, so it has no inputs and no sums."""

    cdef vec* log_values

    def __init__(self, log_probabilities):
        cdef const double[::1] logs = np.ravel(log_probabilities)
        cdef Py_ssize_t m
        self.prepare(log_probabilities > -INFINITY, 0)
        self.log_values = self.memory.vectors(self.n_moves)
        for m in range(self.n_moves):
            self.log_values[m] = splat(logs[self.places[m]])

    cdef void find(
        self, const vec* inputs, Py_ssize_t n_vectors, vec* probabilities, vec* exponents
    ) noexcept nogil:
        cdef Py_ssize_t m, v
        cdef vec value, exponent
        for m in range(self.n_moves):
            value = vexp_wide(self.log_values[m], &exponent)
            for v in range(m * PITCH, m * PITCH + n_vectors):
                if exponents == NULL:
                    probabilities[v] = scale_down(value, exponent)
                else:
                    probabilities[v], exponents[v] = value, exponent
