"""How long the stays of a semi-Markov chain last. A stay is one row plus a count."""

import dataclasses
import math

import numpy as np
from scipy import optimize, special

from fastmix._core.conjugate import likeliest_shares, log_slopes, normalised
from fastmix._core.parameters import STATES, Layout, Parameters, Positive, Simplex, Sizes
from fastmix._core.parts import Frozen, Part, Start
from fastmix._core.statistics import NO_DATA, Summary
from fastmix._core.validation import Array, log

RATES, DISPERSIONS, PROBABILITIES = (
    "duration_rates",
    "duration_dispersions",
    "duration_probabilities",
)

_NEGLIGIBLE = 2.0**-64  # a share of a sum that rounding would lose, with 2,000 times to spare
_LEAST_RATE = 1e-10  # so that every duration stays possible
_MOST_RATE = 1e12  # stays that never end would raise it without limit
_FIRST_RATES = 1.0, 100.0  # the range of random starts
_EVEN_SHARE = 0.5  # of a table's first counts, since EM is slow to leave a probability near zero
_LEAST_DISPERSION, _MOST_DISPERSION = 1e-2, 1e6  # the latter is as good as Poisson
_COMPUTABLE_DISPERSIONS = 1e-6, 1e9  # what a user may give

# The likelihood of a dispersion r needs the sum of 1 / (r + i) for each i below each count. That
# is an integral of exp(-(r + i) t), so the sums of exp(-i t) at fixed t are sufficient statistics.
# The trapezoid rule in log t with this step and range is exact to rounding.
_NODE_STEP = 0.25
_NODES = np.exp(np.arange(-48, 9, _NODE_STEP))
_RUN = 64  # of consecutive i, whose exponentials differ from these by one factor
with np.errstate(under="ignore"):
    _DECAYS = np.exp(-np.outer(np.arange(_RUN), _NODES))


class Durations(Part):
    """The distribution of the stays in each state. Tables have a column for each count from 0."""

    longest = 0  # the most rows in a stay, or zero if there is no limit

    def tabulate(self, parameters: Parameters, n: int) -> Array:
        """Return the log-probabilities of each count below `n` and of at least it, (2, K, n)."""
        raise NotImplementedError

    def tolerances(self, parameters: Parameters) -> Array:
        """Return the share of each state's stays below which the oldest can never matter again."""
        raise NotImplementedError

    def means(self, parameters: Parameters) -> Array:
        """Return the mean number of rows in each state's stays."""
        raise NotImplementedError

    def summarise(self, counts: Array) -> Summary:
        """Return a summary from which to start, given how many stays had each count."""
        raise NotImplementedError

    def completed(self, parameters: Parameters, ended: Array, cut_off: Array) -> Summary:
        """Return the summary of stays that `ended`, and of those `cut_off` as they would end."""
        raise NotImplementedError

    def n_rows(self, summary: Summary) -> Array:
        """Return how many rows each state's stays have."""
        raise NotImplementedError

    def implied_summary(self, parameters: Parameters, n_stays: Array) -> Summary:
        """Return the summary that so many stays of each state would have on average."""
        fresh = np.zeros((len(n_stays), self.longest or _RUN))
        fresh[:, 0] = n_stays  # cut off as they begin
        return self.completed(parameters, np.zeros_like(fresh), fresh)


def _with_endings(logs: Array, ended: Array, cut_off: Array) -> Array:
    """Return the counts of `ended` stays, with those `cut_off` spread over the later counts."""
    room = ((0, 0), (0, logs.shape[-1] - ended.shape[-1]))
    ended, cut_off = np.pad(ended, room), np.pad(cut_off, room)
    weights = log(cut_off) - np.where(cut_off > 0, logs[1], 0)
    with np.errstate(under="ignore"):
        return ended + np.exp(np.logaddexp.accumulate(weights, axis=-1) + logs[0])


def _log_tails(logs: Array, beyond: Array) -> Array:
    """Return the log-probability of at least each count, given that of lying `beyond` them all."""
    with np.errstate(under="ignore"):
        return np.logaddexp.accumulate(np.c_[beyond, logs[:, ::-1]], axis=1)[:, :0:-1]


