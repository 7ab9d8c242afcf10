# A semi-Markov chain in lockstep.
#
# Each state has an entry for each step: the probability of a stay's beginning there, times its
# evidence up to the end of that group. Times the evidence of the groups since, the latest entries
# make the state's window. A group's endings are sums over the window, which are found together,
# and over its own few entries. The oldest entries are dropped as in stays.pxi.
#
# What underflows in a window may be raised again by the state's evidence. So each state's floor is
# raised likewise, and is added to its endings as if every duration were certain.
#
# The way back takes the derivative of each step forward. A value times its derivative is its
# posterior, so nothing is subtracted.
#
# Uses: vector, memory, arrays, tile, lanes, stays (the tables).

cdef enum:
    STEPS = 8  # in a group
    AGES_AT_ONCE = 4  # with a group's sums, they fit in 16 registers
    WINDOW_FIRST = 2  # in an edge, after a state's ending and its floor

cdef extern from *:
    """
    #define FLOOR_SLACK 0x1p-20 /* of a floor, which still covers what underflowed */
    #define DROP_SLACK 0x1p12 /* times the tolerance, since segments drop entries at other steps */
    """
    const double FLOOR_SLACK, DROP_SLACK


cdef inline void sum_endings(
    const vec* window, Py_ssize_t n, const double* table, vec* out
) noexcept nogil:
    """out[j] = the sum of window[a] * table[a + j], for each step j of a group."""
    cdef vec sums[STEPS]
    cdef Py_ssize_t a
    cdef int i, d
    for d in range(STEPS):
        sums[d] = splat(0)
    for a from 0 <= a < n by AGES_AT_ONCE:
        for i in range(AGES_AT_ONCE):
            for d in range(STEPS):
                sums[d] += window[a + i] * table[a + i + d]
    copy_vectors(sums, out, STEPS)


cdef inline vec spread_endings(
    const vec* endings, const double* table, vec factor, const vec* entries, vec* slopes
) noexcept nogil:
    """Go back through `sum_endings` to a group's entries, which the window has times `factor`.

    Returns the posterior that those had before.
    """
    cdef vec sums[STEPS]
    cdef vec before = splat(0)
    cdef int a
    sum_endings(endings, STEPS, table, sums)
    for a in range(STEPS):
        before += entries[STEPS - 1 - a] * slopes[STEPS - 1 - a]
        slopes[STEPS - 1 - a] += factor * sums[a]
    return before


cdef inline void count_endings(
    const vec* window, Py_ssize_t n, const vec* endings, vec* counts
) noexcept nogil:
    """counts[a + j] += window[a] * endings[j]. The window has a group of zeros on either side."""
    cdef vec held[STEPS]
    cdef vec sums[AGES_AT_ONCE]
    cdef Py_ssize_t d
    cdef int i, j
    copy_vectors(endings, held, STEPS)
    for d from 0 <= d < n + STEPS by AGES_AT_ONCE:
        copy_vectors(counts + d, sums, AGES_AT_ONCE)
        for j in range(STEPS):
            for i in range(AGES_AT_ONCE):
                sums[i] += window[d + i - j] * held[j]
        copy_vectors(sums, counts + d, AGES_AT_ONCE)


cdef struct StayGroup:
    # One state's values at the steps of one group.
    vec entering[STEPS]
    vec entries[STEPS]
    vec slopes[STEPS]  # the derivatives in the entries, from later groups
    vec older[STEPS]  # what the window adds to each ending, before the group's evidence
    vec leaving[STEPS]  # the endings, with the floor
    vec floors[STEPS]
    vec evidence  # of the whole group, times its carry
    vec ended  # at its last step, without the floor
    Py_ssize_t n_ages  # in the window that enters it
    char unused[CACHE_LINE - 8]  # keeps the next one's vectors aligned


cdef inline void fetch_group(const StayGroup* group) noexcept nogil:
    """Start fetching it, since a lane's groups outgrow the L2 cache."""
    cdef Py_ssize_t at
    for at from 0 <= at < <Py_ssize_t> sizeof(StayGroup) by CACHE_LINE:
        prefetch(<const char*> group + at)


