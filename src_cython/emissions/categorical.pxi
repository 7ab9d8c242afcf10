# Emissions of one symbol a row.
#
# Uses: vector, arrays, tile, emission.

@cython.final
cdef class Categorical(Emission):
    """One symbol a row. `log_probabilities` has shape (n_states, n_symbols)."""

    cdef Py_ssize_t n_symbols, width
    cdef vec* table  # a row of states for each symbol, then one of zeros for a missing symbol
    cdef vec* counts
    cdef vec* rows
    cdef Py_ssize_t symbols[TILE]

    def __init__(self, const double[:, :] log_probabilities):
        self.prepare(log_probabilities.shape[0], 0)
        self.n_symbols, self.width = log_probabilities.shape[1], vectors_for(self.n_states)
        self.table = self.memory.vectors((self.n_symbols + 1) * self.width)
        self.rows = self.memory.vectors(TILE * self.width)
        cdef Py_ssize_t symbol, k
        for symbol in range(self.n_symbols):
            for k in range(self.n_states):
                self.row(self.table, symbol)[k] = log_probabilities[k, symbol]

    cdef inline double* row(self, vec* table, Py_ssize_t symbol) noexcept nogil:
        return <double*> (table + symbol * self.width)

    cdef int begin_sums(self) except -1:
        self.counts = self.memory.vectors((self.n_symbols + 1) * self.width)
        return 0

    cdef int read_symbols(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t i
        cdef double value
        for i in range(tile.n_rows):
            value = (<double*> tile.x)[i]
            if 0 <= value < self.n_symbols and <Py_ssize_t> value == value:
                self.symbols[i] = <Py_ssize_t> value
            elif isnan(value):
                self.symbols[i] = self.n_symbols
            else:
                with gil:
                    raise ValueError(
                        f"Input X contains the symbol {value:g} at row {tile.start + i}, but the "
                        f"model emits only the integers from 0 to {self.n_symbols - 1}."
                    )
        return 0

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t i, v, width = self.width
        self.read_symbols(tile)
        for v in range(width):
            for i in range(tile.n_rows):
                self.rows[i * width + v] = self.table[self.symbols[i] * width + v]
        transpose_to_columns(self.rows, width, width, self.scores, tile.n_vectors)
        return 0

    cdef int accumulate(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t i, v, width = self.width
        self.read_symbols(tile)
        transpose_to_rows(self.scores, tile.n_rows, width, self.rows, width)
        for v in range(width):
            for i in range(tile.n_rows):
                self.counts[self.symbols[i] * width + v] += self.rows[i * width + v]
        return 0

    cdef void export(self, double* out) noexcept nogil:
        cdef Py_ssize_t symbol, k
        for symbol in range(self.n_symbols):
            for k in range(self.n_states):
                out[k * self.n_symbols + symbol] = self.row(self.counts, symbol)[k]

    def sums(self):
        """Return each state's expected count of each symbol."""
        counts = np.empty((self.n_states, self.n_symbols))
        self.export(cells_of(counts, counts.size))
        return counts
