# The interface of src_cython/kernels.pyx, the same for every instruction set.

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike, NDArray

_Array = NDArray[Any]

N_LANES: int
TILE_ROWS: int
PATH_UNIFORMS: int
STAY_GROUP: int
MOST_FINGERPRINT_BYTES: int

class Gather:
    def __init__(
        self,
        *,
        sources: Sequence[int],
        lags: Sequence[int],
        categories: Sequence[_Array | None],
        bounds: _Array,
        n_skipped: int,
    ) -> None: ...

class Rows:
    def __init__(
        self,
        X: _Array,
        weights: _Array | None = None,
        labels: _Array | None = None,
        accept: str = "finite",
        gather: Gather | None = None,
    ) -> None: ...
    def trust(self) -> None: ...

def column_ranges(rows: Rows, start: int, stop: int) -> tuple[_Array, _Array, _Array, _Array]: ...
def least_finite(array: ArrayLike) -> float: ...
def range_of_sums(array: _Array) -> tuple[float, float]: ...
def fingerprint(attributes: dict[str, object], ignored: frozenset[str]) -> list[object] | None: ...

class CentredSums:
    counts: _Array
    weights: _Array
    means: _Array
    scatter: _Array
    tails: _Array
    gap_entropy: _Array
    pooled: _Array | None
    lost_precision: bool

def centre_sums(
    sums: _Array, pivots: _Array, cross: bool, added_scatter: _Array | float
) -> CentredSums: ...
def add_spread(scatter: _Array, weights: _Array, vectors: _Array) -> None: ...
def column_moments(rows: Rows, start: int, stop: int) -> _Array: ...
def precision_factors(covariances: _Array, out: _Array) -> float: ...
def upper_roots(precisions: _Array, out: _Array) -> bool: ...
def factor_products(factors: _Array, out: _Array) -> None: ...
def transposed(matrices: _Array) -> _Array: ...
def is_upper_factor(matrices: _Array) -> bool: ...
def is_symmetric(matrices: _Array) -> bool: ...

class Emission:
    def sums(self) -> Any: ...  # each emission has its own kind

class Given(Emission):
    def __init__(self, n_states: int) -> None: ...

class Gaussian(Emission):
    def __init__(
        self,
        *,
        form: str,
        means: _Array,
        factors: _Array,
        offsets: _Array,
        pivots: _Array,
        cross: bool,
        centre: _Array | None = None,
        dof: _Array | None = None,
        missing: bool = False,
    ) -> None: ...

class SingleGaussian(Emission): ...

class SingleDiagonal(SingleGaussian):
    def __init__(self, exact: Gaussian) -> None: ...

class SingleFull(SingleGaussian):
    def __init__(self, exact: Gaussian) -> None: ...

def unpacked_log_densities(
    X: _Array, means: _Array, factors: _Array, form: str
) -> _Array | None: ...

class Variates:
    has_spare: bool
    spare: float
    def __init__(self, capsule: object, has_spare: bool, spare: float) -> None: ...

def count_exceedances(
    signal: _Array, filters: _Array, dilation: int, hop: int, counts: _Array, totals: _Array
) -> None: ...
def walk(
    variates: Variates,
    thresholds: _Array,
    state: int,
    states: _Array,
    uniforms: _Array,
    normals: _Array,
) -> None: ...

class EigenModel:
    variances: _Array
    axes: _Array
    def __init__(
        self, code: str, n: int, floors: _Array, units: _Array | float, n_rounds: int
    ) -> None: ...
    def fit(self, scatter: _Array, counts: _Array, previous: _Array, eigh: Any = ...) -> _Array: ...

class FactorAnalyser(Emission):
    def __init__(
        self,
        *,
        means: _Array,
        loadings: _Array,
        noise: _Array,
        projections: _Array,
        uncertainties: _Array,
        offsets: _Array,
        missing: bool,
    ) -> None: ...

class Grouped(Emission):
    def __init__(self, components: Emission, size: int) -> None: ...

