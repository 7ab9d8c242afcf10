"""The same subclass, written on hmmlearn and on fastmix, gives the same model."""

import copy
import functools

import hmmlearn.base
import hmmlearn.hmm
import hmmlearn.vhmm
import numpy as np
import oracles
import pytest
from model_cases import (
    HMMS,
    STRICT,
    agreement,
    assert_parameters,
    assigned,
    each,
    each_covariance_type,
    each_form,
    levels,
    objectives,
    random_case,
    unfitted,
    with_gaps,
)
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.base import clone

from fastmix.base import BaseHMM, VariationalBaseHMM
from fastmix.hmm import GMMHMM, CategoricalHMM, GaussianHMM, MultinomialHMM, PoissonHMM

pytestmark = STRICT
LENGTHS = [120, 1, 79]
WAITS = np.random.default_rng(0).exponential(np.tile([1, 9], 5).repeat(20))[:, None]
each_implementation = pytest.mark.parametrize("implementation", ["log", "scaling"])


class Exponential:
    """A new emission family, written as hmmlearn's tutorial says."""

    def _init(self, X, lengths=None):
        super()._init(X, lengths)
        if self._needs_init("r", "rates_"):
            self.rates_ = np.linspace(0.5, 2, self.n_components) / X.mean()

    def _check(self):
        super()._check()
        self.rates_ = np.asarray(self.rates_, float)
        if self.rates_.shape != (self.n_components,):
            raise ValueError("one rate for each state")

    def _get_n_fit_scalars_per_param(self):
        n = self.n_components
        return {"s": n - 1, "t": n * (n - 1), "r": n}

    def _generate_sample_from_state(self, state, random_state):
        return [random_state.exponential(1 / self.rates_[state])]

    def _initialize_sufficient_statistics(self):
        return super()._initialize_sufficient_statistics() | {"post": 0, "obs": 0}

    def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, forward, backward):
        super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, forward, backward)
        stats["post"] += posteriors.sum(axis=0)
        stats["obs"] += posteriors.T @ X[:, 0]

    def _do_mstep(self, stats):
        super()._do_mstep(stats)
        self.rates_ = stats["post"] / stats["obs"]


class ByLogDensity(Exponential):
    def _compute_log_likelihood(self, X):
        return np.log(self.rates_) - X * self.rates_


class ByDensity(Exponential):
    def _compute_likelihood(self, X):
        return self.rates_ * np.exp(-X * self.rates_)


class GammaRates(ByLogDensity):
    """The same family with a posterior over its rates, under a Gamma(1, 1) prior."""

    def _init(self, X, lengths=None):
        super()._init(X, lengths)
        self.shapes_ = np.full(2, 10.0)
        self.startprob_posterior_, self.transmat_posterior_ = np.ones(2), np.eye(2) * 9 + 1

    def _estep_begin(self):
        super()._estep_begin()
        self.gaps = special.digamma(self.shapes_) - np.log(self.shapes_)

    def _compute_subnorm_log_likelihood(self, X):
        return self._compute_log_likelihood(X) + self.gaps

    def _do_mstep(self, stats):
        super()._do_mstep(stats)
        self.shapes_ = 1 + stats["post"]
        self.rates_ = self.shapes_ / (1 + stats["obs"])


class Spy:
    """Records what the hooks are given, and changes nothing."""

    def _accumulate_sufficient_statistics(self, stats, *arrays):
        self.arrays = [array.copy() for array in arrays]
        super()._accumulate_sufficient_statistics(stats, *arrays)

    def _do_mstep(self, stats):
        self.stats = copy.deepcopy(stats)
        super()._do_mstep(stats)


class PseudoCounts:
    def _do_mstep(self, stats):
        stats["trans"] += 5 * np.eye(self.n_components)
        for key in {"post", "obs", "obs**2", "obs*obs.T"} & set(stats):
            stats[key] = stats[key] + 0.1 * stats[key].sum(axis=0)
        super()._do_mstep(stats)


class Tempered:
    def _compute_log_likelihood(self, X):
        return super()._compute_log_likelihood(X) / 2


class SharpPosteriors:
    def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, *lattices):
        sharp = oracles.normalised(posteriors**2)
        super()._accumulate_sufficient_statistics(stats, X, lattice, sharp, *lattices)


class Penalised:
    def _estep_begin(self):
        super()._estep_begin()
        self.penalty = self.transmat_.trace()

    def _compute_lower_bound(self, log_likelihood):
        return super()._compute_lower_bound(log_likelihood) - self.penalty


