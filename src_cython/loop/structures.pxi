# The E-steps of the compiled loop: the usual passes, on workspaces that last.
#
# Uses: vector, memory, arrays, tile, mixture, chains/, tables, parts, loop.

cdef enum:
    PASSES_BETWEEN_TRIALS = 8  # of warm-ups, for a chain that did not forget within a segment


@cython.final
cdef class MixtureLoop(Loop):
    """A mixture of Gaussians with these `weights`."""

    cdef LoopGaussian components
    cdef Tile tile
    cdef vec* sums

    def __init__(
        self, LoopTable weights not None, LoopGaussian family not None, Rows rows not None
    ):
        if weights.n_parameters != family.emission.n_states:
            raise ValueError("The weights do not suit the number of components.")
        self.join(weights, None, family, rows)
        self.components, self.tile = family, Tile(rows, family.emission.work_per_row)
        self.sums = self.memory.vectors(2)

    cdef int expect(self, Iterate step) except -1 nogil:
        cdef Py_ssize_t n = self.family_at
        self.components.load_weighted(step.before + n, step.before)
        self.sums[0] = self.sums[1] = splat(0)
        cdef unsigned mode = flush_denormals()
        try:
            weigh_rows(
                self.family.emission, self.tile, 0, self.tile.rows.n_rows, True, False, self.sums
            )
        finally:
            restore_denormals(mode)
        step.log_likelihood = lane_sum(self.sums[0])
        step.has_statistics = self.components.collect(step.statistics + n)
        memcpy(step.statistics, step.statistics + n, n * sizeof(double))  # the counts serve both
        return 0


@cython.final
cdef class ChainLoop(Loop):
    """An HMM, on blocks of whole sequences. `edges` and `bounds` are as in `Checkpoints`."""

    cdef Rows rows
    cdef object bounds, edges, log_start, log_transitions
    cdef double* start_logs
    cdef double* transition_logs
    cdef Trellis trellis  # None until the first pass
    cdef Py_ssize_t n_passes

    def __init__(
        self, LoopTable initial not None, LoopTable transitions not None,
        LoopFamily family not None, Rows rows not None, bounds, edges,
    ):
        cdef Py_ssize_t n = family.emission.n_states
        if initial.n_parameters != n or transitions.n_parameters != n * n:
            raise ValueError("The tables do not suit the number of states.")
        self.join(initial, transitions, family, rows)
        self.rows, self.bounds, self.edges = rows, bounds, edges
        self.log_start, self.log_transitions = empty(n), empty((n, n))
        self.start_logs = cells_of(self.log_start, n)
        self.transition_logs = cells_of(self.log_transitions, n * n)

    cdef int prepare(self, const double* parameters) except -1:
        return self.load_chain(parameters) if self.trellis is None else 0

    cdef int pack_chain(self) except -1 with gil:
        """Make workspaces for the arithmetic that the transitions need now."""
        cdef PackedChain chain = PackedChain(self.log_start, self.log_transitions)
        joined = np.zeros(len(self.edges), np.uint8)
        cdef Checkpoints points = Checkpoints(chain, self.bounds, self.edges, joined)
        # A small fit has too few passes to learn the length of a warm-up, if it can do without.
        self.trellis = Trellis(self.family.emission, self.rows, points, not suits_transfer(chain))
        return self.trellis.begin_smoothing(True)

    cdef int load_chain(self, const double* parameters) except -1 nogil:
        cdef Py_ssize_t i, n = self.family.emission.n_states
        for i in range(n):
            self.start_logs[i] = log(parameters[i])
        for i in range(n * n):
            self.transition_logs[i] = log(parameters[n + i])
        if self.trellis is None or not self.trellis.chain.refill(self.transition_logs):
            return self.pack_chain()
        memset(self.trellis.starts, 0, n * sizeof(double))
        memset(self.trellis.counts, 0, count_vectors(self.trellis.chain) * sizeof(vec))
        if self.trellis.segments is not None:
            self.trellis.segments.read_matrix()
            if self.n_passes % PASSES_BETWEEN_TRIALS == 0:
                self.trellis.segments.forgets = not suits_transfer(self.trellis.chain)
        return 0

    cdef int expect(self, Iterate step) except -1 nogil:
        cdef Py_ssize_t block, n = self.family.emission.n_states
        self.load_chain(step.before)
        self.family.load(step.before + self.family_at)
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
        step.log_likelihood = total_of(
            &self.trellis.points._scores[0], self.trellis.points._scores.shape[0]
        )
        memcpy(step.statistics, self.trellis.starts, n * sizeof(double))
        write_transitions(self.trellis.chain, self.trellis.counts, step.statistics + n)
        step.has_statistics = self.family.collect(step.statistics + self.family_at)
        return 0
