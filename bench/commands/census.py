"""The default calls of typical programs, beside scikit-learn or hmmlearn."""

import time
from contextlib import suppress
from importlib import import_module
from statistics import geometric_mean

import numpy as np
from threadpoolctl import threadpool_limits

import fastmix
from bench import report
from bench.contenders.estimators import quiet
from bench.programs import PROGRAMS
from bench.timing import Run, measure

_MEAN_FLOORS = {"mixtures": 6, "HMMs": 20}  # of each kind's geometric mean
_FLOOR_OF_EACH = 2
_PEERS = {"mixtures": "scikit-learn", "HMMs": "hmmlearn"}
_MODULES = {
    "mixtures": ("fastmix.mixture", "sklearn.mixture"),
    "HMMs": ("fastmix.hmm", "hmmlearn.hmm"),
}
_FEWEST_ROWS = 150  # under --scale, since a mixture needs a row for each component


def rows(options):
    return PROGRAMS


def run(programs, options):
    table = report.Table("Program", "fastmix", "Peer", "Ratio", "Log-likelihood gained per row")
    ratios = {kind: {} for kind in _MEAN_FLOORS}
    with fastmix.threads(1):
        conditions = report.conditions("scikit-learn", "hmmlearn")
    for program in programs:
        kind = "mixtures" if program.is_mixture else "HMMs"
        samples = program.samples(np.random.default_rng(0))
        samples = [sample.scaled(options.scale, _FEWEST_ROWS) for sample in samples]
        ours, theirs = (_Job(program, samples, module) for module in _MODULES[kind])
        with fastmix.threads(1), threadpool_limits(1), quiet():
            our_time, their_time = measure({"fastmix": ours, "peer": theirs}).values()
            if their_time.failure:
                raise ValueError(f"{program.title}: {_PEERS[kind]}: {their_time.failure}")
            # Fits that the peer cannot score are left out on both sides.
            gain = np.nanmean(ours.scores() - theirs.scores())
        ratio = ratios[kind][program.title] = their_time.median / our_time.median
        timings = report.with_spread(our_time), report.with_spread(their_time)
        table.add(program.title, *timings, f"**{report.times(ratio)}**", f"{gain:z.3f}")

    print()
    headline = report.Table("Default calls", "Peer", "Geometric mean", "Worst", "Best")
    for kind, found in ratios.items():
        if values := found.values():
            figures = map(report.times, (geometric_mean(values), min(values), max(values)))
            headline.add(f"{len(values)} programs with {kind}", _PEERS[kind], *figures)
    print(conditions)
    report.publish(options, "census", f"{table}\n\n{conditions}")
    report.publish(options, "census-headline", f"{headline}\n\n{conditions}")
    # The floors are set for the full sizes.
    if options.scale == 1 and (missed := missed_floors(ratios)):
        raise ValueError(f"below the floor: {'; '.join(missed)}")


def missed_floors(ratios):
    """Describe each miss, given each kind's ratios by title. A mean needs all of its programs."""
    results = []
    for kind, found in ratios.items():
        results += [(title, ratio, _FLOOR_OF_EACH) for title, ratio in found.items()]
        if len(found) == sum(p.is_mixture == (kind == "mixtures") for p in PROGRAMS.values()):
            results.append(
                (f"the mean of {kind}", geometric_mean(found.values()), _MEAN_FLOORS[kind])
            )
    return [
        f"{name} ({ratio:.2f}×, not {floor}×)" for name, ratio, floor in results if ratio < floor
    ]


class _Job:
    """Runs a program on one library, and keeps the last run's fits."""

    def __init__(self, program, samples, module):
        self._program, self._samples = program, samples
        self._class = getattr(import_module(module), program.model)
        # hmmlearn can refuse to use its own fit, which programs catch. fastmix is not excused.
        self._excused = (ValueError,) if module.startswith("hmmlearn") else ()
        self._fits = []

    def __call__(self):
        np.random.seed(0)  # hmmlearn's GMMHMM draws from this generator too
        start = time.process_time()
        self._fits = [
            (self._fit_and_use(sample, settings), sample)
            for sample in self._samples
            for settings in self._program.settings
        ]
        return Run([time.process_time() - start], {})

    def _fit_and_use(self, sample, settings):
        model = self._class(**settings)
        for name, value in self._program.assigned.items():
            setattr(model, name, np.array(value))
        model.fit(*sample.arguments)
        with suppress(*self._excused):
            self._program.use(model, sample)
        return model

    def scores(self):
        """Return each fit's mean log-likelihood on its own rows, or NaN if it has none."""
        scores = np.full(len(self._fits), np.nan)
        for index, (model, sample) in enumerate(self._fits):
            with suppress(*self._excused):
                # scikit-learn would score integers and float32 in their own type.
                rows = (sample.X.astype(float),) if self._program.is_mixture else sample.arguments
                score = model.score(*rows)
                scores[index] = score if self._program.is_mixture else score / len(sample.X)
        return scores
