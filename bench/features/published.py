"""Default fits to published tables, beside the R packages that they come with."""

from operator import attrgetter

from bench.contenders.r import RCall, read_table
from bench.features import Call, Case, Feature
from fastmix import HMM, Mixture
from fastmix.families import Categorical, Gaussian, Poisson

HEADER = ("Work", "Peer", "Default fit")
_FLOOR = 10


def _fit(cls, rows, *arguments, **settings):
    return Call(
        lambda: cls(*arguments, random_state=0, **settings).fit(rows), attrgetter("log_likelihood_")
    )


def _election(_):
    voters = read_table("poLCA", "election")
    answers = list(voters.columns[:12])
    voters = voters[[*answers, "PARTY"]].dropna()
    theirs = f"""poLCA(cbind({", ".join(answers)}) ~ PARTY, rows, nclass = 3, nrep = 5,
        verbose = FALSE, calc.se = FALSE)$llik"""
    ours = _fit(Mixture, voters, 3, Categorical(answers), weight_inputs=["PARTY"])
    return ours, RCall("poLCA", theirs, voters)


def _patent(_):
    firms = read_table("flexmix", "patent")
    theirs = """logLik(stepFlexmix(Patents ~ lgRD, data = rows, k = 3, nrep = 5, verbose = FALSE,
        model = FLXMRglm(family = "poisson"), concomitant = FLXPmultinom(~ RDS)))"""
    ours = _fit(Mixture, firms, 3, Poisson("Patents", inputs=["lgRD"]), weight_inputs=["RDS"])
    return ours, RCall("flexmix", theirs, firms)


def _fev(_):
    visits = read_table("msm", "fev").query("fev != 999")  # which marks a death
    visits = visits.assign(years=visits["days"] / 365.25)
    theirs = """-msm(fev ~ years, subject = ptnum, data = rows, hessian = FALSE,
        qmatrix = rbind(c(0, 0.1), c(0.1, 0)), hmodel = list(hmmNorm(100, 16), hmmNorm(54, 18)),
        initprobs = c(0.5, 0.5), est.initprobs = TRUE)$minus2loglik / 2"""
    ours = _fit(HMM, visits, 2, Gaussian("fev"), sequence="ptnum", time="years")
    return ours, RCall("msm", theirs, visits)


FEATURES = [
    Feature(title, peer, (Case(0, jobs, _FLOOR),))
    for title, peer, jobs in [
        ("`election`: 12 answers, K=3, weights by party", "poLCA", _election),
        ("`patent`: Poisson regressions, K=3, weights by spending", "flexmix", _patent),
        ("`fev`: two hidden states in continuous time", "msm", _fev),
    ]
]
