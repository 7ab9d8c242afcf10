import io
import itertools
import json
import os
import pickle
import zipfile
from collections import deque
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from saved_examples import EXAMPLES, FOLDER, REALS
from sklearn.base import BaseEstimator, clone
from sklearn.preprocessing import StandardScaler

import fastmix
from fastmix._io.model_files import FORMAT_VERSION, PUBLIC_MODULES
from fastmix.decomposition import PCA
from fastmix.hmm import GaussianHMM
from fastmix.mixture import GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture
def path(tmp_path):
    """A saved PCA."""
    fastmix.save(PCA().fit(REALS), tmp_path / "model.npz")
    return tmp_path / "model.npz"


def reloaded(model, path):
    fastmix.save(model, path)
    return fastmix.load(path)


def edit_header(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    header = json.loads(arrays["fastmix"].tobytes())
    change(header)
    np.savez(path, **arrays | {"fastmix": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def replace_entry(path, name, content):
    with zipfile.ZipFile(path) as archive:
        entries = {entry: archive.read(entry) for entry in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for entry, data in (entries | {name: content}).items():
            archive.writestr(entry, data)


def test_every_model_has_an_example_on_file():
    modules = [import_module(name) for name in PUBLIC_MODULES if name != "fastmix.base"]
    exported = [getattr(module, name) for module in modules for name in module.__all__]
    models = {x.__name__ for x in exported if isinstance(x, type) and issubclass(x, BaseEstimator)}
    assert models == {name.partition("-")[0] for name in EXAMPLES}
    assert set(EXAMPLES) == {file.stem for file in FOLDER.glob("v*/*.npz")}
    assert any(FOLDER.glob(f"v{FORMAT_VERSION}/*.npz"))


@pytest.mark.parametrize(
    "file",
    sorted([*FOLDER.glob("v*/*.npz"), *FOLDER.glob("v*/*.pickle")]),
    ids=lambda file: f"{file.parent.name}-{file.name}",
)
def test_old_files_give_the_outputs_they_gave(file):
    if file.suffix == ".pickle":
        pytest.importorskip("numpy", "2")  # which wrote them, in a form that NumPy 1 cannot read
    model = fastmix.load(file) if file.suffix == ".npz" else pickle.loads(file.read_bytes())
    outputs = EXAMPLES[file.stem].numbers(model)
    for name, expected in json.loads(file.with_suffix(".json").read_text()).items():
        assert_allclose(outputs[name], expected, rtol=1e-7, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("name", EXAMPLES)
def test_round_trip_is_exact(name, path):
    model = EXAMPLES[name].fit()
    copy = reloaded(model, path)
    assert type(copy) is type(model)
    assert copy.__getstate__().keys() == model.__getstate__().keys()
    assert EXAMPLES[name].numbers(copy) == EXAMPLES[name].numbers(model)
    assert type(reloaded(clone(model), path)) is type(model)


def test_monitor_random_state_and_column_names_survive(path):
    frame = pd.DataFrame(REALS, columns=["größe", "y"])
    model = GaussianHMM(2, random_state=np.random.RandomState(0)).fit(frame)
    copy = reloaded(model, path)
    assert list(copy.feature_names_in_) == ["größe", "y"]
    assert copy.monitor_.history == model.monitor_.history
    assert copy.monitor_.converged == model.monitor_.converged
    assert_array_equal(copy.sample(9)[0], model.sample(9)[0])


def test_a_loaded_model_goes_on_fitting_as_the_original_does(path):
    model = GaussianMixture(2, warm_start=True, max_iter=1, random_state=0).fit(REALS)
    assert_array_equal(reloaded(model, path).fit(REALS).means_, model.fit(REALS).means_)


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**80, -0.0, float("inf"), float("nan"), "a\0\ud800"],
        {(1, 2): ["list"], 3: (), "array": {}},
        deque([1.5], maxlen=4),
        range(2, 9, 3),
        (np.float32(0.1), np.uint64(2**63), np.True_, np.str_("a"), np.datetime64("2020-01-01")),
        np.array(3.0),
        np.zeros((0, 3), np.int8),
        np.arange(6, dtype=">f4").reshape(2, 3).T,
        np.array([["a", None]], dtype=object),
    ],
    ids=lambda value: type(value).__name__,
)
def test_plain_data_keep_their_types(value, path):
    assert repr(reloaded(PCA(value), path).n_components) == repr(value)


def test_parameters_newer_than_the_file_take_their_defaults(path):
    edit_header(path, lambda header: header["model"][2].pop("ddof"))
    assert fastmix.load(path).get_params()["ddof"] == 1


class Subclass(PCA):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Subclass(), "Subclass"),
        (StandardScaler(), "StandardScaler"),
        (PCA(random_state=np.random.RandomState(np.random.PCG64(0))), "PCG64"),
        (PCA(print), "model.n_components"),
        (PCA(np.ma.masked_array([1], [True])), "MaskedArray"),
        ("model.npz", "needs a fastmix model"),
    ],
)
def test_what_cannot_be_kept_is_refused_and_the_old_file_stays(model, message, path):
    with pytest.raises(TypeError, match=message):
        fastmix.save(model, path)
    assert fastmix.load(path).n_samples_ == 80


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"PK")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        fastmix.save(PCA(), path)
    assert fastmix.load(path).n_samples_ == 80
    assert list(path.parent.iterdir()) == [path]