class OwnStatistics:
    def _initialize_sufficient_statistics(self):
        shapes = {"start": 3, "trans": (3, 3), "post": 3, "obs": (3, 3), "obs**2": (3, 3)}
        shapes |= {"nobs": (), "obs*obs.T": (3, 3, 3)}
        return {key: np.zeros(shape) for key, shape in shapes.items()}


class PinnedFirstState:
    def _do_mstep(self, stats):
        super()._do_mstep(stats)
        self.means_[0] = 0
        self._covars_ *= 1.1


class HeavierTails:
    def _compute_log_likelihood(self, X):
        deviations = np.sqrt(self.covars_.diagonal(0, 1, 2))
        return stats.laplace.logpdf(X[:, None], self.means_, deviations).sum(axis=2)


def subclass(mixin, base):
    return type(mixin.__name__, (mixin, base), {})


def exponential(mixin, base, **params):
    model = subclass(mixin, base)(2, params="str", init_params="r", random_state=0, **params)
    return assigned(model, startprob_=np.array([0.4, 0.6]), transmat_=np.eye(2) * 0.6 + 0.2)


def fitted_pair(mixin, cls, covariance_type=None, **params):
    model, X = random_case(cls, covariance_type)
    params |= {"covariance_type": covariance_type} if covariance_type else {}
    params |= {"n_mix": 2, "params": "stmw"} if cls is GMMHMM else {}
    start = {name: value for name, value in vars(model).items() if name[-1] == "_"}
    del start["monitor_"]
    pair = (
        subclass(mixin, base)(3, init_params="", n_iter=4, tol=-np.inf, **params)
        for base in (cls, getattr(hmmlearn.hmm, cls.__name__))
    )
    return *(assigned(model, **copy.deepcopy(start)).fit(X, LENGTHS) for model in pair), X


def assert_same(ours, theirs, X):
    assert_allclose(objectives(ours), objectives(theirs), 1e-9)
    assert_allclose(ours.transmat_, theirs.transmat_, 1e-8)
    assert_allclose(ours.startprob_, theirs.startprob_, 1e-8)
    for method in ("score", "predict_proba", "predict"):
        assert_allclose(*(getattr(m, method)(X, LENGTHS) for m in (ours, theirs)), 1e-8, 1e-12)


@each_implementation
@pytest.mark.parametrize("mixin", [ByLogDensity, ByDensity])
def test_a_new_family(mixin, implementation):
    ours, theirs = (
        exponential(mixin, base, implementation=implementation).fit(WAITS, LENGTHS)
        for base in (BaseHMM, hmmlearn.base.BaseHMM)
    )
    assert_same(ours, theirs, WAITS)
    assert_allclose(ours.rates_, theirs.rates_)
    assert_allclose(ours.sample(20)[0], theirs.sample(20)[0])
    assert ours.bic(WAITS) == pytest.approx(theirs.bic(WAITS))
    with pytest.raises(ValueError, match="one rate"):
        assigned(ours, rates_=[1]).score(WAITS)


def test_a_new_variational_family():
    ours, theirs = (
        subclass(GammaRates, base)(2, params="str", init_params="str", n_iter=5).fit(WAITS, LENGTHS)
        for base in (VariationalBaseHMM, hmmlearn.base.VariationalBaseHMM)
    )
    assert_same(ours, theirs, WAITS)


def test_a_subclass_may_model_only_some_columns():
    class FirstTwo(GaussianHMM):
        def _init(self, X, lengths=None):
            super()._init(X[:, :2], lengths)

        def _compute_log_likelihood(self, X):
            return super()._compute_log_likelihood(X[:, :2])

        def _accumulate_sufficient_statistics(self, stats, X, *lattices):
            super()._accumulate_sufficient_statistics(stats, X[:, :2], *lattices)

    X = levels(d=3)[0]
    model, plain = (
        FirstTwo(3, random_state=0).fit(X),
        unfitted(GaussianHMM, search=False).fit(X[:, :2]),
    )
    assert_parameters(model, plain)
    assert model.score(X) == pytest.approx(plain.score(X[:, :2]))


