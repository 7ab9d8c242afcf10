"""The methods that the multiswitch HMM is compared with.

Each is built from the same legs and sees the same steps. Calling one with a trip's start gives a
function from each step to the chances of the places and, last, elsewhere.
"""

from collections.abc import Callable

import numpy as np

from fastmix.hmm import MultiswitchHMM, SwitchedStream
from fastmix.routes._destinations.chain import REPLAN
from fastmix.routes._destinations.learned import Learned
from fastmix.routes._destinations.steps import NO_ROAD, Step, locate
from fastmix.routes._geo import Floats, Integers, Point, distances

Predictor = Callable[[Step], Floats]
Method = Callable[[Point, float], Predictor]

_UNSEEN_SHARE = 0.9  # Of a plain HMM's road emissions, spread evenly. Less does worse.
_EXITS = 6  # The ways out of a node that no trip has left.
_EXIT_PRIOR = 4.0
_N_PARTICLES = 1000
_PARTICLE_NOISE = 150.0  # Metres.
_PARTICLE_MOVES = (0.15, 0.7, 0.15)  # The chance of advancing by no, one and two roads.


def start_only(learned: Learned) -> Method:
    """Predict from the start place, and never change the prediction."""
    with_time = start_with_time(learned)
    return lambda start, time: with_time(start, None)


def start_with_time(learned: Learned) -> Callable[[Point, float | None], Predictor]:
    """Predict from the start place, time of day and weekday."""

    def begin(start: Point, time: float | None) -> Predictor:
        chances = learned.legs.by_destination(learned.legs.chances(start, time)[0])
        return lambda step: chances

    return begin


def markov_chain(learned: Learned) -> Method:
    """Keep a chain over nodes for each destination, which may change at each road."""
    legs = learned.legs
    counts = legs.counts @ np.eye(legs.n_places + 1)[legs.destination]
    tails = legs.roads[:, 0]
    leaving = np.zeros((len(legs.nodes), counts.shape[1]))
    np.add.at(leaving, tails, counts)
    overall = (counts.sum(axis=1) + 1) / (leaving.sum(axis=1)[tails] + _EXITS)
    turns = (counts + _EXIT_PRIOR * overall[:, None]) / (leaving[tails] + _EXIT_PRIOR)

    def begin(start: Point, time: float) -> Predictor:
        chances, later = map(legs.by_destination, legs.chances(start, time))
        road = NO_ROAD

        def advance(step: Step) -> Floats:
            nonlocal chances, road
            if step.road != road:
                road, symbol = step.road, legs.symbol_of(step.road)
                chances = (1 - REPLAN) * chances + REPLAN * later
                if symbol < len(turns):
                    chances *= turns[symbol]
                chances /= chances.sum()
            return chances

        return advance

    return begin


def plain_hmm(learned: Learned) -> Method:
    """Use the same states with no switches, and so be blind to the direction of travel."""
    legs, n_modes = learned.legs, len(learned.classifier.modes_)
    both_ways = legs.counts[::2] + legs.counts[1::2]
    counts = np.pad(both_ways.toarray(), ((0, 1), (0, 0))).T + 1e-12
    roads = (1 - _UNSEEN_SHARE) * counts / counts.sum(axis=1, keepdims=True)
    tables = [roads + _UNSEEN_SHARE / counts.shape[1]]
    if n_modes > 1:
        modes = np.where(legs.mode[:, None] == np.arange(n_modes), 1.0, 0.1)
        tables.append(modes / modes.sum(axis=1, keepdims=True))
    streams = [SwitchedStream(table.shape[1]) for table in tables]

    def begin(start: Point, time: float) -> Predictor:
        model = MultiswitchHMM(legs.n_legs, streams)
        model.startprob_, later = legs.chances(start, time)
        model.transmat_ = ((1 - REPLAN) * np.eye(legs.n_legs) + REPLAN * later)[None]
        model.emissionprob_ = [table[None] for table in tables]
        model.switchprob_ = [np.ones(1)] * len(tables)
        online = model.stream()

        def advance(step: Step) -> Floats:
            road = -1 if step.road == NO_ROAD else legs.symbol_of(step.road) // 2
            return legs.by_destination(online.update((road, step.mode)[: len(tables)])[0])

        return advance

    return begin


