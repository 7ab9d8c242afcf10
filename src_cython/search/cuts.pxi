# Where to cut one projection of a state's rows in two, and what that is expected to gain, in nats.
#
# A valley lies between two groups, and a spike is a tight clump inside a wider one. Both are
# evidence of a gross fault. Any other departure from independent Gaussian draws is only a hint.
#
# Uses: vector, tile (STRIP), groups.

cdef enum Evidence:
    VALLEY
    SPIKE
    HINT
    N_KINDS

cdef enum Smoothing:  # of the projection, before it is cut
    UNSMOOTHED
    LEVEL
    LOUDNESS

cdef enum:
    N_BINS = 32  # within REACH deviations, and one more for each tail
    REACH = 4
    LEAST_PART = 5  # rows
    HALF_WINDOW = 5  # rows on each side of a moving mean

cdef double BIN_WIDTH = 2.0 * REACH / N_BINS
cdef double APART = 1.8  # deviations of each part from a cut, which then needs no dip
cdef double DIP = 2.0  # standard errors by which a valley lies below the peak on each side
cdef double DIP_GAIN = 0.4  # for each row of the smaller part: what a hard cut loses to overlap
cdef double SPIKE_HEIGHT = 1.4  # times that of the bins beside it
cdef double SPIKE_ERRORS = 4.0  # standard errors by which it stands above them
cdef double MOST_REPEATS = 0.05  # share of a spike's values, since one repeated value has no spread
cdef double FLAT_PART = 1e-12  # likewise, of a part's variance
cdef double CORE = 0.67  # deviations within which half of a Gaussian lies


cdef struct Cut:  # the second part is what lies above `low` and up to `high`, in deviations
    double gain, low, high
    Smoothing smoothing


cdef struct Bin:
    double weight, total, squares, n_rows


cdef bint standardise(vec* values, const Members* members, vec* spare) noexcept nogil:
    """Divide centred values by their deviation, or return False if they have none."""
    cdef Py_ssize_t v, n = members.n_vectors
    multiply(values, members.weights, n, spare)
    cdef double variance = inner(spare, values, n) / lane_sum(column_sum(members.weights, n))
    if not NO_DATA < variance < INFINITY:
        return False
    cdef double scale = 1 / sqrt(variance)
    for v in range(n):
        values[v] *= scale
    return True


cdef void fill_bins(const double* z, const Members* members, Bin* bins) noexcept nogil:
    cdef const double* weights = <const double*> members.weights
    cdef Py_ssize_t i
    cdef Bin* into
    memset(bins, 0, (N_BINS + 2) * sizeof(Bin))
    for i in range(members.n_rows):
        into = bins + <int> min(max((z[i] + REACH) * (1 / BIN_WIDTH) + 1, 0), N_BINS + 1)
        into.weight += weights[i]
        into.total += weights[i] * z[i]
        into.squares += weights[i] * z[i] * z[i]
        into.n_rows += weights[i] > 0


cdef Cut best_valley(const Bin* bins, double fewest, double least_gain) noexcept nogil:
    """The cut that two Gaussians, one on each side, explain best, if the rows are thin there."""
    cdef double peak_above[N_BINS + 2]
    cdef Bin low = Bin(0, 0, 0, 0), whole = Bin(0, 0, 0, 0)
    cdef Cut best = Cut(0, 0, INFINITY, UNSMOOTHED)
    cdef double place, above, here, peak, mean, other_mean, variance, other_variance, gain
    cdef double peak_below = 0, smaller, n_smaller
    cdef bint is_dip
    cdef int b
    peak_above[N_BINS] = peak_above[N_BINS + 1] = 0  # the fullest two neighbouring bins
    for b in range(N_BINS - 1, -1, -1):
        peak_above[b] = max(peak_above[b + 1], bins[b].weight + bins[b + 1].weight)
    for b in range(N_BINS + 2):
        add_bin(&whole, bins + b)
    for b in range(N_BINS + 1):
        add_bin(&low, bins + b)
        if b > 1:
            peak_below = max(peak_below, bins[b - 1].weight + bins[b].weight)
        above, place = whole.weight - low.weight, b * BIN_WIDTH - REACH
        smaller = min(low.weight, above)
        n_smaller = low.n_rows if low.weight < above else whole.n_rows - low.n_rows
        if smaller < fewest or n_smaller < LEAST_PART:
            continue
        mean, other_mean = low.total / low.weight, (whole.total - low.total) / above
        variance = low.squares / low.weight - mean * mean
        other_variance = (whole.squares - low.squares) / above - other_mean * other_mean
        here, peak = bins[b].weight + bins[b + 1].weight, min(peak_below, peak_above[b + 1])
        is_dip = peak > here and (
            peak - here > DIP * sqrt((peak + here) * whole.weight / whole.n_rows)
        )
        if not is_dip and (
            (place - mean) ** 2 < APART * APART * variance
            or (other_mean - place) ** 2 < APART * APART * other_variance
        ):
            continue
        if min(variance, other_variance) < FLAT_PART:
            continue
        gain = (
            low.weight * log(low.weight / whole.weight / sqrt(variance))
            + above * log(above / whole.weight / sqrt(other_variance))
            + is_dip * DIP_GAIN * smaller
        )
        if gain > max(best.gain, least_gain * smaller / n_smaller):
            best.gain, best.low = gain, place
    return best


