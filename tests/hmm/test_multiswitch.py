import itertools
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import fastmix
from fastmix.hmm import CategoricalHMM, MultiswitchHMM, SwitchedStream

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def stay_or_direction(states, current, previous):
    """0 for a stay. Otherwise 1 or 2, and odd and even states disagree on which."""
    return (current != previous) * (1 + ((current - previous) % 3 + states) % 2)


def changed(states, current, previous):
    return current != previous


def random_model(seed, n_states=3, tied=False, **settings):
    random = np.random.default_rng(seed)
    streams = [
        SwitchedStream(
            4, stay_or_direction, 3, first=1, missing=2, tables=[-1, 0, 0] if tied else None
        ),
        SwitchedStream(2, changed, 2),
    ]
    ties = [[-1, 0], [1, 0], [1, 2]] if tied else None
    model = MultiswitchHMM(n_states, streams, transitions=ties, **settings)
    model.startprob_ = random.dirichlet(np.ones(n_states))
    model.transmat_ = random.dirichlet(np.ones(n_states), (3 if tied else 6, n_states))
    model.emissionprob_ = [
        random.dirichlet(np.ones(4), (1 if tied else 3, n_states)),
        random.dirichlet(np.ones(2), (2, n_states)),
    ]
    model.switchprob_ = [random.dirichlet(np.ones(3)), random.dirichlet(np.ones(2))]
    return model


def random_rows(seed, n_steps, missing=0.15):
    random = np.random.default_rng(seed)
    X = random.integers(0, [4, 2], (n_steps, 2))
    for t in np.flatnonzero(random.random(n_steps - 1) < 0.3):
        X[t + 1] = X[t]
    return np.where(random.random(X.shape) < missing, -1, X)


def emission(model, m, j, y, u):
    """One stream's switch and factor, straight from the definition."""
    stream = model.streams[m]

    def entry(w, symbol):
        table = w if stream.tables is None else stream.tables[w]
        silent = stream.n_symbols is None or table < 0
        return 1.0 if silent else model.emissionprob_[m][table, j, symbol]

    if y < 0:
        return stream.missing, 1.0
    if u < 0:
        return stream.first, entry(stream.first, y)
    w, total = int(stream.switch(j, y, u)), 1.0
    if model.normalize and stream.n_symbols:
        total = sum(entry(w, v) for v in range(stream.n_symbols) if stream.switch(j, v, u) == w)
    return w, model.switchprob_[m][w] * entry(w, y) / total


def matrix_number(model, switches):
    shape = [stream.n_switches for stream in model.streams]
    ties = model.transitions or np.arange(np.prod(shape)).reshape(shape)
    return np.array(ties)[tuple(switches)]


def step_tables(model, X, start=None):
    """Each step's weights from state to state, and its switches for each target."""
    n_states = model.n_components
    weights = np.empty((len(X), n_states, n_states))
    switches = np.empty((len(X), n_states, X.shape[1]), int)
    for t, j in itertools.product(range(len(X)), range(n_states)):
        found = [emission(model, m, j, y, X[t - 1, m] if t else -1) for m, y in enumerate(X[t])]
        switches[t, j], factors = zip(*found, strict=True)
        number = matrix_number(model, switches[t, j])
        column = (np.eye(n_states) if number < 0 else model.transmat_[number])[:, j]
        opening = (model.startprob_ if start is None else start)[j]
        weights[t, :, j] = np.prod(factors) * (column if t else opening)
    return weights, switches


def enumerate_paths(model, X, start=None):
    weights, _ = step_tables(model, X, start)
    paths = np.array(list(itertools.product(range(model.n_components), repeat=len(X))))
    return paths, weights[np.arange(len(X)), np.roll(paths, 1, axis=1), paths].prod(axis=1)


def marginals(paths, weights):
    return np.array([np.bincount(states, weights) for states in paths.T]) / weights.sum()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize(("n_states", "n_steps"), [(1, 3), (3, 1), (3, 6), (11, 3)])
