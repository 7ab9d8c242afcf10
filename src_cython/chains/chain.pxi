# One step of a Markov chain's recursions, with states across lanes, in three arithmetics.
#
# A message is a row with a value for each state. A step multiplies it by the transition matrix
# (forward) or its transpose (backward), and then by the next row's evidence.
#
# SCALED  Plain doubles, rescaled by powers of two. Exact while no transition is below 1e-50:
#         every state then regains that share of the mass at each step, so what underflows
#         cannot matter.
# WIDE    A mantissa and an exponent for each state, so that none is ever lost. A row holds
#         `width` vectors of mantissas, then as many of exponents.
# BEST    Logarithms with max for sum: Viterbi.
#
# Uses: vector, memory, sparse.

cdef enum Arithmetic:
    SCALED
    WIDE
    BEST

cdef enum:
    FORWARD
    BACKWARD
    FEW_STATES = 8  # up to this many, loops over states are unrolled
    TIDY_STEPS = 16  # too few for a wide mantissa to drift out of range
    WORK_PER_WIDE_TERM = 4  # in multiplications

cdef extern from *:
    """
    #define LEAST_SCALED_TRANSITION (-115.2) /* log 1e-50 */
    /* Scaled messages stay large, which leaves their small entries more room. */
    #define SCALED_LOW 0x1p100
    #define SCALED_HIGH 0x1p300
    #define SHARE_SCALE 0x1p600
    #define SCALED_HIGH_EXPONENT 300
    /* Two messages that differ by less than this are the same but for rounding. */
    #define ROUNDING 0x1p-44
    #define BEST_ROUNDING 0x1p-40 /* Viterbi's logarithms reach BEST_LOW, and round accordingly */
    #define SCALED_NEGLIGIBLE 1e-290 /* an entry too small to matter, or to be precise */
    /* A message is shifted back to zero when its largest logarithm or exponent is below these. */
    #define BEST_LOW (-64.0)
    #define WIDE_LOW (-1e6)
    """
    const double LEAST_SCALED_TRANSITION, SCALED_LOW, SCALED_HIGH, SHARE_SCALE, ROUNDING
    const double BEST_ROUNDING, SCALED_NEGLIGIBLE, BEST_LOW, WIDE_LOW
    const int SCALED_HIGH_EXPONENT

# Viterbi's steps cost less for each entry of a whole matrix, so it keeps one that is this full.
cdef double MOST_SPARSE_SHARE = 0.75


cdef struct Matrix:
    vec* rows  # laid out as messages; or NULL, and the matrix is in `sparse`
    Sparse sparse  # a wide entry is a vector of mantissas, then one of exponents


