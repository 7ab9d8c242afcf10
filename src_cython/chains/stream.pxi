# Filtering and fixed-lag smoothing of rows that arrive a few at a time.
#
# Uses: vector, tile, emission, chain, recursion, lattice.

cdef enum:
    STREAM_BLOCK = 512


@cython.final
cdef class Streamer:
    """The forward message of one endless sequence, `lag` rows behind the newest."""

    cdef Lattice lattice
    cdef PackedChain chain
    cdef Py_ssize_t lag
    cdef int64_t[::1] bounds
    cdef bint started
    cdef vec* message
    cdef vec* forward
    cdef vec* backward
    cdef vec* predictions

    def __cinit__(self, Emission emission, Rows rows, PackedChain chain, Py_ssize_t lag):
        self.chain, self.lag, self.bounds = chain, lag, np.zeros(2, np.int64)
        self.lattice = Lattice(emission, rows, self.bounds, chain, STREAM_BLOCK + lag)
        self.message = self.lattice.memory.vectors(chain.pitch)
        self.forward, self.backward = self.lattice.allocate(), self.lattice.allocate()
        self.predictions = self.lattice.allocate()

    def update(self, Rows rows, double[:, ::1] out):
        """Write the state probabilities of the first len(out) rows, and move past them.

        Each sees up to `lag` later rows. Returns False if the rows have probability zero. Then,
        and after an error, the stream is as it was.
        """
        cdef const vec* message = self.message if self.started else NULL
        cdef Py_ssize_t start, stop, n = out.shape[0]
        cdef double score = 0
        cdef unsigned mode = flush_denormals()
        # A sequence that began before row 0 takes no start probabilities.
        self.bounds[0], self.bounds[1] = -self.started, rows.n_rows
        self.lattice.tile.rows = rows
        try:
            with nogil:
                for start from 0 <= start < max(n, 1) by STREAM_BLOCK:
                    stop = min(start + STREAM_BLOCK, n)
                    score += self.run_block(start, stop, message, &out[0, 0] if n else NULL)
                    message = self.lattice.row(self.forward, max(stop - 1, 0))
        finally:
            restore_denormals(mode)
            self.lattice.tile.rows = None
        if n and score > -INFINITY:
            memcpy(self.message, message, self.chain.pitch * sizeof(vec))
            self.started = True
        return score > -INFINITY

    cdef double run_block(
        self, Py_ssize_t start, Py_ssize_t stop, const vec* message, double* out
    ) except? -1 nogil:
        cdef Py_ssize_t t, end = min(stop + self.lag, self.bounds[1])
        cdef Run run
        self.lattice.load(start, end)
        cdef double score = advance(
            self.chain, FORWARD, self.lattice.run(start, end, message, self.forward)
        )
        for t in range(start, stop):
            run = self.lattice.run(t, min(t + 1 + self.lag, end), NULL, self.backward)
            run.predictions = self.predictions
            advance(self.chain, BACKWARD, run)
            self.lattice.write_posterior(
                self.lattice.row(self.forward, t), self.predictions, out + t * self.chain.n_states
            )
            self.lattice.tile.spend(self.lag * self.chain.n_states * self.chain.pitch * 16)
        return score + self.lattice.shift(start, end)
