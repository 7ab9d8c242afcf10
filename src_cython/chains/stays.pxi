# The stays of a semi-Markov chain that may be under way at a row.
#
# Each state has a window, with an entry for each row at which its stay may have begun: the
# probability of beginning there, divided by the state's evidence up to there. So an entry is
# written once, and the probability of leaving is one dot product with the durations' table.
#
# The oldest entries are dropped once their terms are negligible beside those of younger ones. They
# meet the same evidence from then on, so that is final if no later age can favour the older stays.
# The caller's `tolerances` allow for how much one can.
#
# Uses: vector, memory, tile, wide.

cdef enum:
    ENDED = 0  # the table of the probabilities of each duration
    LASTED = 1  # that of lasting at least so long
    ENDED_LATER = 2  # the first, with a zero for a stay of one row
    N_TABLES = 3
    FIRST_REACH = 2 * TILE  # ages in a table that grows as needed
    ROWS_BETWEEN_DROPS = 8
    # Consecutive rows add to counts that overlap, which stalls a processor. So they take turns.
    COUNT_COPIES = 4

cdef extern from *:
    """
    /* A dot product's exponent is guessed from the one before, with this much to spare. */
    #define SPARE_EXPONENT 400.0
    /* The guess stands if the sum lies between these: no term was clamped, and none was lost. */
    #define LEAST_GUESSED_SUM 0x1p-800
    #define MOST_GUESSED_SUM 0.25
    """
    const double SPARE_EXPONENT, LEAST_GUESSED_SUM, MOST_GUESSED_SUM


cdef struct Window:
    Py_ssize_t first, count  # its entries, oldest first


cdef struct Terms:
    # The factors of a dot product. Past the window's end, the table is zero.
    const double* mantissas
    const double* exponents
    const double* table_mantissas
    const double* table_exponents


cdef inline vec exponents_at(Terms* terms, Py_ssize_t i) noexcept nogil:
    return (<const vec*> (terms.exponents + i))[0] + (<const vec*> (terms.table_exponents + i))[0]


cdef inline vec terms_at(Terms* terms, Py_ssize_t i, double top) noexcept nogil:
    return scale_down(
        (<const vec*> (terms.mantissas + i))[0] * (<const vec*> (terms.table_mantissas + i))[0],
        vmin(exponents_at(terms, i) - top, splat(0)),
    )


cdef inline double sum_terms(Terms* terms, Py_ssize_t n, double top) noexcept nogil:
    cdef vec total = splat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < n by LANES:
        total += terms_at(terms, i, top)
    return lane_sum(total)


cdef double sum_exactly(Terms* terms, Py_ssize_t n, bint best, double* top) noexcept nogil:
    """Return the sum, or if `best` the largest term, in units of 2^top, which it sets."""
    cdef vec largest = splat(-DBL_MAX)
    cdef Py_ssize_t i
    for i from 0 <= i < n by LANES:
        largest = vmax(exponents_at(terms, i), largest)
    top[0], largest = lane_max(largest), splat(0)
    if not best:
        return sum_terms(terms, n, top[0])
    for i from 0 <= i < n by LANES:
        largest = vmax(terms_at(terms, i, top[0]), largest)
    return lane_max(largest)


@cython.final
cdef class Message:
    """All that later rows need of earlier ones. Only `Sweep.save` makes one."""

    cdef Memory memory
    cdef double score
    cdef void* leaving
    cdef void* evidence
    cdef Window* windows
    cdef void** entries  # each window's mantissas, then its exponents

    cdef void* copy(self, const void* source, Py_ssize_t size) except NULL:
        return memcpy(self.memory.bytes(size, 1, False), source, max(size, 0))