@dataclasses.dataclass
class TableDurations(Durations):
    """A probability for each duration up to `longest`."""

    longest: int

    def layout(self) -> Layout:
        return {PROBABILITIES: Simplex((STATES, self.longest), evidence="durations")}

    def start(self, given: Parameters, start: Start) -> Parameters:
        return {PROBABILITIES: np.full((start.n_states, self.longest), 1 / self.longest)}

    def tabulate(self, parameters: Parameters, n: int) -> Array:
        logs = log(normalised(parameters[PROBABILITIES]))
        return np.stack((logs, _log_tails(logs, np.full(len(logs), -np.inf))))

    def tolerances(self, parameters: Parameters) -> Array:
        return np.zeros(len(parameters[PROBABILITIES]))  # a table may favour any later age

    def means(self, parameters: Parameters) -> Array:
        return normalised(parameters[PROBABILITIES]) @ np.arange(1.0, self.longest + 1)

    def summarise(self, counts: Array) -> Summary:
        table = np.zeros((len(counts), self.longest))
        np.add.at(table.T, np.minimum(np.arange(counts.shape[1]), self.longest - 1), counts.T)
        even = table.mean(axis=1, keepdims=True)
        return {"durations": (1 - _EVEN_SHARE) * table + _EVEN_SHARE * even}

    def completed(self, parameters: Parameters, ended: Array, cut_off: Array) -> Summary:
        return {"durations": _with_endings(self.tabulate(parameters, self.longest), ended, cut_off)}

    def n_rows(self, summary: Summary) -> Array:
        return summary["durations"] @ np.arange(1.0, self.longest + 1)

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        if PROBABILITIES in frozen:
            return {}
        return {PROBABILITIES: likeliest_shares(summary["durations"], parameters[PROBABILITIES])}

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        return {PROBABILITIES: log_slopes(summary["durations"], parameters[PROBABILITIES])}


class PoissonDurations(Durations):
    """Poisson counts, whose means are the rates."""

    def layout(self) -> Layout:
        return {RATES: Positive((STATES,))}

    def start(self, given: Parameters, start: Start) -> Parameters:
        n, (least, most) = start.n_states, _FIRST_RATES
        most = max(min(most, start.data.n_rows / len(start.data.bounds) / n), least)
        share = start.random_state.random_sample() if start.restart else 0.5
        return {RATES: np.full(n, least * (most / least) ** share)}

    def log_first(self, parameters: Parameters) -> Array:
        """Return the log-probability of a count of zero."""
        return -parameters[RATES]

    def log_ratios(self, parameters: Parameters, counts: Array) -> Array:
        """Return the logarithm of how much likelier the count after each is, (K, len(counts))."""
        return np.log(parameters[RATES])[:, None] - np.log1p(counts)

    def at_least(self, parameters: Parameters, count: int) -> Array:
        """Return the probability of a positive `count` or more, which may underflow."""
        return special.gammainc(count, parameters[RATES])

    def tabulate(self, parameters: Parameters, n: int) -> Array:
        steps = np.c_[self.log_first(parameters), self.log_ratios(parameters, np.arange(n))]
        logs, beyond = np.cumsum(steps, axis=1), log(self.at_least(parameters, n))
        for state in np.flatnonzero(beyond < math.log(NO_DATA)):
            own = {name: parameters[name][state, None] for name in self.layout()}
            beyond[state] = logs[state, n] + self._log_series(own, n)
        return np.stack((logs[:, :n], _log_tails(logs[:, :n], beyond)))

    def _log_series(self, parameters: Parameters, count: int) -> float:
        """Return the logarithm of how much likelier `count` or more is than `count`, far out."""
        n_terms = _RUN
        with np.errstate(under="ignore"):
            while True:
                ratios = self.log_ratios(parameters, np.arange(count, count + n_terms))
                terms = np.exp(np.cumsum(ratios))
                if terms[-1] < _NEGLIGIBLE:
                    return math.log1p(terms.sum())
                n_terms *= 2

    def tolerances(self, parameters: Parameters) -> Array:
        # The probabilities are log-concave, so an older stay only ever falls further behind.
        return np.full(len(parameters[RATES]), _NEGLIGIBLE)

    def means(self, parameters: Parameters) -> Array:
        return 1 + parameters[RATES]

    def summarise(self, counts: Array) -> Summary:
        totals = (counts * np.arange(counts.shape[1])).sum(axis=1)
        return {"stays": counts.sum(axis=1), "stay totals": totals}

    def completed(self, parameters: Parameters, ended: Array, cut_off: Array) -> Summary:
        # Given at least c, the mean count is the rate times P(at least c - 1) / P(at least c).
        tails, summary = self.tabulate(parameters, ended.shape[1])[1], self.summarise(ended)
        means = np.exp(np.log(parameters[RATES])[:, None] - np.diff(tails, prepend=0))
        return {
            "stays": summary["stays"] + cut_off.sum(axis=1),
            "stay totals": summary["stay totals"] + (cut_off * means).sum(axis=1),
        }

    def n_rows(self, summary: Summary) -> Array:
        return summary["stays"] + summary["stay totals"]

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        if RATES in frozen:
            return {}
        rates = summary["stay totals"] / np.maximum(summary["stays"], NO_DATA)
        has_stays = summary["stays"] > NO_DATA
        return {
            RATES: np.where(has_stays, np.clip(rates, _LEAST_RATE, _MOST_RATE), parameters[RATES])
        }

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        return {RATES: summary["stay totals"] / parameters[RATES] - summary["stays"]}


