# The long run of a Markov chain: its stationary distribution, and how that follows its matrix.
#
# Uses: memory, checks, arrays, summaries (NO_DATA), tables (total_of), normal_equations.

cdef inline double add_logs(double a, double b) noexcept nogil:
    """log(exp(a) + exp(b))."""
    if a == -INFINITY or b == -INFINITY:
        return max(a, b)
    return max(a, b) + log1p(exp(-fabs(a - b)))


@cython.final
cdef class LongRun:
    """Workspaces for chains of `n` states."""

    cdef Memory memory
    cdef Py_ssize_t n
    cdef double* matrix
    cdef double* masses
    cdef double* totals
    cdef Py_ssize_t* roots  # for each state, the first of its closed class, or -1

    def __cinit__(self, Py_ssize_t n):
        self.n, self.memory = n, Memory()
        self.matrix, self.roots = self.memory.doubles(n * n), self.memory.indices(n)
        self.masses, self.totals = self.memory.doubles(n), self.memory.doubles(n)

    cdef void log_stationary(self, const double* log_transitions, double* out) noexcept nogil:
        """Write the logarithms of the distribution that the chain reaches from a uniform start.

        States are eliminated one by one without a subtraction (Grassmann, Taksar and Heyman), so
        the smallest transitions keep their precision. One state of each closed class remains.
        """
        cdef Py_ssize_t k, i, n = self.n
        cdef double term, whole = -INFINITY
        memcpy(self.matrix, log_transitions, n * n * sizeof(double))
        for k in range(n):
            self.masses[k], self.totals[k], self.roots[k] = 0, -INFINITY, k
        for k in range(n - 1, -1, -1):
            self.eliminate(k)
        for k in range(n):
            if self.roots[k] == k:
                out[k], whole = 0, add_logs(whole, self.masses[k])
            else:
                out[k] = -INFINITY
                for i in range(k):
                    term = out[i] + self.matrix[i * n + k]
                    if term > -INFINITY:
                        out[k], self.roots[k] = add_logs(out[k], term), self.roots[i]
            if self.roots[k] >= 0:
                self.totals[self.roots[k]] = add_logs(self.totals[self.roots[k]], out[k])
        for k in range(n):
            if self.roots[k] >= 0:
                out[k] += (self.masses[self.roots[k]] - whole) - self.totals[self.roots[k]]

    cdef void eliminate(self, Py_ssize_t k) noexcept nogil:
        """Pass the start and the moves through state k to those that remain, if it reaches any."""
        cdef Py_ssize_t i, j, n = self.n
        cdef double* logs = self.matrix
        cdef double leaving = -INFINITY
        for j in range(n):
            if j != k and self.roots[j] == j:
                leaving = add_logs(leaving, logs[k * n + j])
        if not leaving > -INFINITY:
            return
        self.roots[k] = -1
        for i in range(k):
            logs[i * n + k] -= leaving
        for j in range(n):
            if self.roots[j] == j:
                self.masses[j] = add_logs(
                    self.masses[j], self.masses[k] + (logs[k * n + j] - leaving)
                )
                for i in range(k):
                    if i != j:
                        logs[i * n + j] = add_logs(
                            logs[i * n + j], logs[i * n + k] + logs[k * n + j]
                        )

    cdef void passage_times(
        self, const double* transitions, const double* shares, double* times
    ) noexcept nogil:
        """Write the mean number of steps from each state to each other, or zero if infinite."""
        cdef Py_ssize_t i, j, n = self.n
        cdef const double* row
        cdef double rate
        for i in range(n):
            # Counting only real moves keeps the system well scaled however sticky the states are.
            row = transitions + i * n
            rate = max(total_of(row, i) + total_of(row + i + 1, n - i - 1), NO_DATA)
            for j in range(n):
                self.matrix[i * n + j] = (1 if i == j else -row[j] / rate) + 1.0 / n
                times[i * n + j] = (1 - <double> (i == j) / shares[i]) / rate
        solve_in_place(self.matrix, times, n)
        for j in range(n):
            self.totals[j] = times[j * n + j]
        for i in range(n * n):
            times[i] -= self.totals[i % n]
            if not isfinite(times[i]):
                times[i] = 0

    cdef void start_gradient(
        self, const double* starts, const double* transitions, const double* shares,
        const double* times, double* out,
    ) noexcept nogil:
        """Write the gradient of starts @ log(shares) in the logits of each row of transitions."""
        cdef Py_ssize_t i, j, n = self.n
        cdef double* distances = self.totals  # from each state to the first states
        for i in range(n):
            distances[i] = inner_product(times + i * n, starts, n)
        for i in range(n):
            for j in range(n):
                out[i * n + j] = shares[i] * transitions[i * n + j] * (distances[i] - distances[j])
            add_multiple(out + i * n, -total_of(out + i * n, n), transitions + i * n, n)


