# Whole models in the loop: the usual passes, on workspaces that last.
#
# Uses: vector, memory, arrays, named, tile, weighted, mixture, chains/, part, tables.

cdef enum:
    PASSES_BETWEEN_TRIALS = 8  # of warm-ups, for a chain that did not forget within a segment


cdef class CompiledModel(CompiledPart):
    """A structure of one or two parts, and a family. The structure comes first in each run.

    Its `statistic_shapes` are the structure's, and those of the family are `family_shapes`.
    """

    cdef Memory memory
    cdef CompiledPart first, second  # the second may be None
    cdef CompiledFamily family
    cdef readonly dict family_shapes
    cdef Py_ssize_t family_parameters_at, family_statistics_at

    cdef int join(
        self, CompiledPart first, CompiledPart second, CompiledFamily family, Rows rows
    ) except -1:
        if rows.n_columns != family.n_columns:
            raise ValueError(f"X has {rows.n_columns} columns, not {family.n_columns}.")
        self.memory, self.first, self.second, self.family = Memory(), first, second, family
        self.has_prior = first.has_prior or family.has_prior
        parameters, statistics = first.parameter_shapes, first.statistic_shapes
        if second is not None:
            self.has_prior |= second.has_prior
            parameters = parameters | second.parameter_shapes
            statistics = statistics | second.statistic_shapes
        self.lay_out(parameters | family.parameter_shapes, statistics)
        self.family_parameters_at = self.n_parameters - family.n_parameters
        self.family_statistics_at, self.family_shapes = self.n_statistics, family.statistic_shapes
        self.n_statistics += family.n_statistics
        return 0

    cdef int expect(
        self, const double* parameters, double* statistics, double* log_likelihood
    ) except -1 nogil:
        """Do the E-step, and return whether its statistics are precise."""
        return False

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        cdef Py_ssize_t at = self.first.n_parameters
        self.first.update(before, statistics, after)
        if self.second is not None:
            if not self.second.update(before + at, statistics + at, after + at):
                return False
        at = self.family_parameters_at
        return self.family.update(before + at, statistics + self.family_statistics_at, after + at)

    def updated(self, parameters, structure, family):
        """Return what `update` makes of the two summaries, by name, or None if it declines."""
        cdef Memory memory = Memory()
        cdef double* before = memory.doubles(2 * self.n_parameters + self.n_statistics)
        cdef double* after = before + self.n_parameters
        cdef double* statistics = after + self.n_parameters
        cdef dict named = {}
        read_named(self.parameter_shapes, parameters, before)
        cdef Py_ssize_t at = read_named(self.statistic_shapes, structure, statistics)
        read_named(self.family_shapes, family, statistics + at)
        if not self.update(before, statistics, after):
            return None
        write_named(self.parameter_shapes, after, named, None)
        return named


@cython.final
cdef class CompiledMixture(CompiledModel):
    """A mixture with these `weights`."""

    cdef Weighted weighted  # None if the family takes the weights itself
    cdef object logs
    cdef double* log_weights
    cdef Tile tile
    cdef vec* sums

    def __init__(
        self, CompiledTable weights not None, CompiledFamily family not None, Rows rows not None
    ):
        cdef Py_ssize_t n = family.emission.n_states
        if weights.n_parameters != n:
            raise ValueError("The weights do not suit the number of components.")
        self.join(weights, None, family, rows)
        self.tile, self.sums = Tile(rows, family.emission.work_per_row), self.memory.vectors(2)
        self.logs = empty(n)
        self.log_weights = cells_of(self.logs, n)
        if not family.takes_weights:
            self.weighted = Weighted(family.emission, self.logs)
            self.weighted.counts = self.memory.vectors(n)

    cdef int expect(
        self, const double* parameters, double* statistics, double* log_likelihood
    ) except -1 nogil:
        cdef Py_ssize_t k, n = self.first.n_parameters
        for k in range(n):
            self.log_weights[k] = log(parameters[k])
        self.family.load(parameters + n, self.log_weights)
        self.sums[0] = self.sums[1] = splat(0)
        if self.weighted is None:
            self.weigh(self.family.emission)
        else:
            memset(self.weighted.counts, 0, n * sizeof(vec))
            self.weigh(self.weighted)
        log_likelihood[0] = lane_sum(self.sums[0])
        if not self.family.collect(statistics + n):
            return False
        for k in range(n):
            statistics[k] = (
                statistics[n + k] if self.weighted is None else lane_sum(self.weighted.counts[k])
            )
        return True

    cdef int weigh(self, Emission emission) except -1 nogil:
        cdef unsigned mode = flush_denormals()
        try:
            return weigh_rows(emission, self.tile, 0, self.tile.rows.n_rows, True, False, self.sums)
        finally:
            restore_denormals(mode)