class Dispersions(Positive):
    """Dispersions for which the distribution function can be computed."""

    def check_values(self, name: str, array: Array, sizes: Sizes) -> Array:
        low, high = _COMPUTABLE_DISPERSIONS
        if not low <= array.min() <= array.max() <= high:
            raise ValueError(f"{name} must lie from {low:g} to {high:g}, but holds {array}.")
        return array


class NegativeBinomialDurations(PoissonDurations):
    """Counts whose variance is rate + rate² / dispersion. A dispersion of one is geometric."""

    def layout(self) -> Layout:
        return super().layout() | {DISPERSIONS: Dispersions((STATES,))}

    def start(self, given: Parameters, start: Start) -> Parameters:
        return {**super().start(given, start), DISPERSIONS: np.ones(start.n_states)}

    def log_first(self, parameters: Parameters) -> Array:
        return -parameters[DISPERSIONS] * np.log1p(parameters[RATES] / parameters[DISPERSIONS])

    def log_ratios(self, parameters: Parameters, counts: Array) -> Array:
        rates, dispersions = parameters[RATES][:, None], parameters[DISPERSIONS][:, None]
        growth = np.log((dispersions + counts) / (dispersions + rates))
        return growth + super().log_ratios(parameters, counts)

    def at_least(self, parameters: Parameters, count: int) -> Array:
        rates, dispersions = parameters[RATES], parameters[DISPERSIONS]
        return _at_least(count, rates, dispersions)

    def tolerances(self, parameters: Parameters) -> Array:
        # Below one, a stay of age a can gain on a younger one, by at most a / dispersion.
        return _NEGLIGIBLE * np.minimum(parameters[DISPERSIONS], 1)

    def summarise(self, counts: Array) -> Summary:
        above = np.cumsum(counts[:, :0:-1], axis=1)[:, ::-1]  # how many counts exceed each i
        runs = np.pad(above, ((0, 0), (0, -above.shape[1] % _RUN)))
        runs = runs.reshape(len(counts), runs.shape[1] // _RUN, _RUN)
        sums = np.zeros((len(counts), len(_NODES)))
        with np.errstate(under="ignore"):
            for first in range(0, runs.shape[1], _RUN):
                some = runs[:, first : first + _RUN]
                factors = np.exp(-np.outer(_RUN * np.arange(first, first + some.shape[1]), _NODES))
                sums += (np.einsum("kri,it->krt", some, _DECAYS) * factors).sum(axis=1)
        return super().summarise(counts) | {"stay decays": sums}

    def completed(self, parameters: Parameters, ended: Array, cut_off: Array) -> Summary:
        # Counts up to n are listed. The stays that would last longer are summed in closed form.
        n = 2 * ended.shape[1]
        logs = self.tabulate(parameters, n + 1)
        logs[0, :, n] = logs[1, :, n]
        counts = _with_endings(logs, ended, cut_off)
        summary = self.summarise(counts)
        matters = counts[:, n] > _NEGLIGIBLE * summary["stays"]
        for k in np.flatnonzero(matters & (logs[1, :, n] > math.log(NO_DATA))).tolist():
            total, decays = _beyond(n, parameters[RATES][k], parameters[DISPERSIONS][k])
            summary["stay totals"][k] += counts[k, n] * total
            summary["stay decays"][k] += counts[k, n] * decays
        return summary

    def update(self, parameters: Parameters, summary: Summary, frozen: Frozen) -> Parameters:
        updated = dict(super().update(parameters, summary, frozen))
        if DISPERSIONS not in frozen:
            rates = updated.get(RATES, parameters[RATES])
            updated[DISPERSIONS] = parameters[DISPERSIONS].copy()
            for state in np.flatnonzero(summary["stay totals"] > NO_DATA).tolist():
                updated[DISPERSIONS][state] = _best_dispersion(summary, state, rates[state])
        return updated

    def gradient(self, parameters: Parameters, summary: Summary) -> Parameters:
        rates, dispersions = parameters[RATES], parameters[DISPERSIONS]
        scores = [_score(math.log(r), summary, k, rates[k]) for k, r in enumerate(dispersions)]
        in_rates = super().gradient(parameters, summary)[RATES] / (1 + rates / dispersions)
        return {RATES: in_rates, DISPERSIONS: np.array(scores)}


def _at_least(count: int, rates: Array | float, dispersions: Array | float) -> Array:
    """Return a negative binomial's tail, by way of whichever of its two shares keeps its digits."""
    totals = rates + dispersions
    return np.where(
        rates < dispersions,
        special.betainc(count, dispersions, rates / totals),
        special.betaincc(dispersions, count, dispersions / totals),
    )


def _beyond(n: int, rate: float, dispersion: float) -> tuple[float, Array]:
    """Return the mean excess of the counts that reach `n`, and the decays of that excess.

    Weighted by the count, or by z to its power, a negative binomial is another.
    """
    tail = _at_least(n, rate, dispersion)
    mean = rate * _at_least(n - 1, rate + rate / dispersion, dispersion + 1) / tail
    with np.errstate(under="ignore"):
        z, rests = np.exp(-_NODES), -np.expm1(-_NODES)
        growth = rests * rate / dispersion
        tilted = _at_least(n, rate * z / (1 + growth), dispersion)
        powers = np.exp(-dispersion * np.log1p(growth)) * tilted / tail  # the mean of z ** count
        return float(mean - n), (np.exp(-n * _NODES) - powers) / rests


def _score(log_dispersion: float, summary: Summary, state: int, rate: float) -> float:
    """Return the derivative of a state's log-likelihood in its dispersion."""
    dispersion, n_stays = math.exp(log_dispersion), summary["stays"][state]
    with np.errstate(under="ignore"):
        terms = _NODES * np.exp(-dispersion * _NODES) * summary["stay decays"][state]
    shortfall = (n_stays * rate - summary["stay totals"][state]) / (dispersion + rate)
    return _NODE_STEP * terms.sum() - n_stays * math.log1p(rate / dispersion) + shortfall


def _best_dispersion(summary: Summary, state: int, rate: float) -> float:
    low, high = math.log(_LEAST_DISPERSION), math.log(_MOST_DISPERSION)
    if _score(high, summary, state, rate) >= 0:
        return _MOST_DISPERSION
    if _score(low, summary, state, rate) <= 0:
        return _LEAST_DISPERSION
    return math.exp(optimize.brentq(_score, low, high, args=(summary, state, rate)))
