# Split-and-merge moves (Ueda and others, 2000), ranked by Gaussian fits to the states' rows.
#
# Each state's rows are projected on each column and a few axes, and cut where one of those shows
# two groups. The cheapest other pair is then merged, which leaves as many states as there were.
#
# Uses: vector, memory, cholesky, groups, cuts.

cdef enum:
    N_NEIGHBOURS = 3  # of each group, by distance, with which a merge is considered
    N_POWER_STEPS = 3  # toward an axis
    N_TRIMS = 3

cdef double GROSS_DISTANCE = 9  # squared deviations for each column, past which a row is an outlier
# What a valley must gain to be beyond chance: this, and more for each column that was searched.
cdef double CHANCE_GAIN = 3, CHANCE_GAIN_PER_COLUMN = 0.5
cdef double LEAST_RIVAL = 0.01  # of a row's own posterior, for another state's to confuse it
cdef double MOST_COLLINEARITY = 1e12  # the trace of an inverse correlation matrix


cdef struct Merge:
    Py_ssize_t first, second
    double loss


def rank_moves(
    const double[:, ::1] features, const double[::1] weights, const int32_t[::1] states,
    const double[:, ::1] posteriors, *, Py_ssize_t n_moves, double fewest, bint takes_hints,
    bint cross, bint sequential, bint trims,
):
    """Return moves from `states`, which were drawn from `posteriors`, for the best `n_moves` cuts.

    Each is a tuple: the gain expected of its split, the loss of its merge, the weight of the rows
    that it moves, whether it rests on evidence, and the new states. A part needs `fewest` rows, by
    `weights`, which may be None. Columns may be correlated if `cross`, rows are in order if
    `sequential`, and outliers are left out if it `trims`.
    """
    cdef Py_ssize_t n_rows = features.shape[0], n_states = posteriors.shape[1], k, kind
    if states.shape[0] != n_rows or posteriors.shape[0] != n_rows or (
        weights is not None and weights.shape[0] != n_rows
    ):
        raise ValueError("The features, weights, states and posteriors must have the same rows.")
    cdef Diagnosis found = Diagnosis(features, weights, states, n_states, cross)
    found.posteriors, found.fewest, found.sequential = posteriors, fewest, sequential
    with nogil:
        for k in range(n_states):
            found.describe(k, trims)
        found.groups.find_typical(n_states)
        for k in range(n_states):
            if found.groups.counts[k] >= 2 * fewest:
                found.examine(k, takes_hints)
    ranked = sorted([
        (-found.cuts[k * N_KINDS + kind].gain, k, kind)
        for k in range(n_states) for kind in range(N_KINDS)
        if found.cuts[k * N_KINDS + kind].gain > 0
    ])
    if ranked:
        found.find_confusion()
    return [found.move(k, kind) for _, k, kind in ranked[:n_moves]]


