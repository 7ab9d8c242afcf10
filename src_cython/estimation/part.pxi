# A model's parts as the loop sees them. Each keeps its parameters, and its statistics, as one run
# of doubles, and does its M-step with the same kernel that its Python class calls.
#
# Uses: memory, arrays, named, emission.

cdef class CompiledPart:
    """`parameter_shapes` and `statistic_shapes` name the arrays in each run, in order.

    The shape of a statistic that holds moments is a list of their three shapes.
    """

    cdef readonly dict parameter_shapes, statistic_shapes
    cdef Py_ssize_t n_parameters, n_statistics
    cdef readonly bint has_prior  # or else the log prior is zero for all parameters

    cdef int lay_out(self, dict parameter_shapes, dict statistic_shapes) except -1:
        self.parameter_shapes, self.statistic_shapes = parameter_shapes, statistic_shapes
        self.n_parameters += size_of_named(parameter_shapes)
        self.n_statistics += size_of_named(statistic_shapes)
        return 0

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        """Do the M-step, or return False to leave it to Python, as a repair is."""
        return False


cdef class CompiledFamily(CompiledPart):
    """A part with an emission, which is packed again in place for each pass.

    One that `takes_weights` adds a mixture's log-weights to its densities at no cost, and its
    first statistics are each state's summed responsibilities.
    """

    cdef Emission emission
    cdef readonly Py_ssize_t n_columns
    cdef bint takes_weights

    cdef void load(self, const double* parameters, const double* log_weights) noexcept nogil:
        """Pack the parameters, and clear the sums. `log_weights` may be NULL."""

    cdef bint collect(self, double* statistics) noexcept nogil:
        """Write the statistics of a pass, or return False if it must be repeated.

        The loop repeats it once, with the same parameters, and then leaves it to Python.
        """
        return False


@cython.final
cdef class CompiledProduct(CompiledFamily):
    """The `factors` of the first of `n_columns`, whose names gain `prefixes`."""

    cdef list owned  # keeps alive the factors, which are read without the GIL
    cdef void** factors
    cdef Py_ssize_t n_factors

    def __init__(self, list factors, list prefixes, Py_ssize_t n_columns):
        cdef CompiledFamily factor
        cdef dict parameter_shapes = {}, statistic_shapes = {}
        cdef list emissions = [], edges = [0]
        for factor, prefix in zip(factors, prefixes):
            for name, shape in factor.parameter_shapes.items():
                parameter_shapes[prefix + name] = shape
            for name, shape in factor.statistic_shapes.items():
                statistic_shapes[prefix + name] = shape
            emissions.append(factor.emission)
            edges.append(edges[len(edges) - 1] + factor.n_columns)
            self.has_prior |= factor.has_prior
        self.lay_out(parameter_shapes, statistic_shapes)
        self.emission, self.n_columns = Product(emissions, edges), n_columns
        self.owned, self.n_factors = factors, len(emissions)
        self.factors = <void**> self.emission.memory.bytes(self.n_factors, sizeof(void*), False)
        for i in range(self.n_factors):
            self.factors[i] = <void*> factors[i]

    cdef void load(self, const double* parameters, const double* log_weights) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_factors):
            (<CompiledFamily> self.factors[i]).load(parameters, NULL)
            parameters += (<CompiledFamily> self.factors[i]).n_parameters

    cdef bint collect(self, double* statistics) noexcept nogil:
        cdef Py_ssize_t i
        cdef bint is_done = True
        for i in range(self.n_factors):
            is_done &= (<CompiledFamily> self.factors[i]).collect(statistics)
            statistics += (<CompiledFamily> self.factors[i]).n_statistics
        return is_done

    cdef bint update(
        self, const double* before, const double* statistics, double* after
    ) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.n_factors):
            if not (<CompiledFamily> self.factors[i]).update(before, statistics, after):
                return False
            before += (<CompiledFamily> self.factors[i]).n_parameters
            after += (<CompiledFamily> self.factors[i]).n_parameters
            statistics += (<CompiledFamily> self.factors[i]).n_statistics
        return True
