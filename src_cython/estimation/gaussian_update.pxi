# The M-step of Gaussian components, up to the scatter and the count whose ratio is a covariance.
#
# What then keeps that ratio positive definite and above its floors is rare, and is in Python.
#
# Uses: memory, checks, arrays, gaussian (Form), summaries, tables.

# A prior is spread over at least this many rows, or it would inflate a starved state without end.
cdef double FEWEST_ROWS = 1e-5
cdef double MOST_ADDED = 0.01  # of a trusted component's own variance


cdef struct Components:  # moments, which the functions here change in place
    Py_ssize_t n, d
    bint cross
    double* counts
    double* weights  # the counts, times any Student weights
    double* means
    double* scatter  # about the means


cdef Components components_in(counts, weights, means, scatter) except *:
    """Point at C-contiguous float64 arrays, which the caller keeps."""
    cdef Py_ssize_t n = weights.size, d = means.shape[means.ndim - 1]
    cdef bint cross = scatter.ndim > means.ndim
    return Components(
        n, d, cross, cells_of(counts, n), cells_of(weights, n), cells_of(means, n * d),
        cells_of(scatter, n * d * (d if cross else 1)),
    )


cdef inline double* scatter_of(const Components* found, Py_ssize_t k) noexcept nogil:
    return found.scatter + k * found.d * (found.d if found.cross else 1)


@cython.final
cdef class RidgeUpdate:
    """scikit-learn's regulariser: counts are padded, and `sizes` are added to the variances.

    A component whose count reaches `trusted_count` gets at most a hundredth of its own variance.
    """

    cdef Memory memory
    cdef Py_ssize_t d
    cdef double* sizes
    cdef double* distance
    cdef double trusted_count

    def __cinit__(self, sizes, double trusted_count):
        self.memory, self.d, self.trusted_count = Memory(), len(sizes), trusted_count
        self.sizes = repeated(self.memory, sizes, self.d)
        self.distance = self.memory.doubles(self.d)

    cdef void pad(self, Components* found) noexcept nogil:
        cdef Py_ssize_t k, j, d = found.d, diagonal_step = d + 1 if found.cross else 1
        cdef double weight, added, padding = padding_for(found.counts, found.n)
        cdef double* mean
        cdef double* scatter
        for k in range(found.n):
            weight, mean, scatter = found.weights[k], found.means + k * d, scatter_of(found, k)
            found.counts[k] += padding
            found.weights[k] += padding
            for j in range(d):  # the padding lies at zero
                self.distance[j] = mean[j]
                mean[j] *= weight / found.weights[k]
                self.distance[j] -= mean[j]
            add_outer(scatter, weight, self.distance, d, found.cross)
            for j in range(d):
                added = found.counts[k] * self.sizes[j]
                if found.counts[k] >= self.trusted_count:
                    added = min(added, MOST_ADDED * scatter[j * diagonal_step])
                scatter[j * diagonal_step] += added

    def apply(self, counts, weights, means, scatter):
        """Return the same four statistics, regularised."""
        arrays = copy_of(counts), copy_of(weights), copy_of(means), copy_of(scatter)
        cdef Components found = components_in(arrays[0], arrays[1], arrays[2], arrays[3])
        if found.d != self.d:
            raise ValueError(f"The ridge has {self.d} columns, but the means have {found.d}.")
        self.pad(&found)
        return arrays


@cython.final
cdef class MeanUpdate:
    """Posterior means of the given `shape`, under prior `means` that are worth `weights` rows."""

    cdef Memory memory
    cdef tuple shape
    cdef Py_ssize_t n, d
    cdef bint frozen
    cdef double* means
    cdef double* weights
    cdef double* from_rows
    cdef double* from_prior

    def __cinit__(self, tuple shape, means, weights, bint frozen=False):
        self.shape, self.d, self.frozen = shape, shape[len(shape) - 1], frozen
        self.n, self.memory = product_of(shape) // self.d, Memory()
        self.means = repeated(self.memory, means, self.n * self.d)
        self.weights = repeated(self.memory, weights, self.n)
        self.from_rows = self.memory.doubles(2 * self.d)
        self.from_prior = self.from_rows + self.d

    cdef void move(self, Components* found, const double* previous) noexcept nogil:
        """Replace the means, and make the scatter that of real and imagined rows about them.

        Means that are frozen, or that nothing informs, become the `previous` ones, unless NULL.
        """
        cdef Py_ssize_t k, j, at, d = self.d
        cdef double total, pull, mean
        cdef bint is_kept
        for k in range(self.n):
            total = self.weights[k] + found.weights[k]
            pull = self.weights[k] / max(total, NO_DATA)
            is_kept = previous != NULL and (self.frozen or not total > NO_DATA)
            if not is_kept and self.weights[k] == 0:
                continue
            for j in range(d):
                at = k * d + j
                if is_kept:
                    mean = previous[at]
                else:
                    mean = found.means[at] + pull * (self.means[at] - found.means[at])
                self.from_rows[j] = found.means[at] - mean
                self.from_prior[j] = mean - self.means[at]
                found.means[at] = mean
            add_outer(scatter_of(found, k), found.weights[k], self.from_rows, d, found.cross)
            add_outer(scatter_of(found, k), self.weights[k], self.from_prior, d, found.cross)

    cdef const double* checked(self, Components found, previous) except? NULL:
        """Return the cells of the `previous` means, or NULL for None, if all shapes agree."""
        if found.n != self.n or found.d != self.d:
            raise ValueError(f"The statistics do not suit means of the shape {self.shape}.")
        return NULL if previous is None else cells_of(previous, self.n * self.d)

    def apply(self, weights, means, scatter, previous):
        """Return the new means, and the scatter about them. `previous` may be None."""
        weights, means, scatter = copy_of(weights), copy_of(means), copy_of(scatter)
        cdef Components found = components_in(weights, weights, means, scatter)
        previous = None if previous is None else copy_of(previous)
        self.move(&found, self.checked(found, previous))
        return means, scatter