def test_inference_matches_path_enumeration(seed, tied, normalize, n_states, n_steps):
    model = random_model(seed, n_states, tied, normalize=normalize)
    X = random_rows(seed, n_steps)
    paths, weights = enumerate_paths(model, X)
    score, posteriors = model.score_samples(X)
    assert_allclose([score, model.score(X)], np.log(weights.sum()), rtol=0, atol=1e-12)
    assert_allclose(posteriors, marginals(paths, weights), rtol=1e-12)
    filtered = [marginals(*enumerate_paths(model, X[: t + 1]))[-1] for t in range(n_steps)]
    assert_allclose(model.filter(X), filtered, rtol=1e-12)
    best, path = model.decode(X)
    assert_allclose(best, np.log(weights.max()), rtol=0, atol=1e-12)
    assert_array_equal(path, paths[weights.argmax()])


def test_each_sequence_has_its_own_start_and_no_memory_of_the_last():
    model, X = random_model(0, tied=True, normalize=True), random_rows(0, 9)
    starts = np.array([[1, 0, 0], [0.2, 0.3, 0.5], [0, 0.5, 0.5]])
    oracles = [
        enumerate_paths(model, *task) for task in zip(np.split(X, [4, 5]), starts, strict=True)
    ]
    given = {"lengths": [4, 1, 4], "startprob": starts}
    assert_allclose(model.score_sequences(X, **given), [np.log(w.sum()) for _, w in oracles])
    assert_allclose(model.predict_proba(X, **given), np.vstack([marginals(*o) for o in oracles]))
    assert_array_equal(model.predict(X, **given), np.hstack([p[w.argmax()] for p, w in oracles]))


def test_a_stream_without_symbols_speaks_through_its_switch():
    model = random_model(0, normalize=True, init_params="")
    model.streams[1] = SwitchedStream(None, lambda j, y, u: (y - u) % 3 == j, 2)
    X = random_rows(0, 6, missing=0) + np.array([0, 2**62])
    assert_allclose(model.predict_proba(X), marginals(*enumerate_paths(model, X)), rtol=1e-12)
    assert model.fit(X).emissionprob_[1] is None
    with pytest.raises(ValueError, match="no distribution to sample"):
        model.sample(2)


def test_only_the_normalised_form_sums_to_one():
    every = np.array(list(itertools.product(range(4), range(2), repeat=3))).reshape(-1, 2)
    totals = [
        np.exp(random_model(1, tied=True, normalize=form).score_sequences(every, [3] * 512)).sum()
        for form in (True, False)
    ]
    assert totals[0] == pytest.approx(1, abs=1e-12)
    assert totals[1] < 0.9


@pytest.mark.parametrize("normalize", [False, True])
def test_constant_switches_give_the_categorical_hmm(normalize):
    random = np.random.default_rng(0)
    X, lengths = random.integers(0, 6, (300, 1)), [100, 1, 199]
    shared = {"n_iter": 5, "tol": 0, "init_params": "", "transmat_prior": 1.5}
    plain = CategoricalHMM(5, **shared)
    model = MultiswitchHMM(5, [SwitchedStream(6)], normalize=normalize, **shared)
    model.startprob_ = plain.startprob_ = random.dirichlet(np.ones(5))
    model.transmat_ = plain.transmat_ = random.dirichlet(np.ones(5), 5)
    plain.emissionprob_ = random.dirichlet(np.ones(6), 5)
    model.emissionprob_, model.switchprob_ = [plain.emissionprob_], [[1]]
    for method in ("score", "predict_proba"):
        expected = getattr(plain, method)(X, lengths)
        assert_allclose(getattr(model, method)(X, lengths), expected, rtol=1e-11)
    # Paths over symbols can tie, so the path is judged by its probability.
    path, firsts = model.predict(X, lengths), np.cumsum([0, *lengths[:-1]])
    arrivals = plain.transmat_[np.roll(path, 1), path]
    arrivals[firsts] = plain.startprob_[path[firsts]]
    found = np.log(arrivals * plain.emissionprob_[path, X[:, 0]]).sum()
    assert found == pytest.approx(plain.decode(X, lengths)[0], rel=1e-11)
    model.fit(X, lengths), plain.fit(X, lengths)
    assert_allclose(model.startprob_, plain.startprob_, rtol=1e-9)
    assert_allclose(model.transmat_[0], plain.transmat_, rtol=1e-9)
    assert_allclose(model.emissionprob_[0][0], plain.emissionprob_, rtol=1e-9)


