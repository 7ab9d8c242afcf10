# Independent rows: log-sum-exp responsibilities, fused with the emission family's sums.
#
# Uses: vector, memory, tile, emission.

cdef double MOST_PRODUCT = 1e250  # leaves room for another strip's totals


cdef inline void best_states(const vec* scores, Py_ssize_t n, vec* best) noexcept nogil:
    """The first of `n` columns with the largest score, for one strip; -1 if all are -inf."""
    cdef vec top[STRIP]
    cdef Py_ssize_t k, s
    for s in range(STRIP):
        top[s], best[s] = splat(-INFINITY), splat(-1)
    for k in range(n):
        for s in range(STRIP):
            best[s] = if_greater(scores[k * PITCH + s], top[s], splat(k), best[s])
            top[s] = vmax(scores[k * PITCH + s], top[s])


cdef void weigh_tile(Emission emission, Tile tile, bint with_entropy, vec* sums) noexcept nogil:
    """Turn log-densities into weighted responsibilities; add to the likelihood and entropy."""
    cdef vec top[STRIP]
    cdef vec total[STRIP]
    cdef vec entropy[STRIP]
    cdef vec weight, tops = splat(0), entropies = splat(0), logs = splat(0), product = splat(1)
    cdef Py_ssize_t v, s, n = emission.n_states
    cdef bint plain = tile.n_rows == TILE and not tile.rows.weighted
    for s in range(STRIP):
        entropy[s] = splat(0)
    for v from 0 <= v < tile.n_vectors by STRIP:
        tile.look_ahead(v)
        if with_entropy:
            exponentiate(emission.scores + v, n, top, total, entropy)
        else:
            exponentiate(emission.scores + v, n, top, total, NULL)
        for s in range(STRIP):
            weight = tile.weights[v + s]
            if plain:  # totals are at most n, so one log serves the product of many
                tops += top[s]
                product *= total[s]
            else:
                tops += weight * if_greater(weight, splat(0), top[s], splat(0))
                if tile.rows.weighted:
                    logs += weight * vlog(total[s])
                else:
                    product *= if_greater(weight, splat(0), total[s], splat(1))
            if with_entropy:
                entropies += weight * entropy[s] / total[s]
            total[s] = weight / total[s]
        scale_columns(emission.scores + v, n, total)
        if v + STRIP == tile.n_vectors or greater_lanes(product, splat(MOST_PRODUCT)):
            logs += vlog(product)
            product = splat(1)
    sums[0] += tops + logs
    sums[1] += entropies + logs


cdef int weigh_rows(
    Emission emission, Tile tile, Py_ssize_t start, Py_ssize_t stop,
    bint with_sums, bint with_entropy, vec* sums,
) except -1 nogil:
    """Add the rows to the likelihood and the entropy in `sums`, and to the family's sums."""
    cdef Py_ssize_t at
    for at from start <= at < stop by TILE:
        emission.evaluate(tile, at, stop)
        emission.rule_out_other_states(tile)
        weigh_tile(emission, tile, with_entropy, sums)
        if with_sums:
            emission.accumulate(tile)
    return 0


def mixture_sums(
    Emission emission, Rows rows, Py_ssize_t start, Py_ssize_t stop,
    bint with_sums, bint with_entropy,
):
    """Return the rows' log-likelihood, the responsibilities' entropy and the family's sums."""
    cdef Tile tile = Tile(rows, emission.work_per_row)
    cdef vec* sums = tile.memory.vectors(2)
    if with_sums:
        emission.begin_sums()
    with FlushDenormals(), nogil:
        weigh_rows(emission, tile, start, stop, with_sums, with_entropy, sums)
    return lane_sum(sums[0]), lane_sum(sums[1]), emission.sums() if with_sums else 0.0


def assigned_sums(
    Emission emission, Rows rows, Py_ssize_t start, Py_ssize_t stop,
    const int32_t[::1] states, const double[:, :] responsibilities,
):
    """Return the family's sums for rows in known states, or with known responsibilities.

    With neither, every row belongs to the first state.
    """
    cdef Tile tile = Tile(rows, emission.work_per_row)
    cdef vec* column = tile.memory.vectors(PITCH)
    cdef bint hard = states is not None, soft = responsibilities is not None
    cdef Py_ssize_t at, i, k, v
    cdef vec miss
    emission.begin_sums()
    with FlushDenormals(), nogil:
        for at from start <= at < stop by TILE:
            tile.load(at, stop)
            if emission.keeps_terms:
                emission.log_density(tile)
            if hard:
                for i in range(tile.n_rows):
                    (<double*> column)[i] = states[at + i]
            for k in range(emission.n_states):
                if soft:
                    for i in range(tile.n_rows):
                        (<double*> column)[i] = responsibilities[at + i, k]
                for v in range(tile.n_vectors):
                    miss = column[v] - <double> k
                    emission.scores[k * PITCH + v] = tile.weights[v] * (
                        column[v] if soft else vmax(1.0 - miss * miss, splat(0))
                    )
            emission.accumulate(tile)
    return emission.sums()


def mixture_rows(Emission emission, Rows rows, Py_ssize_t start, Py_ssize_t stop, str what, out):
    """Write one result for each row, and return how many rows with weight have density zero.

    `what` is "log_densities" or "responsibilities" (a column for each state), "log_likelihood",
    "best" (int64), or "imputed" (float64, added to the missing cells).
    """
    cdef Tile tile = Tile(rows, emission.work_per_row)
    cdef Output output = Output(out)
    cdef vec* column = tile.memory.vectors(PITCH)
    cdef double* values = <double*> column
    cdef bint raw = what == "log_densities", best = what == "best"
    cdef bint likelihood = what == "log_likelihood", imputed = what == "imputed"
    cdef Py_ssize_t at, i, v, impossible = 0
    with FlushDenormals(), nogil:
        for at from start <= at < stop by TILE:
            tile.load(at, stop)
            if imputed and not tile.has_missing:
                continue
            emission.log_density(tile)
            if raw:
                output.store(tile, emission.scores, emission.n_states)
            elif best:
                for v from 0 <= v < tile.n_vectors by STRIP:
                    best_states(emission.scores + v, emission.n_states, column + v)
                for i in range(tile.n_rows):
                    (<int64_t*> output.view.buf)[at + i] = <int64_t> values[i]
                    impossible += values[i] < 0 and (<double*> tile.weights)[i] > 0
            else:
                normalise_tile(emission, tile, column)
                for i in range(tile.n_rows):
                    impossible += values[i] == -INFINITY and (<double*> tile.weights)[i] > 0
                if likelihood:
                    output.store(tile, column, 1)
                elif imputed:
                    emission.impute(tile, <double*> output.view.buf)
                else:
                    output.store(tile, emission.scores, emission.n_states)
    return impossible


cdef void normalise_tile(Emission emission, Tile tile, vec* log_likelihoods) noexcept nogil:
    cdef vec top[STRIP]
    cdef vec total[STRIP]
    cdef Py_ssize_t v, s
    for v from 0 <= v < tile.n_vectors by STRIP:
        exponentiate(emission.scores + v, emission.n_states, top, total, NULL)
        for s in range(STRIP):
            log_likelihoods[v + s] = top[s] + vlog(total[s])
            total[s] = splat(1) / total[s]
        scale_columns(emission.scores + v, emission.n_states, total)
