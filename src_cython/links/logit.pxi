# The multinomial logit: of a mixture's weights, a chain's first state and its transitions.
#
# Uses: vector, memory, arrays, tile, emission, matrices.

cdef inline void add_to_both(
    double value, Py_ssize_t a, Py_ssize_t b, Py_ssize_t stride, double* block, double* mirrored
) noexcept nogil:
    """Add to an entry of a symmetric block, and copy it to another block, which may be the same."""
    value += block[a * stride + b]
    block[a * stride + b] = block[b * stride + a] = value
    mirrored[a * stride + b] = mirrored[b * stride + a] = value


@cython.final
cdef class Logit(RowMatrices):
    """The moves out of each source have the softmax of `coefficients` times one and the inputs.

    Those have the shape (n_sources, n_targets, 1 + n_inputs), and are zero at each source's target
    in `references`. Inside, and in the derivatives, they belong to the terms: one, and the inputs
    less `centres` and divided by `scales`.
    """

    cdef Py_ssize_t n_terms, n_coefficients
    cdef Py_ssize_t* references  # as places in the matrix
    cdef double* centres
    cdef double* scales
    cdef double* scaled  # the terms' coefficients
    cdef vec* terms
    cdef vec* scratch
    cdef double* gradient  # of the same shape as the coefficients
    cdef double* information  # for each source, a square matrix of its coefficients

    def __init__(self, *, allowed, references, coefficients, centres, scales):
        cdef Py_ssize_t i
        self.prepare(allowed, len(centres))
        if not self.n_inputs:
            raise ValueError("A logit needs an input.")
        self.n_terms = 1 + self.n_inputs
        self.n_coefficients = self.n_sources * self.n_targets * self.n_terms
        self.work_per_row = self.n_moves * (
            WORK_TO_EXPONENTIATE + self.n_moves // self.n_sources * self.n_terms * self.n_terms
        )
        self.references = self.memory.indices(self.n_sources)
        for i in range(self.n_sources):
            self.references[i] = i * self.n_targets + references[i]
        self.centres = repeated(self.memory, centres, self.n_inputs)
        self.scales = repeated(self.memory, scales, self.n_inputs)
        self.scaled = self.memory.doubles(self.n_coefficients)
        self.terms = self.memory.vectors(self.n_terms * PITCH)
        self.scratch = self.memory.vectors(2 * PITCH)
        for i in range(PITCH):
            self.terms[i] = splat(1)
        read_array(coefficients, self.scaled, self.n_coefficients)
        self.load(self.scaled)

    cdef void load(self, const double* coefficients) noexcept nogil:
        """Take new coefficients, in the inputs' own units."""
        cdef Py_ssize_t first, a
        for first from 0 <= first < self.n_coefficients by self.n_terms:
            self.scaled[first] = coefficients[first]
            for a in range(self.n_inputs):
                self.scaled[first] += coefficients[first + 1 + a] * self.centres[a]
                self.scaled[first + 1 + a] = coefficients[first + 1 + a] * self.scales[a]

    cdef void unscale(self, double* coefficients) noexcept nogil:
        """Turn one source's coefficients of the terms into those of the inputs."""
        cdef Py_ssize_t first, a
        for first from 0 <= first < self.n_targets * self.n_terms by self.n_terms:
            for a in range(self.n_inputs):
                coefficients[first + 1 + a] /= self.scales[a]
                coefficients[first] -= coefficients[first + 1 + a] * self.centres[a]

    @property
    def scaled_coefficients(self):
        return new_array(self.scaled, (self.n_sources, self.n_targets, self.n_terms))

    cdef inline Py_ssize_t n_sums(self) noexcept nogil:
        return self.n_coefficients * (1 + self.n_targets * self.n_terms)

    cdef int begin_sums(self) except -1:
        self.gradient = self.memory.doubles(self.n_sums())
        self.information = self.gradient + self.n_coefficients
        return 0

    cdef inline void find_terms(self, const vec* inputs, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t a, v
        cdef double centre, factor
        for a in range(self.n_inputs):
            centre, factor = self.centres[a], 1 / self.scales[a]
            for v in range(a * PITCH, a * PITCH + n_vectors):
                self.terms[PITCH + v] = (inputs[v] - centre) * factor

    cdef void find_logits(self, Py_ssize_t source, Py_ssize_t n, vec* logits) noexcept nogil:
        """Write those of a source's moves, less the largest in each row."""
        cdef Py_ssize_t m, a, v, s
        cdef Py_ssize_t first = self.first_moves[source], stop = self.first_moves[source + 1]
        cdef const double* coefficients
        cdef vec top[STRIP]
        cdef vec logit[STRIP]
        for v from 0 <= v < n by STRIP:
            for s in range(STRIP):
                top[s] = splat(-DBL_MAX)
            for m in range(first, stop):
                coefficients = self.scaled + self.places[m] * self.n_terms
                for s in range(STRIP):
                    logit[s] = splat(coefficients[0])
                for a in range(1, self.n_terms):
                    for s in range(STRIP):
                        logit[s] += coefficients[a] * self.terms[a * PITCH + v + s]
                for s in range(STRIP):
                    logits[m * PITCH + v + s], top[s] = logit[s], vmax(logit[s], top[s])
            for m in range(first, stop):
                for s in range(STRIP):
                    logits[m * PITCH + v + s] -= top[s]

    cdef void softmax(
        self, Py_ssize_t source, Py_ssize_t n, vec* values, vec* exponents
    ) noexcept nogil:
        """Turn a source's logits into probabilities, and leave their divisors in `scratch`."""
        cdef Py_ssize_t m, v, s, at
        cdef Py_ssize_t first = self.first_moves[source], stop = self.first_moves[source + 1]
        cdef vec* divisors = self.scratch
        cdef vec totals[STRIP]
        for v from 0 <= v < n by STRIP:
            for s in range(STRIP):
                totals[s] = splat(0)
            for m in range(first, stop):
                for s in range(STRIP):
                    at = m * PITCH + v + s
                    if exponents == NULL:
                        values[at] = vexp(values[at])
                        totals[s] += values[at]
                    else:
                        values[at] = vexp_wide(values[at], exponents + at)
                        totals[s] += scale_down(values[at], exponents[at])
            for s in range(STRIP):
                divisors[v + s] = vmax(totals[s], splat(1))
                totals[s] = splat(1) / divisors[v + s]
            scale_columns(values + first * PITCH + v, stop - first, totals)

    cdef void find(
        self, const vec* inputs, Py_ssize_t n_vectors, vec* probabilities, vec* exponents
    ) noexcept nogil:
        cdef Py_ssize_t source
        self.find_terms(inputs, n_vectors)
        for source in range(self.n_sources):
            self.find_logits(source, n_vectors, probabilities)
            self.softmax(source, n_vectors, probabilities, exponents)

    cdef void find_logs(
        self, const vec* inputs, Py_ssize_t n_vectors, vec* probabilities, vec* logs
    ) noexcept nogil:
        """Write each move's plain probability, and its logarithm, which does not underflow."""
        cdef Py_ssize_t source, m, v, first, stop
        cdef vec log_total
        self.find_terms(inputs, n_vectors)
        for source in range(self.n_sources):
            first, stop = self.first_moves[source], self.first_moves[source + 1]
            self.find_logits(source, n_vectors, logs)
            for m in range(first, stop):
                memcpy(probabilities + m * PITCH, logs + m * PITCH, n_vectors * sizeof(vec))
            self.softmax(source, n_vectors, probabilities, NULL)
            for v in range(n_vectors):
                log_total = vlog(self.scratch[v])
                for m in range(first, stop):
                    logs[m * PITCH + v] -= log_total

    cdef void accumulate(
        self, const vec* inputs, const vec* probabilities, const vec* flows, Py_ssize_t n_vectors
    ) noexcept nogil:
        cdef Py_ssize_t source
        self.find_terms(inputs, n_vectors)
        for source in range(self.n_sources):
            self.add_derivatives(source, probabilities, flows, n_vectors)

    cdef void add_derivatives(
        self, Py_ssize_t source, const vec* probabilities, const vec* flows, Py_ssize_t n
    ) noexcept nogil:
        cdef Py_ssize_t first = self.first_moves[source], stop = self.first_moves[source + 1]
        cdef Py_ssize_t v, s, m, other
        cdef vec* departed = self.scratch
        cdef const vec* chances
        cdef vec totals[STRIP]
        for v from 0 <= v < n by STRIP:
            for s in range(STRIP):
                totals[s] = splat(0)
            for m in range(first, stop):
                for s in range(STRIP):
                    totals[s] += flows[m * PITCH + v + s]
            copy_vectors(totals, departed + v, STRIP)
        for m in range(first, stop):
            if self.places[m] == self.references[source]:
                continue
            chances = probabilities + m * PITCH
            self.add_gradient(self.places[m], chances, flows + m * PITCH, n)
            for other in range(first, m + 1):
                if self.places[other] != self.references[source]:
                    self.add_information(
                        source, self.places[m], self.places[other], chances,
                        probabilities + other * PITCH, n,
                    )

    cdef inline void add_gradient(
        self, Py_ssize_t place, const vec* chances, const vec* flows, Py_ssize_t n
    ) noexcept nogil:
        cdef Py_ssize_t a, v, s
        cdef const vec* departed = self.scratch
        cdef vec* weights = self.scratch + PITCH
        cdef vec surplus[STRIP]
        cdef vec total = splat(0)
        for v from 0 <= v < n by STRIP:
            for s in range(STRIP):
                weights[v + s] = surplus[s] = flows[v + s] - departed[v + s] * chances[v + s]
            total += column_sum(surplus, STRIP)
        self.gradient[place * self.n_terms] += lane_sum(total)
        for a in range(1, self.n_terms):
            self.gradient[place * self.n_terms + a] += lane_sum(
                column_product(weights, self.terms + a * PITCH, n)
            )

    cdef inline void add_information(
        self, Py_ssize_t source, Py_ssize_t i, Py_ssize_t j, const vec* chances, const vec* others,
        Py_ssize_t n,
    ) noexcept nogil:
        """Add the symmetric block that joins the moves at two places, and its mirror image."""
        cdef Py_ssize_t a, b, v, s, p = self.n_terms, size = self.n_targets * p
        cdef double* block = self.information + (i * size + j - source * self.n_targets) * p
        cdef double* mirrored = self.information + (j * size + i - source * self.n_targets) * p
        cdef const vec* departed = self.scratch
        cdef const vec* term
        cdef vec* weighted = self.scratch + PITCH
        cdef vec weights[STRIP]
        cdef vec sums[3]  # of the weights, alone and times a term and its square
        cdef vec same = splat(i == j)
        for a in range(1, p):
            term = self.terms + a * PITCH
            sums[0] = sums[1] = sums[2] = splat(0)
            for v from 0 <= v < n by STRIP:
                for s in range(STRIP):
                    weights[s] = departed[v + s] * chances[v + s] * (same - others[v + s])
                sums[0] += column_sum(weights, STRIP)
                for s in range(STRIP):
                    weighted[v + s] = weights[s] = weights[s] * term[v + s]
                sums[1] += column_sum(weights, STRIP)
                sums[2] += column_product(weights, term + v, STRIP)
            if a == 1:
                add_to_both(lane_sum(sums[0]), 0, 0, size, block, mirrored)
            add_to_both(lane_sum(sums[1]), a, 0, size, block, mirrored)
            add_to_both(lane_sum(sums[2]), a, a, size, block, mirrored)
            for b in range(1, a):
                add_to_both(
                    lane_sum(column_product(weighted, self.terms + b * PITCH, n)), a, b, size,
                    block, mirrored,
                )

    def sums(self):
        """Return the gradient and the information of the terms' coefficients."""
        own = (self.n_targets, self.n_terms)
        return {
            "gradient": new_array(self.gradient, (self.n_sources, *own)),
            "information": new_array(self.information, (self.n_sources, *own, *own)),
        }


@cython.final
cdef class LogitWeighted(Emission):
    """The emission `inner`, with mixing weights that a `logit` finds from a row's last columns."""

    cdef Emission inner
    cdef Logit logit
    cdef vec* weights
    cdef vec* log_weights
    cdef vec* counts

    def __init__(self, Emission inner not None, Logit logit not None):
        if logit.n_sources != 1 or logit.n_moves != inner.n_states:
            raise ValueError("The logit must have one source, and a move to each state.")
        self.inner, self.logit, self.memory = inner, logit, Memory()
        self.n_states, self.work_per_row = inner.n_states, inner.work_per_row + logit.work_per_row
        self.keeps_terms = True
        self.scores = inner.scores  # shared, so that nothing is copied either way
        self.weights = self.memory.vectors(2 * self.n_states * PITCH)
        self.log_weights = self.weights + self.n_states * PITCH
        self.counts = self.memory.vectors(self.n_states)

    cdef int begin_sums(self) except -1:
        self.logit.begin_sums()
        return self.inner.begin_sums()

    cdef inline const vec* inputs_of(self, Tile tile) noexcept nogil:
        return tile.x + (tile.n_columns - self.logit.n_inputs) * PITCH

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k, v
        if tile.n_columns < self.logit.n_inputs:
            with gil:
                raise ValueError("The rows have fewer columns than the weights have inputs.")
        self.inner.log_density(tile)
        self.logit.find_logs(self.inputs_of(tile), tile.n_vectors, self.weights, self.log_weights)
        for k in range(self.n_states):
            for v in range(k * PITCH, k * PITCH + tile.n_vectors):
                self.scores[v] += self.log_weights[v]
        return 0

    cdef int accumulate(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k
        for k in range(self.n_states):
            self.counts[k] += column_sum(self.scores + k * PITCH, tile.n_vectors)
        self.logit.accumulate(self.inputs_of(tile), self.weights, self.scores, tile.n_vectors)
        return self.inner.accumulate(tile)

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        return self.inner.impute(tile, out)

    def sums(self):
        """Return the inner emission's sums, and the logit's with each state's responsibilities."""
        counts = np.array([lane_sum(self.counts[k]) for k in range(self.n_states)])
        return self.inner.sums(), {"counts": counts, **self.logit.sums()}