def test_a_new_family_gains_restarts_labels_and_streams():
    model = clone(subclass(ByLogDensity, BaseHMM)(2, n_iter=50, n_init=3, random_state=0))
    states = np.arange(200) // 20 % 2
    assert agreement(model.fit(WAITS).predict(WAITS), states) > 0.9
    assert_allclose(model.stream().update(WAITS), model.filter(WAITS))
    assert_allclose(model.forecast(WAITS), model.filter(WAITS)[-1:] @ model.transmat_)
    assert_allclose(
        1 / model.fit(WAITS, labels=states).rates_, np.bincount(states, WAITS[:, 0]) / 100
    )


@each_implementation
@each_form([GaussianHMM, GMMHMM, CategoricalHMM, MultinomialHMM, PoissonHMM])
def test_hooks_are_given_hmmlearns_lattices_and_statistics(cls, covariance_type, implementation):
    ours, theirs, X = fitted_pair(Spy, cls, covariance_type, implementation=implementation)
    assert_same(ours, theirs, X)
    for found, expected in zip(ours.arrays, theirs.arrays, strict=True):
        assert_allclose(found, expected, 1e-8, 1e-12)
    for key in theirs.stats.keys() - {"c_n", "m_n"}:  # these two are GMMHMM's own
        if key != "obs**2" or covariance_type in ("diag", "spherical"):
            assert_allclose(ours.stats[key], theirs.stats[key], 1e-8, err_msg=key)


@each_form([GaussianHMM, CategoricalHMM, MultinomialHMM, PoissonHMM])
@pytest.mark.parametrize("mixin", [PseudoCounts, Tempered, SharpPosteriors, Penalised])
def test_hooks_that_change_a_built_in_model(cls, covariance_type, mixin):
    assert_same(*fitted_pair(mixin, cls, covariance_type))


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag"])
@pytest.mark.parametrize("mixin", [PinnedFirstState, HeavierTails, OwnStatistics])
def test_hooks_that_use_gaussian_attributes(covariance_type, mixin):
    assert_same(*fitted_pair(mixin, GaussianHMM, covariance_type))


@each_form(HMMS)
def test_idle_hooks_change_nothing(cls, covariance_type):
    X, states = levels(cls, n=200, gap=3.0)
    params = unfitted(cls, 3, covariance_type, n_iter=3, n_init=2).get_params()
    if "missing" in params:
        X, params["missing"] = with_gaps(X, 0.1), "marginalize"
    if "fit_dof" in params:
        params["fit_dof"] = True
    known = {
        "sample_weight": np.arange(200) % 3 / 2,
        "labels": np.where(np.arange(200) % 9, -1, states),
    }
    plain, hooked = (c(**params).fit(X, LENGTHS, **known) for c in (cls, subclass(Spy, cls)))
    assert_parameters(hooked, plain)
    assert_allclose(objectives(hooked), objectives(plain), 1e-9)


@each_covariance_type
def test_hooks_keep_precision_far_from_zero(covariance_type):
    X = levels()[0] + 1e9
    plain = unfitted(GaussianHMM, 3, covariance_type, search=False).fit(X)
    assert_parameters(subclass(Spy, GaussianHMM)(**plain.get_params()).fit(X), plain, 1e-6)


@each([GaussianHMM, PoissonHMM])
def test_an_init_hook_may_replace_the_start(cls):
    class Cyclic(cls):
        def _init(self, X, lengths=None):
            super()._init(X, lengths)
            self.transmat_ = (np.eye(3) + np.roll(np.eye(3), 1, axis=1)) / 2

    assert Cyclic(3, random_state=0).fit(levels(cls)[0]).transmat_[1, 0] == 0


@pytest.mark.parametrize(
    ("densities", "message"), [(np.zeros((200, 3)), "shape"), (np.full((200, 2), np.nan), "NaN")]
)
def test_bad_densities_are_refused(densities, message):
    model = exponential(ByLogDensity, BaseHMM).fit(WAITS)
    model._compute_log_likelihood = lambda X: densities
    for method in (model.fit, model.score, model.predict):
        with pytest.raises(ValueError, match=message):
            method(WAITS)


def test_missing_hooks_are_named():
    model = assigned(BaseHMM(1), startprob_=[1], transmat_=[[1]])
    for call, hook in [
        (functools.partial(model.fit, WAITS), "_compute_log_likelihood"),
        (functools.partial(model.score, WAITS), "_compute_log_likelihood"),
        (model.sample, "_generate_sample_from_state"),
        (model.n_parameters, "_get_n_fit_scalars_per_param"),
    ]:
        with pytest.raises(NotImplementedError, match=hook):
            call()
