# Rows that repeat, as answers, counts and pixels do, become one row with their total weight.
#
# Uses: memory, arrays, tile.

cdef enum:
    # If so few rows are distinct, those seen so far should have had this many times the repeats.
    FAR_TOO_FEW = 4
    SPARE_REPEATS = 3  # which chance may take away


def distinct_rows(Rows rows not None, Py_ssize_t most):
    """Return the distinct rows of some weight, and their weights, or None if there are over `most`.

    It also gives up as soon as the rows so far have too few repeats for that.
    """
    cdef Py_ssize_t d = rows.n_columns, n_slots = 2, n_distinct = 0, n_repeats, at, i
    while n_slots < 2 * most:
        n_slots *= 2
    cdef Tile tile = Tile(rows, d)
    cdef int32_t* slots = <int32_t*> tile.memory.bytes(n_slots, sizeof(int32_t), True)
    cdef double* table = <double*> tile.memory.bytes((most + 1) * d, sizeof(double), False)
    cdef double* totals = <double*> tile.memory.bytes(most + 1, sizeof(double), False)
    cdef const double* weights = <const double*> tile.weights
    cdef uint64_t hashes[TILE]
    cdef double seen
    cdef bint is_few = True
    cdef int32_t* slot
    with nogil:
        for at from 0 <= at < rows.n_rows by TILE:
            tile.load(at, rows.n_rows)
            hash_rows(tile, hashes)
            for i in range(tile.n_rows):
                if not weights[i] > 0:
                    continue
                slot = find_slot(tile, i, hashes[i], slots, n_slots, table, table + n_distinct * d)
                if not slot[0]:
                    totals[n_distinct] = 0
                    n_distinct += 1
                    slot[0] = <int32_t> n_distinct
                totals[slot[0] - 1] += weights[i]
                if n_distinct > most:
                    break
            seen, n_repeats = min(at + tile.n_rows, most), at + tile.n_rows - n_distinct
            is_few = n_distinct <= most and (
                FAR_TOO_FEW * (n_repeats + SPARE_REPEATS) >= seen * seen / 2 / most
            )
            if not is_few:
                break
    if not is_few:
        return None
    return new_array(table, (n_distinct, d)), new_array(totals, n_distinct)


cdef inline void hash_rows(Tile tile, uint64_t* hashes) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef uint64_t bits
    memset(hashes, 0, TILE * sizeof(uint64_t))
    for j in range(tile.n_columns):
        for i in range(tile.n_rows):
            memcpy(&bits, <double*> tile.x + j * STRIDE + i, sizeof(double))
            bits = (hashes[i] ^ bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15ULL  # Fibonacci hashing
            hashes[i] = bits ^ (bits >> 32)


cdef inline int32_t* find_slot(
    Tile tile, Py_ssize_t i, uint64_t start, int32_t* slots, Py_ssize_t n_slots,
    const double* table, double* row,
) noexcept nogil:
    """Copy the tile's row to `row`, and return the slot that numbers its equal, or an empty one."""
    cdef Py_ssize_t j, d = tile.n_columns, at = start & (n_slots - 1)
    for j in range(d):
        row[j] = (<double*> tile.x)[j * STRIDE + i]
    while slots[at] and memcmp(table + (slots[at] - 1) * d, row, d * sizeof(double)):
        at = (at + 1) & (n_slots - 1)
    return slots + at
