# A list of transitions, whose probabilities may depend on the row that they enter.
#
# Steps take the targets LANES at a time. As in sparse.pxi, each such group has an entry, a vector
# of probabilities, for each source that leads to it.
#
# Uses: vector, memory, tile, emission, wide.

cdef struct Move:
    Py_ssize_t source, target
    Py_ssize_t column  # its entry times LANES, plus its lane
    Py_ssize_t share  # its place in a row's record


@cython.final
cdef class Moves:
    """One thread's view of the `allowed` transitions: shared parameters, its own sums.

    Those out of a state have the softmax of `coefficients` (K, K, 1 + n_inputs) times one and the
    inputs. Inputs are a row's last columns, less `centres` and divided by `scales`.
    """

    cdef Memory memory
    cdef Py_ssize_t n_states, width, n_moves, n_inputs, n_entries
    cdef Move* moves  # in order of their sources
    cdef Py_ssize_t* first_moves  # of each source
    cdef Py_ssize_t* first_entries  # of each group
    cdef Py_ssize_t* sources  # of each entry
    # A row's record has each entry's terms, `spacing` apart, and then one over each target's sum.
    cdef Py_ssize_t spacing, record_size
    cdef const double[:, :, ::1] coefficients
    cdef const double[::1] centres, scales
    cdef vec* inputs  # a column of ones comes first
    cdef Py_ssize_t pitch  # between columns: a tile's, or one vector without inputs
    cdef vec* mantissas  # a column for each lane of each entry
    cdef vec* exponents
    cdef vec* entries  # the same by rows: mantissas, then exponents
    cdef vec* flows  # each move's posterior probability at each row, or summed if without inputs
    cdef vec* scratch
    cdef double[:, :, ::1] gradient
    cdef double[:, :, :, :, ::1] information
    cdef double* counts

    def __init__(self, *, allowed, coefficients, centres, scales):
        cdef Py_ssize_t i, n = len(allowed), n_columns
        self.centres, self.scales, self.memory = centres, scales, Memory()
        self.n_states, self.width, self.n_inputs = n, padded_pitch(n), len(centres)
        if (
            allowed.shape != (n, n)
            or coefficients.shape != (n, n, 1 + self.n_inputs)
            or len(scales) != self.n_inputs
        ):
            raise ValueError("The transitions' coefficients do not fit their states and inputs.")
        self.coefficients = np.ascontiguousarray(coefficients)
        self.list_moves(np.ascontiguousarray(allowed, np.uint8))
        self.pitch, n_columns = PITCH if self.n_inputs else 1, self.n_entries * LANES
        self.mantissas = self.memory.vectors(n_columns * self.pitch)
        self.exponents = self.memory.vectors(n_columns * self.pitch)
        self.entries = self.memory.vectors(2 * self.n_entries * (TILE if self.n_inputs else 1))
        self.flows = self.memory.vectors(self.n_moves * self.pitch)
        self.inputs = self.memory.vectors((1 + self.n_inputs) * PITCH)
        self.scratch = self.memory.vectors(3 * PITCH)
        self.counts = self.memory.doubles(self.n_moves)
        for i in range(n_columns * self.pitch):
            self.exponents[i] = splat(-INFINITY)
        for i in range(PITCH):
            self.inputs[i] = splat(1)
        if not self.n_inputs:
            self.find_probabilities(1)
            for i in range(n_columns):
                (<double*> self.entries)[i] = lane(self.mantissas[i], 0)
                (<double*> self.entries)[n_columns + i] = lane(self.exponents[i], 0)

    cdef int list_moves(self, const uint8_t[:, ::1] allowed) except -1:
        cdef Py_ssize_t i, j, v, entry, m = 0, n = self.n_states
        cdef Py_ssize_t* entry_of = self.memory.indices(n * self.width)
        self.first_entries = self.memory.indices(self.width + 1)
        self.sources = self.memory.indices(n * self.width)
        for v in range(self.width):
            for i in range(n):
                entry = 0
                for j in range(v * LANES, min((v + 1) * LANES, n)):
                    entry += allowed[i, j] > 0
                if entry:
                    entry_of[i * self.width + v], self.sources[self.n_entries] = self.n_entries, i
                    self.n_moves, self.n_entries = self.n_moves + entry, self.n_entries + 1
            self.first_entries[v + 1] = self.n_entries
        self.spacing = min(n, LANES)  # each vector is stored over the unused lanes of the last
        self.record_size = self.n_entries * self.spacing + n
        self.moves = <Move*> self.memory.bytes(self.n_moves, sizeof(Move), False)
        self.first_moves = self.memory.indices(n + 1)
        for i in range(n):
            for j in range(n):
                if allowed[i, j]:
                    entry = entry_of[i * self.width + j // LANES]
                    self.moves[m] = Move(
                        i, j, entry * LANES + j % LANES, entry * self.spacing + j % LANES
                    )
                    m += 1
            self.first_moves[i + 1] = m
        return 0

    cdef int begin_sums(self) except -1:
        n, size = self.n_states, 1 + self.n_inputs
        if self.n_inputs:
            self.gradient = np.zeros((n, n, size))
            self.information = np.zeros((n, n, size, n, size))
        return 0

    cdef void load(self, Tile tile) noexcept nogil:
        """Find the entries for the steps into each row of the tile."""
        cdef Py_ssize_t n = self.n_entries
        self.load_columns(tile)
        transpose_to_rows(self.mantissas, tile.n_rows, n, self.entries, 2 * n)
        transpose_to_rows(self.exponents, tile.n_rows, n, self.entries + n, 2 * n)

    cdef void load_columns(self, Tile tile) noexcept nogil:
        cdef Py_ssize_t a, v
        cdef const vec* columns = tile.x + (tile.n_columns - self.n_inputs) * PITCH
        for a in range(self.n_inputs):
            for v in range(tile.n_vectors):
                self.inputs[(1 + a) * PITCH + v] = (
                    (columns[a * PITCH + v] - self.centres[a]) * (1 / self.scales[a])
                )
        self.find_probabilities(tile.n_vectors)

    cdef void find_probabilities(self, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t source, v, m, a, at, first, stop
        cdef const double* coefficients
        cdef vec logit, top, total
        for source in range(self.n_states):
            first, stop = self.first_moves[source], self.first_moves[source + 1]
            for v in range(n_vectors):
                top, total = splat(-DBL_MAX), splat(0)
                for m in range(first, stop):
                    coefficients = &self.coefficients[source, self.moves[m].target, 0]
                    logit = splat(0)
                    for a in range(1 + self.n_inputs):
                        logit += coefficients[a] * self.inputs[a * PITCH + v]
                    self.mantissas[self.moves[m].column * self.pitch + v] = logit
                    top = vmax(logit, top)
                for m in range(first, stop):
                    at = self.moves[m].column * self.pitch + v
                    self.mantissas[at] = vexp_wide(self.mantissas[at] - top, self.exponents + at)
                    total += scale_down(self.mantissas[at], self.exponents[at])
                total = splat(1) / vmax(total, splat(1))
                for m in range(first, stop):
                    self.mantissas[self.moves[m].column * self.pitch + v] *= total

    cdef inline void step(
        self, Py_ssize_t width, Py_ssize_t row, bint best, const vec* leaving, vec* entering,
        double* record,
    ) noexcept nogil:
        """Move into a row of the tile, and record the terms of what enters each state."""
        cdef Py_ssize_t v, i, first, stop, n = self.n_entries, spacing = self.spacing
        cdef const vec* entries = self.entries + (2 * n * row if self.n_inputs else 0)
        cdef const Py_ssize_t* sources = self.sources
        cdef const double* exponents = exponents_of(leaving, width)
        cdef vec top, term, total
        for v in range(width):
            first, stop = self.first_entries[v], self.first_entries[v + 1]
            top, total = splat(-DBL_MAX), splat(0)
            for i in range(first, stop):
                top = vmax(exponents[sources[i]] + entries[n + i], top)
            for i in range(first, stop):
                term = scale_down(
                    (<const double*> leaving)[sources[i]] * entries[i],
                    (exponents[sources[i]] + entries[n + i]) - top,
                )
                (<vec*> (record + i * spacing))[0] = term
                total = vmax(term, total) if best else total + term
            widen(total, top, entering + v, width)
            (<vec*> (record + n * spacing))[v] = inverse_or_zero(total)

    cdef inline void step_back(
        self, Py_ssize_t row, const double* record, const double* entered, double* left
    ) noexcept nogil:
        """Divide the posterior of entering each state at a row of the tile among the moves."""
        cdef Py_ssize_t k, m, target, stride = self.pitch * LANES
        cdef double* flows = <double*> self.flows + (row if self.n_inputs else 0)
        cdef const double* inverses = record + self.n_entries * self.spacing
        cdef const Move* moves = self.moves
        cdef double flow, total
        for k in range(self.n_states):
            total = 0
            for m in range(self.first_moves[k], self.first_moves[k + 1]):
                target = moves[m].target
                flow = (record[moves[m].share] * inverses[target]) * entered[target]
                flows[m * stride] += flow
                total += flow
            left[k] = total

    cdef Py_ssize_t pick_source(
        self, const double* record, Py_ssize_t target, const double* uniform
    ) noexcept nogil:
        cdef Py_ssize_t first = self.first_entries[target // LANES]
        cdef Py_ssize_t n = self.first_entries[target // LANES + 1] - first
        cdef const double* terms = record + first * self.spacing + target % LANES
        cdef double inverse = record[self.n_entries * self.spacing + target]
        if not n:  # the rows are impossible
            return target
        return self.sources[first + pick_share(terms, n, self.spacing, inverse, uniform)]

    cdef void clear_flows(self) noexcept nogil:
        memset(self.flows, 0, self.n_moves * self.pitch * sizeof(vec))

    cdef void accumulate(self, Tile tile) noexcept nogil:
        """Add the tile's flows to the counts and, with inputs, to the derivatives."""
        cdef Py_ssize_t m, v, first, source
        if not self.n_inputs:
            for m in range(self.n_moves):
                self.counts[m] += lane(self.flows[m], 0)
            return
        self.load_columns(tile)
        for m in range(self.n_moves):
            self.counts[m] += lane_sum(column_sum(self.flows + m * PITCH, tile.n_vectors))
            first = self.moves[m].column * PITCH
            for v in range(first, first + tile.n_vectors):
                self.mantissas[v] = scale_down(self.mantissas[v], self.exponents[v])
        for source in range(self.n_states):
            self.add_derivatives(source, tile.n_vectors)

    cdef void add_derivatives(self, Py_ssize_t source, Py_ssize_t n) noexcept nogil:
        """Add those of a multinomial logistic regression, for the moves to other states."""
        cdef Py_ssize_t first = self.first_moves[source], stop = self.first_moves[source + 1]
        cdef Py_ssize_t v, a, m, other, target
        cdef vec* departed = self.scratch
        cdef vec* weights = self.scratch + PITCH
        cdef const vec* chances
        cdef const vec* others
        memset(departed, 0, n * sizeof(vec))
        for m in range(first, stop):
            for v in range(n):
                departed[v] += self.flows[m * PITCH + v]
        for m in range(first, stop):
            target, chances = self.moves[m].target, self.mantissas + self.moves[m].column * PITCH
            if target == source:
                continue
            for v in range(n):
                weights[v] = self.flows[m * PITCH + v] - departed[v] * chances[v]
            for a in range(1 + self.n_inputs):
                self.gradient[source, target, a] += lane_sum(
                    column_product(weights, self.inputs + a * PITCH, n)
                )
            for other in range(first, m + 1):
                if self.moves[other].target != source:
                    others = self.mantissas + self.moves[other].column * PITCH
                    for v in range(n):
                        weights[v] = departed[v] * chances[v] * (splat(other == m) - others[v])
                    self.add_information(source, target, self.moves[other].target, weights, n)

    cdef void add_information(
        self, Py_ssize_t source, Py_ssize_t i, Py_ssize_t j, const vec* weights, Py_ssize_t n
    ) noexcept nogil:
        cdef Py_ssize_t a, b, v
        cdef vec* weighted = self.scratch + 2 * PITCH
        cdef double total
        for a in range(1 + self.n_inputs):
            for v in range(n):
                weighted[v] = weights[v] * self.inputs[a * PITCH + v]
            for b in range(1 + self.n_inputs):
                total = lane_sum(column_product(weighted, self.inputs + b * PITCH, n))
                self.information[source, i, a, j, b] += total
                if i != j:
                    self.information[source, j, b, i, a] += total

    def sums(self):
        """Return the expected transitions and, with inputs, the coefficients' derivatives."""
        counts = np.zeros((self.n_states, self.n_states))
        cdef double[:, ::1] out = counts
        cdef Py_ssize_t m
        for m in range(self.n_moves):
            out[self.moves[m].source, self.moves[m].target] = self.counts[m]
        if not self.n_inputs:
            return {"transitions": counts}
        gradient, information = np.asarray(self.gradient), np.asarray(self.information)
        return {"transitions": counts, "gradient": gradient, "information": information}
