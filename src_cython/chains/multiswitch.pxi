# Recursions of the multiswitch HMM, whose transition matrix depends on the step and the target.
#
# Arrays, for T steps and K states:
#   lattice[T, K]       log evidence on the way in; a recursion overwrites it with its result
#   switches[T, K]      the tuple of all streams' switches, as one mixed-radix number
#   matrix_of[S]        each tuple's matrix, or -1 for the identity, which costs O(1) a state
#   incoming[M, K, K]   the matrices, target-major: incoming[m, j, i] is the transition from i to j
#
# Identity steps never mix states, so one can sink past 1e-308 and later win. The filter
# therefore stays in logs. Each target's sum is first tried on plain probabilities, and redone
# in logs only if it is so small that the terms lost to underflow could matter.
#
# Uses: vector, memory, tile and emission (their measures of work).

from libc.math cimport exp

cdef double SAFE_INFLOW = 1e-100  # dwarfs any number of terms that underflowed

cdef enum:
    WORK_PER_TERM = 12  # these loops are mostly scalar, so a term costs many multiplications


cdef inline double inflow(
    const double* transitions, const double* chances, Py_ssize_t n
) noexcept nogil:
    cdef vec sums = splat(0)
    cdef Py_ssize_t i
    for i in range(n // LANES):
        sums += (<const vec*> transitions)[i] * (<const vec*> chances)[i]
    cdef double total = lane_sum(sums)
    for i in range(n - n % LANES, n):
        total += transitions[i] * chances[i]
    return total


cdef inline void exp_row(const double* logs, double* chances, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n // LANES):
        (<vec*> chances)[i] = vexp((<const vec*> logs)[i])
    for i in range(n - n % LANES, n):
        chances[i] = exp(logs[i])


cdef inline int allow_interrupt(Py_ssize_t step, Py_ssize_t n_states) except -1 nogil:
    cdef Py_ssize_t work_per_step = WORK_PER_TERM * n_states * (n_states + WORK_TO_EXPONENTIATE)
    if (step + 1) % (1 + WORK_BETWEEN_POLLS // work_per_step) == 0:
        let_signals_in()
    return 0


cdef double log_inflow(const double* transitions, const double* logs, Py_ssize_t n) noexcept nogil:
    cdef double top = -INFINITY, total = 0, term
    cdef Py_ssize_t i
    for i in range(n):
        if transitions[i] > 0 and logs[i] > -INFINITY:
            term = logs[i] + log(transitions[i])
            if term > top:
                total, top = total * exp(top - term) + 1, term
            else:
                total += exp(term - top)
    return top + log(total)


cdef double normalise_logs(double* logs, double* chances, Py_ssize_t n) noexcept nogil:
    """Make `logs` a distribution, write it to `chances`, and return the log of its old total."""
    cdef double top = -INFINITY, total = 0, log_total
    cdef Py_ssize_t i
    for i in range(n):
        top = max(top, logs[i])
    if top == -INFINITY:
        return top
    for i in range(n):
        logs[i] -= top
    exp_row(logs, chances, n)
    for i in range(n):
        total += chances[i]
    log_total = log(total)
    for i in range(n):
        logs[i] -= log_total
        chances[i] /= total
    return top + log_total


def multiswitch_evidence(
    const int64_t[:] current,
    const int64_t[:] previous,
    const Py_ssize_t[:, :] chosen,
    int first,
    int missing,
    const double[:, :, :] tables,
    const Py_ssize_t[::1] table_of,
    const double[:, :, ::1] log_factors,
    const Py_ssize_t[::1] factor_rows,
    double[:, ::1] lattice,
    int[:, ::1] switches,
):
    """Add one stream to `lattice` and `switches`. Return False if a switch is out of range.

    `chosen` has a row for each step with both observations, and one column or K.
    `log_factors[u, w, j]` is the log of the switch prior over the normaliser. Its last axis may
    be 1 long, and without `factor_rows` every step has u = 0.
    """
    cdef Py_ssize_t n_states = lattice.shape[1], n_switches = table_of.shape[0]
    cdef Py_ssize_t by_state = chosen.shape[1] > 1, factor_by_state = log_factors.shape[2] > 1
    cdef Py_ssize_t t, j, w, u = 0, row = 0
    cdef bint linked, by_previous = factor_rows is not None
    with nogil:
        for t in range(lattice.shape[0]):
            linked = current[t] >= 0 and previous[t] >= 0
            w = first if current[t] >= 0 else missing
            if linked and by_previous:
                u = factor_rows[row]
            for j in range(n_states):
                if linked:
                    w = chosen[row, j * by_state]
                    if w < 0 or w >= n_switches:
                        with gil:
                            return False
                    lattice[t, j] += log_factors[u, w, j * factor_by_state]
                if current[t] >= 0 and table_of[w] >= 0:
                    lattice[t, j] += log(tables[table_of[w], j, current[t]])
                switches[t, j] = <int>(switches[t, j] * n_switches + w)
            row += linked
    return True


def multiswitch_forward(
    const double[:, ::1] log_starts,
    bint resume,
    const Py_ssize_t[::1] bounds,
    const double[:, :, ::1] incoming,
    const Py_ssize_t[::1] matrix_of,
    const int[:, ::1] switches,
    double[:, ::1] lattice,
    double[::1] chances,
    double[::1] scores,
):
    """Turn `lattice` into log filtered probabilities, and give each sequence's log score.

    With `resume`, the one row of `log_starts` is the filter of the step before the first, and
    `chances` holds its exponential. It ends holding that of the last step. An impossible
    sequence scores minus infinity, and its rows are then undefined.
    """
    cdef Py_ssize_t n_states = lattice.shape[1], s, t, j, m
    cdef const double* before
    cdef double* now
    cdef double total
    with nogil:
        for s in range(bounds.shape[0] - 1):
            before, scores[s] = &log_starts[s, 0], 0
            for t in range(bounds[s], bounds[s + 1]):
                allow_interrupt(t, n_states)
                now = &lattice[t, 0]
                for j in range(n_states):
                    m = matrix_of[switches[t, j]] if resume or t > bounds[s] else -1
                    if m < 0:
                        now[j] += before[j]
                    elif now[j] > -INFINITY:
                        total = inflow(&incoming[m, j, 0], &chances[0], n_states)
                        if total > SAFE_INFLOW:
                            now[j] += log(total)
                        else:
                            now[j] += log_inflow(&incoming[m, j, 0], before, n_states)
                scores[s] += normalise_logs(now, &chances[0], n_states)
                if scores[s] == -INFINITY:
                    break
                before = now


def multiswitch_smooth(
    const Py_ssize_t[::1] bounds,
    const double[:, :, ::1] incoming,
    const Py_ssize_t[::1] matrix_of,
    const int[:, ::1] switches,
    double[:, ::1] lattice,
    double[:, :, ::1] counts,
):
    """Turn the log filter in `lattice` into posteriors, and add expected transitions to `counts`.

    Each target's posterior is shared among its sources as they fed it in the filter, so there
    is no backward variable to underflow.
    """
    cdef Py_ssize_t n_states = lattice.shape[1], s, t, i, j, m
    cdef Memory memory = Memory()
    cdef double* chances = memory.doubles(n_states)
    cdef double* earlier = memory.doubles(n_states)
    cdef const double* before
    cdef const double* transitions
    cdef double* counted
    cdef double posterior, total, share
    cdef bint have_chances
    with nogil:
        for s in range(bounds.shape[0] - 1):
            t = bounds[s + 1] - 1
            for j in range(n_states):
                lattice[t, j] = exp(lattice[t, j])
            for t in range(bounds[s + 1] - 1, bounds[s], -1):
                allow_interrupt(t, n_states)
                before, have_chances = &lattice[t - 1, 0], False
                for i in range(n_states):
                    earlier[i] = 0
                for j in range(n_states):
                    posterior, m = lattice[t, j], matrix_of[switches[t, j]]
                    if m < 0 or posterior == 0:
                        earlier[j] += posterior
                        continue
                    if not have_chances:
                        have_chances = True
                        exp_row(before, chances, n_states)
                    transitions, counted = &incoming[m, j, 0], &counts[m, j, 0]
                    total = inflow(transitions, chances, n_states)
                    if total > SAFE_INFLOW:
                        total = posterior / total
                        for i in range(n_states):
                            share = total * transitions[i] * chances[i]
                            earlier[i] += share
                            counted[i] += share
                    else:
                        total = log_inflow(transitions, before, n_states)
                        for i in range(n_states):
                            if transitions[i] > 0:
                                share = posterior * exp(before[i] - total + log(transitions[i]))
                                earlier[i] += share
                                counted[i] += share
                for i in range(n_states):
                    lattice[t - 1, i] = earlier[i]


def multiswitch_viterbi(
    const double[:, ::1] log_starts,
    const Py_ssize_t[::1] bounds,
    const double[:, :, ::1] log_incoming,
    const Py_ssize_t[::1] matrix_of,
    int[:, ::1] switches,
    double[:, ::1] lattice,
    Py_ssize_t[::1] path,
    double[::1] scores,
):
    """Write each sequence's best path and its log score. `switches` ends as back-pointers.

    Ties go as in the plain chain: to the lowest final state and the highest predecessor.
    """
    cdef Py_ssize_t n_states = lattice.shape[1], s, t, i, j, m, source
    cdef double best, term
    with nogil:
        for s in range(bounds.shape[0] - 1):
            for j in range(n_states):
                lattice[bounds[s], j] += log_starts[s, j]
            for t in range(bounds[s] + 1, bounds[s + 1]):
                allow_interrupt(t, n_states)
                for j in range(n_states):
                    m, source, best = matrix_of[switches[t, j]], j, lattice[t - 1, j]
                    if m >= 0:
                        best = -INFINITY
                        for i in range(n_states):
                            term = lattice[t - 1, i] + log_incoming[m, j, i]
                            if term >= best:
                                best, source = term, i
                    lattice[t, j] += best
                    switches[t, j] = <int>source
            t, source = bounds[s + 1] - 1, 0
            for j in range(n_states):
                if lattice[t, j] > lattice[t, source]:
                    source = j
            scores[s] = lattice[t, source]
            for t in range(bounds[s + 1] - 1, bounds[s] - 1, -1):
                path[t], source = source, switches[t, source]


def multiswitch_count(
    const int64_t[:] current,
    const int64_t[:] previous,
    const Py_ssize_t[::1] table_of,
    const Py_ssize_t[::1] factor_rows,
    const double[:, ::1] posteriors,
    int[:, ::1] switches,
    const Py_ssize_t[::1] symbol_rows,
    double[:, :, ::1] emitted,
    double[:, :, ::1] switched,
):
    """Take the last stream off `switches`, and add up its expected symbols and switches.

    `emitted[symbol_rows[t], table, j]` counts symbols, and `switched[u, w, j]` switches, where
    u is as in `multiswitch_evidence`.
    """
    cdef int n_switches = <int>table_of.shape[0], w
    cdef Py_ssize_t t, j, u = 0, row = 0
    cdef bint linked, by_previous = factor_rows is not None
    with nogil:
        for t in range(posteriors.shape[0]):
            linked = current[t] >= 0 and previous[t] >= 0
            if linked and by_previous:
                u = factor_rows[row]
            for j in range(posteriors.shape[1]):
                w = switches[t, j] % n_switches
                switches[t, j] //= n_switches
                if linked:
                    switched[u, w, j] += posteriors[t, j]
                if current[t] >= 0 and table_of[w] >= 0:
                    emitted[symbol_rows[t], table_of[w], j] += posteriors[t, j]
            row += linked
