"""The drop-in classes are shallow, readable, and leave private names to their subclasses."""

import importlib
import inspect

import hmmlearn.base
import hmmlearn.hmm
import hmmlearn.vhmm
import numpy as np
import pytest
import sklearn
import sklearn.mixture
from model_cases import HMMS, MODELS, STRICT, assert_parameters, each, levels, unfitted
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fastmix._io.model_files import PUBLIC_MODULES
from fastmix.base import BaseHMM, VariationalBaseHMM
from fastmix.hmm import GaussianHMM, MultinomialHMM, MultiswitchHMM, SwitchedStream
from fastmix.mixture import GaussianMixture

pytestmark = STRICT
FACADES = (*MODELS, BaseHMM, VariationalBaseHMM)
PEERS = (sklearn.mixture, hmmlearn.hmm, hmmlearn.vhmm, hmmlearn.base)


def private_names(cls):
    names = set(dir(cls)) - set(dir(BaseEstimator))
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


def peer_of(cls):
    name = cls.__name__.replace("Student", "Gaussian")
    return next(getattr(module, name) for module in PEERS if hasattr(module, name))


@each([*FACADES, MultiswitchHMM])
def test_at_most_four_classes_deep(cls):
    assert sum(base.__module__.startswith("fastmix") for base in cls.__mro__) <= 4


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_the_source_of_every_public_class_can_be_read(module):
    module = importlib.import_module(module)
    exported = [getattr(module, name) for name in module.__all__]
    for cls in filter(inspect.isclass, exported):
        assert f"class {cls.__name__}" in inspect.getsource(cls)


@each(FACADES)
def test_private_names_are_only_those_of_the_peers(cls):
    X = levels(cls if cls in MODELS else GaussianHMM, n=60)[0]
    instance = unfitted(cls, n_iter=1).fit(X) if cls in MODELS else cls()
    variational_hook = {"_compute_subnorm_log_likelihood"}
    assert private_names(instance) <= private_names(peer_of(cls)) | {"_covars_"} | variational_hook


@each([cls for cls in FACADES if "Student" not in cls.__name__])
def test_every_private_method_of_a_peer_exists_or_is_refused(cls):
    peer = peer_of(cls)
    methods = {name for name in private_names(peer) if callable(getattr(peer, name))}
    for name in methods - private_names(cls):
        mixin = type("Mixin", (), {name: lambda self: None})
        with pytest.raises(TypeError, match=f"overrides {name},"):
            type("Custom", (mixin, cls), {})


def test_a_count_of_parameters_of_ones_own_is_used():
    X = levels()[0]
    model = type("Own", (GaussianMixture,), {"_n_parameters": lambda self: 1000})(3).fit(X)
    assert model.aic(X) == pytest.approx(2000 - 2 * len(X) * model.score(X))


def test_a_property_that_constrains_a_parameter_holds_at_every_step():
    class Symmetric(GaussianHMM):
        @property
        def transmat_(self):
            return np.array([[self.stay, 1 - self.stay], [1 - self.stay, self.stay]])

        @transmat_.setter
        def transmat_(self, matrix):
            self.stay = min(matrix.trace() / 2, 0.6)

    X = levels(gap=3.0)[0]
    model = Symmetric(2, random_state=0, tol=1e-9).fit(X)
    assert model.monitor_.history[-1] == pytest.approx(model.score(X))


@each(HMMS)
@pytest.mark.parametrize("routing", [False, True])
def test_lengths_pass_through_a_pipeline(cls, routing):
    X, lengths = levels(cls, n=120)[0], [20] * 6
    model, expected = unfitted(cls, n_iter=3), unfitted(cls, n_iter=3).fit(X, lengths)
    pipeline = make_pipeline(FunctionTransformer(), model)
    with sklearn.config_context(enable_metadata_routing=routing):
        if routing:
            model.set_fit_request(lengths=True).set_score_request(lengths=True)
            assert pipeline.fit(X, lengths=lengths).score(X, lengths=lengths) == expected.score(
                X, lengths
            )
        else:
            pipeline.fit(X, **{f"{cls.__name__.lower()}__lengths": lengths})
    assert_parameters(model, expected, 0)


def test_lengths_reach_a_multiswitch_hmm_through_a_pipeline():
    X = np.tile([[0], [0], [1]], (20, 1))
    model = MultiswitchHMM(2, [SwitchedStream(2)], random_state=0)
    make_pipeline(FunctionTransformer(), model).fit(X, multiswitchhmm__lengths=[3] * 20)
    assert model.score(X, [3] * 20) == model.fit(X, [3] * 20).score(X, [3] * 20)


def test_one_column_of_symbols_points_to_the_categorical_hmm():
    symbols, model = np.c_[[0, 1, 2, 1]], MultinomialHMM(1)
    with pytest.raises(ValueError, match="use CategoricalHMM"):
        model.fit(symbols)
    model.startprob_, model.transmat_, model.emissionprob_ = [1], [[1]], [[0.2, 0.3, 0.5]]
    with pytest.raises(ValueError, match="use CategoricalHMM"):
        model.score(symbols)


def test_the_message_for_weights_out_of_range_is_true():
    with pytest.raises(ValueError, match=r"min value -0\.25000, max value 1\.25000"):
        GaussianMixture(2, weights_init=[-0.25, 1.25]).fit(levels()[0])