@cython.final
cdef class PackedChain:
    """Start and transition log-probabilities, packed for both directions.

    Rows need not sum to one, but must not sum to more. `best` selects Viterbi's arithmetic.
    """

    cdef Memory memory
    cdef readonly Py_ssize_t n_states
    cdef readonly Py_ssize_t work_per_step  # roughly, in multiplications
    cdef Py_ssize_t width, pitch
    cdef Arithmetic arithmetic
    cdef bint mixes  # whether every transition is at least 1e-50
    cdef const double[::1] log_start
    cdef Matrix matrices[2]
    cdef vec* ones  # the message at either end of a sequence

    def __cinit__(self, log_start, const double[:, :] log_transitions, bint best=False):
        cdef Py_ssize_t j, n = log_transitions.shape[0]
        self.log_start, self.n_states, self.width = log_start, n, padded_pitch(n)
        self.memory = Memory()
        self.mixes = all_at_least(log_transitions, LEAST_SCALED_TRANSITION)
        self.arithmetic = BEST if best else SCALED if self.mixes else WIDE
        self.pitch = 2 * self.width if self.arithmetic == WIDE else self.width
        if self.mixes or not self.pack_sparse(log_transitions):
            self.pack_whole(FORWARD, log_transitions)
            self.pack_whole(BACKWARD, log_transitions.T)
            self.work_per_step = n * self.width * LANES
        self.ones = self.memory.vectors(self.pitch)
        for j in range(self.width * LANES):
            (<double*> self.ones)[j] = 0 if j < n else -INFINITY
        self.encode(self.ones, self.width)
        if self.arithmetic == SCALED:
            for j in range(self.width):
                self.ones[j] *= SCALED_HIGH

    cdef int pack_whole(self, int direction, const double[:, :] logs) except -1:
        cdef Py_ssize_t i, j, n = self.n_states
        cdef vec* rows = self.memory.vectors((n + n % 2) * self.pitch)
        cdef double* row
        for i in range(n + n % 2):
            row = <double*> (rows + i * self.pitch)
            for j in range(self.width * LANES):
                row[j] = logs[i, j] if i < n and j < n else -INFINITY
            self.encode(<vec*> row, self.width)
        self.matrices[direction].rows = rows
        return 0

    cdef bint pack_sparse(self, const double[:, :] logs) except -1:
        """Pack the matrix without its zeros, or return False if it is better whole."""
        cdef Py_ssize_t i, n = self.n_states, size = self.width * n
        cdef Py_ssize_t entry_pitch = 2 if self.arithmetic == WIDE else 1
        cdef uint8_t* allowed = <uint8_t*> self.memory.bytes(2 * size, 1, True)
        cdef Py_ssize_t n_entries = mark_allowed(logs, allowed, allowed + size)
        cdef Sparse* matrix
        cdef int direction
        if self.arithmetic == BEST and (n <= FEW_STATES or n_entries > MOST_SPARSE_SHARE * size):
            return False
        if n <= FEW_STATES:  # unrolled loops take every row
            memset(allowed, True, 2 * size)
        for direction in range(2):
            matrix = &self.matrices[direction].sparse
            compress(matrix, logs, allowed + direction * size, self.width, entry_pitch, self.memory)
            for i in range(matrix.firsts[self.width]):
                self.encode(matrix.entries + i * entry_pitch, 1)
            logs = logs.T
        self.work_per_step = n_entries * LANES
        if self.arithmetic == WIDE:
            self.work_per_step *= WORK_PER_WIDE_TERM
        return True

    cdef bint refill(self, const double* logs) noexcept nogil:
        """Take other log-transitions, (K, K), or return False if they need a chain of their own."""
        cdef Py_ssize_t i, n = self.n_states, n_allowed = 0
        cdef bint mixes = True
        for i in range(n * n):
            mixes &= logs[i] >= LEAST_SCALED_TRANSITION
            n_allowed += logs[i] > -INFINITY
        if mixes != self.mixes or self.arithmetic == BEST:
            return False
        if mixes:
            self.refill_whole(self.matrices[FORWARD].rows, logs, n, 1)
            self.refill_whole(self.matrices[BACKWARD].rows, logs, 1, n)
            return True
        return (
            self.refill_sparse(&self.matrices[FORWARD].sparse, logs, n, 1) == n_allowed
            and self.refill_sparse(&self.matrices[BACKWARD].sparse, logs, 1, n) == n_allowed
        )

    cdef void refill_whole(
        self, vec* rows, const double* logs, Py_ssize_t row_step, Py_ssize_t column_step
    ) noexcept nogil:
        cdef Py_ssize_t i, j, n = self.n_states
        cdef double* row
        for i in range(n):
            row = <double*> (rows + i * self.pitch)
            for j in range(self.width * LANES):
                row[j] = logs[i * row_step + j * column_step] if j < n else -INFINITY
            self.encode(<vec*> row, self.width)

    cdef Py_ssize_t refill_sparse(
        self, Sparse* matrix, const double* logs, Py_ssize_t row_step, Py_ssize_t column_step
    ) noexcept nogil:
        """Refill the wide entries that exist, and return how many transitions they allow."""
        cdef Py_ssize_t v, at, i, j, n_allowed = 0
        cdef double* entry
        for v in range(self.width):
            for at in range(matrix.firsts[v], matrix.firsts[v + 1]):
                i, entry = matrix.sources[at], <double*> (matrix.entries + 2 * at)
                if at > matrix.firsts[v] and i <= matrix.sources[at - 1]:
                    break  # this entry only makes their number even
                matrix.entries[2 * at] = splat(-INFINITY)
                for j in range(v * LANES, min((v + 1) * LANES, self.n_states)):
                    entry[j % LANES] = logs[i * row_step + j * column_step]
                    n_allowed += entry[j % LANES] > -INFINITY
                self.encode(<vec*> entry, 1)
        return n_allowed

    cdef void encode(self, vec* row, Py_ssize_t width) noexcept nogil:
        """Turn `width` vectors of logarithms into this chain's arithmetic."""
        cdef Py_ssize_t v
        for v in range(width):
            if self.arithmetic == SCALED:
                row[v] = vexp(row[v])
            elif self.arithmetic == WIDE:
                row[v] = vexp_wide(row[v], row + width + v)

    cdef double log_total(self, const vec* message) noexcept nogil:
        """The logarithm of a message's sum, or in Viterbi's arithmetic its maximum."""
        cdef vec total = splat(0)
        cdef double top = 0
        cdef Py_ssize_t v
        if self.arithmetic == BEST:
            return lane_max(row_max(message, self.width))
        if self.arithmetic == WIDE:
            top = lane_max(row_max(message + self.width, self.width))
        for v in range(self.width):
            if self.arithmetic == WIDE:
                total += scale_down(message[v], message[self.width + v] - top)
            else:
                total += message[v] * (1 / SCALED_HIGH)
        return log(lane_sum(total)) + top * LN_2

    cdef double log_entry(self, const vec* message, Py_ssize_t k) noexcept nogil:
        cdef const double* values = <const double*> message
        if self.arithmetic == WIDE:
            return log(values[k]) + values[self.width * LANES + k] * LN_2
        return log(values[k] / SCALED_HIGH)

    cdef bint agree(self, const vec* first, const vec* second) noexcept nogil:
        """Whether two messages are proportional in every state, to rounding.

        No later step can increase that difference (Birkhoff 1957), so either will do.
        """
        cdef const double* a = <const double*> first
        cdef const double* b = <const double*> second
        cdef Py_ssize_t k, stride = self.width * LANES
        cdef double ratio, power = 0, least = INFINITY, most = -INFINITY
        if self.arithmetic == WIDE:
            power = lane_max(row_max(first + self.width, self.width))
            power -= lane_max(row_max(second + self.width, self.width))
        for k in range(self.n_states):
            if self.arithmetic == BEST:
                if a[k] == b[k] == -INFINITY:
                    continue
                ratio = a[k] - b[k]
            elif self.arithmetic == WIDE:
                if a[stride + k] == b[stride + k] == -INFINITY:
                    continue
                ratio = a[k] / b[k] * exp2(a[stride + k] - b[stride + k] - power)
            elif a[k] < SCALED_NEGLIGIBLE and b[k] < SCALED_NEGLIGIBLE:
                continue
            else:
                ratio = a[k] / b[k]
            if not isfinite(ratio):
                return False
            least, most = min(least, ratio), max(most, ratio)
        return most - least <= (BEST_ROUNDING if self.arithmetic == BEST else ROUNDING * least)


