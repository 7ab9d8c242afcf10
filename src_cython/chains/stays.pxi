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
# Most rows are taken in groups of LANES, for which the older entries are summed at once. Rows at
# the ends of tiles and sequences, and those near a far outlier or a label, are taken one by one.
#
# Uses: vector, memory, tile, wide.

cdef enum:
    ENDED = 0  # the table of the probabilities of each duration
    LASTED = 1  # that of lasting at least so long
    N_TABLES = 2
    FIRST_REACH = 2 * TILE  # ages in a table that grows as needed
    ROWS_BETWEEN_DROPS = 8  # outside groups, each of which ends with a drop

cdef extern from *:
    """
    /* A dot product's exponent is guessed from an earlier one, with this much to spare. */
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


cdef inline vec mantissas_at(Terms* terms, Py_ssize_t i) noexcept nogil:
    return (<const vec*> (terms.mantissas + i))[0] * (<const vec*> (terms.table_mantissas + i))[0]


cdef inline vec terms_at(Terms* terms, Py_ssize_t i, double top) noexcept nogil:
    """A vector of terms in units of 2^top, which none exceeds."""
    return scale_down(mantissas_at(terms, i), exponents_at(terms, i) - top)


cdef inline vec guessed_terms(vec mantissas, vec exponents, vec guess) noexcept nogil:
    """Terms in units of 2^guess. Any that are larger are clamped, which the sum will show."""
    return scale_down(mantissas, vmin(exponents - guess, splat(0)))


cdef double sum_exactly(Terms* terms, Py_ssize_t n, bint best, double* top) noexcept nogil:
    """Return the sum, or if `best` the largest term, in units of 2^top, which it sets."""
    cdef vec term, total = splat(0), largest = splat(-DBL_MAX)
    cdef Py_ssize_t i
    for i from 0 <= i < n by LANES:
        largest = vmax(exponents_at(terms, i), largest)
    cdef double exponent = lane_max(largest)
    for i from 0 <= i < n by LANES:
        term = terms_at(terms, i, exponent)
        total = vmax(term, total) if best else total + term
    top[0] = exponent
    return lane_max(total) if best else lane_sum(total)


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
    cdef vec* shortest  # LANES messages: the probabilities of the shortest stays
    cdef vec* totals  # a message with any mantissas: the windows' dot products
    # Within a group of up to LANES rows: the guessed exponents of those, what older entries add
    # to them at each row, and the group's own entries as messages.
    cdef vec* guesses
    cdef vec* older
    cdef vec* recent
    cdef vec* prefixes  # LANES vectors, with ones up to their own lane
    # For the way back: each row's windows, and their dot products' mantissas and exponents.
    cdef Window* past_windows
    cdef double* past_totals
    # Tables and counts run from the greatest age down to none, and then have zeros.
    cdef Py_ssize_t reach, table_size
    cdef double* table_mantissas
    cdef double* table_exponents
    cdef double* plain_table  # the first table as plain numbers, which may have underflowed
    # Counts have a copy for each shift by part of a vector, so that they are always aligned.
    cdef double* counts
    cdef object earlier_counts  # from before the tables last grew
    cdef double* begun  # the posterior of a stay's beginning, from `reach` rows before the block
    cdef double* scratch  # for one window

    def __init__(self, *, tabulate, tolerances, Py_ssize_t longest):
        cdef Py_ssize_t i, n = len(tolerances), width = padded_pitch(n)
        self.tabulate, self.tolerances, self.longest = tabulate, tolerances, longest
        self.n_states, self.width, self.memory = n, width, Memory()
        self.windows = <Window*> self.memory.bytes(n, sizeof(Window), True)
        self.evidence = self.memory.vectors(2 * width)
        self.shortest = self.memory.vectors(2 * width * LANES)
        self.recent = self.memory.vectors(2 * width * LANES)
        self.totals, self.guesses = self.memory.vectors(2 * width), self.memory.vectors(width)
        self.older, self.prefixes = self.memory.vectors(width * LANES), self.memory.vectors(LANES)
        for i in range(LANES * LANES):
            (<double*> self.prefixes)[i] = i % LANES <= i // LANES

    cdef int prepare(self, Py_ssize_t capacity, bint best) except -1:
        """Make room for blocks of `capacity` rows."""
        cdef Py_ssize_t size = capacity * self.n_states
        self.capacity, self.best = vectors_for(capacity) * LANES, best
        self.past_windows = <Window*> self.memory.bytes(size, sizeof(Window), False)
        self.past_totals = <double*> self.memory.bytes(2 * size + self.width * LANES, 8, False)
        if self.longest:  # a window outgrows that between drops, and `sum_ahead` looks further
            self.lengthen_tables((vectors_for(self.longest + ROWS_BETWEEN_DROPS) + 3) * LANES)
        else:
            self.lengthen_tables(FIRST_REACH)
        return self.make_room(capacity + self.reach)

    cdef int lengthen_tables(self, Py_ssize_t reach) except -1 with gil:
        cdef double* message
        cdef Py_ssize_t i, k, age, n = self.n_states, size = reach + 2 * LANES
        cdef Py_ssize_t n_known = self.longest or reach
        cdef vec* mantissas = self.memory.vectors(vectors_for(N_TABLES * n * size))
        cdef vec* exponents = self.memory.vectors(vectors_for(N_TABLES * n * size))
        logs = np.asarray(<double[:N_TABLES, :n, :size]> <double*> mantissas)
        logs[...] = -INFINITY
        with KeepDenormals():
            logs[:, :, reach - n_known : reach] = np.flip(self.tabulate(n_known), 2)
        self.plain_table = self.memory.doubles(n * size)
        for i in range(vectors_for(N_TABLES * n * size)):
            mantissas[i] = vexp_wide(mantissas[i], exponents + i)
        for i in range(n * size // LANES):
            (<vec*> self.plain_table)[i] = scale_down(mantissas[i], exponents[i])
        for age in range(LANES):
            message = <double*> (self.shortest + 2 * self.width * age)
            for k in range(n):
                i = k * size + reach - 1 - age
                message[k] = (<double*> mantissas)[i]
                message[self.width * LANES + k] = (<double*> exponents)[i]
        if self.counts != NULL:
            with KeepDenormals():
                self.earlier_counts = self.sums()
        self.counts = self.memory.doubles(2 * LANES * n * size)
        self.scratch = self.memory.doubles(size)
        self.begun = self.memory.doubles(n * (size + self.capacity))
        self.table_mantissas, self.table_exponents = <double*> mantissas, <double*> exponents
        self.reach, self.table_size = reach, size
        return 0

    cdef int make_room(self, Py_ssize_t n_entries) except -1 with gil:
        cdef Py_ssize_t k, room = (2 * vectors_for(n_entries) + 1) * LANES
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
        while n_entries + LANES > self.reach and not self.longest:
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
        cdef vec some, fall = splat(0)
        cdef bint is_near = True
        for i in range(n_rows):
            for v in range(width):
                fall += evidence[(2 * i + 1) * width + v]
        for k in range(self.n_states):
            self.reserve(k, self.windows[k].count + n_rows)
            is_near &= exponents_of(self.evidence, width)[k] + lane_sum(fall) > -FAR_EXPONENT
            exponents = self.exponents + k * self.room + self.windows[k].first
            for i from 0 <= i < self.windows[k].count by LANES:
                some = (<const vec*> (exponents + i))[0]
                some = if_greater(some, splat(-INFINITY), vmax(some, -some), splat(0))
                some *= self.prefixes[min(self.windows[k].count - i, LANES) - 1]
                is_near &= not greater_lanes(some, splat(FAR_EXPONENT))
        return is_near

    cdef inline void begin_group(self, Py_ssize_t width) noexcept nogil:
        """Sum the present entries for the next LANES rows at once, with rows across the lanes."""
        cdef vec sums[8]
        cdef Py_ssize_t v, i, k
        for v in range(width):
            self.guesses[v] = self.totals[width + v] + exponent_of(self.totals[v]) + SPARE_EXPONENT
            for i in range(LANES):
                k = v * LANES + i
                sums[i] = self.sum_ahead(k) if k < self.n_states else splat(0)
            transpose_square(<double*> sums, LANES, <double*> (self.older + v), width * LANES)

    cdef vec sum_ahead(self, Py_ssize_t k) noexcept nogil:
        """What a state's entries give at the next LANES rows, the last row first.

        The guess is raised to the largest entry. Then no factor is much above one, so what
        underflows in plain arithmetic is far below any sum that stands.
        """
        cdef Py_ssize_t i, n = self.windows[k].count
        cdef const double* mantissas = self.mantissas + k * self.room + self.windows[k].first
        cdef const double* exponents = self.exponents + k * self.room + self.windows[k].first
        cdef const double* table = self.plain_table + k * self.table_size + self.reach - n - LANES
        cdef double* entries = self.scratch
        cdef vec sums[STRIP]
        cdef vec is_entry, top = splat(max((<double*> self.guesses)[k], -DBL_MAX))
        cdef Py_ssize_t s
        for i from 0 <= i < n by LANES:
            is_entry = self.prefixes[min(n - i, LANES) - 1]
            top = vmax(if_greater(is_entry, splat(0), (<const vec*> (exponents + i))[0], top), top)
        top = splat(lane_max(top))
        (<double*> self.guesses)[k] = lane(top, 0)
        for i from 0 <= i < n by LANES:
            (<vec*> (entries + i))[0] = guessed_terms(
                (<const vec*> (mantissas + i))[0], (<const vec*> (exponents + i))[0], top
            )
        for s in range(STRIP):
            sums[s] = splat(0)
        for i from 0 <= i <= n - STRIP by STRIP:
            for s in range(STRIP):
                sums[s] += entries[i + s] * (<const vec*> (table + i + s))[0]
        for i in range(n - n % STRIP, n):
            sums[0] += entries[i] * (<const vec*> (table + i))[0]
        return (sums[0] + sums[1]) + (sums[2] + sums[3])

    cdef inline void take_row(
        self, Py_ssize_t width, Py_ssize_t row, const vec* entering, const vec* evidence,
        vec* leaving,
    ) noexcept nogil:
        """Go from entering to leaving at a row of a group, where no exponent gets far."""
        cdef Py_ssize_t v, i, k, at, n_lanes, pitch = 2 * width
        cdef vec* recent = self.recent
        cdef vec* newest = recent + row * pitch
        cdef const vec* ages
        cdef vec mantissas, exponents, total, top
        cdef unsigned is_safe
        for v in range(width):
            total, top = self.older[(LANES - 1 - row) * width + v], self.guesses[v]
            for i in range(row):
                ages = self.shortest + (row - i) * pitch + v
                at = i * pitch + v
                total += guessed_terms(recent[at] * ages[0], recent[at + width] + ages[width], top)
            mantissas = entering[v] * (splat(1) / self.evidence[v])
            exponents = entering[width + v] - self.evidence[width + v]
            total += guessed_terms(
                mantissas * self.shortest[v], exponents, top - self.shortest[width + v]
            )
            newest[v], newest[width + v] = mantissas, exponents
            self.totals[v], self.totals[width + v] = total, top
            n_lanes = min(max(self.n_states - v * LANES, 0), LANES)
            for k in range(v * LANES, v * LANES + n_lanes):
                at = k * self.room + self.windows[k].first + self.windows[k].count
                self.mantissas[at] = (<double*> newest)[k]
                self.exponents[at] = exponents_of(newest, width)[k]
                self.windows[k].count += 1
            is_safe = greater_lanes(total, splat(LEAST_GUESSED_SUM))
            is_safe &= greater_lanes(splat(MOST_GUESSED_SUM), total)
            if ~is_safe & ((1 << n_lanes) - 1):
                for i in range(n_lanes):
                    if not is_safe >> i & 1:
                        self.add_up(ENDED, v * LANES + i, self.totals)
                total, top = self.totals[v], self.totals[width + v]
            widen(
                self.evidence[v] * evidence[v], self.evidence[width + v] + evidence[width + v],
                self.evidence + v, width,
            )
            widen(total * self.evidence[v], top + self.evidence[width + v], leaving + v, width)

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

    cdef void leave(self, vec* leaving) noexcept nogil:
        """Write the message of a stay's ending at the latest row."""
        cdef Py_ssize_t k
        for k in range(self.n_states):
            self.add_up(ENDED, k, self.totals)
        multiply_wide(self.totals, self.evidence, leaving, self.width)

    cdef inline void record(self, Py_ssize_t width, Py_ssize_t row) noexcept nogil:
        """Keep the windows and their sums as those of a row of the block."""
        cdef Py_ssize_t k, v, n = self.n_states
        cdef double* record = self.past_totals + 2 * n * row
        for v in range(width):
            (<vec*> record)[v] = inverse_or_zero(self.totals[v])
        for v in range(width):  # over the unused lanes of the inverses
            (<vec*> (record + n))[v] = self.totals[width + v]
        for k in range(n):
            self.past_windows[row * n + k].first = self.windows[k].first
            self.past_windows[row * n + k].count = self.windows[k].count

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
        cdef Py_ssize_t k, i, count, oldest, shift, n = self.n_states
        cdef Terms terms
        cdef double top, scale
        cdef double* begun
        cdef double* counts
        cdef vec part, so_far, total
        for k in range(n):
            scale = self.recall(table, k, row, &terms, &top) * left[k]
            count = self.past_windows[row * n + k].count
            oldest, shift = self.reach - count, <size_t> count % LANES
            begun = self.begun + k * (self.table_size + self.capacity) + row + 1 + oldest
            counts = self.counts + ((table * LANES + shift) * n + k) * self.table_size
            counts += oldest + shift
            total = so_far = splat(0)
            for i from 0 <= i < count by LANES:
                total += so_far
                part = terms_at(&terms, i, top) * scale
                so_far = (<vec*> (begun + i))[0] + part
                (<vec*> (begun + i))[0] = so_far
                (<vec*> (counts + i))[0] += part
            total += so_far * self.prefixes[<size_t> (count - 1) % LANES]  # not the later rows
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
            (<vec*> (self.scratch + i))[0] = terms_at(&terms, i, top)
        return count - pick_share(self.scratch, count, 1, inverse, uniform)

    def sums(self):
        """Return the expected stays of each duration, ended and cut off, shape (2, K, n)."""
        cdef Py_ssize_t shift, n = self.n_states, reach = self.reach
        copies = np.asarray(<double[:2, :LANES, :n, :self.table_size]> self.counts)
        counts = np.zeros((2, n, reach))
        for shift in range(LANES):
            counts += np.flip(copies[:, shift, :, shift : shift + reach], 2)
        if self.earlier_counts is not None:
            counts[:, :, : self.earlier_counts.shape[2]] += self.earlier_counts
        return counts[:, :, : self.longest or reach]