@pytest.mark.parametrize("moves", [np.eye(3), [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]])
@pytest.mark.parametrize("floor", [0, 1e-300])
def test_a_state_that_sinks_past_underflow_can_still_win(moves, floor):
    model = MultiswitchHMM(3, [SwitchedStream(2)], n_iter=1, init_params="", params="t")
    model.startprob_, model.transmat_ = np.full(3, 1 / 3), np.maximum(moves, floor)
    model.emissionprob_ = [np.array([[0.999, 0.001], [0.01, 0.99], [0.001, 0.999]])]
    model.switchprob_, X = [[1]], np.repeat([1, 0], [300, 500])
    with np.errstate(divide="ignore"):
        log_moves, evidence = np.log(model.transmat_), np.log(model.emissionprob_[0].T[X])
    forward, backward = evidence - np.log(3), np.zeros_like(evidence)
    for t in range(1, len(X)):
        forward[t] = evidence[t] + logsumexp(forward[t - 1, :, None] + log_moves, axis=0)
        backward[-t - 1] = logsumexp(log_moves + evidence[-t] + backward[-t], axis=1)
    expected = logsumexp(forward[-1])
    score, posteriors = model.score_samples(X)
    assert score == pytest.approx(expected, rel=1e-12)
    assert_allclose(posteriors, np.exp(forward + backward - expected), rtol=1e-8, atol=1e-200)
    assert model.stream().update(X[:, None])[-1].argmax() == 0

    pairs = forward[:-1, :, None] + log_moves + (evidence + backward)[1:, None]
    counts = np.exp(logsumexp(pairs, axis=0) - expected)
    assert_allclose(model.fit(X).transmat_[0, 0], counts[0] / counts[0].sum(), 1e-8, 1e-200)


@pytest.mark.parametrize("normalize", [False, True])
def test_online_updates_match_the_filter_however_they_are_cut(normalize):
    model, X = random_model(2, 9, tied=True, normalize=normalize), random_rows(2, 60)
    start = np.arange(9) / 36
    expected = model.filter(X, startprob=start)
    by_row, by_chunk = model.stream(startprob=start), model.stream(startprob=start)
    assert_allclose([by_row.update(row)[0] for row in X], expected, rtol=1e-13)
    chunks = [by_chunk.update(chunk) for chunk in np.split(X, [0, 1, 1, 3, 40])]
    assert_allclose(np.vstack(chunks), expected, rtol=1e-13)
    assert_allclose([by_row.score, by_chunk.score], model.score(X, startprob=start))


def test_impossible_rows_are_refused_and_leave_a_filter_as_it_was():
    model = random_model(0)
    model.switchprob_[1] = np.array([1.0, 0.0])
    good, bad = np.array([[0, 0], [1, 0]]), np.array([[0, 0], [1, 1]])
    both = np.vstack([good, bad])
    assert np.isneginf(model.score_sequences(both, [2, 2])).tolist() == [False, True]
    for method in (model.filter, model.predict, model.predict_proba):
        with pytest.raises(ValueError, match="Sequence 1 has probability zero"):
            method(both, [2, 2])
    online = model.stream()
    online.update(good[0])
    with pytest.raises(ValueError, match="probability zero"):
        online.update(bad)
    assert_allclose(online.update(good[1]), model.filter(good)[1:])


@pytest.mark.parametrize("partial", [False, True])
def test_an_em_step_uses_the_enumerated_counts(partial):
    model, X = random_model(3, init_params="", n_iter=1), random_rows(5, 7)
    allowed = np.ones((7, 3), bool)
    allowed[[1, 4, 4], [0, 1, 2]] = not partial
    paths, weights = enumerate_paths(model, X)
    weights = weights * allowed[np.arange(7), paths].all(axis=1)
    switches = step_tables(model, X)[1]
    moves, emitted, switched = np.zeros((6, 3, 3)), np.zeros((3, 3, 4)), np.zeros(3)
    for path, weight in zip(paths, weights, strict=True):
        for t, (j, y) in enumerate(zip(path, X[:, 0], strict=True)):
            if t:
                moves[matrix_number(model, switches[t, j]), path[t - 1], j] += weight
            emitted[switches[t, j, 0], j, y] += weight * (y >= 0)
            switched[switches[t, j, 0]] += weight * (t > 0 and y >= 0 and X[t - 1, 0] >= 0)

    def rows(counts, old):
        totals = counts.sum(axis=-1, keepdims=True)
        return np.where(totals > 0, counts / np.where(totals > 0, totals, 1), old)

    expected = rows(moves, model.transmat_), rows(emitted, model.emissionprob_[0])
    model.fit(X, labels=allowed)
    assert_allclose(model.monitor_.history[0], np.log(weights.sum()))
    assert_allclose(model.startprob_, marginals(paths, weights)[0], rtol=1e-11)
    assert_allclose(model.transmat_, expected[0], rtol=1e-11)
    assert_allclose(model.emissionprob_[0], expected[1], rtol=1e-11)
    assert_allclose(model.switchprob_[0], switched / switched.sum(), rtol=1e-11)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("prior", [1, 2.5])