class Weighted(Emission):
    def __init__(self, inner: Emission, log_weights: _Array) -> None: ...

class Product(Emission):
    def __init__(self, parts: list[Emission], edges: Sequence[int]) -> None: ...

class Callback(Emission):
    def __init__(
        self,
        n_states: int,
        log_density: Callable[[_Array], _Array],
        accumulate: Callable[[_Array, _Array], dict[str, _Array]],
    ) -> None: ...

class Categorical(Emission):
    def __init__(self, log_probabilities: _Array) -> None: ...

class Counts(Emission):
    def __init__(self, rates: _Array, multinomial: bool) -> None: ...

class Columnwise(Emission): ...

class Bernoulli(Columnwise):
    def __init__(self, probabilities: _Array) -> None: ...

class Binomial(Bernoulli):
    def __init__(self, probabilities: _Array, n_trials: float) -> None: ...

class Gamma(Columnwise):
    def __init__(self, *, means: _Array, shapes: _Array, zero_probabilities: _Array) -> None: ...

class NegativeBinomial(Columnwise):
    def __init__(self, *, means: _Array, sizes: _Array) -> None: ...

def better_sizes(
    sums: _Array, *, means: _Array, sizes: _Array, least: float, most: _Array
) -> _Array: ...

class VonMises(Columnwise):
    def __init__(self, *, means: _Array, concentrations: _Array, peaks: _Array) -> None: ...

class Regression(Emission):
    def __init__(self, noises: list[Emission], *, lines: _Array, pivots: _Array) -> None: ...

class Link: ...
class PoissonLink(Link): ...

class BinomialLink(Link):
    def __init__(self, n_trials: float) -> None: ...

class CategoricalLink(Link):
    def __init__(self, n_symbols: int) -> None: ...

class GammaLink(Link):
    def __init__(self, *, floor: float, most_shape: float) -> None: ...

class NegativeBinomialLink(Link):
    def __init__(self, *, least_excess: float, most: float) -> None: ...

class LinkedForm:
    n_columns: int
    def __init__(
        self,
        link: Link,
        n_states: int,
        centre: _Array,
        *,
        has_offset: bool,
        has_zeros: bool,
        has_means: bool,
    ) -> None: ...
    def centred(self, parameters: _Array) -> _Array: ...

class LinkedRegression(Emission):
    def __init__(
        self, form: LinkedForm, parameters: _Array, candidates: _Array | None = None
    ) -> None: ...

class LinkedUpdate:
    def __init__(
        self,
        form: LinkedForm,
        ranges: _Array,
        shared: tuple[int, ...],
        is_free: _Array | float = 1.0,
        earlier: _Array | float = 0.0,
    ) -> None: ...
    def summary(
        self, parameters: _Array, sums: _Array, has_tried: bool
    ) -> tuple[_Array, _Array | None]: ...
    def apply(self, parameters: _Array, statistics: _Array) -> _Array: ...

class CompiledLinked(CompiledFamily):
    def __init__(
        self, rule: LinkedUpdate, parameter_shapes: dict[str, Any], statistic_shapes: dict[str, Any]
    ) -> None: ...

def mixture_sums(
    emission: Emission, rows: Rows, start: int, stop: int, with_sums: bool, with_entropy: bool
) -> tuple[float, float, Any]: ...
def assigned_sums(
    emission: Emission,
    rows: Rows,
    start: int,
    stop: int,
    states: _Array | None,
    responsibilities: _Array | None,
) -> _Array: ...
def mixture_rows(
    emission: Emission, rows: Rows, start: int, stop: int, what: str, out: _Array
) -> int: ...

class PackedChain:
    n_states: int
    work_per_step: int
    def __init__(self, log_start: _Array, log_transitions: _Array, best: bool = False) -> None: ...

def suits_segments(chain: PackedChain) -> bool: ...
def log_lattices(emission: Emission, rows: Rows, chain: PackedChain) -> _Array: ...

