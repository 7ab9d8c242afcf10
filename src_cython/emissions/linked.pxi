# Generalised linear regression: one response, whose predictors are linear in further columns.
#
# A state's coordinates are a line for each predictor, which is an intercept and then a coefficient
# for each input, and last the logarithm of any dispersion. A pass sums the log-likelihood's first
# two derivatives by them, with the inputs less their centre. Those by both a line and the
# dispersion have a mean of zero (Cox and Reid, 1987), and are left out.
#
# Whether a zero is the link's, or one of the further ones, is hidden just as the state is.
#
# Uses: vector, memory, arrays, tile, emission, moments, counts, columnwise, regression
# (predict_linear), links.

cdef enum:
    N_CANDIDATES = 6  # lengths that are tried for a long step

cdef enum:  # the sums that follow a state's gradient and information
    EXPOSURE, FURTHER_ZEROS, RESPONSE_TOTAL, N_TALLIES


@cython.final
cdef class LinkedForm:
    """The shape of a regression, whose rows hold a response, p inputs, any offset and any trials.

    Its parameters lie flat: the intercepts (n_states, n_predictors), the coefficients, any
    dispersions, and any probabilities of a further zero. If it `has_means`, there are no inputs,
    and the intercepts are stored as their exponentials.
    """

    cdef Link link
    cdef Memory memory
    cdef readonly Py_ssize_t n_columns
    cdef Py_ssize_t n_states, p, n_parameters
    cdef Py_ssize_t size, n_sums  # of one state: its coordinates, and what a pass sums
    cdef Py_ssize_t coefficients_at, dispersions_at, zeros_at
    cdef bint has_offset, has_zeros, has_means
    cdef double* centre

    def __init__(
        self, Link link not None, Py_ssize_t n_states, centre, *, bint has_offset, bint has_zeros,
        bint has_means,
    ):
        self.link, self.n_states, self.p, self.memory = link, n_states, len(centre), Memory()
        self.has_offset, self.has_zeros, self.has_means = has_offset, has_zeros, has_means
        self.centre = self.memory.doubles(self.p)
        if self.p:
            read_array(centre, self.centre, self.p)
        self.n_columns = 1 + self.p + has_offset + link.reads_trials
        self.size = link.n_predictors * (1 + self.p) + link.has_dispersion
        self.n_sums = self.size * (1 + self.size) + N_TALLIES + N_CANDIDATES
        self.coefficients_at = n_states * link.n_predictors
        self.dispersions_at = self.coefficients_at * (1 + self.p)
        self.zeros_at = n_states * self.size
        self.n_parameters = self.zeros_at + n_states * has_zeros

    cdef inline Py_ssize_t place(self, Py_ssize_t k, Py_ssize_t i) noexcept nogil:
        """Where among the parameters state k's coordinate i lies."""
        cdef Py_ssize_t line = k * self.link.n_predictors + i // (1 + self.p), j = i % (1 + self.p)
        if self.link.has_dispersion and i == self.size - 1:
            return self.dispersions_at + k
        return self.coefficients_at + line * self.p + j - 1 if j else line

    cdef inline bint is_logged(self, Py_ssize_t i) noexcept nogil:
        """Whether a coordinate is the logarithm of its parameter."""
        return self.has_means or (self.link.has_dispersion and i == self.size - 1)

    cdef void find_coordinates(
        self, const double* parameters, Py_ssize_t k, double* out
    ) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.size):
            out[i] = parameters[self.place(k, i)]
            if self.is_logged(i):
                out[i] = log(out[i])

    cdef void recentre(self, double* coordinates) noexcept nogil:
        """Make a state's lines into functions of the inputs less their centre."""
        cdef Py_ssize_t a, j
        for a from 0 <= a < self.link.n_predictors * (1 + self.p) by 1 + self.p:
            for j in range(self.p):
                coordinates[a] += coordinates[a + 1 + j] * self.centre[j]

    def centred(self, parameters):
        """Return each state's coordinates, for the inputs less their centre."""
        cdef const double* flat = cells_of(parameters, self.n_parameters)
        result = empty((self.n_states, self.size))
        cdef double* out = cells_of(result, self.n_states * self.size)
        cdef Py_ssize_t k
        for k in range(self.n_states):
            self.find_coordinates(flat, k, out + k * self.size)
            self.recentre(out + k * self.size)
        return result