def test_the_path_is_used_as_given(tmp_path):
    assert reloaded(PCA(3), str(tmp_path / "model")).n_components == 3
    with pytest.raises(FileNotFoundError):
        fastmix.load(tmp_path / "model.npz")


def test_truncated_files(path):
    content = path.read_bytes()
    for length in range(0, len(content), 37):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="truncated"):
            fastmix.load(path)


def test_a_changed_byte_is_noticed_or_harmless(path):
    content, expected = path.read_bytes(), vars(fastmix.load(path))
    for place in range(0, len(content), 3):
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x41]) + content[place + 1 :])
        try:
            assert_equal(vars(fastmix.load(path)), expected)
        except ValueError as error:
            assert "damaged" in str(error)


@pytest.mark.parametrize("write", [np.savez, np.save, np.savetxt])
def test_foreign_files(write, path):
    with path.open("wb") as file:
        write(file, REALS)
    with pytest.raises(ValueError, match="not a fastmix model"):
        fastmix.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": FORMAT_VERSION + 1}, "newer fastmix"),
        ({"model": ["instance", "fastmix.hmm.FutureHMM", {}]}, "newer fastmix"),
        ({"model": ["instance", "fastmix.hmm.np", {}]}, "no model"),
        ({"model": ["instance", "collections.Counter", {}]}, "not a fastmix class"),
        ({"model": ["list", [["array", "array_0"]] * 2]}, "damaged"),
        ({"model": ["random_state", ["MT19937", ["list", [1] * 624], 10**9]]}, "random state"),
        ({"model": ["call", "print"]}, "unknown kind"),
        ({"model": 3}, "no model"),
    ],
)
def test_headers_that_save_did_not_write(change, message, path):
    edit_header(path, lambda header: header.update(change))
    with pytest.raises(ValueError, match=message):
        fastmix.load(path)


@pytest.mark.parametrize(
    ("header", "message"),
    [({"descr": "<f8", "shape": (10**12,)}, "size"), ({"descr": "|O", "shape": ()}, "plain data")],
)
def test_huge_and_pickled_arrays_are_refused_unread(header, message, path):
    entry = io.BytesIO()
    np.lib.format.write_array_header_1_0(entry, header | {"fortran_order": False})
    replace_entry(path, "array_0.npy", entry.getvalue() + bytes(8))
    with pytest.raises(ValueError, match=message):
        fastmix.load(path)


def test_compressed_files_are_refused_unread(path):
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez_compressed(path, **arrays)
    with pytest.raises(ValueError, match="compressed"):
        fastmix.load(path)


def test_pandas_parameters_come_back_as_arrays(path):
    model = fastmix.GaussianMixture(2, means_init=pd.DataFrame([[0.0], [5.0]]))
    assert reloaded(model, path).means_init.tolist() == [[0], [5]]


@pytest.mark.parametrize("make", [os.mkdir, *([os.mkfifo] if hasattr(os, "mkfifo") else [])])
def test_only_a_file_is_ever_replaced(make, tmp_path):
    make(tmp_path / "other")
    with pytest.raises(OSError, match="not a file"):
        fastmix.save(PCA(), tmp_path / "other")
    assert not (tmp_path / "other").is_file()


def test_metadata_requests_survive(path):
    with sklearn.config_context(enable_metadata_routing=True):
        model = GaussianHMM(2).set_fit_request(lengths="sizes").set_score_request(lengths=True)
        routing = reloaded(model, path).get_metadata_routing()
    assert routing.fit.requests["lengths"] == "sizes"
    assert routing.score.requests == {"lengths": True, "sample_weight": None}


def test_a_changed_bit_in_an_arrays_header_is_damage(path):
    """zipfile checks an entry's checksum only at its end, which a large array's header precedes."""
    fastmix.save(PCA().fit(np.random.default_rng(0).normal(size=(99, 40))), path)
    content = path.read_bytes()
    first = content.index(b"{'descr'", content.index(b"(40, 40)") - 60)
    for place, bit in itertools.product(range(first, first + 64), (1, 2, 16)):
        path.write_bytes(content[:place] + bytes([content[place] ^ bit]) + content[place + 1 :])
        with pytest.raises(ValueError, match="damaged"):
            fastmix.load(path)
