# Emissions of zeros and ones.
#
# Uses: vector, tile, emission, counts (LOG_ZERO), columnwise.

cdef class Bernoulli(Columnwise):
    """Columns that are one with the given probabilities. The sums count ones, then zeros."""

    cdef Py_ssize_t n_columns  # that it reads
    cdef double* logs  # of each probability, and of its complement
    cdef vec* zeros

    def __init__(self, probabilities):
        self.prepare_columns(probabilities, 2, 4)
        self.n_columns = self.d
        self.logs = self.memory.doubles(2 * self.n_states * self.d)
        self.zeros = self.memory.vectors(PITCH)
        self.read_probabilities(&self.means[0, 0])

    cdef void read_probabilities(self, const double* probabilities) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_states * self.d):
            self.logs[2 * i] = max(log(probabilities[i]), LOG_ZERO)
            self.logs[2 * i + 1] = max(log1p(-probabilities[i]), LOG_ZERO)

    cdef void score_column(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        cdef const vec* ones = self.x
        cdef const vec* observed = self.observed
        cdef vec* scores
        cdef double log_one, log_zero
        cdef Py_ssize_t k, v, s
        for k in range(self.n_states):
            scores = self.scores + k * PITCH
            log_one = self.logs[2 * (k * self.d + j)]
            log_zero = self.logs[2 * (k * self.d + j) + 1]
            for v from 0 <= v < n_vectors by STRIP:
                for s in range(v, v + STRIP):
                    scores[s] = scores[s] + log_one * ones[s] + log_zero * (observed[s] - ones[s])

    cdef const vec* count_zeros(self, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t v
        for v in range(n_vectors):
            self.zeros[v] = self.observed[v] - self.x[v]
        return self.zeros

    cdef void sum_column(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        cdef const vec* zeros = self.count_zeros(n_vectors)
        cdef Py_ssize_t k
        for k in range(self.n_states):
            self.sums_of(k, j)[0] += column_product(self.scores + k * PITCH, self.x, n_vectors)
            self.sums_of(k, j)[1] += column_product(self.scores + k * PITCH, zeros, n_vectors)