@cython.final
cdef class GaussianUpdate:
    """Means, and compact covariances as (scatter + `added`) / (count + `imagined`).

    A tied matrix is shared along the last axis of the components. `added` is compact, and
    `imagined` has an entry for each matrix, or for each variance. Both may be numbers. With a
    `trusted_count`, what is added fades to nothing as a component's count rises to that.
    """

    cdef Memory memory
    cdef Form form
    cdef MeanUpdate means
    cdef RidgeUpdate ridge  # or None
    cdef tuple compact_shape, divisor_shape
    cdef Py_ssize_t compact_size, n_divisors
    cdef Py_ssize_t n_matrices, n_sharing  # each covariance is that of so many components
    cdef double* added
    cdef double* imagined
    cdef double* divisors
    cdef double trusted_count

    def __cinit__(
        self, *, str form, MeanUpdate means not None, RidgeUpdate ridge, added, imagined,
        double trusted_count,
    ):
        self.form, self.means, self.ridge = FORMS[form], means, ridge
        self.memory, self.trusted_count = Memory(), trusted_count
        cdef Py_ssize_t d = means.d, n_axes = len(means.shape) - 1
        if ridge is not None and ridge.d != d:
            raise ValueError(f"The ridge has {ridge.d} columns, but the means have {d}.")
        cdef tuple owners = means.shape[:n_axes - 1 if self.form == TIED else n_axes]
        if self.form == SPHERICAL:
            self.compact_shape = self.divisor_shape = owners
        elif self.form == DIAGONAL:
            self.compact_shape = means.shape
            is_each = getattr(imagined, "shape", ()) == means.shape
            self.divisor_shape = means.shape if is_each else owners + (1,)
        else:
            self.compact_shape, self.divisor_shape = owners + (d, d), owners + (1, 1)
        self.n_matrices = product_of(owners)
        self.n_sharing = means.n // self.n_matrices
        self.compact_size = product_of(self.compact_shape)
        self.n_divisors = product_of(self.divisor_shape)
        self.added = repeated(self.memory, added, self.compact_size)
        self.imagined = repeated(self.memory, imagined, self.n_divisors)
        self.divisors = self.memory.doubles(self.n_divisors)

    cdef inline bint has_matrices(self) noexcept nogil:
        return self.form == FULL or self.form == TIED

    cdef bint has_prior(self) noexcept nogil:
        """Whether the log prior can be other than zero. A prior that fades is no density."""
        return not (
            all_equal(self.means.weights, self.means.n, 0)
            and all_equal(self.imagined, self.n_divisors, 0)
            and (self.trusted_count or all_equal(self.added, self.compact_size, 0))
        )

    cdef void estimate(self, Components* found, const double* previous_means) noexcept nogil:
        """Leave the new means and the compact scatter in `found`, and its `divisors` here."""
        if self.ridge is not None:
            self.ridge.pad(found)
        self.means.move(found, previous_means)
        self.pool(found)
        self.add_prior(found)

    cdef void pool(self, Components* found) noexcept nogil:
        """Make the scatter compact."""
        cdef Py_ssize_t k, i, member, d = found.d
        cdef double* pooled
        cdef const double* own
        if self.form == SPHERICAL:
            for k in range(found.n):
                found.scatter[k] = total_of(found.scatter + k * d, d) / d
        elif self.form == TIED:
            for k in range(self.n_matrices):
                pooled = found.scatter + k * d * d
                memmove(pooled, scatter_of(found, k * self.n_sharing), d * d * sizeof(double))
                for member in range(k * self.n_sharing + 1, (k + 1) * self.n_sharing):
                    own = scatter_of(found, member)
                    for i in range(d * d):
                        pooled[i] += own[i]

    cdef void add_prior(self, Components* found) noexcept nogil:
        cdef Py_ssize_t at, i, owner, size = self.compact_size // self.n_divisors
        cdef double count, share
        for at in range(self.n_divisors):
            owner = at * self.n_matrices // self.n_divisors
            count = total_of(found.counts + owner * self.n_sharing, self.n_sharing)
            self.divisors[at] = count = count + self.imagined[at]
            share = min(count / FEWEST_ROWS, 1)
            if self.trusted_count:
                share *= min(max(2 - 2 * count / self.trusted_count, 0), 1)
            for i in range(at * size, (at + 1) * size):
                found.scatter[i] += self.added[i] * share

    def apply(self, counts, weights, means, scatter, previous_means):
        """Return the weights and the new means, then the compact scatter and its divisors."""
        counts, weights = copy_of(counts), copy_of(weights)
        means, scatter = copy_of(means), copy_of(scatter)
        cdef Components found = components_in(counts, weights, means, scatter)
        if found.cross != self.has_matrices():
            raise ValueError("The scatter does not suit the form of the covariances.")
        previous_means = None if previous_means is None else copy_of(previous_means)
        self.estimate(&found, self.means.checked(found, previous_means))
        if self.form == SPHERICAL or self.form == TIED:
            scatter = new_array(found.scatter, self.compact_shape)
        return weights, means, scatter, new_array(self.divisors, self.divisor_shape)