cdef class CompiledChain(CompiledModel):
    """An HMM, on blocks of whole sequences. `edges` and `bounds` are as in `Checkpoints`.

    Without a table of `transitions`, they stay at `first_transitions`, and are only counted.
    """

    cdef Rows rows
    cdef object bounds, edges, log_start, log_transitions
    cdef double* start_logs
    cdef double* transition_logs
    cdef Trellis trellis
    cdef Py_ssize_t n_passes

    def __init__(
        self, CompiledTable initial not None, CompiledTable transitions,
        CompiledFamily family not None, Rows rows not None, bounds, edges, first_transitions,
    ):
        cdef Py_ssize_t i, n = family.emission.n_states
        cdef CompiledPart moves = transitions
        if transitions is None:
            moves = CompiledCounts("transitions", (n, n))
        if initial.n_parameters != n or moves.n_statistics != n * n:
            raise ValueError("The tables do not suit the number of states.")
        self.join(initial, moves, family, rows)
        self.rows, self.bounds, self.edges = rows, bounds, edges
        self.log_start, self.log_transitions = np.zeros(n), copy_of(first_transitions)
        self.start_logs = cells_of(self.log_start, n)
        self.transition_logs = cells_of(self.log_transitions, n * n)
        for i in range(n * n):
            self.transition_logs[i] = log(self.transition_logs[i])
        self.pack_chain()  # now, so that the first pass need not wait for the GIL

    cdef int pack_chain(self) except -1 with gil:
        """Make workspaces for the arithmetic that the transitions need now."""
        cdef PackedChain chain = PackedChain(self.log_start, self.log_transitions)
        joined = np.zeros(len(self.edges), np.uint8)
        cdef Checkpoints points = Checkpoints(chain, self.bounds, self.edges, joined)
        # A small fit has too few passes to learn the length of a warm-up, if it can do without.
        self.trellis = Trellis(self.family.emission, self.rows, points, not suits_transfer(chain))
        return self.trellis.begin_smoothing(True)

    cdef void load_start(self, const double* parameters) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.first.n_parameters):
            self.start_logs[i] = log(parameters[i])

    cdef int load_chain(self, const double* parameters) except -1 nogil:
        cdef Py_ssize_t i, n = self.family.emission.n_states
        for i in range(self.second.n_parameters):
            self.transition_logs[i] = log(parameters[n + i])
        self.load_start(parameters)
        if not self.trellis.chain.refill(self.transition_logs):
            return self.pack_chain()
        memset(self.trellis.starts, 0, n * sizeof(double))
        memset(self.trellis.counts, 0, count_vectors(self.trellis.chain) * sizeof(vec))
        if self.trellis.segments is not None:
            self.trellis.segments.read_matrix()
            if self.n_passes % PASSES_BETWEEN_TRIALS == 0:
                self.trellis.segments.forgets = not suits_transfer(self.trellis.chain)
        return 0

    cdef int expect(
        self, const double* parameters, double* statistics, double* log_likelihood
    ) except -1 nogil:
        cdef Py_ssize_t block, n = self.family.emission.n_states
        self.load_chain(parameters)
        self.family.load(parameters + self.family_parameters_at, NULL)
        self.n_passes += 1
        cdef unsigned mode = flush_denormals()
        try:
            for block in range(self.trellis.points.n_blocks):
                self.trellis.load(block)
                self.trellis.run_forward(block, self.trellis.forward)
                self.trellis.finish_smoothing(block)
                self.trellis.count_starts()
                self.trellis.hand_to_emission(NULL)
        finally:
            restore_denormals(mode)
        log_likelihood[0] = total_of(
            &self.trellis.points._scores[0], self.trellis.points._scores.shape[0]
        )
        memcpy(statistics, self.trellis.starts, n * sizeof(double))
        write_transitions(self.trellis.chain, self.trellis.counts, statistics + n)
        return self.family.collect(statistics + self.family_statistics_at)