class Checkpoints:
    done: _Array
    scores: _Array
    continued: _Array
    def __init__(
        self,
        chain: PackedChain,
        bounds: _Array,
        edges: _Array,
        joined: _Array,
        finals: _Array | None = None,
    ) -> None: ...
    def is_consistent(self, direction: int, first: int, stop: int) -> bool: ...

class Trellis:
    def __init__(
        self, emission: Emission, rows: Rows, points: Checkpoints, forgets: bool = True
    ) -> None: ...
    def forgets(self, block: int, warm_up: int) -> bool: ...
    def mend(self, direction: int, first: int, stop: int) -> None: ...
    def filter(self, first: int, stop: int, warm_up: int, out: _Array | None) -> None: ...
    def smooth(
        self,
        first: int,
        stop: int,
        warm_up: int,
        descending: bool = False,
        with_sums: bool = False,
        out: _Array | None = None,
        modes: _Array | None = None,
        imputed: _Array | None = None,
    ) -> tuple[_Array, _Array, _Array] | None: ...
    def decode(self, first: int, stop: int, warm_up: int, path: _Array) -> None: ...
    def mend_path(self, first: int, stop: int, path: _Array) -> None: ...

class Streamer:
    def __init__(self, emission: Emission, rows: Rows, chain: PackedChain, lag: int) -> None: ...
    def update(self, rows: Rows, out: _Array) -> bool: ...

class RowMatrices:
    @property
    def allowed(self) -> _Array: ...
    def logs(self, inputs: _Array) -> _Array: ...
    def sums(self) -> dict[str, _Array]: ...
    def sums_of(self, inputs: _Array, flows: _Array) -> dict[str, _Array]: ...

class Logit(RowMatrices):
    def __init__(
        self,
        *,
        allowed: _Array,
        references: Sequence[int],
        coefficients: _Array,
        centres: _Array,
        scales: _Array,
    ) -> None: ...
    @property
    def scaled_coefficients(self) -> _Array: ...

class LogitWeighted(Emission):
    def __init__(self, inner: Emission, logit: Logit) -> None: ...

class LogitUpdate:
    def __init__(self, logit: Logit, is_joined: bool = ...) -> None: ...
    @property
    def least_share(self) -> float: ...
    @property
    def gain(self) -> float: ...
    def apply(self, before: _Array, statistics: _Array, caution: float = ...) -> _Array: ...

class CompiledLogit(CompiledPart):
    def __init__(
        self,
        rule: LogitUpdate,
        *,
        parameter_shapes: dict[str, Any],
        statistic_shapes: dict[str, Any],
        timid_share: float,
        frozen: bool,
    ) -> None: ...

class CompiledLogitMixture(CompiledModel):
    def __init__(
        self, shares: CompiledTable, weights: CompiledLogit, family: CompiledFamily, rows: Rows
    ) -> None: ...

class Intensities(RowMatrices):
    def __init__(self, *, allowed: _Array, intensities: _Array) -> None: ...

class Moves:
    def __init__(
        self, *, log_transitions: _Array | None = ..., matrices: RowMatrices | None = ...
    ) -> None: ...
    def sums(self) -> dict[str, _Array]: ...

class Stays:
    def __init__(
        self, *, tabulate: Callable[[int], _Array], tolerances: _Array, longest: int
    ) -> None: ...
    def sums(self) -> _Array: ...

class Message: ...

class Uses:
    with_sums: bool
    def __init__(
        self,
        *,
        starts: _Array | None = None,
        out: _Array | None = None,
        modes: _Array | None = None,
        imputed: _Array | None = None,
    ) -> None: ...

class Lanes:
    def sums(self) -> tuple[dict[str, _Array], list[_Array]]: ...

class SameMatrices(RowMatrices):
    def __init__(self, log_probabilities: _Array) -> None: ...

class LaneMoves(Lanes):
    def __init__(self, *, matrices: RowMatrices, capacity: int) -> None: ...

class LaneStays(Lanes):
    def __init__(
        self, *, transitions: _Array, tables: _Array, tolerances: _Array, capacity: int
    ) -> None: ...