@cython.final
cdef class Diagnosis:
    """The rows of each state, and the best cut of each kind through them."""

    cdef Memory memory
    cdef Py_ssize_t n_states, d
    cdef const int32_t[::1] states
    cdef const double[:, ::1] posteriors
    cdef const double[::1] weights
    cdef double fewest
    cdef bint sequential
    cdef Members* members
    cdef double* centres  # about which the members' columns are
    cdef Gaussians groups  # of the states, then of a split's two parts
    cdef Factoriser factoriser  # None unless columns are correlated
    cdef Cut* cuts
    cdef double* axes  # of each cut
    cdef double* axis
    cdef double* pulls
    cdef double* precision
    cdef double* confusion  # the nats that leave each group's rows in doubt with each state
    # Each row's share of that, for the states that rival its own: row i has those from firsts[i].
    cdef Py_ssize_t* firsts
    cdef int32_t* rivals
    cdef double* nats
    cdef vec* projection
    cdef vec* spare
    cdef vec* part

    def __cinit__(
        self, const double[:, ::1] features, weights, states, Py_ssize_t n_states, bint cross
    ):
        cdef Py_ssize_t d = features.shape[1]
        self.memory, self.n_states, self.d = Memory(), n_states, d
        self.states, self.weights = states, weights
        self.groups = Gaussians(n_states + 2, d, cross and d > 1)
        self.cuts = <Cut*> self.memory.bytes(n_states * N_KINDS, sizeof(Cut), True)
        self.centres = self.memory.doubles(n_states * d * (1 + N_KINDS) + 2 * d)
        self.axes = self.centres + n_states * d
        self.axis = self.axes + n_states * N_KINDS * d
        self.pulls = self.axis + d
        if self.groups.cross:
            self.factoriser, self.precision = Factoriser(d), self.memory.doubles(2 * d * d)
        self.make_room()
        with nogil:
            self.gather(features)

    cdef int make_room(self) except -1:
        cdef Py_ssize_t i, k, n_vectors, pitch = 0, longest = 0
        self.members = <Members*> self.memory.bytes(self.n_states, sizeof(Members), True)
        for i in range(self.states.shape[0]):
            if not 0 <= self.states[i] < self.n_states:
                raise ValueError(f"Row {i} has the state {self.states[i]}, which does not exist.")
            self.members[self.states[i]].n_rows += 1
        for k in range(self.n_states):
            n_vectors = self.members[k].n_vectors = whole_strips(self.members[k].n_rows)
            pitch, longest = pitch + n_vectors, max(longest, n_vectors)
        cdef vec* table = self.memory.vectors(pitch * (1 + self.d))
        cdef Py_ssize_t* rows = self.memory.indices(self.states.shape[0])
        for k in range(self.n_states):
            n_vectors = self.members[k].n_vectors
            self.members[k].weights, self.members[k].columns = table, table + n_vectors
            self.members[k].rows, self.members[k].pitch = rows, n_vectors
            table, rows = table + n_vectors * (1 + self.d), rows + self.members[k].n_rows
            self.members[k].n_rows = 0
        self.projection = self.memory.vectors(3 * (longest + 1))
        self.spare, self.part = self.projection + longest + 1, self.projection + 2 * (longest + 1)
        return 0

    cdef inline double weight_of(self, Py_ssize_t row) noexcept nogil:
        return 1 if self.weights is None else self.weights[row]

    cdef void gather(self, const double[:, ::1] features) noexcept nogil:
        """Copy each row of some weight to its state's columns, about that state's first row."""
        cdef Py_ssize_t i, j, d = self.d
        cdef Members* own
        cdef double* centre
        for i in range(features.shape[0]):
            if not self.weight_of(i) > 0:
                continue
            own, centre = self.members + self.states[i], self.centres + self.states[i] * d
            if not own.n_rows:
                memcpy(centre, &features[i, 0], d * sizeof(double))
            for j in range(d):
                (<double*> (own.columns + j * own.pitch))[own.n_rows] = features[i, j] - centre[j]
            own.rows[own.n_rows], (<double*> own.weights)[own.n_rows] = i, self.weight_of(i)
            own.n_rows += 1

    cdef void describe(self, Py_ssize_t k, bint trims) noexcept nogil:
        cdef Members* own = self.members + k
        cdef int _
        for _ in range(N_TRIMS if trims else 0):
            self.recentre(k)
            self.trim(k)
        self.recentre(k)
        self.groups.measure(k, own, own.weights, self.centres + k * self.d, self.spare)

    cdef void recentre(self, Py_ssize_t k) noexcept nogil:
        cdef Members* own = self.members + k
        cdef Py_ssize_t i, j, n = own.n_vectors
        cdef double shift, count = max(lane_sum(column_sum(own.weights, n)), NO_DATA)
        cdef double* column
        for j in range(self.d):
            column = <double*> (own.columns + j * own.pitch)
            shift = inner(own.weights, <vec*> column, n) / count
            self.centres[k * self.d + j] += shift
            for i in range(own.n_rows):
                column[i] -= shift

    cdef void trim(self, Py_ssize_t k) noexcept nogil:
        """Take the weight from a state's outliers."""
        cdef Members* own = self.members + k
        cdef Py_ssize_t j, v, n = own.n_vectors
        cdef vec* distances = self.part
        cdef vec limit = splat(GROSS_DISTANCE * self.d)
        memset(distances, 0, n * sizeof(vec))
        for j in range(self.d):
            memcpy(self.projection, own.columns + j * own.pitch, n * sizeof(vec))
            if standardise(self.projection, own, self.spare):
                for v in range(n):
                    distances[v] += self.projection[v] * self.projection[v]
        for v in range(n):
            own.weights[v] = if_greater(distances[v], limit, splat(0), own.weights[v])

    cdef bint project(self, Py_ssize_t k, const double* axis) noexcept nogil:
        """Write a state's rows along an axis, in deviations, or return False if they are flat."""
        cdef const Members* own = self.members + k
        cdef Py_ssize_t j, v, n = own.n_vectors
        cdef const vec* column
        cdef double share
        memset(self.projection, 0, (n + 1) * sizeof(vec))
        for j in range(self.d):
            column, share = own.columns + j * own.pitch, axis[j]
            for v in range(n if share else 0):
                self.projection[v] += share * column[v]
        return standardise(self.projection, own, self.spare)

    cdef void examine(self, Py_ssize_t k, bint takes_hints) noexcept nogil:
        """Look along each column, the main axis, and axes that only correlations can show."""
        cdef Py_ssize_t j, d = self.d
        for j in range(d):
            memset(self.axis, 0, d * sizeof(double))
            self.axis[j] = 1
            self.look(k, self.axis, takes_hints, True)
        if d > 1 and self.find_main_axis(k):
            self.look(k, self.axis, takes_hints, False)
        if not self.groups.cross or not self.find_precision(k):
            return
        for j in range(d):  # what the other columns do not explain of this one
            self.look(k, self.precision + j * d, takes_hints, False)
        if self.find_skewed_axis(k):
            self.look(k, self.axis, takes_hints, False)

    cdef void look(
        self, Py_ssize_t k, const double* axis, bint takes_hints, bint is_column
    ) noexcept nogil:
        cdef Bin bins[N_BINS + 2]
        cdef const Members* own = self.members + k
        cdef const double* z = <const double*> self.projection
        if not self.project(k, axis):
            return
        fill_bins(z, own, bins)
        self.offer(
            k * N_KINDS + VALLEY, axis,
            best_valley(bins, self.fewest, CHANCE_GAIN + CHANCE_GAIN_PER_COLUMN * self.d),
        )
        if is_column:  # elsewhere a repeated value would pass for a spike
            self.offer(k * N_KINDS + SPIKE, axis, best_spike(bins, z, own.n_rows))
        if takes_hints:
            self.offer(k * N_KINDS + HINT, axis, best_hint(self.projection, own, self.sequential))

    cdef inline void offer(self, Py_ssize_t at, const double* axis, Cut cut) noexcept nogil:
        if cut.gain > self.cuts[at].gain:
            self.cuts[at] = cut
            memcpy(self.axes + at * self.d, axis, self.d * sizeof(double))

    cdef void pull(self, Py_ssize_t k, const vec* values) noexcept nogil:
        """Set `pulls` to each column's weighted product with the values."""
        cdef const Members* own = self.members + k
        cdef Py_ssize_t j
        multiply(values, own.weights, own.n_vectors, self.spare)
        for j in range(self.d):
            self.pulls[j] = inner(self.spare, own.columns + j * own.pitch, own.n_vectors)

    cdef bint find_main_axis(self, Py_ssize_t k) noexcept nogil:
        """Set `axis` to about the first principal axis of the standardised columns."""
        cdef const Members* own = self.members + k
        cdef Py_ssize_t j, v, n = own.n_vectors
        cdef double share
        cdef int _
        memset(self.projection, 0, n * sizeof(vec))
        for j in range(self.d):  # each with the sign that adds to the sum so far
            share = 1 / sqrt(max(self.groups.squares(k, j), NO_DATA))
            if inner(self.projection, own.columns + j * own.pitch, n) < 0:
                share = -share
            for v in range(n):
                self.projection[v] += share * own.columns[j * own.pitch + v]
        for _ in range(N_POWER_STEPS):
            self.pull(k, self.projection)
            for j in range(self.d):
                self.axis[j] = self.pulls[j] / max(self.groups.squares(k, j), NO_DATA)
            if not self.project(k, self.axis):
                return False
        return True

    cdef bint find_precision(self, Py_ssize_t k) noexcept nogil:
        """Invert a state's scatter, or return False if it is singular."""
        cdef Py_ssize_t i, j, c, d = self.d
        cdef double* factor = self.precision + d * d
        cdef const double* scatter = self.groups.scatter + k * d * d
        if not self.factoriser.precision_factor(scatter, factor) < MOST_COLLINEARITY:
            return False
        for i in range(d):
            for j in range(i + 1):
                self.precision[i * d + j] = 0
                for c in range(i, d):
                    self.precision[i * d + j] += factor[i * d + c] * factor[j * d + c]
        mirror_lower(self.precision, d)
        return True

    cdef bint find_skewed_axis(self, Py_ssize_t k) noexcept nogil:
        """Set `axis` to about the direction of greatest skew, from that of the farthest rows."""
        cdef const Members* own = self.members + k
        cdef Py_ssize_t i, j, v, d = self.d, n = own.n_vectors
        cdef const double* factor = self.precision + d * d
        cdef int _
        memset(self.part, 0, n * sizeof(vec))
        for j in range(d):
            for i in range(d):
                self.axis[i] = factor[i * d + j]
            self.project(k, self.axis)
            for v in range(n):
                self.part[v] += self.projection[v] * self.projection[v]
        memcpy(self.projection, self.part, n * sizeof(vec))
        for _ in range(N_POWER_STEPS):
            multiply(self.projection, self.projection, n, self.part)
            self.pull(k, self.part)
            for i in range(d):
                self.axis[i] = 0
                for j in range(d):
                    self.axis[i] += self.precision[i * d + j] * self.pulls[j]
            if not self.project(k, self.axis):
                return False
        return True

    cdef int find_confusion(self) except -1:
        cdef Py_ssize_t i, n = self.n_states, n_rows = self.states.shape[0]
        cdef Py_ssize_t most = LANES + n_rows * n  # of which few are ever touched, if n is large
        self.confusion = self.memory.doubles((n + 2) * n)
        self.firsts = self.memory.indices(n_rows + 1)
        self.rivals = <int32_t*> self.memory.bytes(most, sizeof(int32_t), False)
        self.nats = <double*> self.memory.bytes(most, sizeof(double), False)
        with nogil:
            self.find_rivals()
            for i in range(n_rows):
                self.add_confusion(i, self.states[i])
        return 0

    cdef void find_rivals(self) noexcept nogil:
        cdef Py_ssize_t i, k, v, state, at = 0
        cdef const double* shares
        cdef double scale
        for i in range(self.states.shape[0]):
            shares, state = &self.posteriors[i, 0], self.states[i]
            if NO_DATA < shares[state] < CERTAIN:
                scale = 1 / shares[state]
                for k in range(self.n_states):
                    self.rivals[at], self.nats[at] = <int32_t> k, 1 + shares[k] * scale
                    at += (k != state) & (shares[k] * scale > LEAST_RIVAL)
            self.firsts[i + 1] = at
        for i in range(at, at + LANES):
            self.nats[i] = 1
        for v in range(vectors_for(at)):
            (<vec*> self.nats)[v] = vlog((<vec*> self.nats)[v])

    cdef inline void add_confusion(self, Py_ssize_t row, Py_ssize_t group) noexcept nogil:
        cdef double* sums = self.confusion + group * self.n_states
        cdef double weight = self.weight_of(row)
        cdef Py_ssize_t at
        for at in range(self.firsts[row], self.firsts[row + 1]):
            sums[self.rivals[at]] += weight * self.nats[at]

    cdef tuple move(self, Py_ssize_t k, Py_ssize_t kind):
        """Split a state into the groups `n_states` and `n_states + 1`, and merge another pair."""
        cdef Py_ssize_t i, n = self.n_states, n_rows = self.states.shape[0]
        result = np.array(self.states)
        cdef int32_t[::1] states = result
        cdef double* pairs = self.memory.doubles((n + 2) * (n + 2) if self.sequential else 0)
        cdef Py_ssize_t* numbers = self.memory.indices(n + 2)
        cdef double* costs = self.memory.doubles(2 * (n + 2))
        cdef const double* counts = self.groups.counts
        cdef Merge merge
        with nogil:
            self.split(k, kind, &states[0])
            if self.sequential:
                self.count_pairs(k, &states[0], pairs)
            merge = self.cheapest_merge(k, pairs, costs)
            # The parts take the split state's number and the one that the merge frees.
            for i in range(n):
                numbers[i] = i
            if merge.second < n:
                numbers[merge.second], numbers[n], numbers[n + 1] = merge.first, k, merge.second
            else:
                numbers[n] = numbers[n + 1] = k
                numbers[merge.second] = merge.first
            for i in range(n_rows):
                states[i] = <int32_t> numbers[states[i]]
        moved = min(counts[n], counts[n + 1]) + min(counts[merge.first], counts[merge.second])
        # Whole Gaussians also fit the other directions, if only by chance, as the merge's did.
        gain = max(
            self.cuts[k * N_KINDS + kind].gain + (self.d + self.groups.size - 2) / 4.0,
            costs[k] - costs[n] - costs[n + 1] - choice_cost(counts[n], counts[n + 1]),
        )
        return gain, merge.loss, moved, kind != HINT, result

    cdef void count_pairs(self, Py_ssize_t k, const int32_t* groups, double* pairs) noexcept nogil:
        """Count steps between the likeliest states, since draws flicker. State `k` was split."""
        cdef Py_ssize_t i, j, group, previous = 0, n = self.n_states
        for i in range(self.states.shape[0]):
            group = groups[i]
            for j in range(n if group < n else 0):
                if j != k and self.posteriors[i, j] > self.posteriors[i, group]:
                    group = j
            pairs[previous * (n + 2) + group] += i > 0
            previous = group

    cdef void split(self, Py_ssize_t k, Py_ssize_t kind, int32_t* states) noexcept nogil:
        cdef const Members* own = self.members + k
        cdef Cut cut = self.cuts[k * N_KINDS + kind]
        cdef const double* weights = <const double*> own.weights
        cdef double* values = <double*> self.projection
        cdef Py_ssize_t i, v, n = self.n_states
        cdef bint is_second
        self.project(k, self.axes + (k * N_KINDS + kind) * self.d)
        if cut.smoothing == LOUDNESS:
            multiply(self.projection, self.projection, own.n_vectors, self.projection)
        if cut.smoothing != UNSMOOTHED:
            values = <double*> self.spare
            smooth(<const double*> self.projection, own.n_rows, 1, values)
        memset(self.part, 0, own.n_vectors * sizeof(vec))
        memset(self.confusion + n * n, 0, 2 * n * sizeof(double))
        for i in range(own.n_rows):
            is_second = cut.low < values[i] <= cut.high
            states[own.rows[i]] = <int32_t> (n + is_second)
            (<double*> self.part)[i] = weights[i] * is_second
            self.add_confusion(own.rows[i], n + is_second)
        self.groups.measure(n + 1, own, self.part, self.centres + k * self.d, self.spare)
        for v in range(own.n_vectors):
            self.part[v] = own.weights[v] - self.part[v]
        self.groups.measure(n, own, self.part, self.centres + k * self.d, self.spare)

    cdef Merge cheapest_merge(
        self, Py_ssize_t k, const double* pairs, double* costs
    ) noexcept nogil:
        """Of any two groups but the split state `k` and the pair of its parts."""
        cdef Py_ssize_t a, b, near, n = self.n_states + 2
        cdef double* distances = costs + n
        cdef Merge best = Merge(k == 0, n - 1, INFINITY)
        cdef double loss
        cdef int _
        for a in range(n):
            costs[a] = self.groups.cost(
                self.groups.counts[a], self.groups.scatter + a * self.groups.size, self.fewest
            )
        for a in range(n):
            for b in range(n):
                if a == b or a == k or b == k or min(a, b) == n - 2:
                    distances[b] = INFINITY
                else:
                    distances[b] = self.groups.distance(a, b)
            for _ in range(N_NEIGHBOURS):
                near = 0
                for b in range(n):
                    near = b if distances[b] < distances[near] else near
                if not distances[near] < INFINITY:
                    break
                distances[near] = INFINITY
                loss = self.groups.merged_cost(a, near, self.fewest) - costs[a] - costs[near]
                loss -= max(self.label_cost(a, near, pairs) - self.doubt(a, near), 0)
                if loss < best.loss:
                    best = Merge(min(a, near), max(a, near), loss)
        return best

    cdef double label_cost(self, Py_ssize_t a, Py_ssize_t b, const double* pairs) noexcept nogil:
        """The nats that it takes to say which of two groups each of their rows is in."""
        cdef Py_ssize_t n = self.n_states + 2
        if not self.sequential:
            return choice_cost(self.groups.counts[a], self.groups.counts[b])
        return choice_cost(pairs[a * n + a], pairs[a * n + b]) + choice_cost(
            pairs[b * n + b], pairs[b * n + a]
        )

    cdef double doubt(self, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
        """How much of that cost the fit does not pay, since it never tells their rows apart."""
        cdef Py_ssize_t n = self.n_states, first = min(a, b), second = max(a, b)
        cdef double back = self.confusion[second * n + first]
        # A part has no posteriors of its own, so it is taken to confuse as much as it is confused.
        return back + (back if second >= n else self.confusion[first * n + second])


cdef inline double choice_cost(double a, double b) noexcept nogil:
    return a * log1p(b / a) + b * log1p(a / b) if min(a, b) > NO_DATA else 0
