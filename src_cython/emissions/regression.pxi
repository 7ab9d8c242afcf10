# Gaussian and Student-t emissions whose means are linear in further columns, the inputs.
#
# Each state's noise is an ordinary Gaussian kernel, which is shown that state's residuals. Sums are
# taken of residuals too: those of the responses would lose the noise where the fit is close.
#
# Uses: vector, memory, tile, emission, moments, gaussian, columnwise (as_table).

cdef inline void predict_linear(
    const vec* inputs, Py_ssize_t n_inputs, Py_ssize_t n_vectors, const double* line, vec* out
) noexcept nogil:
    """out = line[0] + inputs @ line[1:]."""
    cdef vec total[STRIP]
    cdef Py_ssize_t i, v, s
    for v from 0 <= v < n_vectors by STRIP:
        for s in range(STRIP):
            total[s] = splat(line[0])
        for i in range(n_inputs):
            for s in range(STRIP):
                total[s] += line[1 + i] * inputs[i * PITCH + v + s]
        for s in range(STRIP):
            out[v + s] = total[s]


@cython.final
cdef class Regression(Emission):
    """Rows of d responses and then p inputs, with one Gaussian kernel of `noises` for each state.

    `lines` (n_states, d, 1 + p) hold each intercept and then its coefficients. The residuals and
    the inputs are summed together about `pivots` (n_states, d + p).
    """

    cdef list owned  # keeps alive the noises, which are read without the GIL
    cdef void** noises
    cdef Py_ssize_t d, p
    cdef const double[:, :, ::1] lines
    cdef const double[:, ::1] pivots
    cdef vec* x  # one state's residuals, then the inputs
    cdef vec* predicted
    cdef Tile residuals, joint
    cdef Moments moments

    def __init__(self, list noises, *, lines, pivots):
        cdef Gaussian noise
        self.lines = as_table(lines, (len(noises), *np.shape(lines)[1:]))
        self.d, self.p = self.lines.shape[1], self.lines.shape[2] - 1
        self.pivots = as_table(pivots, (len(noises), self.d + self.p))
        self.prepare(len(noises), (self.d + self.p) * (self.d + self.p))
        self.owned = list(noises)
        self.noises = <void**> self.memory.bytes(self.n_states, sizeof(void*), True)
        for k, noise in enumerate(noises):
            if noise is None or noise.n_states != 1 or noise.d != self.d:
                raise ValueError(f"Each noise must be one Gaussian in {self.d} columns.")
            self.noises[k] = <void*> noise
            self.keeps_terms |= noise.keeps_terms
        self.x = self.memory.vectors((self.d + self.p) * PITCH)
        self.predicted = self.memory.vectors(PITCH)
        self.residuals, self.joint = Tile(None, 0), Tile(None, 0)

    cdef int begin_sums(self) except -1:
        self.moments = Moments(self.pivots, True)
        for noise in self.owned:
            (<Emission> noise).begin_sums()
        return 0

    cdef void predict(self, Tile tile, Py_ssize_t k, Py_ssize_t j) noexcept nogil:
        predict_linear(
            tile.x + self.d * PITCH, self.p, tile.n_vectors, &self.lines[k, j, 0], self.predicted
        )

    cdef void find_residuals(self, Tile tile, Py_ssize_t k) noexcept nogil:
        cdef Py_ssize_t j, v
        for j in range(self.d):
            self.predict(tile, k, j)
            for v in range(tile.n_vectors):
                self.x[j * PITCH + v] = tile.x[j * PITCH + v] - self.predicted[v]
        self.residuals.show(tile, self.x, self.d)

    cdef inline void hand_weights(self, Py_ssize_t k) noexcept nogil:
        memcpy((<Gaussian> self.noises[k]).scores, self.scores + k * PITCH, PITCH * sizeof(vec))

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k
        for k in range(self.n_states):
            self.find_residuals(tile, k)
            (<Gaussian> self.noises[k]).log_density(self.residuals)
            memcpy(self.scores + k * PITCH, (<Gaussian> self.noises[k]).scores, PITCH * sizeof(vec))
        return 0

    cdef int accumulate(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t k
        cdef const vec* weights
        memcpy(self.x + self.d * PITCH, tile.x + self.d * PITCH, self.p * PITCH * sizeof(vec))
        for k in range(self.n_states):
            self.find_residuals(tile, k)
            self.hand_weights(k)
            (<Gaussian> self.noises[k]).accumulate(self.residuals)  # this fills their gaps
            weights = self.scores + k * PITCH
            if (<Gaussian> self.noises[k]).student:
                weights = (<Gaussian> self.noises[k]).reweighted
            self.joint.show(tile, self.x, self.d + self.p)
            self.moments.read(self.joint)
            self.moments.add(self.joint, k, weights)
        return 0

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        cdef Py_ssize_t j, k
        for k in range(self.n_states):
            self.find_residuals(tile, k)
            (<Gaussian> self.noises[k]).fill_gaps(self.residuals, 0)
            for j in range(self.d):
                self.predict(tile, k, j)
                add_to_gaps(tile, j, self.scores + k * PITCH, self.predicted, out)
                add_to_gaps(tile, j, self.scores + k * PITCH, self.x + j * PITCH, out)
        return 0

    def sums(self):
        """Return the noises' sums, and in the same layout those of residuals and inputs."""
        cdef Py_ssize_t k, width = self.d + self.p
        joint = np.zeros((self.n_states, N_EXTRAS + 1 + width + width * width))
        cdef double[:, ::1] out = joint
        for k in range(self.n_states):
            self.moments.export(k, &out[k, N_EXTRAS])
        return np.concatenate([noise.sums() for noise in self.owned]), joint