cdef void solve_in_place(double* matrix, double* targets, Py_ssize_t n) noexcept nogil:
    """Replace n columns of targets by their answers, which are not finite if there are none."""
    cdef Py_ssize_t k, i, best
    cdef double factor
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            if fabs(matrix[i * n + k]) > fabs(matrix[best * n + k]):
                best = i
        for i in range(n):
            matrix[k * n + i], matrix[best * n + i] = matrix[best * n + i], matrix[k * n + i]
            targets[k * n + i], targets[best * n + i] = targets[best * n + i], targets[k * n + i]
        for i in range(k + 1, n):
            factor = -matrix[i * n + k] / matrix[k * n + k]
            add_multiple(matrix + i * n + k, factor, matrix + k * n + k, n - k)
            add_multiple(targets + i * n, factor, targets + k * n, n)
    for k in range(n - 1, -1, -1):
        for i in range(k + 1, n):
            add_multiple(targets + k * n, -matrix[k * n + i], targets + i * n, n)
        for i in range(n):
            targets[k * n + i] /= matrix[k * n + k]


def log_stationary(log_transitions):
    """Do `LongRun.log_stationary` for matrices of the shape (..., K, K)."""
    logs = asarray(log_transitions, float64, "C")
    result = empty(logs.shape[:logs.ndim - 1])
    cdef Py_ssize_t at, size = result.size, n = logs.shape[logs.ndim - 1]
    cdef const double* matrices = cells_of(logs, size * n)
    cdef double* out = cells_of(result, size)
    cdef LongRun chain = LongRun(n)
    with nogil:
        for at from 0 <= at < size by n:
            chain.log_stationary(matrices + at * n, out + at)
    return result


def passage_times(transitions, shares):
    """Do `LongRun.passage_times` for matrices (..., K, K) and their stationary `shares`."""
    transitions, shares = asarray(transitions, float64, "C"), asarray(shares, float64, "C")
    result = empty(transitions.shape)
    cdef Py_ssize_t at, size = shares.size, n = shares.shape[shares.ndim - 1]
    cdef const double* matrices = cells_of(transitions, size * n)
    cdef const double* share = cells_of(shares, size)
    cdef double* out = cells_of(result, size * n)
    cdef LongRun chain = LongRun(n)
    with nogil:
        for at from 0 <= at < size by n:
            chain.passage_times(matrices + at * n, share + at, out + at * n)
    return result


def start_gradient(starts, transitions, shares, times):
    """Do `LongRun.start_gradient` for counts of first states (..., K), each with its own chain."""
    starts, shares = asarray(starts, float64, "C"), asarray(shares, float64, "C")
    transitions, times = asarray(transitions, float64, "C"), asarray(times, float64, "C")
    result = empty(transitions.shape)
    cdef Py_ssize_t at, size = shares.size, n = shares.shape[shares.ndim - 1]
    cdef const double* counts = cells_of(starts, size)
    cdef const double* matrices = cells_of(transitions, size * n)
    cdef const double* share = cells_of(shares, size)
    cdef const double* steps = cells_of(times, size * n)
    cdef double* out = cells_of(result, size * n)
    cdef LongRun chain = LongRun(n)
    with nogil:
        for at from 0 <= at < size by n:
            chain.start_gradient(
                counts + at, matrices + at * n, share + at, steps + at * n, out + at * n
            )
    return result
