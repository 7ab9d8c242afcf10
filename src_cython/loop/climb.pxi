# One run of EM, plain or accelerated. Python passes the rules for stopping as numbers.
#
# Uses: memory, loop.

cdef enum:
    N_KEPT = 5  # iterates: three steps, a leap from them, and the step from there
    GROWTH = 4  # of the longest leap allowed, after each one that succeeds at that length

# If a plain step gains this share of the tolerance, even a hundred more would not matter.
cdef double NEGLIGIBLE_GAIN = 0.01


@cython.final
cdef class Climb:
    """A run of a `loop` from the parameters `start`.

    Its `history` has an entry for each iteration: the log-likelihood, or else what `measure` makes
    of the step. `report` is given each entry as it is made. `previous` stands before the first.
    """

    cdef readonly Loop loop
    cdef readonly Py_ssize_t n_passes, n_iterations
    cdef public object report
    cdef object measure
    cdef Memory memory
    cdef list owned  # keeps alive the iterates, which are read without the GIL
    cdef void* kept[N_KEPT]  # the latest step comes first
    cdef double* entries  # `previous`, and then the history
    cdef Py_ssize_t capacity
    cdef double reached  # the objective, or NaN until it is needed
    cdef double gains[2]  # of the objective, in the last iteration and the one before
    cdef double plain_gain, longest

    def __init__(
        self, Loop loop not None, start, measure=None, report=None, double previous=-INFINITY
    ):
        self.loop, self.measure, self.report, self.memory = loop, measure, report, Memory()
        self.owned, self.capacity = [], 128
        self.entries = self.memory.doubles(self.capacity)
        self.entries[0], self.reached, self.longest = previous, NAN, GROWTH
        self.gains[0] = self.gains[1] = self.plain_gain = INFINITY
        self.keep(2)
        loop.begin(self.owned[0], start)

    cdef int keep(self, Py_ssize_t n) except -1:
        cdef Py_ssize_t i
        for i in range(len(self.owned), n):
            self.owned.append(Iterate(self.loop.compiled))
            self.kept[i] = <void*> self.owned[i]
        return 0

    @property
    def history(self):
        cdef Py_ssize_t i
        return [self.entries[i] for i in range(1, self.n_iterations + 1)]

    @property
    def last(self):
        """The latest step, or None."""
        return self.loop.step_of(<Iterate> self.kept[0]) if self.n_passes else None

    @property
    def objective(self):
        """What EM raises, as it stood before the latest step."""
        return self.find_objective() if self.n_passes else -INFINITY

    cdef double find_objective(self) except? -1 nogil:
        if isnan(self.reached):
            self.reached = self.loop.objective(<Iterate> self.kept[0])
        return self.reached

    cdef int step(self, Py_ssize_t spare) except -1 nogil:
        """Take a plain step, in the place of the iterate `spare`."""
        self.loop.follow(<Iterate> self.kept[spare], <Iterate> self.kept[0], NAN)
        self.n_passes += 1
        self.promote(spare, NAN)
        return 0

    cdef inline void promote(self, Py_ssize_t at, double objective) noexcept nogil:
        cdef void* latest = self.kept[at]
        memmove(&self.kept[1], &self.kept[0], at * sizeof(void*))
        self.kept[0], self.reached = latest, objective

    cdef int record(self) except -1 nogil:
        cdef double* larger
        self.n_iterations += 1
        if self.n_iterations == self.capacity:
            with gil:
                larger = self.memory.doubles(2 * self.capacity)
            memcpy(larger, self.entries, self.capacity * sizeof(double))
            self.entries, self.capacity = larger, 2 * self.capacity
        self.entries[self.n_iterations] = (<Iterate> self.kept[0]).log_likelihood
        if self.measure is not None or self.report is not None:
            with gil:
                if self.measure is not None:
                    self.entries[self.n_iterations] = self.measure(self.last)
                if self.report is not None:
                    self.report(self.entries[self.n_iterations])
        return 0

    cdef inline double change(self, Py_ssize_t ago) noexcept nogil:
        cdef Py_ssize_t at = self.n_iterations - ago
        return self.entries[at] - self.entries[at - 1] if at > 0 else INFINITY

    def iterate(self, Py_ssize_t n_iter, double tol, double rounding=0, bint projects=False):
        """Do plain EM until it has converged, and return whether it has within `n_iter` in all.

        It has when the last entry of the history rose by less than `tol`, and fell by no more than
        that or the share `rounding` of itself. If it `projects`, all that is still to come counts,
        on the assumption that gains shrink geometrically (Aitken).
        """
        cdef bint has_converged
        with nogil:
            has_converged = self.climb(n_iter, tol, rounding, projects)
        return has_converged

    cdef int climb(
        self, Py_ssize_t n_iter, double tol, double rounding, bint projects
    ) except -1 nogil:
        cdef double gain, most_fall
        while True:
            gain = self.change(0)
            most_fall = max(tol, rounding * fabs(self.entries[self.n_iterations]))
            if projects and gain > 0:
                gain /= 1 - gain / self.change(1) if gain < self.change(1) else 0
            if -most_fall <= gain < tol:
                return True
            if self.n_iterations >= n_iter:
                return False
            self.step(1)
            self.record()

    def accelerate(
        self, Py_ssize_t n_iter, double tol, double to_beat=-INFINITY, double patience=0,
        double most_passes=INFINITY,
    ):
        """Do SQUAREM until two iterations gain less than `tol`, and return whether they have.

        An iteration is two steps, a leap and a step from there, unless that is a loss. It gives up
        after `n_iter` of them or `most_passes` in all, or once it is slowing down and `patience`
        more at its present pace would not bring the objective to `to_beat`.
        """
        cdef double before
        cdef bint has_converged
        self.keep(N_KEPT)
        if self.loop.compiled is not None and self.loop.is_signed is None:
            self.loop.is_signed = self.loop.signs()
        with nogil:
            if not self.n_passes:
                self.step(1)
                self.record()
            while True:
                before, has_converged = self.find_objective(), self.has_settled(tol)
                if has_converged or self.n_iterations >= n_iter or self.n_passes >= most_passes:
                    break
                if self.gains[0] < self.gains[1] < INFINITY and (
                    before + patience * self.gains[0] < to_beat
                ):
                    break
                self.cycle(tol)
                self.gains[1], self.gains[0] = self.gains[0], self.find_objective() - before
                self.record()
        return has_converged

    cdef bint has_settled(self, double tol) noexcept nogil:
        return fabs(self.change(0)) < tol and (
            fabs(self.plain_gain) < NEGLIGIBLE_GAIN * tol
            or fabs(self.gains[0]) + fabs(self.gains[1]) < tol
        )

    cdef int cycle(self, double tol) except -1 nogil:
        cdef double gains[2]
        cdef double before, rate, length
        cdef int i
        for i in range(2):
            before = self.find_objective()
            self.step(2)
            gains[i] = self.plain_gain = self.find_objective() - before
            if fabs(gains[i]) < NEGLIGIBLE_GAIN * tol:
                return 0
        if not (gains[0] > 0 and gains[1] > 0):
            return 0
        # Gains shrink by the square of EM's rate r, and 1 / (1 - r) steps remain.
        rate = sqrt(gains[1] / gains[0])
        length = self.longest if rate >= 1 else min(1 / (1 - rate), self.longest)
        if not self.leap(length):
            self.longest = max(length / GROWTH, 2)
        elif length == self.longest:
            self.longest *= GROWTH
        return 0

    cdef int leap(self, double length) except -1 nogil:
        """Step from extrapolated statistics, and return whether that was an improvement."""
        cdef void** kept = self.kept
        cdef double objective
        if not self.loop.leap(
            <Iterate> kept[3], <Iterate> kept[2], <Iterate> kept[1], <Iterate> kept[0], length
        ):
            return False
        self.n_passes += 1
        if not self.loop.follow(<Iterate> kept[4], <Iterate> kept[3], self.reached):
            return False
        objective = self.loop.objective(<Iterate> kept[4])
        if not objective >= self.reached:
            return False
        self.promote(4, objective)
        return True


def iterate_each(list climbs, Py_ssize_t n_iter, double tol, double rounding):
    """Do `Climb.iterate` for several, and give up the GIL only once. An error stops the rest."""
    cdef Memory memory = Memory()
    cdef Py_ssize_t i, n = len(climbs)
    cdef void** each = <void**> memory.bytes(n, sizeof(void*), False)
    cdef Climb climb
    for i, climb in enumerate(climbs):
        if climb is None:
            raise TypeError("Each must be a Climb.")
        each[i] = <void*> climb
    with nogil:
        for i in range(n):
            (<Climb> each[i]).climb(n_iter, tol, rounding, False)