@cython.final
cdef class LaneStays(Lanes):
    """Stays with the probabilities in `tables`, between which the chain has `transitions`.

    `tables` (2, K, n) and `tolerances` are as in `Stays`, but are not logarithms. A stay that is
    longer than the tables is impossible.
    """

    cdef const double[:, ::1] transitions
    cdef const double* tolerances
    cdef Py_ssize_t longest, table_size, most_ages
    cdef double* tables  # with zeros after each
    cdef StayGroup* groups  # each state's for each group, and for one after the last
    cdef vec* window  # one state's, from the youngest entry
    cdef vec* scratch
    cdef vec* duration_counts  # laid out like `tables`, and without their factor
    cdef vec* move_counts  # without the factor of the transitions

    def __init__(self, *, transitions, tables, tolerances, Py_ssize_t capacity):
        cdef Py_ssize_t n = len(tolerances)
        if transitions.shape != (n, n) or tables.shape[:2] != (N_TABLES, n):
            raise ValueError("The transitions and the durations do not fit.")
        self.transitions, self.longest = transitions, tables.shape[2]
        self.groups = <StayGroup*> self.prepare(
            n, 0, STEPS, capacity,
            (capacity // STEPS + 1) * n * vectors_for(sizeof(StayGroup) // sizeof(double)),
        )
        self.tolerances = repeated(self.memory, tolerances, n)
        self.table_size = self.longest + 3 * STEPS
        self.tables = self.memory.doubles(N_TABLES * n * self.table_size)
        self.view(self.tables)[:, :, : self.longest] = tables
        self.window = <vec*> self.memory.bytes(self.table_size + STEPS, sizeof(vec), False) + STEPS
        memset(self.window - STEPS, 0, STEPS * sizeof(vec))
        self.scratch = self.memory.vectors((4 + 3 * STEPS) * n)

    cdef object view(self, double* values):
        return np.asarray(<double[:N_TABLES, :self.n_states, :self.table_size]> values)

    cdef inline Py_ssize_t table_at(self, int table, Py_ssize_t k) noexcept nogil:
        return (table * self.n_states + k) * self.table_size

    cdef int begin_sums(self) except -1:
        self.duration_counts = self.memory.vectors(N_TABLES * self.n_states * self.table_size)
        self.move_counts = self.memory.vectors(self.n_states * self.n_states)
        return 0

    cdef inline vec carry(self, Py_ssize_t g) noexcept nogil:
        """The factor with which earlier stays enter a group."""
        return unless(self.closes[g], splat(1) / self.totals[g])

    cdef inline vec recall(
        self, const StayGroup* own, Py_ssize_t n_ages, Py_ssize_t k
    ) noexcept nogil:
        """Write the window that enters a state's group, and return its probability."""
        cdef const double* lasted = self.tables + self.table_at(LASTED, k)
        cdef vec* window = self.window
        cdef vec value, total = splat(0), factor = splat(1)
        cdef vec sums[2]
        cdef Py_ssize_t a, n = self.n_states
        cdef int i
        for a from 0 <= a < n_ages by STEPS:
            own -= n
            sums[0] = sums[1] = splat(-0.0)
            for i in range(STEPS):
                window[a + i] = value = own.entries[STEPS - 1 - i] * factor
                sums[i % 2] += value * lasted[a + i]
            total += sums[0] + sums[1]
            factor *= own.evidence
        return total

    cdef int advance(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t g, k, n = self.n_states, n_groups = self.n_steps // STEPS
        cdef vec total
        self.totals[0] = splat(1)
        for k in range(n):
            self.groups[k].n_ages = 0
            memset(self.groups[k].older, 0, STEPS * sizeof(vec))
        for g in range(n_groups):
            self.take_group(g)
            total = splat(0)
            for k in range(n):
                fetch_group(self.groups + (g + 1) * n + k)
                total += self.take_window(self.groups + (g + 1) * n + k, k)
            self.totals[g + 1] = total
            self.spend(tile, g + 1)
        return 0

    cdef inline int spend(self, Tile tile, Py_ssize_t g) except -1 nogil:
        cdef Py_ssize_t k, n = self.n_states, work = 0
        for k in range(n):
            work += self.groups[g * n + k].n_ages + n
        return tile.spend(work * STEPS * LANES)

    cdef vec take_window(self, StayGroup* own, Py_ssize_t k) noexcept nogil:
        """Prepare a state's group from the earlier ones. Return the state's probability."""
        cdef const StayGroup* before = own - self.n_states
        cdef const double* table = self.tables + self.table_at(ENDED, k)
        cdef Py_ssize_t a, n_ages = before.n_ages + STEPS
        cdef vec terms, entries, negligible = before.ended * self.tolerances[k]
        if n_ages - STEPS >= self.longest:
            n_ages -= STEPS
        cdef vec total = self.recall(own, n_ages, k) + before.floors[STEPS - 1]
        while n_ages:
            terms = entries = splat(0)
            for a in range(n_ages - STEPS, n_ages):
                terms += self.window[a] * table[a]
                entries += self.window[a]
            if greater_lanes(entries, splat(0)) & ~greater_lanes(negligible, terms):
                break
            n_ages -= STEPS
        own.n_ages, self.most_ages = n_ages, max(n_ages, self.most_ages)
        sum_endings(self.window, n_ages, table + 1, own.older)
        return total

    cdef void take_group(self, Py_ssize_t g) noexcept nogil:
        cdef Py_ssize_t k, n = self.n_states
        cdef StayGroup* own = self.groups + g * n
        cdef vec* leaving = self.scratch
        cdef vec* floors = self.scratch + n
        cdef vec carry = self.carry(g)
        for k in range(n):
            own[k].evidence = carry
            memset(own[k].slopes, 0, STEPS * sizeof(vec))
            leaving[k] = own[k - n].leaving[STEPS - 1] * carry if g else splat(0)
            floors[k] = own[k - n].floors[STEPS - 1] * carry if g else splat(0)
        # Constant steps let the compiler unroll.
        self.take_step(own, g, 0)
        self.take_step(own, g, 1)
        self.take_step(own, g, 2)
        self.take_step(own, g, 3)
        self.take_step(own, g, 4)
        self.take_step(own, g, 5)
        self.take_step(own, g, 6)
        self.take_step(own, g, 7)

    cdef inline void take_step(self, StayGroup* group, Py_ssize_t g, int j) noexcept nogil:
        cdef Py_ssize_t k, source, n = self.n_states
        cdef const vec* evidence = self.cells + (g * STEPS + j) * self.pitch
        cdef const double* transitions = &self.transitions[0, 0]
        cdef const double* table
        cdef vec* leaving = self.scratch
        cdef vec* floors = self.scratch + n
        cdef vec total, seen, opens = self.opens[g * STEPS + j]
        cdef StayGroup* own
        cdef int i
        for k in range(n):
            total = splat(0)
            for source in range(n):
                total += leaving[source] * transitions[source * n + k]
            group[k].entering[j] = if_greater(opens, splat(0), splat(1), total)
        for k in range(n):
            own, seen, table = group + k, evidence[k], self.tables + self.table_at(ENDED, k)
            own.evidence *= seen
            own.floors[j] = floors[k] = vmax(floors[k] * seen, splat(FLOOR))
            own.entries[j] = own.entering[j]
            total = own.evidence * own.older[j]
            for i in range(j + 1):
                own.entries[i] *= seen
                total += own.entries[i] * table[j - i]
            own.leaving[j] = leaving[k] = total + floors[k]
            if j == STEPS - 1:
                own.ended = total

    cdef int go_back(
        self, Tile tile, Py_ssize_t first, bint with_sums, vec* floor_share
    ) except -1 nogil:
        cdef Py_ssize_t g, k, end, segment, n = self.n_states, n_groups = self.n_steps // STEPS
        cdef StayGroup* own
        memset(self.scratch, 0, n * sizeof(vec))
        floor_share[0] = splat(0)
        for g in range(n_groups - 1, first // STEPS - 1, -1):
            own = self.groups + g * n
            if greater_lanes(self.closes[g + 1], splat(0)):
                floor_share[0] += self.cut_off(g + 1, with_sums)
            self.undo_group(g, with_sums)
            for k in range(n):
                if g:
                    fetch_group(own - n + k)
                floor_share[0] += self.undo_window(own + k, g, k, with_sums)
            for end in range(2):
                for segment in range(LANES):
                    if rarely(self.edge_steps[end][segment] == g * STEPS):
                        self.write_edge(self.edges[end][segment], g, segment)
            self.spend(tile, g)
        return 0

    cdef vec cut_off(self, Py_ssize_t g, bint with_sums) noexcept nogil:
        """Begin the way back in the lanes whose piece ends before a group."""
        cdef Py_ssize_t k, a, n_ages, n = self.n_states
        cdef vec factor, slope = only_if(self.closes[g], splat(1) / self.totals[g])
        cdef vec counted = slope * self.owned[g - 1], floor_share = splat(0)
        cdef const double* lasted
        cdef StayGroup* own
        cdef vec* counts
        cdef int i
        for k in range(n):
            own, factor = self.groups + g * n + k, slope
            n_ages, lasted = own.n_ages, self.tables + self.table_at(LASTED, k)
            floor_share += own[-n].floors[STEPS - 1] * counted
            if with_sums:
                self.recall(own, n_ages, k)
                counts = self.duration_counts + self.table_at(LASTED, k)
                for a in range(n_ages):
                    counts[a] += self.window[a] * counted
            for a from 0 <= a < n_ages by STEPS:
                own -= n
                for i in range(STEPS):
                    own.slopes[STEPS - 1 - i] += factor * lasted[a + i]
                factor *= own.evidence
        return floor_share

    # On the way back, `scratch` has each state's derivatives in its ending and in its entering at
    # the step, and the evidence from there to the group's end. Then come a group of each of these:

    cdef inline vec* slopes_of_endings(self, Py_ssize_t k) noexcept nogil:
        return self.scratch + 4 * self.n_states + 3 * STEPS * k

    cdef inline vec* slopes_since(self, Py_ssize_t k) noexcept nogil:
        """Those of the later endings, times the evidence from the step up to each."""
        return self.slopes_of_endings(k) + STEPS

    cdef inline vec* occupied(self, Py_ssize_t k) noexcept nogil:
        """The posteriors of the stays that begin in the group."""
        return self.slopes_of_endings(k) + 2 * STEPS

    cdef void undo_group(self, Py_ssize_t g, bint with_sums) noexcept nogil:
        cdef Py_ssize_t k, n = self.n_states
        cdef const StayGroup* own = self.groups + g * n
        for k in range(n):
            self.scratch[2 * n + k] = splat(1)
        self.undo_step(own, g, 7, with_sums)
        self.undo_step(own, g, 6, with_sums)
        self.undo_step(own, g, 5, with_sums)
        self.undo_step(own, g, 4, with_sums)
        self.undo_step(own, g, 3, with_sums)
        self.undo_step(own, g, 2, with_sums)
        self.undo_step(own, g, 1, with_sums)
        self.undo_step(own, g, 0, with_sums)

    cdef inline void undo_step(
        self, const StayGroup* group, Py_ssize_t g, int j, bint with_sums
    ) noexcept nogil:
        cdef Py_ssize_t k, target, n = self.n_states
        cdef const vec* evidence = self.cells + (g * STEPS + j) * self.pitch
        cdef const double* transitions = &self.transitions[0, 0]
        cdef const double* table
        cdef vec* leaving = self.scratch
        cdef vec* entering = self.scratch + n
        cdef vec* rests = self.scratch + 2 * n
        cdef vec* since
        cdef vec* occupied
        cdef vec* counts
        cdef vec total, seen, begun, left, owned = self.owned[g], opens = self.opens[g * STEPS + j]
        cdef vec carry = self.carry(g) if j == 0 else splat(1)
        cdef int i
        for k in range(n):
            seen, begun = evidence[k], group[k].entering[j]
            table, since = self.tables + self.table_at(ENDED, k), self.slopes_since(k)
            occupied = self.occupied(k)
            self.slopes_of_endings(k)[j] = since[j] = leaving[k]
            occupied[j] = splat(0)
            rests[k] *= seen
            total = rests[k] * group[k].slopes[j]
            for i in range(STEPS - 1, j - 1, -1):
                since[i] *= seen
                total += since[i] * table[i - j]
                occupied[i] += begun * total
            entering[k] = unless(opens, total)
            if with_sums:
                counts, begun = self.duration_counts + self.table_at(ENDED, k), begun * owned
                for i in range(j, STEPS):
                    counts[i - j] += begun * since[i]
        for k in range(n):
            total = splat(0)
            for target in range(n):
                total += entering[target] * transitions[k * n + target]
            leaving[k] = total * carry
            if with_sums and (j or g):
                left = group[k].leaving[j - 1] if j else group[k - n].leaving[STEPS - 1]
                left *= carry * owned
                for target in range(n):
                    self.move_counts[k * n + target] += left * entering[target]

    cdef vec undo_window(
        self, StayGroup* own, Py_ssize_t g, Py_ssize_t k, bint with_sums
    ) noexcept nogil:
        """Go back from a state's endings to its window, and write its posteriors in the group.

        Returns the posterior of its floors.
        """
        cdef Py_ssize_t a, n = self.n_states, n_ages = own.n_ages, pitch = self.pitch
        cdef const double* table = self.tables + self.table_at(ENDED, k) + 1
        cdef const vec* slopes = self.slopes_of_endings(k)
        cdef vec* cells = self.cells + g * STEPS * pitch + k
        cdef StayGroup* earlier = own
        cdef vec endings[STEPS]
        cdef vec factor = self.carry(g), floor_share = splat(0), lasting = splat(0)
        cdef int j
        for j in range(STEPS):
            factor *= cells[j * pitch]
            endings[j] = slopes[j] * factor
            floor_share += slopes[j] * own.floors[j]
        factor = splat(1)
        for a from 0 <= a < n_ages by STEPS:
            earlier -= n
            lasting += spread_endings(endings, table + a, factor, earlier.entries, earlier.slopes)
            factor *= earlier.evidence
        for j in range(STEPS - 1, -1, -1):
            lasting += endings[j] * own.older[j]
            cells[j * pitch] = lasting + self.occupied(k)[j]
            endings[j] *= self.owned[g]
        if with_sums and n_ages and greater_lanes(self.owned[g], splat(0)):
            self.recall(own, n_ages, k)
            memset(self.window + n_ages, 0, STEPS * sizeof(vec))
            count_endings(
                self.window, n_ages, endings, self.duration_counts + self.table_at(ENDED, k) + 1
            )
        return floor_share * self.owned[g]

    cdef Py_ssize_t edge_size(self, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t k, n_ages = 0
        for k in range(self.n_states):
            n_ages = max(self.groups[step // STEPS * self.n_states + k].n_ages, n_ages)
        return WINDOW_FIRST + n_ages

    cdef void write_edge(self, Edge* edge, Py_ssize_t g, Py_ssize_t segment) noexcept nogil:
        cdef Py_ssize_t k, a, at, n = self.n_states
        cdef double carry = lane(self.carry(g), segment)
        cdef const StayGroup* own
        cdef const StayGroup* earlier
        cdef int i
        for k in range(n):
            own, at = self.groups + g * n + k, k * edge.size
            earlier = own - n
            edge.forward[at] = lane(earlier.leaving[STEPS - 1], segment) * carry
            edge.posterior[at] = lane(earlier.leaving[STEPS - 1] * self.scratch[k], segment)
            edge.forward[at + 1] = lane(earlier.floors[STEPS - 1], segment) * carry
            self.recall(own, own.n_ages, k)
            for a in range(own.n_ages):
                earlier, i = own - (1 + a // STEPS) * n, STEPS - 1 - a % STEPS
                edge.forward[at + WINDOW_FIRST + a] = lane(self.window[a], segment) * carry
                edge.posterior[at + WINDOW_FIRST + a] = lane(
                    earlier.entries[i] * earlier.slopes[i], segment
                )

    cdef bint messages_agree(self, const Edge* earlier, const Edge* later) noexcept nogil:
        """Entries may also differ by so little, beside younger ones, that it could be dropped."""
        cdef Py_ssize_t k, a
        cdef double found, guessed, chance, younger, slack
        for k in range(self.n_states):
            found = earlier.forward[k * earlier.size + 1]
            if not later.forward[k * later.size + 1] >= FLOOR_SLACK * found:
                return False
            younger, slack = 0, DROP_SLACK * self.tolerances[k]
            for a in range(min(max(earlier.size, later.size) - WINDOW_FIRST, self.longest)):
                found = value_at(earlier.forward, earlier.size, k, WINDOW_FIRST + a)
                guessed = value_at(later.forward, later.size, k, WINDOW_FIRST + a)
                chance = self.tables[self.table_at(ENDED, k) + a]
                if not (
                    is_rounding(found, guessed) or fabs(found - guessed) * chance < slack * younger
                ):
                    return False
                younger += found * chance
        return Lanes.messages_agree(self, earlier, later)

    def sums(self):
        """Return the expected transitions, and the stays as `Stays.sums` does."""
        cdef Py_ssize_t i, a, n = self.n_states, reach = min(self.most_ages + STEPS, self.longest)
        moves, stays = np.empty((n, n)), np.empty((N_TABLES, n, reach))
        cdef double* out = cells_of(moves, n * n)
        for i in range(n * n):
            out[i] = lane_sum(self.move_counts[i]) * self.transitions[i // n, i % n]
        out = cells_of(stays, N_TABLES * n * reach)
        for i in range(N_TABLES * n):
            for a in range(reach):
                out[i * reach + a] = (
                    lane_sum(self.duration_counts[i * self.table_size + a])
                    * self.tables[i * self.table_size + a]
                )
        return {"transitions": moves}, [stays]