cdef inline void add_bin(Bin* total, const Bin* other) noexcept nogil:
    total.weight += other.weight
    total.total += other.total
    total.squares += other.squares
    total.n_rows += other.n_rows


cdef Cut best_spike(const Bin* bins, const double* z, Py_ssize_t n_rows) noexcept nogil:
    """The two bins that stand highest above the two on each side, if their values are distinct."""
    cdef Cut best = Cut(0, 0, 0, UNSMOOTHED)
    cdef double inside, beside, errors, row_weight, previous = NAN, most = SPIKE_ERRORS
    cdef Py_ssize_t i, b, n_inside = 0, n_repeats = 0
    for b in range(3, N_BINS - 2):
        inside = bins[b].weight + bins[b + 1].weight
        beside = bins[b - 2].weight + bins[b - 1].weight + bins[b + 2].weight + bins[b + 3].weight
        if inside > SPIKE_HEIGHT * beside / 2 and min(bins[b - 1].n_rows, bins[b + 2].n_rows) > 0:
            row_weight = inside / (bins[b].n_rows + bins[b + 1].n_rows)
            errors = (inside - beside / 2) / sqrt((inside + beside / 4) * row_weight)
            if errors > most:
                most, best.gain = errors, errors * errors / 2 * row_weight
                best.low = (b - 1) * BIN_WIDTH - REACH
    best.high = best.low + 2 * BIN_WIDTH
    for i in range(n_rows if best.gain else 0):
        if best.low < z[i] <= best.high:
            n_inside, n_repeats, previous = n_inside + 1, n_repeats + (z[i] == previous), z[i]
    if n_repeats > MOST_REPEATS * n_inside:
        best.gain = 0
    return best


cdef Cut best_hint(const vec* z, const Members* members, bint sequential) noexcept nogil:
    """The cut that suits the rows' skew, their kurtosis, or how each depends on the one before.

    Gains are half the statistics of Jarque and Bera's and of Box and Pierce's tests, but damped.
    """
    cdef Py_ssize_t v, n = members.n_vectors
    cdef const vec* following = <const vec*> (<const double*> z + 1)
    cdef double count = lane_sum(column_sum(members.weights, n))
    cdef vec square, cubes = splat(0), fourths = splat(0), levels = splat(0), sizes = splat(0)
    for v in range(n):
        square = members.weights[v] * z[v] * z[v]
        cubes += square * z[v]
        fourths += square * z[v] * z[v]
        levels += members.weights[v] * z[v] * following[v]
        sizes += square * following[v] * following[v]
    cdef double skew = lane_sum(cubes) / count, excess = lane_sum(fourths) / count - 3
    cdef double level = lane_sum(levels) / count
    cdef double loudness = (lane_sum(sizes) / count - 1) / max(excess + 2, 1)
    cdef Cut best = Cut(
        log1p(skew * skew / 6) + min(excess, 0) ** 2 / 24, min(max(skew / 2, -1), 1), INFINITY,
        UNSMOOTHED,
    )
    if log1p(max(excess, 0)) ** 2 / 24 > best.gain:
        best = Cut(log1p(excess) ** 2 / 24, -CORE, CORE, UNSMOOTHED)
    if sequential and level * level > best.gain:
        best = Cut(level * level, 0, INFINITY, LEVEL if level > 0 else UNSMOOTHED)
    if sequential and loudness > 0 and loudness * loudness > best.gain:
        best = Cut(loudness * loudness, 1, INFINITY, LOUDNESS)
    best.gain *= count / 2
    return best


cdef void smooth(const double* values, Py_ssize_t n, Py_ssize_t d, double* out) noexcept nogil:
    """Write the mean of the neighbours of each of `n` rows of `d` values."""
    cdef Py_ssize_t i, j, t, first, stop
    cdef double total, share
    for i in range(n):
        first, stop = max(i - HALF_WINDOW, 0), min(i + HALF_WINDOW + 1, n)
        share = 1.0 / (stop - first)
        for j in range(d):
            total = 0
            for t in range(first, stop):
                total += values[t * d + j]
            out[i * d + j] = total * share


def moving_mean(const double[:, ::1] values, const int64_t[::1] bounds):
    """Return the mean of each row's neighbours within its sequence, whose `bounds` are given."""
    cdef Py_ssize_t s, first, d = values.shape[1]
    result = np.zeros((values.shape[0], d))
    cdef double[:, ::1] out = result
    for s in range(bounds.shape[0] - 1 if d else 0):
        first = bounds[s]
        if not 0 <= first < bounds[s + 1] <= values.shape[0]:
            raise ValueError("The sequences do not fit the rows.")
        smooth(&values[first, 0], bounds[s + 1] - first, d, &out[first, 0])
    return result