class Seams:
    scores: _Array
    continued: _Array
    def __init__(self, n_segments: int, n_sequences: int) -> None: ...
    def wrong(self, lanes: Lanes) -> _Array: ...

class Overlaps:
    def __init__(
        self,
        emission: Emission,
        rows: Rows,
        *,
        bounds: _Array,
        log_starts: _Array,
        segments: _Array,
        lanes: Lanes,
        seams: Seams,
    ) -> None: ...
    def run(self, chosen: _Array, uses: Uses) -> bool: ...

class Sweep:
    def __init__(
        self,
        emission: Emission,
        rows: Rows,
        *,
        bounds: _Array,
        log_starts: _Array,
        scores: _Array,
        moves: Moves,
        stays: Stays | None,
        capacity: int,
        best: bool,
    ) -> None: ...
    def begin_sums(self) -> None: ...
    def save(self) -> Message: ...
    def restore(self, message: Message) -> None: ...
    def advance(
        self,
        start: int,
        stop: int,
        filtered: _Array | None = None,
        predicted: _Array | None = None,
        finals: _Array | None = None,
    ) -> None: ...
    def smooth(self, start: int, stop: int, uses: Uses) -> None: ...
    def trace(
        self, start: int, stop: int, paths: _Array, places: _Array, uniforms: _Array | None = None
    ) -> None: ...

class SweepStreamer:
    def __init__(
        self,
        emission: Emission,
        rows: Rows,
        *,
        log_start: _Array,
        moves: Moves,
        stays: Stays | None,
        lag: int,
    ) -> None: ...
    def update(self, rows: Rows, out: _Array) -> bool: ...

def multiswitch_evidence(
    current: _Array,
    previous: _Array,
    chosen: _Array,
    first: int,
    missing: int,
    tables: _Array,
    table_of: _Array,
    log_factors: _Array,
    factor_rows: _Array | None,
    lattice: _Array,
    switches: _Array,
) -> bool: ...
def multiswitch_forward(
    log_starts: _Array,
    resume: bool,
    bounds: _Array,
    incoming: _Array,
    matrix_of: _Array,
    switches: _Array,
    lattice: _Array,
    chances: _Array,
    scores: _Array,
) -> None: ...
def multiswitch_smooth(
    bounds: _Array,
    incoming: _Array,
    matrix_of: _Array,
    switches: _Array,
    lattice: _Array,
    counts: _Array,
) -> None: ...
def multiswitch_viterbi(
    log_starts: _Array,
    bounds: _Array,
    log_incoming: _Array,
    matrix_of: _Array,
    switches: _Array,
    lattice: _Array,
    path: _Array,
    scores: _Array,
) -> None: ...
def multiswitch_count(
    current: _Array,
    previous: _Array,
    table_of: _Array,
    factor_rows: _Array | None,
    posteriors: _Array,
    switches: _Array,
    symbol_rows: _Array,
    emitted: _Array,
    switched: _Array,
) -> None: ...

_Shape = tuple[int, ...]

def count_padding(counts: _Array) -> float: ...

class TableUpdate:
    def __init__(
        self, shape: _Shape, prior: _Array | float, keep_zeros: bool = True, padded: bool = False
    ) -> None: ...
    def apply(self, counts: _Array, previous: _Array) -> _Array: ...

class RateUpdate:
    def __init__(
        self, shape: _Shape, prior_total: _Array | float, prior_rows: _Array | float
    ) -> None: ...
    def apply(self, totals: _Array, exposures: _Array, previous: _Array) -> _Array: ...

class RidgeUpdate:
    def __init__(self, sizes: _Array, trusted_count: float) -> None: ...
    def apply(
        self, counts: _Array, weights: _Array, means: _Array, scatter: _Array
    ) -> tuple[_Array, _Array, _Array, _Array]: ...