@cython.final
cdef class LinkedRegression(Emission):
    """The regression of that `form`, with flat `parameters`.

    The sums of each state are its gradient, its information, its tallies, and its share of the
    log-likelihood at each of any `candidates`, which are N_CANDIDATES further sets of parameters.
    """

    cdef LinkedForm form
    cdef Link link
    cdef bint has_candidates
    # For the parameters and then each candidate, and each state: coordinates, then constants.
    cdef double* points
    cdef Py_ssize_t point_size
    cdef double* zero_probabilities
    cdef vec* y
    cdef vec* observed
    cdef vec* eta
    cdef vec* weights  # of the rows that the link explains
    cdef vec* terms
    cdef vec* totals  # for each state: the gradient, the dispersion's bend, tallies and candidates
    cdef Py_ssize_t n_totals, n_pairs
    cdef Tile inputs
    cdef double* pivots
    cdef Moments information  # of each state and pair of predictors
    cdef double* block

    def __init__(self, LinkedForm form not None, parameters, candidates=None):
        cdef Py_ssize_t n = form.link.n_predictors, d = max(form.p, 1)
        self.form, self.link, self.n_pairs = form, form.link, n * (n + 1) // 2
        self.prepare(form.n_states, self.n_pairs * d * d + 4 * n * WORK_TO_EXPONENTIATE)
        self.point_size = form.size + self.link.n_constants
        self.points = self.memory.doubles((1 + N_CANDIDATES) * self.n_states * self.point_size)
        self.zero_probabilities = self.memory.doubles(self.n_states)
        self.y = self.memory.vectors((4 + n) * PITCH)
        self.observed, self.weights = self.y + PITCH, self.y + 2 * PITCH
        self.terms, self.eta = self.y + 3 * PITCH, self.y + 4 * PITCH
        self.link.y, self.inputs = self.y, Tile(None, 0)
        self.load(cells_of(parameters, form.n_parameters))
        if candidates is not None:
            self.load_candidates(cells_of(candidates, N_CANDIDATES * form.n_parameters))

    cdef int begin_sums(self) except -1:
        cdef Py_ssize_t i, p = self.form.p, d = max(p, 1), n = self.n_states * self.n_pairs
        self.pivots, self.block = self.memory.doubles(n * d), self.memory.doubles(1 + d + d * d)
        for i in range(n):
            memcpy(self.pivots + i * d, self.form.centre, p * sizeof(double))
        self.information = Moments(new_array(self.pivots, (n, d)), True)
        self.n_totals = self.form.size + 1 + N_TALLIES + N_CANDIDATES
        self.totals = self.memory.vectors(self.n_states * self.n_totals)
        return 0

    cdef void clear_sums(self) noexcept nogil:
        self.information.restart(self.pivots)
        memset(self.totals, 0, self.n_states * self.n_totals * sizeof(vec))

    cdef inline double* point(self, Py_ssize_t which, Py_ssize_t k) noexcept nogil:
        return self.points + (which * self.n_states + k) * self.point_size

    cdef void load_point(self, Py_ssize_t which, const double* parameters) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(self.n_states):
            self.form.find_coordinates(parameters, k, self.point(which, k))
            if self.link.has_dispersion:
                self.link.derive(
                    parameters[self.form.dispersions_at + k], self.point(which, k) + self.form.size
                )

    cdef void load(self, const double* parameters) noexcept nogil:
        self.load_point(0, parameters)
        self.has_candidates = False
        if self.form.has_zeros:
            memcpy(
                self.zero_probabilities, parameters + self.form.zeros_at,
                self.n_states * sizeof(double),
            )

    cdef void load_candidates(self, const double* candidates) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(N_CANDIDATES):
            self.load_point(1 + i, candidates + i * self.form.n_parameters)
        self.has_candidates = True

    cdef inline const vec* trials_of(self, Tile tile) noexcept nogil:
        return tile.x + (self.form.n_columns - 1) * PITCH

    cdef void read(self, Tile tile, bint to_score) noexcept nogil:
        split_gaps(tile.x, tile.n_vectors, self.y, self.observed)
        self.link.read(self.observed, self.trials_of(tile), tile.n_vectors)
        if to_score:
            self.link.prepare_scores(tile.n_vectors)

    cdef void predict(self, Tile tile, const double* point) noexcept nogil:
        cdef Py_ssize_t a, v, p = self.form.p
        cdef vec* eta
        for a in range(self.link.n_predictors):
            eta = self.eta + a * PITCH
            predict_linear(tile.x + PITCH, p, tile.n_vectors, point + a * (1 + p), eta)
            if self.form.has_offset:
                for v in range(tile.n_vectors):
                    eta[v] += tile.x[(1 + p) * PITCH + v]

    cdef inline void score(self, Tile tile, const double* point, vec* out) noexcept nogil:
        self.predict(tile, point)
        self.link.score(self.eta, point + self.form.size, tile.n_vectors, out)

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k, v
        cdef vec* scores
        self.read(tile, True)
        for k in range(self.n_states):
            scores = self.scores + k * PITCH
            self.score(tile, self.point(0, k), scores)
            if self.form.has_zeros:
                self.add_zeros(self.zero_probabilities[k], tile.n_vectors, scores)
            for v in range(tile.n_vectors):
                scores[v] = if_greater(
                    self.observed[v], splat(0), with_true_zeros(scores[v]), splat(0)
                )
        return 0

    cdef void add_zeros(self, double probability, Py_ssize_t n, vec* scores) noexcept nogil:
        cdef double log_zero = max(log(probability), LOG_ZERO)
        cdef double log_rest = max(log1p(-probability), LOG_ZERO)
        cdef Py_ssize_t v
        cdef vec own
        for v in range(n):
            own = scores[v] + log_rest
            scores[v] = if_greater(self.y[v], splat(0), own, log_sum(own, splat(log_zero)))

    cdef vec take_zeros(self, double probability, Py_ssize_t n) noexcept nogil:
        """Take the further zeros from `weights`, given the link's `score_zeros` in `terms`."""
        cdef double log_odds = max(log(probability), LOG_ZERO) - max(log1p(-probability), LOG_ZERO)
        cdef vec further, own, total = splat(0)
        cdef Py_ssize_t v
        for v in range(n):
            split_odds(log_odds - self.terms[v], &further, &own)
            total += self.weights[v] * if_greater(self.y[v], splat(0), splat(0), further)
            self.weights[v] *= if_greater(self.y[v], splat(0), splat(1), own)
        return total

    cdef inline void weigh(self, const vec* values, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t v
        for v in range(n):
            self.terms[v] = self.weights[v] * values[v]

    cdef int accumulate(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t i, k, v, n = tile.n_vectors, p = self.form.p
        cdef vec* tallies
        self.read(tile, self.has_candidates)
        # Moments need a column, so without inputs they take the responses', and nothing reads it.
        self.inputs.show(tile, tile.x + PITCH if p else self.y, max(p, 1))
        self.information.read(self.inputs)
        for k in range(self.n_states):
            tallies = self.totals + k * self.n_totals + self.form.size + 1
            for v in range(n):
                self.weights[v] = self.scores[k * PITCH + v] * self.observed[v]
            tallies[EXPOSURE] += column_sum(self.weights, n)
            tallies[RESPONSE_TOTAL] += column_product(self.weights, self.y, n)
            self.predict(tile, self.point(0, k))
            if self.form.has_zeros:
                self.link.score_zeros(self.eta, self.point(0, k) + self.form.size, n, self.terms)
                tallies[FURTHER_ZEROS] += self.take_zeros(self.zero_probabilities[k], n)
            self.add_derivatives(k, n)
            for i in range(N_CANDIDATES if self.has_candidates else 0):
                self.score(tile, self.point(1 + i, k), self.terms)
                tallies[N_TALLIES + i] += column_product(self.weights, self.terms, n)
        return 0

    cdef void add_derivatives(self, Py_ssize_t k, Py_ssize_t n) noexcept nogil:
        cdef Py_ssize_t a, b, j, v, p = self.form.p, pair = k * self.n_pairs
        cdef vec* gradient = self.totals + k * self.n_totals
        cdef vec total
        self.link.differentiate(self.eta, self.point(0, k) + self.form.size, n)
        for a in range(self.link.n_predictors):
            self.weigh(self.link.surpluses + a * PITCH, n)
            gradient[0] += column_sum(self.terms, n)
            for j in range(p):
                total = splat(0)
                for v in range(n):
                    total += self.terms[v] * (self.inputs.x[j * PITCH + v] - self.form.centre[j])
                gradient[1 + j] += total
            gradient += 1 + p
            for b in range(a + 1):
                self.weigh(self.link.curvatures(a, b, n), n)
                self.information.add(self.inputs, pair, self.terms)
                pair += 1
        if self.link.has_dispersion:
            gradient[0] += column_product(self.weights, self.link.slopes, n)
            gradient[1] += column_product(self.weights, self.link.bends, n)

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        cdef Py_ssize_t k, v
        for k in range(self.n_states):
            self.predict(tile, self.point(0, k))
            self.link.expect(self.eta, self.trials_of(tile), tile.n_vectors, self.terms)
            for v in range(tile.n_vectors):
                self.terms[v] *= 1 - self.zero_probabilities[k]
            add_to_gaps(tile, 0, self.scores + k * PITCH, self.terms, out)
        return 0

    cdef void export(self, double* out) noexcept nogil:
        cdef Py_ssize_t a, b, i, k, m = self.form.size, pair = 0
        cdef const vec* totals
        memset(out, 0, self.n_states * self.form.n_sums * sizeof(double))
        for k in range(self.n_states):
            totals = self.totals + k * self.n_totals
            for i in range(m):
                out[i] = lane_sum(totals[i])
            for a in range(self.link.n_predictors):
                for b in range(a + 1):
                    self.export_block(pair, a, b, out + m)
                    pair += 1
            if self.link.has_dispersion:
                out[m + m * m - 1] = lane_sum(totals[m])
            for i in range(N_TALLIES + N_CANDIDATES):
                out[m + m * m + i] = lane_sum(totals[m + 1 + i])
            out += self.form.n_sums

    cdef void export_block(
        self, Py_ssize_t pair, Py_ssize_t a, Py_ssize_t b, double* matrix
    ) noexcept nogil:
        """Write the information of predictors a and b, which is symmetric within its block too."""
        cdef Py_ssize_t i, j, p = self.form.p, d = max(p, 1), q = 1 + p, m = self.form.size
        cdef double value
        memset(self.block, 0, (1 + d + d * d) * sizeof(double))
        self.information.export(pair, self.block)
        for i in range(q):
            for j in range(i + 1):
                value = self.block[i * p + j] if j else self.block[i]
                value = value if a == b else -value
                matrix[(a * q + i) * m + b * q + j] = matrix[(a * q + j) * m + b * q + i] = value
                matrix[(b * q + i) * m + a * q + j] = matrix[(b * q + j) * m + a * q + i] = value

    def sums(self):
        """Return the sums, with a row for each state."""
        result = empty((self.n_states, self.form.n_sums))
        self.export(cells_of(result, result.size))
        return result
