# Whole iterations of EM on small data, without the GIL and without allocating.
#
# On a few thousand rows, a pass takes less time than Python needs to pack its parameters and
# unpack its sums. A loop keeps its workspaces, and leaves to Python any step that is not routine.
#
# Uses: memory, arrays, extrapolation, parts.

cdef enum:
    MOST_STEPS = 4096  # of one call


@cython.final
cdef class Iterate:
    """One step of EM: the parameters before it, their statistics, and the parameters after it.

    The statistics hold only if it `has_statistics`, and the parameters after if it `is_complete`.
    """

    cdef Memory memory
    cdef readonly Loop loop
    cdef readonly double log_likelihood
    cdef readonly bint has_statistics, is_complete
    cdef Py_ssize_t n_skipped, most_skipped
    cdef double* earlier  # the log-likelihoods of the skipped steps
    cdef double* before
    cdef double* statistics
    cdef double* after

    def __cinit__(self, Loop loop not None):
        self.loop, self.memory = loop, Memory()
        self.before = self.memory.doubles(2 * loop.n_parameters + loop.n_statistics)
        self.after = self.before + loop.n_parameters
        self.statistics = self.after + loop.n_parameters

    def skipped(self):
        """Return the log-likelihoods of the steps that the same call took before this one."""
        cdef Py_ssize_t i
        return [self.earlier[i] for i in range(self.n_skipped)]

    def parameters(self, *, bint after):
        """Return the learned parameters by name, as they were before the step or `after` it."""
        cdef dict found = {}
        cdef const double* values = self.after if after else self.before
        cdef LoopPart part
        for part in self.loop.parts:
            values = name_arrays(values, part.parameter_shapes, found)
        return found

    def summaries(self):
        """Return the statistics by name: the structure's, and the family's."""
        cdef dict structure = {}, family = {}
        cdef const double* values = self.statistics
        cdef LoopPart part
        for part in self.loop.parts:
            found = family if part is self.loop.family else structure
            values = name_arrays(values, part.statistic_shapes, found)
        return structure, family


cdef const double* name_arrays(const double* values, dict shapes, dict found) except NULL:
    """Copy a run of values to arrays in `found`, and return where the run ends."""
    for name, shape in shapes.items():
        found[name] = new_array(values, shape)
        values += product_of(shape)
    return values


cdef class Loop:
    """EM for a structure of one or two tables, and a family. One thread may use it at a time."""

    cdef Memory memory
    cdef LoopTable first, second  # the second may be None
    cdef LoopFamily family
    cdef tuple parts
    cdef Py_ssize_t n_parameters, n_statistics
    cdef Py_ssize_t family_at  # where its parameters begin, and its statistics too
    cdef readonly bint has_prior  # or else the log prior is zero for all parameters

    cdef int join(self, LoopTable first, LoopTable second, LoopFamily family, Rows rows) except -1:
        cdef LoopPart part
        if rows.n_columns != family.n_columns:
            raise ValueError(f"X has {rows.n_columns} columns, not {family.n_columns}.")
        self.memory, self.first, self.second, self.family = Memory(), first, second, family
        self.parts = (first, family) if second is None else (first, second, family)
        for part in self.parts:
            self.n_parameters += part.n_parameters
            self.n_statistics += part.n_statistics
            self.has_prior |= part.has_prior
        self.family_at = self.n_parameters - family.n_parameters
        return 0

    cdef int prepare(self, const double* parameters) except -1:
        """Make any workspace that the first pass lacks, while this thread has the GIL."""
        return 0

    cdef int expect(self, Iterate step) except -1 nogil:
        """Do the E-step: set the log-likelihood, the statistics and `has_statistics`."""
        return 0

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        cdef Py_ssize_t at = self.first.n_parameters
        self.first.update(before, statistics, after)
        if self.second is not None:
            self.second.update(before + at, statistics + at, after + at)
        at = self.family_at
        return self.family.update(before + at, statistics + at, after + at)

    def start(self, parameters, double log_likelihood):
        """Return a stand-in for a step that had this log-likelihood and gave these parameters."""
        cdef Iterate start = Iterate(self)
        cdef double* values = start.after
        cdef LoopPart part
        for part in self.parts:
            for name, shape in part.parameter_shapes.items():
                read_array(parameters[name], values, product_of(shape))
                values += product_of(shape)
        start.log_likelihood, start.is_complete = log_likelihood, True
        return start

    def advance(self, Iterate source not None, Py_ssize_t n_steps, double least_gain):
        """Take up to `n_steps` after `source`, and return the last.

        It stops after any step that is incomplete, or whose log-likelihood has not risen by
        `least_gain`.
        """
        cdef Iterate step = self.follower(source, n_steps)
        with nogil:
            self.iterate(step, least_gain)
        return step

    cdef Iterate follower(self, Iterate source, Py_ssize_t n_steps):
        """Return the step after `source`, not yet taken, with all that `iterate` needs."""
        self.require_own(source)
        cdef Iterate step = Iterate(self)
        step.most_skipped = min(max(n_steps, 1), MOST_STEPS) - 1
        step.earlier = <double*> step.memory.bytes(step.most_skipped, sizeof(double), False)
        step.log_likelihood = source.log_likelihood
        memcpy(step.before, source.after, self.n_parameters * sizeof(double))
        self.prepare(step.before)
        return step

    cdef int iterate(self, Iterate step, double least_gain) except -1 nogil:
        """Take the step, and replace it by the next for as long as `advance` would."""
        cdef double previous
        while True:
            previous = step.log_likelihood
            self.expect(step)
            step.has_statistics &= step.log_likelihood > -INFINITY
            step.is_complete = step.has_statistics and self.update(
                step.before, step.statistics, step.after
            )
            if not step.is_complete or step.n_skipped == step.most_skipped:
                return 0
            if not step.log_likelihood - previous >= least_gain:
                return 0
            step.earlier[step.n_skipped] = step.log_likelihood
            step.n_skipped += 1
            memcpy(step.before, step.after, self.n_parameters * sizeof(double))

    def leap(
        self, Iterate first not None, Iterate second not None, Iterate third not None, double length
    ):
        """Return a start from extrapolated statistics, or None if its M-step needs a repair."""
        cdef Iterate step, start = Iterate(self)
        cdef Py_ssize_t i
        for step in (first, second, third):
            self.require_own(step)
        for i in range(self.n_statistics):
            start.statistics[i] = extrapolate(
                first.statistics[i], second.statistics[i], third.statistics[i], length,
                i >= self.family_at and self.family.is_signed(i - self.family_at),
            )
        start.is_complete = self.update(third.after, start.statistics, start.after)
        return start if start.is_complete else None

    cdef int require_own(self, Iterate step) except -1:
        if step.loop is not self or not step.is_complete:
            raise ValueError("A loop can continue only its own complete steps.")
        return 0


def advance_each(list sources, Py_ssize_t n_steps, double least_gain):
    """Do `Loop.advance` for the source of each of several loops, releasing the GIL only once.

    Where the rows raise a ValueError, the result is None.
    """
    cdef Iterate source
    cdef list steps = [source.loop.follower(source, n_steps) for source in sources]
    cdef Py_ssize_t at, n = len(steps)
    cdef Memory memory = Memory()
    cdef void** pointers = <void**> memory.bytes(n, sizeof(void*), False)
    for at in range(n):
        pointers[at] = <void*> steps[at]
    at = 0
    while at < n:
        try:
            with nogil:
                while at < n:
                    (<Iterate> pointers[at]).loop.iterate(<Iterate> pointers[at], least_gain)
                    at += 1
        except ValueError:
            steps[at] = None
            at += 1
    return steps
