# An emission that is written in Python, and called for each tile with the GIL.
#
# Uses: vector, memory, tile, emission.

@cython.final
cdef class Callback(Emission):
    """The emission that two Python functions describe.

    `log_density(X)` maps rows (n, d) to log-densities (n, K). `accumulate(X, weights)`, with
    weights (n, K), returns a dict of arrays that add up over rows. Both get fresh arrays.
    """

    cdef object density_function, sums_function
    cdef dict totals  # None before the first tile

    def __init__(self, Py_ssize_t n_states, log_density, accumulate):
        self.prepare(n_states, 0)
        self.density_function, self.sums_function = log_density, accumulate

    cdef int begin_sums(self) except -1:
        self.totals = None
        return 0

    cdef int log_density(self, Tile tile) except -1 nogil:
        with gil:
            with KeepDenormals():
                result = self.density_function(as_rows(tile, tile.x, tile.n_columns))
                return self.store_scores(tile, result)

    cdef int store_scores(self, Tile tile, result) except -1:
        result = checked_result("log_density", result, (tile.n_rows, self.n_states))
        cdef const double[:, :] values = result
        cdef Py_ssize_t i, k
        for k in range(self.n_states):
            for i in range(tile.n_vectors * LANES):  # the last row pads the tile
                (<double*> self.scores)[k * STRIDE + i] = values[min(i, tile.n_rows - 1), k]
        return 0

    cdef int accumulate(self, Tile tile) except -1 nogil:
        with gil:
            with KeepDenormals():
                result = self.sums_function(
                    as_rows(tile, tile.x, tile.n_columns), as_rows(tile, self.scores, self.n_states)
                )
                return self.add_to_totals(result)

    cdef int add_to_totals(self, result) except -1:
        if not isinstance(result, dict):
            raise ValueError(
                f"accumulate must return a dict of arrays, got {type(result).__name__}."
            )
        if self.totals is None:
            self.totals = {name: np.zeros(np.shape(value)) for name, value in result.items()}
        if result.keys() != self.totals.keys():
            raise ValueError(
                "accumulate must return the same keys for any rows, "
                f"but returned {list(self.totals)} and then {list(result)}."
            )
        for name, total in self.totals.items():
            total += checked_result(f"accumulate, for {name!r},", result[name], total.shape)
        return 0

    cdef int impute(self, Tile tile, double* out) except -1 nogil:
        with gil:
            raise ValueError("This emission family cannot impute missing values.")

    def sums(self):
        """Return the sum, key by key, of what `accumulate` returned."""
        return self.totals or {}


cdef object as_rows(Tile tile, const vec* columns, Py_ssize_t n_columns):
    """Copy columns that are laid out like the tile's into a new array, (n_rows, n_columns)."""
    result = np.empty((tile.n_rows, n_columns))
    cdef double[:, ::1] out = result
    cdef Py_ssize_t i, j
    for i in range(tile.n_rows):
        for j in range(n_columns):
            out[i, j] = (<const double*> columns)[j * STRIDE + i]
    return result


cdef object checked_result(str source, result, tuple shape):
    """Return what a Python function returned as float64, or raise if it is not of use."""
    array = np.asarray(result)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{source} must return real numbers, got {array.dtype}.")
    if array.shape != shape:
        raise ValueError(f"{source} must return the shape {shape}, got {array.shape}.")
    if not (array < INFINITY).all():
        raise ValueError(f"{source} returned {'NaN' if np.isnan(array).any() else '+inf'}.")
    return array.astype(np.float64)