@cython.final
cdef class Stays:
    """One thread's windows, and its sums of durations.

    `tabulate(n)` returns, for durations from 1 to n, the log-probabilities of each and of at least
    each, shape (2, K, n). No stay is longer than `longest`, unless that is zero. An entry is
    negligible below `tolerances` (K,) times the sum, divided by the window's length.
    """

    cdef Memory memory
    cdef object tabulate
    cdef const double[::1] tolerances
    cdef Py_ssize_t n_states, width, longest, capacity
    cdef bint best
    cdef Py_ssize_t room  # for each state's entries
    cdef double* mantissas
    cdef double* exponents
    cdef Window* windows
    cdef vec* evidence  # a message: each state's, multiplied over the rows
    cdef vec* shortest  # a message: the probabilities of staying one row
    cdef vec* totals  # a message with any mantissas: the windows' dot products
    cdef vec* guesses  # of the next exponents of those
    cdef vec* units  # LANES vectors, each with a one in its own lane
    # For the way back: each row's windows, and their dot products' mantissas and exponents.
    cdef Window* past_windows
    cdef double* past_totals
    # Tables and counts run from the greatest age down to none, and then have a vector of zeros.
    cdef Py_ssize_t reach, table_size
    cdef double* table_mantissas
    cdef double* table_exponents
    cdef double* in_table  # one, or past the end zero
    cdef double[:, :, :, ::1] counts
    cdef double* begun  # the posterior of a stay's beginning, from `reach` rows before the block
    cdef double* shares  # of one window

    def __init__(self, *, tabulate, tolerances, Py_ssize_t longest):
        cdef Py_ssize_t i, n = len(tolerances), width = padded_pitch(n)
        self.tabulate, self.tolerances, self.longest = tabulate, tolerances, longest
        self.n_states, self.width, self.memory = n, width, Memory()
        self.windows = <Window*> self.memory.bytes(n, sizeof(Window), True)
        self.evidence = self.memory.vectors(2 * width)
        self.shortest = self.memory.vectors(2 * width)
        self.totals, self.guesses = self.memory.vectors(2 * width), self.memory.vectors(width)
        self.units = self.memory.vectors(LANES)
        for i in range(LANES):
            (<double*> (self.units + i))[i] = 1
        self.counts = np.zeros((COUNT_COPIES, 2, n, LANES))

    cdef int prepare(self, Py_ssize_t capacity, bint best) except -1:
        """Make room for blocks of `capacity` rows."""
        cdef Py_ssize_t size = capacity * self.n_states
        self.capacity, self.best = capacity, best
        self.past_windows = <Window*> self.memory.bytes(size, sizeof(Window), False)
        self.past_totals = <double*> self.memory.bytes(2 * size + self.width * LANES, 8, False)
        self.lengthen_tables(
            self.longest + LANES + ROWS_BETWEEN_DROPS if self.longest else FIRST_REACH
        )
        return self.make_room(capacity + self.reach)

    cdef int lengthen_tables(self, Py_ssize_t reach) except -1 with gil:
        cdef Py_ssize_t i, n = self.n_states, size = reach + LANES, n_known = self.longest or reach
        cdef vec* mantissas = self.memory.vectors(vectors_for(N_TABLES * n * size))
        cdef vec* exponents = self.memory.vectors(vectors_for(N_TABLES * n * size))
        logs = np.asarray(<double[:N_TABLES, :n, :size]> <double*> mantissas)
        logs[...] = -INFINITY
        with KeepDenormals():
            logs[:ENDED_LATER, :, reach - n_known : reach] = np.flip(self.tabulate(n_known), 2)
        logs[ENDED_LATER, :, : reach - 1] = logs[ENDED, :, : reach - 1]
        for i in range(vectors_for(N_TABLES * n * size)):
            mantissas[i] = vexp_wide(mantissas[i], exponents + i)
        for i in range(n):
            (<double*> self.shortest)[i] = (<double*> mantissas)[i * size + reach - 1]
            exponents_of(self.shortest, self.width)[i] = (<double*> exponents)[i * size + reach - 1]
        counts = np.zeros((COUNT_COPIES, 2, n, size))
        counts[..., reach - self.reach :] = self.counts
        self.in_table, self.shares = self.memory.doubles(size), self.memory.doubles(size)
        for i in range(reach):
            self.in_table[i] = 1
        self.begun = self.memory.doubles(n * (size + self.capacity))
        self.table_mantissas, self.table_exponents = <double*> mantissas, <double*> exponents
        self.counts, self.reach, self.table_size = counts, reach, size
        return 0

    cdef int make_room(self, Py_ssize_t n_entries) except -1 with gil:
        cdef Py_ssize_t k, room = 2 * n_entries + LANES
        cdef double* mantissas = self.memory.doubles(self.n_states * room)
        cdef double* exponents = self.memory.doubles(self.n_states * room)
        if self.room:
            for k in range(self.n_states):
                memcpy(mantissas + k * room, self.mantissas + k * self.room, 8 * self.room)
                memcpy(exponents + k * room, self.exponents + k * self.room, 8 * self.room)
        self.mantissas, self.exponents, self.room = mantissas, exponents, room
        return 0

    cdef int reserve(self, Py_ssize_t k, Py_ssize_t n_entries) except -1 nogil:
        """Make sure that a state's window can have so many entries."""
        if self.windows[k].first + n_entries + LANES > self.room:
            self.make_room(self.windows[k].first + n_entries)
        while n_entries > self.reach and not self.longest:
            self.lengthen_tables(2 * self.reach)
        return 0

    cdef inline void clear(self, Py_ssize_t k) noexcept nogil:
        self.windows[k].first += self.windows[k].count
        self.windows[k].count = 0
        (<double*> self.evidence)[k], exponents_of(self.evidence, self.width)[k] = 1, 0

    cdef void move_window(self, Py_ssize_t k, Py_ssize_t first) noexcept nogil:
        cdef Py_ssize_t source = k * self.room + self.windows[k].first, size = self.windows[k].count
        memmove(self.mantissas + k * self.room + first, self.mantissas + source, 8 * size)
        memmove(self.exponents + k * self.room + first, self.exponents + source, 8 * size)
        self.windows[k].first = first

    cdef int save(self, Message message) except -1:
        cdef Py_ssize_t k, at, size
        message.evidence = message.copy(self.evidence, 2 * self.width * sizeof(vec))
        message.windows = <Window*> message.copy(self.windows, self.n_states * sizeof(Window))
        message.entries = <void**> message.memory.bytes(2 * self.n_states, sizeof(void*), False)
        for k in range(self.n_states):
            at, size = k * self.room + self.windows[k].first, 8 * self.windows[k].count
            message.entries[2 * k] = message.copy(self.mantissas + at, size)
            message.entries[2 * k + 1] = message.copy(self.exponents + at, size)
        return 0

    cdef int restore(self, Message message) except -1:
        cdef Py_ssize_t k, count
        memcpy(self.evidence, message.evidence, 2 * self.width * sizeof(vec))
        for k in range(self.n_states):
            count = message.windows[k].count
            self.windows[k] = Window(0, count)
            self.reserve(k, count)
            memcpy(self.mantissas + k * self.room, message.entries[2 * k], 8 * count)
            memcpy(self.exponents + k * self.room, message.entries[2 * k + 1], 8 * count)
        return 0

    cdef inline Terms terms(self, int table, Py_ssize_t k, Window window) noexcept nogil:
        cdef Py_ssize_t entry = k * self.room + window.first
        cdef Py_ssize_t age = (table * self.n_states + k) * self.table_size
        age += self.reach - window.count
        return Terms(
            self.mantissas + entry, self.exponents + entry,
            self.table_mantissas + age, self.table_exponents + age,
        )

    cdef bint begin_tile(self, const vec* evidence, Py_ssize_t n_rows) except -1 nogil:
        """Make room for rows with this evidence. Return whether no exponent can get far in them."""
        cdef Py_ssize_t k, i, v, width = self.width
        cdef const double* exponents
        cdef vec fall = splat(0)
        cdef bint is_near = True
        for i in range(n_rows):
            for v in range(width):
                fall += evidence[(2 * i + 1) * width + v]
        for k in range(self.n_states):
            self.reserve(k, self.windows[k].count + n_rows)
            is_near &= exponents_of(self.evidence, width)[k] + lane_sum(fall) > -FAR_EXPONENT
            exponents = self.exponents + k * self.room + self.windows[k].first
            for i in range(self.windows[k].count):
                is_near &= not is_far(exponents[i])
        return is_near

    cdef inline void take_row(
        self, Py_ssize_t width, const vec* entering, const vec* evidence
    ) noexcept nogil:
        """Do `enter`, `observe` and `add_up` where no exponent gets far.

        The newest entry is added apart, so the dot products need not wait for it.
        """
        cdef Py_ssize_t v, k, at, first, stop
        cdef vec mantissas, exponents, total
        cdef Window* windows = self.windows
        cdef Terms terms
        cdef unsigned is_safe
        for v in range(width):
            first, stop, total = v * LANES, min((v + 1) * LANES, self.n_states), splat(0)
            for k in range(first, stop):
                windows[k].count += 1
                terms = self.terms(ENDED_LATER, k, windows[k])
                total += self.units[k - first] * sum_terms(
                    &terms, windows[k].count - 1, (<double*> self.guesses)[k]
                )
            mantissas = entering[v] * (splat(1) / self.evidence[v])
            exponents = entering[width + v] - self.evidence[width + v]
            total += scale_down(
                mantissas * self.shortest[v],
                vmin(exponents + (self.shortest[width + v] - self.guesses[v]), splat(0)),
            )
            self.totals[v], self.totals[width + v] = total, self.guesses[v]
            is_safe = greater_lanes(total, splat(LEAST_GUESSED_SUM))
            is_safe &= greater_lanes(splat(MOST_GUESSED_SUM), total)
            for k in range(first, stop):
                at = k * self.room + windows[k].first + windows[k].count - 1
                self.mantissas[at] = lane(mantissas, k - first)
                self.exponents[at] = lane(exponents, k - first)
                if not is_safe >> (k - first) & 1:
                    self.add_up(ENDED, k, self.totals)
        multiply_wide(self.evidence, evidence, self.evidence, width)

    cdef void enter(self, const vec* entering) noexcept nogil:
        """Begin a stay in each state at the next row."""
        cdef Py_ssize_t k, at, stride = self.width * LANES
        cdef const double* new = <const double*> entering
        cdef const double* evidence = <const double*> self.evidence
        for k in range(self.n_states):
            at = k * self.room + self.windows[k].first + self.windows[k].count
            self.mantissas[at] = new[k] * (1 / evidence[k])
            self.exponents[at] = new[stride + k] - evidence[stride + k]
            self.windows[k].count += 1

    cdef double observe(self, const vec* evidence, bint has_sunk) except? -1 nogil:
        """Take in the row's evidence. Return the power of two that was divided out."""
        cdef Py_ssize_t k
        cdef const double* exponents = exponents_of(self.evidence, self.width)
        multiply_wide(self.evidence, evidence, self.evidence, self.width)
        for k in range(self.n_states):
            if exponents[k] == -INFINITY:
                self.clear(k)
            has_sunk |= is_far(exponents[k])
        return self.recentre() if has_sunk else 0

    cdef double recentre(self) except? -1 nogil:
        """Bring far exponents back to where they add exactly. Return the power divided out."""
        cdef Py_ssize_t k, i
        cdef double top = -INFINITY
        cdef double* evidence = exponents_of(self.evidence, self.width)
        cdef double* exponents
        cdef Window* window
        for k in range(self.n_states):
            exponents = self.exponents + k * self.room + self.windows[k].first
            for i in range(self.windows[k].count):
                top = max(top, exponents[i] + evidence[k])
        if not is_far(top):
            top = 0
        for k in range(self.n_states):
            evidence[k] -= top
            if is_far(evidence[k]):
                window = self.windows + k
                if window.first + 2 * window.count + TILE + LANES > self.room:
                    self.make_room(self.room + TILE)
                self.move_window(k, window.first + window.count)  # earlier rows keep their entries
                exponents = self.exponents + k * self.room + window.first
                for i in range(window.count):
                    exponents[i] += evidence[k]
                evidence[k] = 0
        return top

    cdef void add_up(self, int table, Py_ssize_t k, vec* sums) noexcept nogil:
        cdef Terms terms = self.terms(table, k, self.windows[k])
        (<double*> sums)[k] = sum_exactly(
            &terms, self.windows[k].count, self.best, exponents_of(sums, self.width) + k
        )

    cdef void under_way(self, vec* out) noexcept nogil:
        """Write the message of being in each state at the latest row."""
        cdef Py_ssize_t k
        for k in range(self.n_states):
            self.add_up(LASTED, k, out)
        multiply_wide(out, self.evidence, out, self.width)

    cdef inline void leave(self, Py_ssize_t width, Py_ssize_t row, vec* leaving) noexcept nogil:
        """Write the message of a stay's ending at this row of the block, and record the sums."""
        cdef Py_ssize_t k, v, n = self.n_states
        cdef double* record = self.past_totals + 2 * n * row
        multiply_wide(self.totals, self.evidence, leaving, width)
        for v in range(width):
            self.guesses[v] = (leaving[width + v] - self.evidence[width + v]) + SPARE_EXPONENT
            (<vec*> record)[v] = inverse_or_zero(self.totals[v])
        for v in range(width):  # over the unused lanes of the inverses
            (<vec*> (record + n))[v] = self.totals[width + v]
        for k in range(n):
            self.past_windows[row * n + k].first = self.windows[k].first
            self.past_windows[row * n + k].count = self.windows[k].count
        if row % ROWS_BETWEEN_DROPS == 0:
            self.drop_oldest()

    cdef void drop_oldest(self) noexcept nogil:
        cdef Py_ssize_t k, n_dropped
        cdef Window window
        cdef Terms terms
        cdef vec negligible
        cdef double top
        for k in range(self.n_states):
            window, n_dropped = self.windows[k], 0
            if self.longest:
                n_dropped = max(window.count - self.longest, 0) // LANES * LANES
            else:
                terms, top = self.terms(ENDED, k, window), exponents_of(self.totals, self.width)[k]
                negligible = splat((<double*> self.totals)[k] * self.tolerances[k] / window.count)
                while n_dropped + LANES < window.count and not greater_lanes(
                    terms_at(&terms, n_dropped, top), negligible
                ):
                    n_dropped += LANES
            self.windows[k] = Window(window.first + n_dropped, window.count - n_dropped)

    cdef void begin_way_back(
        self, Py_ssize_t first, Py_ssize_t stop, bint continuing
    ) noexcept nogil:
        """Clear these rows of the block. If `continuing`, keep what the next block left them."""
        cdef Py_ssize_t k
        cdef double* begun
        for k in range(self.n_states):
            begun = self.begun + k * (self.table_size + self.capacity)
            if continuing:
                memmove(begun + stop, begun, 8 * self.reach)
            memset(begun + first, 0, 8 * (stop - first + (0 if continuing else self.reach)))

    cdef inline double recall(
        self, int table, Py_ssize_t k, Py_ssize_t row, Terms* terms, double* top
    ) noexcept nogil:
        """Set the terms of a row's dot product and its exponent, and return its inverse."""
        cdef Window window = self.past_windows[row * self.n_states + k]
        terms[0] = self.terms(table, k, window)
        if table == ENDED:
            top[0] = self.past_totals[(2 * row + 1) * self.n_states + k]
            return self.past_totals[2 * row * self.n_states + k]
        return lane(inverse_or_zero(splat(sum_exactly(terms, window.count, self.best, top))), 0)

    cdef inline void step_back(
        self, int table, Py_ssize_t row, const double* left, double* entered, double* occupied
    ) noexcept nogil:
        """Divide the posterior of a stay's ending at a row among the rows where it began.

        Sets those of beginning at this row, and of being in each state.
        """
        cdef Py_ssize_t k, i, count, oldest
        cdef Terms terms
        cdef double top, scale
        cdef double* begun
        cdef double* counts
        cdef const double* in_table
        cdef vec part, so_far, total
        for k in range(self.n_states):
            scale = self.recall(table, k, row, &terms, &top) * left[k]
            count = self.past_windows[row * self.n_states + k].count
            oldest, total = self.reach - count, splat(0)
            begun = self.begun + k * (self.table_size + self.capacity) + row + 1 + oldest
            counts = &self.counts[<size_t> row % COUNT_COPIES, table, k, oldest]
            in_table = self.in_table + oldest
            for i from 0 <= i < count by LANES:
                part = terms_at(&terms, i, top) * scale
                so_far = (<vec*> (begun + i))[0] + part
                (<vec*> (begun + i))[0] = so_far
                (<vec*> (counts + i))[0] += part
                total += so_far * (<const vec*> (in_table + i))[0]
            entered[k], occupied[k] = begun[count - 1], lane_sum(total)

    cdef Py_ssize_t pick_duration(
        self, int table, Py_ssize_t k, Py_ssize_t row, const double* uniform
    ) noexcept nogil:
        """Choose the number of rows so far of a stay that ends at this row."""
        cdef Terms terms
        cdef double top
        cdef double inverse = self.recall(table, k, row, &terms, &top)
        cdef Py_ssize_t i, count = self.past_windows[row * self.n_states + k].count
        if not inverse > 0:  # the rows are impossible
            return 1
        for i from 0 <= i < count by LANES:
            (<vec*> (self.shares + i))[0] = terms_at(&terms, i, top)
        return count - pick_share(self.shares, count, 1, inverse, uniform)

    def sums(self):
        """Return the expected stays of each duration, ended and cut off, shape (2, K, n)."""
        counts = np.flip(np.sum(self.counts, axis=0)[:, :, : self.reach], 2)
        return counts[:, :, : self.longest or self.reach]