def test_no_em_step_lowers_the_objective(seed, normalize, tied, prior):
    names = ("startprob", "transmat", "emissionprob", "switchprob")
    model = random_model(seed, 3, tied, normalize=normalize, n_iter=25, tol=0, random_state=seed)
    model.set_params(**{f"{name}_prior": prior for name in names})
    labels = np.where(np.arange(80) % 20 == 5, np.arange(80) % 3, -1) if seed % 2 else None
    model.fit(random_rows(seed, 80), [1, 19, 20, 20, 20], labels=labels)
    history = np.array(model.monitor_.history)
    assert np.diff(history).min() > -1e-10
    assert history[-1] > history[0] + 1


def test_normalised_em_ends_where_no_emission_can_do_better():
    X = np.random.default_rng(0).choice(4, 400, p=[0.1, 0.2, 0.3, 0.4])
    stream = SwitchedStream(4, changed, 2, first=1, tables=[-1, 0])
    model = MultiswitchHMM(1, [stream], normalize=True, n_iter=99, tol=1e-11, random_state=0).fit(X)
    best, table = model.score(X), model.emissionprob_[0]
    for symbol, factor in itertools.product(range(4), (0.99, 1.01)):
        nudged = table * np.where(np.arange(4) == symbol, factor, 1)
        model.emissionprob_[0] = nudged / nudged.sum()
        assert model.score(X) < best


def test_counting_gives_the_frequencies():
    model = MultiswitchHMM(2, [SwitchedStream(3, changed, 2, first=1)], transitions=[-1, 0])
    model.fit_counts([0, 0, 1, 2, 2, 1, 0], [5, 2], labels=[0, 0, 0, 1, 1, 1, 0])
    assert_allclose(model.startprob_, [1 / 2, 1 / 2])
    assert_allclose(model.transmat_, [[[1 / 2, 1 / 2], [1, 0]]])
    assert_allclose(model.switchprob_, [[2 / 5, 3 / 5]])
    stays, moves = [[1, 0, 0], [0, 0, 1]], [[2 / 3, 1 / 3, 0], [0, 1 / 2, 1 / 2]]
    assert_allclose(model.emissionprob_, [[stays, moves]])


def test_samples_follow_the_normalised_score():
    model, random = random_model(5, 2, tied=True, normalize=True), np.random.RandomState(0)
    X, states = model.sample(6000, random)
    seen = Counter(
        zip(map(tuple, np.c_[X, states][:-1]), map(tuple, np.c_[X, states][1:]), strict=True)
    )
    (source, n_visits), *_ = Counter(map(tuple, np.c_[X, states][:-1])).most_common()
    for target in itertools.product(range(4), range(2), range(2)):
        chance = step_tables(model, np.array([source[:2], target[:2]]))[0][1, source[2], target[2]]
        assert abs(seen[source, target] - n_visits * chance) <= 4 * np.sqrt(n_visits * chance) + 1
    assert model.sample(0)[0].shape == (0, 2)
    assert model.sample(1, startprob=[0, 1])[1] == [1]