class MeanUpdate:
    def __init__(
        self, shape: _Shape, means: _Array | float, weights: _Array | float, frozen: bool = False
    ) -> None: ...
    def apply(
        self, weights: _Array, means: _Array, scatter: _Array, previous: _Array | None
    ) -> tuple[_Array, _Array]: ...

class GaussianUpdate:
    def __init__(
        self,
        *,
        form: str,
        means: MeanUpdate,
        ridge: RidgeUpdate | None,
        added: _Array | float,
        imagined: _Array | float,
        trusted_count: float,
    ) -> None: ...
    def apply(
        self,
        counts: _Array,
        weights: _Array,
        means: _Array,
        scatter: _Array,
        previous_means: _Array | None,
    ) -> tuple[_Array, _Array, _Array, _Array]: ...

class Seeding:
    def __init__(self, rows: Rows, n_trials: int) -> None: ...
    def complete(
        self,
        centres: _Array,
        order: list[int],
        n_known: int,
        uniforms: _Array,
        spans: list[tuple[int, int]],
        share: Callable[..., Any],
    ) -> None: ...

class Lloyd:
    centres: _Array
    clusters: _Array
    sums: _Array
    inertia: float
    def __init__(
        self,
        rows: Rows,
        centres: _Array,
        origin: _Array,
        spans: list[tuple[int, int]],
        share: Callable[..., Any],
    ) -> None: ...
    def squared_distances(self) -> _Array: ...
    def refine(
        self, max_iter: int, tolerance: float, bounded: bool, refilled: Callable[[Lloyd], _Array]
    ) -> None: ...

def copy_of_rows(rows: Rows) -> _Array: ...
def distinct_rows(rows: Rows, most: int) -> tuple[_Array, _Array] | None: ...
def flattened(
    shapes: tuple[Mapping[str, Any], ...], named: tuple[Mapping[str, Any], ...]
) -> _Array: ...
def unflattened(
    shapes: tuple[Mapping[str, Any], ...], flat: _Array, group: Callable[..., object]
) -> list[dict[str, Any]]: ...

LEAST_FLOOR_SHARE: float

class PlainMoments(Emission):
    def __init__(self, pivots: _Array, cross: bool) -> None: ...

class CompiledPart:
    parameter_shapes: dict[str, Any]
    statistic_shapes: dict[str, Any]
    has_prior: bool

class CompiledFamily(CompiledPart):
    n_columns: int

class CompiledProduct(CompiledFamily):
    def __init__(
        self, factors: list[CompiledFamily], prefixes: list[str], n_columns: int
    ) -> None: ...

class CompiledTable(CompiledPart):
    def __init__(self, name: str, evidence: str, rule: TableUpdate, frozen: bool) -> None: ...

class CompiledCategorical(CompiledFamily):
    def __init__(self, table: CompiledTable) -> None: ...

class CompiledPoisson(CompiledFamily):
    def __init__(self, rule: RateUpdate, frozen: bool) -> None: ...

class CompiledBernoulli(CompiledFamily):
    def __init__(self, kernel: Bernoulli, frozen: bool) -> None: ...

class CompiledGaussian(CompiledFamily):
    def __init__(
        self,
        rule: GaussianUpdate,
        *,
        normalisers: _Array | float,
        dof: _Array | None,
        mixing: CompiledTable | None,
        added_scatter: _Array | float,
        frozen_covariances: bool,
        constraint: EigenModel | None,
        floors: _Array | float,
        data_variances: _Array | float,
        rounding: float,
        most_inflation: float,
    ) -> None: ...

def solve_normal_equations(matrices: _Array, targets: _Array) -> _Array: ...
def sheared(
    means: _Array, scatter: _Array, intercepts: _Array, coefficients: _Array
) -> tuple[_Array, _Array]: ...

