# Sampling a Markov chain, with the random numbers for each row drawn between its transitions.
#
# The numbers are those that NumPy's RandomState would give for the same calls, one at a time.
#
# Uses: tile (the work between polls).

cdef extern from *:
    """
    /* The documented layout of what a NumPy bit generator's capsule holds. */
    typedef struct {
        void *state;
        uint64_t (*next_uint64)(void *state);
        uint32_t (*next_uint32)(void *state);
        double (*next_double)(void *state);
    } BitGenerator;
    """
    ctypedef struct BitGenerator:
        void* state
        double (*next_double)(void* state) noexcept nogil


@cython.final
cdef class Variates:
    """Uniform and normal numbers from a bit generator's `capsule`, whose lock the caller holds.

    Normal numbers come in pairs. `spare` is the unused one of the last pair, if `has_spare`.
    """

    cdef BitGenerator* source
    cdef object capsule
    cdef readonly bint has_spare
    cdef readonly double spare

    def __init__(self, capsule, bint has_spare, double spare):
        self.source = <BitGenerator*> PyCapsule_GetPointer(capsule, "BitGenerator")
        self.capsule, self.has_spare, self.spare = capsule, has_spare, spare

    cdef inline double uniform(self) noexcept nogil:
        return self.source.next_double(self.source.state)

    cdef inline double normal(self) noexcept nogil:
        """Marsaglia's polar method."""
        cdef double x, y, scale, square = 0
        cdef volatile double x_square, y_square  # a fused multiplication would round differently
        self.has_spare = not self.has_spare
        if not self.has_spare:
            return self.spare
        while not 0 < square < 1:
            x = 2 * self.uniform() - 1
            y = 2 * self.uniform() - 1
            x_square, y_square = x * x, y * y
            square = x_square + y_square
        scale = sqrt(-2 * log(square) / square)
        self.spare = scale * x
        return scale * y


def walk(
    Variates variates, const double[:, ::1] thresholds, Py_ssize_t state, int64_t[::1] states,
    double[:, ::1] uniforms, double[:, ::1] normals,
):
    """Write a path from `state`, and for each row its uniform and then its normal numbers.

    `thresholds` holds the running sums of each state's transition probabilities.
    """
    cdef Py_ssize_t t, j, work = 0, n_each = 1 + uniforms.shape[1] + normals.shape[1]
    with nogil:
        for t in range(states.shape[0]):
            if t:
                state = first_above(&thresholds[state, 0], thresholds.shape[1], variates.uniform())
            states[t] = state
            for j in range(uniforms.shape[1]):
                uniforms[t, j] = variates.uniform()
            for j in range(normals.shape[1]):
                normals[t, j] = variates.normal()
            work += n_each * WORK_TO_LOAD_A_ROW
            if work > WORK_BETWEEN_POLLS:
                work = 0
                let_signals_in()


cdef inline Py_ssize_t first_above(const double* ascending, Py_ssize_t n, double x) noexcept nogil:
    """The first of `n` values that exceeds `x`, or else the last."""
    cdef Py_ssize_t half, at = 0
    while n > 1:  # a binary search without a branch to mispredict
        half = n // 2
        at += half * (ascending[at + half - 1] <= x)
        n -= half
    return at