cdef bint all_at_least(const double[:, :] values, double least) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            if values[i, j] < least:
                return False
    return True


cdef inline vec row_max(const vec* row, Py_ssize_t width) noexcept nogil:
    cdef vec top = row[0]
    cdef Py_ssize_t v
    for v in range(1, width):
        top = vmax(row[v], top)
    return top


cdef inline void predict(
    Arithmetic arithmetic, const Matrix* matrix, Py_ssize_t n, bint few,
    const vec* message, vec* out,
) noexcept nogil:
    """out = message @ matrix. If `few`, then `n` is even and known to the compiler."""
    cdef const double* values = <const double*> message
    cdef const Sparse* sparse = &matrix.sparse
    cdef Py_ssize_t v, first, size, width = padded_pitch(n)
    if few and arithmetic == WIDE:
        for v in range(width):
            predict_wide(values, NULL, sparse.entries + 2 * v * n, n, width, out + v)
    elif few:
        for v in range(width):
            out[v] = predict_held(arithmetic, message, n, matrix.rows + v, width)
    elif arithmetic == SCALED:
        combine_rows(values, n, matrix.rows, width, out, width)
    elif arithmetic == BEST and matrix.rows != NULL:
        for v in range(width):
            out[v] = max_plus(values, NULL, matrix.rows + v, width, n + n % 2, splat(-INFINITY))
    else:
        for v in range(width):
            first, size = sparse.firsts[v], sparse.firsts[v + 1] - sparse.firsts[v]
            if arithmetic == BEST:
                out[v] = max_plus(
                    values, sparse.sources + first, sparse.entries + first, 1, size,
                    splat(-INFINITY),
                )
            else:
                predict_wide(
                    values, sparse.sources + first, sparse.entries + 2 * first, size, width, out + v
                )


