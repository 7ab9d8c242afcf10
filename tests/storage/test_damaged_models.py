"""A file whose contents are wrong, though its checksums are right, gives only clear errors."""

import json

import numpy as np
import pytest
from saved_examples import EXAMPLES, FOLDER, ROWS

import fastmix
from fastmix.hmm import MultiswitchHMM

pytestmark = pytest.mark.filterwarnings("ignore")

N_DAMAGED = 30  # copies of each file
ODD_VALUES = [None, -1, 0, 3, 2.5, "text", True, ["list", []], ["dict", [], []], ["list", [1, "a"]]]
ODD_ARRAYS = [
    lambda array: array[..., None],
    lambda array: np.atleast_1d(array)[:0],
    lambda array: np.atleast_1d(array)[..., :-1],
    lambda array: np.atleast_1d(array)[:-1],
    lambda array: np.tile(array, 2),
    lambda array: array.ravel(),
    lambda array: np.full(array.shape, np.nan),
    lambda array: np.full(array.shape, -7),
    lambda array: np.full(array.shape, 10**9),
    lambda array: np.zeros(array.shape),
    lambda array: np.full(array.shape, "a"),
]


def places_in(node):
    """Yield each container of values in a header, with each of its keys."""
    match node:
        case ["instance", _, dict(fields)]:
            keys, values = list(fields), fields
        case ["dict", _, list(values)] | ["list" | "tuple", list(values)]:
            keys = range(min(len(values), 12))
        case _:
            return
    for key in keys:
        yield values, key
        yield from places_in(values[key])


def damaged(file, rng):
    """Return the entries of `file`, with one array misshapen or one value replaced or dropped."""
    with np.load(file) as archive:
        entries = dict(archive)
    header = json.loads(entries.pop("fastmix").tobytes())
    if entries and rng.random() < 0.6:
        name = rng.choice(list(entries))
        entries[name] = ODD_ARRAYS[rng.integers(len(ODD_ARRAYS))](entries[name])
    elif places := list(places_in(header["model"])):
        values, key = places[rng.integers(len(places))]
        if rng.random() < 0.2:
            del values[key]
        else:
            values[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
    return entries | {"fastmix": np.frombuffer(json.dumps(header).encode(), np.uint8)}


def uses(name, model):
    """Yield calls that between them read all of a model."""
    yield lambda: EXAMPLES[name].outputs(model)
    if name == "SwitchedStream":
        chain = MultiswitchHMM(2, streams=[model], n_iter=2, search=False)
        yield lambda: chain.fit(ROWS["MultiswitchHMM"])
    if name in ROWS:
        for method in ("predict", "bic", "impute", "forecast", "score_predictive", "partial_fit"):
            if hasattr(model, method):
                yield lambda method=method: getattr(model, method)(ROWS[name])
        for method in ("sample", "stream", "credible_intervals"):
            if hasattr(model, method):
                yield getattr(model, method)


@pytest.mark.parametrize(
    "file", sorted(FOLDER.glob("v*/*.npz")), ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_damaged_models_give_only_value_errors(file, tmp_path):
    rng, n_refusals = np.random.default_rng(0), 0
    for _ in range(N_DAMAGED):
        np.savez(tmp_path / "damaged.npz", **damaged(file, rng))
        try:
            model = fastmix.load(tmp_path / "damaged.npz")
        except ValueError:
            n_refusals += 1
            continue
        for use in uses(file.stem, model):
            try:
                use()
            except ValueError:
                n_refusals += 1
    assert n_refusals > 0, "nothing that was damaged mattered"
