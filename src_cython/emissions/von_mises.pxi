# Emissions of angles.
#
# cos(x - mean) - 1 is minus half the squared chord between the two points of the circle. That
# form keeps its precision when the concentration is large.
#
# Uses: vector, tile, emission, columnwise.

cdef extern from *:
    """
    /* 2 pi in two parts. The first has 33 bits, so its product with up to 2^20 turns is exact. */
    #define TURN_HIGH 6.2831853069365025
    #define TURN_LOW 2.430840202602477e-10
    """
    const double TURN_HIGH, TURN_LOW

cdef enum:
    N_TAYLOR_TERMS = 11  # good to 2e-17 up to pi / 2


cdef inline void cosine_and_sine(vec x, vec* cosine, vec* sine) noexcept nogil:
    """From the Taylor series of half the angle, once whole turns are taken off."""
    cdef vec turns = (x * (1 / TURN_HIGH) + ROUNDER) - ROUNDER
    cdef vec half = 0.5 * ((x - turns * TURN_HIGH) - turns * TURN_LOW), square = half * half
    cdef vec c = splat(1), s = splat(1)
    cdef int i
    for i in range(N_TAYLOR_TERMS, 0, -1):
        c = 1.0 - square * (1.0 / ((2 * i - 1) * 2 * i)) * c
        s = 1.0 - square * (1.0 / ((2 * i + 1) * 2 * i)) * s
    s *= half
    cosine[0], sine[0] = (c - s) * (c + s), 2.0 * s * c


@cython.final
cdef class VonMises(Columnwise):
    """Columns of angles, whose log-densities at their `means` are `peaks`.

    The sums are the weight, and the totals of the cosines and of the sines.
    """

    cdef const double[:, ::1] concentrations, peaks, mean_cosines, mean_sines
    cdef vec* cosines
    cdef vec* sines

    def __init__(self, *, means, concentrations, peaks):
        self.prepare_columns(means, 3, WORK_TO_EXPONENTIATE)
        self.concentrations, self.peaks = self.like_means(concentrations), self.like_means(peaks)
        self.mean_cosines, self.mean_sines = np.cos(self.means), np.sin(self.means)
        self.cosines, self.sines = self.memory.vectors(PITCH), self.memory.vectors(PITCH)

    cdef void read(self, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t v
        for v in range(n_vectors):
            cosine_and_sine(self.x[v], self.cosines + v, self.sines + v)
            self.cosines[v] *= self.observed[v]

    cdef void score_column(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t k, v
        cdef vec across, up
        cdef double cosine, sine, peak, slope
        self.read(n_vectors)
        for k in range(self.n_states):
            cosine, sine = self.mean_cosines[k, j], self.mean_sines[k, j]
            peak, slope = self.peaks[k, j], -0.5 * self.concentrations[k, j]
            for v in range(n_vectors):
                across, up = self.cosines[v] - cosine, self.sines[v] - sine
                self.scores[k * PITCH + v] += self.observed[v] * (
                    peak + slope * (across * across + up * up)
                )

    cdef void sum_column(self, Py_ssize_t j, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t k
        cdef const vec* weights
        cdef vec* sums
        self.read(n_vectors)
        for k in range(self.n_states):
            weights, sums = self.scores + k * PITCH, self.sums_of(k, j)
            sums[0] += column_product(weights, self.observed, n_vectors)
            sums[1] += column_product(weights, self.cosines, n_vectors)
            sums[2] += column_product(weights, self.sines, n_vectors)
