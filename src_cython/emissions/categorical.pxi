# Emissions of one symbol a row.
#
# With few symbols and states, a tile becomes a column of indicators for each symbol, and the rows
# stay across the lanes. Otherwise each row looks up its symbol's states, which lie across them.
#
# Uses: vector, arrays, tile, emission, counts (with_true_zeros).

cdef enum:
    FEW_ENTRIES = 12 * LANES  # symbols times states, up to which indicators are quicker


@cython.final
cdef class Categorical(Emission):
    """One symbol a row. `log_probabilities` has shape (n_states, n_symbols)."""

    cdef Py_ssize_t n_symbols, width, n_counts
    cdef vec* table  # a row of states for each symbol, then one of zeros for a missing symbol
    cdef vec* counts  # like the table or, with indicators, a vector for each of its entries
    cdef vec* indicators  # or NULL
    cdef vec* rows
    cdef Py_ssize_t symbols[TILE]

    def __init__(self, const double[:, :] log_probabilities):
        self.prepare(log_probabilities.shape[0], 0)
        self.n_symbols, self.width = log_probabilities.shape[1], vectors_for(self.n_states)
        self.table = self.memory.vectors((self.n_symbols + 1) * self.width)
        if self.n_symbols * self.n_states <= FEW_ENTRIES:
            self.indicators = self.memory.vectors(self.n_symbols * PITCH)
            self.n_counts = self.n_symbols * self.n_states
        else:
            self.rows = self.memory.vectors(TILE * self.width)
            self.n_counts = (self.n_symbols + 1) * self.width
        cdef Py_ssize_t symbol, k
        for symbol in range(self.n_symbols):
            for k in range(self.n_states):
                self.row(self.table, symbol)[k] = log_probabilities[k, symbol]

    cdef inline double* row(self, vec* table, Py_ssize_t symbol) noexcept nogil:
        return <double*> (table + symbol * self.width)

    cdef int begin_sums(self) except -1:
        self.counts = self.memory.vectors(self.n_counts)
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

    cdef int read_indicators(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t v, symbol, n_symbols = self.n_symbols
        cdef vec* indicators = self.indicators
        cdef vec x, match, number, unmatched = splat(0)
        for v in range(tile.n_vectors):
            x, number = tile.x[v], splat(0)
            unmatched += is_equal(x, x)
            for symbol in range(n_symbols):
                match = is_equal(x, number)
                indicators[symbol * PITCH + v] = match
                unmatched, number = unmatched - match, number + 1.0
        if lane_sum(unmatched):
            self.read_symbols(tile)  # which names the cell
        return 0

    cdef void score_indicators(self, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t k, v, s, symbol
        cdef double entry
        cdef vec strip[STRIP]
        for k in range(self.n_states):
            for v from 0 <= v < n_vectors by STRIP:
                for s in range(STRIP):
                    strip[s] = splat(0)
                for symbol in range(self.n_symbols):
                    entry = self.row(self.table, symbol)[k]
                    entry = entry if entry > LOG_ZERO else LOG_ZERO
                    for s in range(STRIP):
                        strip[s] += entry * self.indicators[symbol * PITCH + v + s]
                for s in range(STRIP):
                    self.scores[k * PITCH + v + s] = with_true_zeros(strip[s])

    cdef void count_indicators(self, Py_ssize_t n_vectors) noexcept nogil:
        cdef Py_ssize_t k, symbol
        for k in range(self.n_states):
            for symbol in range(self.n_symbols):
                self.counts[k * self.n_symbols + symbol] += column_product(
                    self.scores + k * PITCH, self.indicators + symbol * PITCH, n_vectors
                )

    cdef int log_density(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t i, v, width = self.width
        if self.indicators != NULL:
            self.read_indicators(tile)
            self.score_indicators(tile.n_vectors)
            return 0
        self.read_symbols(tile)
        for v in range(width):
            for i in range(tile.n_rows):
                self.rows[i * width + v] = self.table[self.symbols[i] * width + v]
        transpose_to_columns(self.rows, width, width, self.scores, tile.n_vectors)
        return 0

    cdef int accumulate(self, Tile tile) except -1 nogil:
        cdef Py_ssize_t i, v, width = self.width
        if self.indicators != NULL:
            self.read_indicators(tile)
            self.count_indicators(tile.n_vectors)
            return 0
        self.read_symbols(tile)
        transpose_to_rows(self.scores, tile.n_rows, width, self.rows, width)
        for v in range(width):
            for i in range(tile.n_rows):
                self.counts[self.symbols[i] * width + v] += self.rows[i * width + v]
        return 0

    cdef void export(self, double* out) noexcept nogil:
        cdef Py_ssize_t symbol, k, at
        for symbol in range(self.n_symbols):
            for k in range(self.n_states):
                at = k * self.n_symbols + symbol
                if self.indicators != NULL:
                    out[at] = lane_sum(self.counts[at])
                else:
                    out[at] = self.row(self.counts, symbol)[k]

    def sums(self):
        """Return each state's expected count of each symbol."""
        counts = np.empty((self.n_states, self.n_symbols))
        self.export(cells_of(counts, counts.size))
        return counts
