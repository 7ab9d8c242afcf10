# How often short filters of a signal exceed their thresholds, in triangular windows.
#
# The filters lie across float32 lanes. A hop's counts are whole numbers, so their sums are exact.
#
# Uses: single.h, single (its declarations).

cdef extern from "foundation/single.h" nogil:
    single_vec count_if_greater(single_vec a, single_vec b)

cdef enum:
    TAPS = 9


def count_exceedances(
    const float[::1] signal, const float[:, ::1] filters, Py_ssize_t dilation, Py_ssize_t hop,
    float[:, :] counts, float[::1] totals,
):
    """Add each position's exceedances to the two windows that it lies in.

    `filters` has a column for each filter: its TAPS weights, then its threshold. Position t reads
    the signal at t, t + dilation, and so on. Window w is centred between positions w * hop - 1 and
    w * hop, and gives a position the weight of hop less its distance from there. `totals` gains the
    weights of the positions that read no NaN. The others exceed nothing.
    """
    cdef Py_ssize_t n_hops = counts.shape[0] - 1, n_filters = filters.shape[1]
    if filters.shape[0] != TAPS + 1 or n_filters % SINGLE_LANES or counts.shape[1] != n_filters:
        raise ValueError("The filters do not match their counts, or do not fill whole vectors.")
    if min(hop, dilation) < 1 or n_hops < 0 or totals.shape[0] != n_hops + 1:
        raise ValueError("The hop, the dilation or the number of windows is invalid.")
    if signal.shape[0] < n_hops * hop + (TAPS - 1) * dilation:
        raise ValueError("The signal is too short for its windows.")
    if counts.strides[1] != sizeof(float):
        raise ValueError("A window's counts must be contiguous.")
    cdef Py_ssize_t w, first
    with nogil:
        for w in range(n_hops):
            weigh_positions(&signal[w * hop], dilation, hop, &totals[w])
            for first from 0 <= first < n_filters by SINGLE_LANES:
                count_hop(
                    &signal[w * hop], dilation, hop, &filters[0, first], n_filters,
                    <single_vec*> &counts[w, first], <single_vec*> &counts[w + 1, first],
                )


cdef inline void weigh_positions(
    const float* signal, Py_ssize_t dilation, Py_ssize_t hop, float* totals
) noexcept nogil:
    cdef Py_ssize_t t, j
    cdef float taps
    for t in range(hop):
        taps = 0
        for j in range(TAPS):
            taps += signal[t + j * dilation]
        if not isnan(taps):
            totals[0] += hop - t - 0.5
            totals[1] += t + 0.5


cdef inline void count_hop(
    const float* signal, Py_ssize_t dilation, Py_ssize_t hop, const float* filters,
    Py_ssize_t stride, single_vec* before, single_vec* after,
) noexcept nogil:
    cdef single_vec weights[TAPS + 1]
    cdef single_vec response, count = splat_single(0), running = splat_single(0)
    cdef Py_ssize_t t, j
    for j in range(TAPS + 1):
        weights[j] = (<const single_vec*> (filters + j * stride))[0]
    for t in range(hop):
        response = weights[0] * signal[t]
        for j in range(1, TAPS):
            response += weights[j] * signal[t + j * dilation]
        count += count_if_greater(response, weights[TAPS])
        running += count  # which counts position t once for each of the hop - t steps left
    running -= splat_single(0.5) * count
    before[0] += running
    after[0] += splat_single(hop) * count - running
