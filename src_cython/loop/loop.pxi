# One step of EM for any model. It knows no family and no structure.
#
# On a few thousand rows, a pass takes less time than Python needs to pack its parameters and unpack
# its sums. So a compiled model steps without the GIL and without allocating. Whatever it leaves
# undone, the loop asks of its subclass in Python, and that is everything if there is no such model.
#
# Uses: memory, arrays, named, structures (CompiledModel), extrapolation.

@cython.final
cdef class Iterate:
    """One step of EM: the parameters before it, their statistics, and the parameters after it.

    With a compiled model they lie flat, here, and parameters are read and set as dicts. Otherwise
    the loop's subclass keeps them in `step`.
    """

    cdef Memory memory
    cdef dict shapes  # of the parameters
    cdef Py_ssize_t n_parameters, n_statistics
    cdef double* _before
    cdef double* _statistics
    cdef double* _after
    cdef public double log_likelihood
    cdef readonly bint has_statistics
    cdef bint is_routine  # whether the compiled model did it all
    cdef public object step

    def __cinit__(self, CompiledModel model):
        if model is not None:
            self.n_parameters, self.n_statistics = model.n_parameters, model.n_statistics
            self.memory, self.shapes = Memory(), model.parameter_shapes
            self._before = self.memory.doubles(2 * self.n_parameters + self.n_statistics)
            self._after = self._before + self.n_parameters
            self._statistics = self._after + self.n_parameters

    cdef dict named(self, const double* parameters):
        cdef dict named = {}
        write_named(self.shapes, parameters, named, None)
        return named

    @property
    def before(self):
        return self.named(self._before)

    @property
    def statistics(self):
        return new_array(self._statistics, self.n_statistics)

    @statistics.setter
    def statistics(self, values):
        read_array(values, self._statistics, self.n_statistics)

    @property
    def after(self):
        return self.named(self._after)

    @after.setter
    def after(self, parameters):
        read_named(self.shapes, parameters, self._after)


cdef class Loop:
    """Takes steps, by the `compiled` model if there is one. One thread may use it at a time.

    The subclass in ``fastmix/_core/em.py`` has the methods that it calls.
    """

    cdef readonly CompiledModel compiled
    cdef const uint8_t[::1] is_signed  # for each statistic, once a leap needs it

    def __init__(self, CompiledModel compiled):
        self.compiled, self.is_signed = compiled, None

    cdef int follow(self, Iterate step, Iterate source, double to_reach) except -1 nogil:
        """Take the step after `source`.

        Unless the objective `to_reach` is NaN, this is a trial. That returns False in place of an
        error, or as soon as it is known to fall short.
        """
        step.has_statistics = step.is_routine = False
        if self.compiled is not None:
            memcpy(step._before, source._after, step.n_parameters * sizeof(double))
            step.log_likelihood = NAN
            step.has_statistics = (  # a part may ask for its pass again
                self.compiled.expect(step._before, step._statistics, &step.log_likelihood)
                or self.compiled.expect(step._before, step._statistics, &step.log_likelihood)
            ) and step.log_likelihood > -INFINITY
            # A leap that overshoots often starves a state, whose repair would take longest.
            if not self.compiled.has_prior and step.log_likelihood < to_reach:
                return False
            step.is_routine = step.has_statistics and self.compiled.update(
                step._before, step._statistics, step._after
            )
        if not step.is_routine:
            with gil:
                try:
                    self.complete(step, source)
                except ValueError:
                    if isnan(to_reach):
                        raise
                    return False
        return True

    cdef int leap(
        self, Iterate start, Iterate first, Iterate second, Iterate third, double length
    ) except -1 nogil:
        """Do an M-step from extrapolated statistics, and return whether it succeeded."""
        if not third.is_routine:
            with gil:
                try:
                    self.complete_leap(start, (first, second, third), length)
                except ValueError:
                    return False
                return True
        extrapolate(
            first._statistics, second._statistics, third._statistics, &self.is_signed[0],
            start.n_statistics, length, start._statistics,
        )
        # The steps needed no repair, so a leap that does has overshot.
        return self.compiled.update(third._after, start._statistics, start._after)

    cdef double objective(self, Iterate step) except? -1 nogil:
        """What EM raises, as it stood before the step."""
        if self.compiled is not None and not self.compiled.has_prior:
            return step.log_likelihood
        with gil:
            return step.log_likelihood + self.log_prior(step)