def abstract_hmm(learned: Learned) -> Method:
    """Run the abstract HMM of Bui, Venkatesh and West, if there are roads to run it on."""
    return _ParticleFilter(learned) if len(learned.legs.roads) else start_with_time(learned)


class _ParticleFilter:
    """An auxiliary particle filter for the abstract HMM.

    The layers are destination, leg and road. A particle is a step of the history, which fixes all
    three. It moves as some trip on its leg did from its road, so a destination changes only when
    a leg ends: at its last road, or early by chance. Observations are noisy positions.
    """

    def __init__(self, learned: Learned) -> None:
        legs = self._legs = learned.legs
        self._road_map = learned.road_map
        self._random = np.random.default_rng(0)
        # A step with no known road borrows the next, as a trip's first step must.
        known = np.flatnonzero(legs.symbol < len(legs.roads))
        steps = np.arange(len(legs.symbol))
        source = known[np.minimum(np.searchsorted(known, steps), len(known) - 1)]
        node = legs.roads[legs.symbol[source], (source == steps).astype(np.intp)]
        self._points = legs.nodes[node]
        self._is_last = np.diff(legs.trip, append=-1) != 0
        self._next = steps + ~self._is_last
        self._on_same_leg = _Groups(node * legs.n_legs + legs.leg)
        self._on_any_leg = _Groups(node)

    def __call__(self, start: Point, time: float) -> Predictor:
        """Begin a trip."""
        legs, random = self._legs, self._random
        trips = random.choice(
            len(legs.first_steps), _N_PARTICLES, p=legs.context.weights(start, time)
        )
        particles, weights = legs.first_steps[trips], np.full(_N_PARTICLES, 1 / _N_PARTICLES)

        def advance(step: Step) -> Floats:
            nonlocal particles, weights
            if step.road != NO_ROAD:
                point = locate(np.array(step.road[1:]), self._road_map)[0]
                ahead = self._likelihood(self._next[particles], point, step.mode)
                cumulative = np.cumsum(weights * ahead)
                marks = (np.arange(_N_PARTICLES) + random.random()) / _N_PARTICLES
                parents = np.searchsorted(cumulative, marks * cumulative[-1])
                particles = self._propagate(particles[parents])
                weights = self._likelihood(particles, point, step.mode) / ahead[parents]
                weights /= weights.sum()
            return legs.by_destination(np.bincount(legs.leg[particles], weights, legs.n_legs))

        return advance

    def _propagate(self, particles: Integers) -> Integers:
        random = self._random
        ends = self._is_last[particles] | (random.random(_N_PARTICLES) < REPLAN)
        picks = random.random(_N_PARTICLES)
        particles = np.where(
            ends, self._on_any_leg.pick(particles, picks), self._on_same_leg.pick(particles, picks)
        )
        moves = np.searchsorted(np.cumsum(_PARTICLE_MOVES), random.random(_N_PARTICLES))
        for move in (1, 2):
            particles = np.where(moves >= move, self._next[particles], particles)
        return particles

    def _likelihood(self, particles: Integers, point: Floats, mode: int) -> Floats:
        legs = self._legs
        near = (1 + (distances(self._points[particles], point) / _PARTICLE_NOISE) ** 2) ** -2
        return near * np.where((legs.mode[legs.leg[particles]] == mode) | (mode < 0), 1.0, 0.1)


class _Groups:
    """Picks, for each item, one that has the same key."""

    def __init__(self, keys: Integers) -> None:
        self._members = np.argsort(keys, kind="stable")
        ordered = keys[self._members]
        self._first = np.searchsorted(ordered, keys)
        self._size = np.searchsorted(ordered, keys, "right") - self._first

    def pick(self, items: Integers, uniforms: Floats) -> Integers:
        return self._members[self._first[items] + (uniforms * self._size[items]).astype(np.intp)]


def multiswitch_hmm(learned: Learned) -> Method:
    """Predict as a tracker does."""
    chain = learned.chain

    def begin(start: Point, time: float) -> Predictor:
        online = chain.for_trip(start, time).stream()
        return lambda step: learned.legs.by_destination(online.update(chain.observation(step))[0])

    return begin


METHODS: dict[str, Callable[[Learned], Method]] = {
    "start only": start_only,
    "start with time": start_with_time,
    "Markov chain": markov_chain,
    "plain HMM": plain_hmm,
    "abstract HMM": abstract_hmm,
    "multiswitch HMM": multiswitch_hmm,
}
