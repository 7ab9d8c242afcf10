# Sequences of any length, cut into blocks that threads work on independently.
#
# A block needs only the messages that enter it from its neighbours, so no lattice longer than a
# block exists. Where a sequence is split, those messages are first guessed from a short warm-up,
# since most chains soon forget where they began. `Trellis.mend` compares each guess with the
# message that really left the neighbour, and replaces the wrong ones; their blocks are done again.
#
# Uses: vector, memory, chain.

@cython.final
cdef class Checkpoints:
    """What blocks tell one another. `edges` holds each one's first row, then the number of rows."""

    cdef Memory memory
    cdef PackedChain chain
    cdef const int64_t[::1] edges, bounds
    cdef const uint8_t[::1] joined  # whether a sequence runs across each edge
    cdef Py_ssize_t n_blocks, longest
    cdef vec* messages
    cdef Py_ssize_t* wanted  # the state in which each block's best path leaves the block before
    cdef uint8_t[:, ::1] _swept  # whether a leaving message follows from the entering one
    cdef uint8_t[::1] _done
    cdef double[::1] _scores, _continued
    cdef readonly object done  # whether a block's results follow from its entering messages
    # A sequence's log-probability is its entry in `scores`, plus that in `continued` of each
    # later block that it runs into.
    cdef readonly object scores, continued
    cdef double[:, ::1] finals  # if given, gets each sequence's last state probabilities

    def __cinit__(self, PackedChain chain, bounds, edges, joined, finals=None):
        self.finals = finals
        self.chain, self.bounds, self.edges, self.joined = chain, bounds, edges, joined
        cdef Py_ssize_t block, n = self.edges.shape[0] - 1
        self.n_blocks, self.memory = n, Memory()
        for block in range(n):
            self.longest = max(self.longest, self.edges[block + 1] - self.edges[block])
        self.messages = self.memory.vectors(4 * n * chain.pitch)
        self.wanted = self.memory.indices(n)
        self._swept = np.zeros((2, n), np.uint8)
        self._done = self.done = np.zeros(n, np.uint8)
        self._scores = self.scores = np.zeros(self.bounds.shape[0] - 1)
        self._continued = self.continued = np.zeros(n)

    cdef inline vec* entering(self, int direction, Py_ssize_t block) noexcept nogil:
        """The message that enters a block, or NULL at the end of a sequence."""
        if not self.joined[block + direction]:
            return NULL
        return self.messages + (4 * block + direction) * self.chain.pitch

    cdef inline vec* leaving(self, int direction, Py_ssize_t block) noexcept nogil:
        return self.messages + (4 * block + 2 + direction) * self.chain.pitch

    cdef inline bint is_right(self, int direction, Py_ssize_t block) noexcept nogil:
        """Whether a block was swept from the message that left its neighbour."""
        cdef Py_ssize_t source = block - 1 if direction == FORWARD else block + 1
        return self.entering(direction, block) == NULL or (
            self._swept[direction, block]
            and self._swept[direction, source]
            and self.chain.agree(self.entering(direction, block), self.leaving(direction, source))
        )

    def is_consistent(self, int direction, Py_ssize_t first, Py_ssize_t stop):
        """Whether these blocks need no mending."""
        cdef Py_ssize_t block
        for block in range(first, stop):
            if not self.is_right(direction, block):
                return False
        return True
