# Filtering and fixed-lag smoothing of rows that arrive a few at a time.
#
# Each row's evidence and forward message are computed once. Its answer needs a backward message
# from `lag` rows later. Each new row starts that recursion afresh, but it stops as soon as it
# agrees with the messages that the last one left, as it soon does in a chain that forgets.
#
# Uses: vector, memory, tile, emission, chain, recursion, lattice.

cdef enum:
    STREAM_BATCH = 512  # rows that are loaded together
    ROWS_BETWEEN_CHECKS = 32  # of whether new backward messages agree with the old


@cython.final
cdef class Streamer:
    """One endless sequence, whose answers run up to `lag` rows behind the newest.

    Row 0 is always the first without an answer. What the lattices hold of it and later rows is
    only a cache, since each call brings those rows again.
    """

    cdef Lattice lattice
    cdef PackedChain chain
    cdef Py_ssize_t lag, message_size
    cdef int64_t[::1] bounds
    cdef int64_t n_answered  # in earlier calls
    cdef Py_ssize_t horizon  # the backward messages take in the rows before this one
    cdef vec* forward
    cdef vec* backward
    cdef vec* before_call  # the forward message of the last row that earlier calls answered
    cdef vec* answered  # the same, with this call's answers so far
    cdef vec* spare
    cdef vec* prediction

    def __cinit__(self, Emission emission, Rows rows, PackedChain chain, Py_ssize_t lag):
        self.chain, self.lag, self.bounds = chain, lag, np.zeros(2, np.int64)
        self.message_size = chain.pitch * sizeof(vec)
        # With room for twice the lag, each waiting row is moved about once.
        self.lattice = Lattice(emission, rows, self.bounds, chain, 2 * lag + STREAM_BATCH)
        self.forward, self.backward = self.lattice.allocate(), self.lattice.allocate()
        cdef Memory memory = self.lattice.memory
        self.before_call, self.answered = memory.vectors(chain.pitch), memory.vectors(chain.pitch)
        self.spare, self.prediction = memory.vectors(chain.pitch), memory.vectors(chain.pitch)

    def update(self, Rows rows, double[:, ::1] out):
        """Write the state probabilities of the first len(out) rows, and move past them.

        `rows` begins with the rows that the last call left, and this one may leave up to `lag`.
        Returns False if the rows have probability zero. Then, and after an error, the stream is
        as it was.
        """
        cdef Py_ssize_t n_due = out.shape[0]
        if rows.n_rows < self.lattice.stop or not 0 <= rows.n_rows - n_due <= self.lag:
            raise ValueError("A stream needs its waiting rows again, and may leave up to its lag.")
        cdef bint possible = False
        cdef unsigned mode = flush_denormals()
        # A sequence that began before row 0 takes no start probabilities.
        self.bounds[0], self.bounds[1] = -1 if self.n_answered else 0, rows.n_rows
        self.lattice.tile.rows = rows
        try:
            with nogil:
                possible = self.take_rows(rows.n_rows, n_due, &out[0, 0] if n_due else NULL)
        finally:
            restore_denormals(mode)
            self.lattice.tile.rows = None
            if possible:
                self.move_past(n_due)
            else:
                self.forget_call()
        return possible

    cdef void move_past(self, Py_ssize_t n_rows) noexcept:
        memcpy(self.before_call, self.answered, self.message_size)
        self.n_answered += n_rows
        self.lattice.start -= n_rows
        self.lattice.stop -= n_rows
        self.horizon -= n_rows

    cdef void forget_call(self) noexcept:
        memcpy(self.answered, self.before_call, self.message_size)
        self.lattice.start = self.lattice.stop = self.horizon = 0

    cdef bint take_rows(self, Py_ssize_t n_rows, Py_ssize_t n_due, double* out) except -1 nogil:
        """Load rows and answer for them, a batch at a time. Return whether they are possible."""
        cdef Py_ssize_t row, due, waiting = 0
        while self.lattice.stop < n_rows or waiting < n_due:
            if not self.load_batch(waiting, min(self.lattice.stop + STREAM_BATCH, n_rows)):
                return False
            due = n_due if self.lattice.stop == n_rows else self.lattice.stop - self.lag
            if due > waiting:
                for row in range(waiting, due):
                    self.look_ahead(row, min(row + 1 + self.lag, n_rows))
                    self.answer(row, out + row * self.chain.n_states)
                memcpy(self.answered, self.lattice.row(self.forward, due - 1), self.message_size)
                waiting = due
        return True

    cdef bint load_batch(self, Py_ssize_t waiting, Py_ssize_t stop) except -1 nogil:
        """Filter the new rows up to `stop`, and return whether they are possible.

        `waiting` is the first row that is still needed.
        """
        cdef Py_ssize_t start = self.lattice.stop
        cdef const vec* message = NULL
        if stop - self.lattice.start > 2 * self.lag + STREAM_BATCH:
            self.drop_rows_before(waiting)
        if start > waiting:
            message = self.lattice.row(self.forward, start - 1)
        elif self.n_answered + waiting:
            message = self.answered
        self.lattice.extend(stop)
        cdef Run run = self.lattice.run(start, stop, message, self.forward)
        return advance(self.chain, FORWARD, run) + self.lattice.shift(start, stop) > -INFINITY

    cdef void drop_rows_before(self, Py_ssize_t row) noexcept nogil:
        cdef size_t size = (self.lattice.stop - row) * self.message_size
        memmove(self.lattice.evidence, self.lattice.row(self.lattice.evidence, row), size)
        memmove(self.forward, self.lattice.row(self.forward, row), size)
        memmove(self.backward, self.lattice.row(self.backward, row), size)
        self.lattice.start = row

    cdef int look_ahead(self, Py_ssize_t row, Py_ssize_t horizon) except -1 nogil:
        """Make the backward messages after `row` take in the rows before `horizon`.

        Old messages are checked at fixed rows, and one that agrees is kept. So small differences
        cannot add up there unseen.
        """
        cdef Py_ssize_t start, stop = horizon, old_horizon = self.horizon
        cdef const vec* message = NULL
        cdef vec* first
        cdef bint checking
        if horizon == old_horizon:
            return 0
        self.horizon = horizon
        while stop > row + 1:
            start = stop - 1 - (self.n_answered + stop - 1) % ROWS_BETWEEN_CHECKS
            if start <= row + ROWS_BETWEEN_CHECKS:  # too few rows are left to be worth a check
                start = row + 1
            first = self.lattice.row(self.backward, start)
            checking = row + 1 < start < old_horizon
            if checking:
                memcpy(self.spare, first, self.message_size)
            advance(self.chain, BACKWARD, self.lattice.run(start, stop, message, self.backward))
            self.lattice.tile.spend((stop - start) * self.chain.work_per_step)
            if checking and self.chain.agree(first, self.spare):
                memcpy(first, self.spare, self.message_size)
                break
            message, stop = first, start
        return 0

    cdef void answer(self, Py_ssize_t row, double* out) noexcept nogil:
        cdef const vec* prediction = self.chain.ones
        cdef Run run
        if row + 1 < self.horizon:
            run = self.lattice.run(
                row, row + 1, self.lattice.row(self.backward, row + 1), self.backward
            )
            prediction = run.predictions = self.prediction
            advance(self.chain, BACKWARD, run)
        self.lattice.write_posterior(self.lattice.row(self.forward, row), prediction, out)