class LineUpdate:
    def __init__(
        self,
        shape: tuple[int, ...],
        centre: _Array,
        *,
        cross: bool,
        frozen_intercepts: bool,
        frozen_coefficients: bool,
    ) -> None: ...
    def summary(
        self,
        weights: _Array,
        means: _Array,
        scatter: _Array,
        noise: _Array,
        intercepts: _Array,
        coefficients: _Array,
    ) -> tuple[_Array, _Array, _Array]: ...
    def apply(
        self,
        weights: _Array,
        means: _Array,
        scatter: _Array,
        least: _Array,
        intercepts: _Array,
        coefficients: _Array,
    ) -> tuple[_Array, _Array, _Array]: ...

class CompiledRegression(CompiledFamily):
    def __init__(self, rule: LineUpdate, noise: CompiledGaussian) -> None: ...

class CompiledModel(CompiledPart):
    family_shapes: dict[str, Any]
    def updated(
        self, parameters: Mapping[str, _Array], structure: dict[str, Any], family: dict[str, Any]
    ) -> dict[str, _Array] | None: ...

class CompiledMixture(CompiledModel):
    def __init__(self, weights: CompiledTable, family: CompiledFamily, rows: Rows) -> None: ...

class CompiledChain(CompiledModel):
    def __init__(
        self,
        initial: CompiledTable,
        transitions: CompiledTable | None,
        family: CompiledFamily,
        rows: Rows,
        bounds: _Array,
        edges: _Array,
        first_transitions: _Array,
    ) -> None: ...

def log_stationary(log_transitions: _Array) -> _Array: ...
def passage_times(transitions: _Array, shares: _Array) -> _Array: ...
def start_gradient(
    starts: _Array, transitions: _Array, shares: _Array, times: _Array
) -> _Array: ...

class StationaryUpdate:
    def __init__(self, n: int, prior: _Array | float) -> None: ...
    def apply(self, starts: _Array, counts: _Array, previous: _Array) -> _Array: ...

class CompiledStationaryChain(CompiledChain): ...

def extrapolated(
    first: _Array, second: _Array, third: _Array, is_signed: _Array, length: float
) -> _Array: ...

class Iterate:
    log_likelihood: float
    has_statistics: bool
    step: Any
    before: dict[str, _Array]
    statistics: _Array
    after: dict[str, _Array]

class Loop:
    compiled: CompiledModel | None
    def __init__(self, compiled: CompiledModel | None) -> None: ...

class Climb:
    loop: Loop
    n_passes: int
    n_iterations: int
    report: Callable[[float], object] | None
    history: list[float]
    last: Any
    objective: float
    def __init__(
        self,
        loop: Loop,
        start: Mapping[str, _Array],
        measure: Callable[[Any], float] | None = ...,
        report: Callable[[float], object] | None = ...,
        previous: float = ...,
    ) -> None: ...
    def iterate(
        self, n_iter: int, tol: float, rounding: float = ..., projects: bool = ...
    ) -> bool: ...
    def accelerate(
        self,
        n_iter: int,
        tol: float,
        to_beat: float = ...,
        patience: float = ...,
        most_passes: float = ...,
    ) -> bool: ...

def describe_sorted(columns: _Array) -> _Array: ...
def greatest_overlap(posteriors: _Array, weights: _Array | None) -> float: ...
def tally(states: _Array, weights: _Array | None, n_states: int) -> _Array: ...
def grouping_key(states: _Array, n_states: int) -> tuple[int, ...]: ...
def merge_cheapest_pair(centres: _Array, sizes: _Array) -> tuple[int, int]: ...
def raised_probabilities(table: _Array, allowed: _Array, counts: _Array) -> _Array: ...
def draw_states(posteriors: _Array, weights: _Array | None) -> tuple[_Array, float]: ...
def moving_mean(values: _Array, bounds: _Array) -> _Array: ...
def rank_moves(
    features: _Array,
    weights: _Array | None,
    states: _Array,
    posteriors: _Array,
    *,
    n_moves: int,
    fewest: float,
    takes_hints: bool,
    cross: bool,
    sequential: bool,
    trims: bool,
) -> list[tuple[float, float, float, bool, _Array]]: ...
def iterate_each(climbs: list[Climb], n_iter: int, tol: float, rounding: float) -> None: ...