def test_results_do_not_depend_on_blocks_or_threads():
    X, fits = random_rows(0, 30_000), []
    for n_threads in (1, 2):
        with fastmix.threads(n_threads):
            model = random_model(0, 40, tied=True, normalize=True, n_iter=1, init_params="")
            alone = [model.score(part) for part in np.split(X, 30)]
            assert_allclose(model.score_sequences(X, [1000] * 30), alone)
            fits.append(model.fit(X, [1000] * 30).emissionprob_[0])
    assert_array_equal(*fits)
    # Repeating the data changes no frequency, but spreads it over several blocks.
    once, often = (
        random_model(0, 40, tied=True, normalize=True, n_iter=1, init_params="").fit(
            np.tile(X[:1000], (n, 1)), [1000] * n
        )
        for n in (1, 30)
    )
    assert_allclose(often.emissionprob_[0], once.emissionprob_[0])
    assert_allclose(often.transmat_, once.transmat_)


def test_a_model_with_switch_tables_can_be_saved(tmp_path):
    model, X = random_model(0, init_params="", n_iter=2), random_rows(0, 20)
    expected = model.fit(X).predict_proba(X)
    with pytest.raises(TypeError, match="Cannot save"):
        fastmix.save(model, tmp_path / "model")
    previous, current, state = np.ogrid[:4, :4, :3]
    model.streams[0].switch = stay_or_direction(state, current, previous)
    model.streams[1].switch = [[0, 1], [1, 0]]
    fastmix.save(model, tmp_path / "model")
    assert_array_equal(fastmix.load(tmp_path / "model").predict_proba(X), expected)


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        (SwitchedStream(2, lambda j, y, u: y + 2, 2), "returned [23], but .* n_switches=2"),
        (SwitchedStream(2, lambda j, y, u: y - 2, 2), "returned -[12]"),
        (SwitchedStream(2, lambda j, y, u: y / 2, 2), "whole numbers"),
        (SwitchedStream(2, lambda j, y, u: np.zeros(7, int), 2), "does not broadcast"),
        (SwitchedStream(2, [0, 1], 2), "a function, or an array of shape"),
        (SwitchedStream(2, changed, 2, first=2), "first must be below"),
        (SwitchedStream(2, changed, 2, tables=[0, 2]), "none left out"),
        (SwitchedStream(2, changed, 2, tables=[-1, 0]), "needs a table"),
        ("road", "SwitchedStream"),
    ],
)
def test_a_bad_stream_is_named_and_the_fitted_model_stays(stream, message):
    model = random_model(0)
    model.streams[1], before = stream, model.transmat_.copy()
    with pytest.raises(ValueError, match=message):
        model.fit(random_rows(0, 10, missing=0))
    assert_array_equal(model.transmat_, before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[0, 2]]}, "Stream 1 has the symbol 2"),
        ({"X": [[0, 0], [-2, 0], [0, 0]]}, "Stream 0 has the symbol -2"),
        ({"X": [[0.5, 0]]}, "whole numbers"),
        ({"X": [[np.nan, 0]]}, "-1 for a missing"),
        ({"X": [[0]]}, "one column for each"),
        ({"X": np.empty((0, 2))}, "no rows"),
        ({"lengths": [3]}, "lengths sum to 3"),
        ({"labels": [0, 3]}, "labels must be"),
        ({"labels": np.ones((2, 3))}, "booleans"),
        ({"labels": np.zeros((2, 3), bool)}, "and its labels"),
        ({"startprob": [1, 1, 1]}, "sum to 1"),
        ({"startprob": np.full((2, 3), 1 / 3)}, "shape"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        random_model(0).fit(**{"X": [[0, 0], [1, 1]]} | arguments)


def test_bad_parameters_are_named():
    X = random_rows(0, 30)
    with pytest.raises(NotFittedError):
        clone(random_model(0)).score(X)
    with pytest.raises(ValueError, match="transmat_prior must be at least 1"):
        random_model(0, transmat_prior=0.5).fit(X)
    with pytest.warns(ConvergenceWarning):
        model = random_model(0, n_iter=2, n_init=2).fit(X)
    model.emissionprob_[0] = model.emissionprob_[0][:2]
    with pytest.raises(ValueError, match=r"emissionprob_\[0\].*shape"):
        model.score(X)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, float])
def test_masked_observations_are_missing(dtype):
    X = np.arange(60) % 3
    model = MultiswitchHMM(2, [SwitchedStream(3)], random_state=0, n_iter=0).fit(X)
    masked = np.ma.array(X.astype(dtype), mask=X == 1)
    assert model.score(masked) == model.score(np.where(X == 1, -1, X))