cdef inline vec predict_held(
    Arithmetic arithmetic, const vec* message, Py_ssize_t n, const vec* column, Py_ssize_t pitch
) noexcept nogil:
    """Predict one vector from a message in registers, by the shortest chain of operations."""
    cdef vec pairs[4]
    cdef vec a, b
    cdef Py_ssize_t i
    for i in range(4):
        pairs[i] = splat(-0.0)  # which compilers know to add nothing
        if 2 * i < n:
            a = spread(message[2 * i // LANES], 2 * i % LANES)
            b = spread(message[(2 * i + 1) // LANES], (2 * i + 1) % LANES)
            if arithmetic == SCALED:
                pairs[i] = a * column[2 * i * pitch] + b * column[(2 * i + 1) * pitch]
            else:
                pairs[i] = vmax(a + column[2 * i * pitch], b + column[(2 * i + 1) * pitch])
    if arithmetic == SCALED:
        return (pairs[0] + pairs[1]) + (pairs[2] + pairs[3])
    a = vmax(pairs[0], pairs[1]) if n > 2 else pairs[0]
    return a if n <= 4 else vmax(a, vmax(pairs[2], pairs[3]) if n > 6 else pairs[2])


cdef inline vec max_plus(
    const double* logs, const int32_t* sources, const vec* entries, Py_ssize_t pitch,
    Py_ssize_t n, vec least,
) noexcept nogil:
    """The largest sum of an entry and its source's logarithm, over an even number of entries."""
    cdef vec first, second, top = least
    cdef Py_ssize_t i
    for i in range(0, n, 2):
        first = logs[source_of(sources, i)] + entries[i * pitch]
        second = logs[source_of(sources, i + 1)] + entries[(i + 1) * pitch]
        top = vmax(vmax(first, second), top)
    return top


cdef inline void predict_wide(
    const double* message, const int32_t* sources, const vec* entries, Py_ssize_t n,
    Py_ssize_t width, vec* out,
) noexcept nogil:
    """Predict one vector of states from an even number of entries."""
    cdef const double* exponents = message + width * LANES
    cdef vec even = splat(-0.0), odd = splat(-0.0)
    cdef Py_ssize_t i, first, second
    # A finite top keeps -inf - top from being NaN.
    cdef vec top = max_plus(exponents, sources, entries + 1, 2, n, splat(-DBL_MAX))
    for i in range(0, n, 2):
        first, second = source_of(sources, i), source_of(sources, i + 1)
        even += message[first] * aligned(entries + 2 * i, exponents[first], top)
        odd += message[second] * aligned(entries + 2 * i + 2, exponents[second], top)
    out[0], out[width] = even + odd, top


cdef inline vec aligned(const vec* entry, double exponent, vec top) noexcept nogil:
    """A wide entry times 2^(exponent - top), as a plain number."""
    return scale_down(entry[0], (exponent + entry[1]) - top)


cdef inline double absorb(
    Arithmetic arithmetic, Py_ssize_t width, const vec* ones,
    const vec* predicted, const vec* evidence, vec* out, bint tidy,
) noexcept nogil:
    """out = predicted * evidence, kept in range; returns the logarithm of what was divided out.

    Rescaling is behind a branch that is rarely taken, so it does not lengthen the recursion.
    Wide mantissas drift by a few bits a step, and need `tidy` every TIDY_STEPS.
    """
    cdef Py_ssize_t v
    for v in range(width):
        if arithmetic == BEST:
            out[v] = predicted[v] + evidence[v]
        else:
            out[v] = predicted[v] * evidence[v]
        if arithmetic == WIDE:
            out[width + v] = predicted[width + v] + evidence[width + v]
    if arithmetic == SCALED:
        if not greater_lanes(row_max(out, width), splat(SCALED_LOW)):
            return rescale(out, width)
    elif arithmetic == BEST:
        if not greater_lanes(row_max(out, width), splat(BEST_LOW)):
            return lift(out, 0, width, ones)
    elif tidy or not greater_lanes(row_max(out + width, width), splat(WIDE_LOW)):
        for v in range(width):
            out[width + v] = if_greater(
                out[v], splat(0), out[width + v] + exponent_of(out[v]), splat(-INFINITY)
            )
            out[v] = mantissa_of(out[v])
        return lift(out, width, width, ones) * LN_2
    return 0


cdef inline double rescale(vec* message, Py_ssize_t width) noexcept nogil:
    cdef vec top = splat(lane_max(row_max(message, width)))
    cdef vec factor = SCALED_HIGH * (mantissa_of(top) / top)
    cdef Py_ssize_t v
    for v in range(width):
        message[v] *= factor
    return (lane(exponent_of(top), 0) - SCALED_HIGH_EXPONENT) * LN_2


cdef inline double lift(
    vec* message, Py_ssize_t first, Py_ssize_t width, const vec* ones
) noexcept nogil:
    """Subtract from a message's logarithms, which start at `first`, the largest; return it."""
    cdef double top = lane_max(row_max(message + first, width))
    cdef Py_ssize_t v
    for v in range(width):
        message[first + v] -= top
    if top == -INFINITY:  # no state is possible: carry on from any, with a score of -inf
        copy_vectors(ones, message, first + width)
    return top


cdef inline void copy_vectors(const vec* source, vec* target, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t v
    for v in range(n):
        target[v] = source[v]
