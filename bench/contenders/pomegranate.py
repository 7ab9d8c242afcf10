"""pomegranate, on PyTorch."""

import torch
from pomegranate.distributions import Normal
from pomegranate.gmm import GeneralMixtureModel
from pomegranate.hmm import DenseHMM

from bench.timing import ITERATIONS, Run, timed

torch.set_default_dtype(torch.float64)


def prepare(problem):
    workload = problem.workload
    X = torch.from_numpy(problem.X)
    if not workload.is_mixture:
        X = X.reshape(-1, workload.sequence_length or len(X), X.shape[1])

    def job():
        model = _started(problem)

        def iterate():
            model.summarize(X)
            model.from_summaries()

        with torch.no_grad():
            seconds = [timed(iterate)[0] for _ in range(ITERATIONS)]
        means = torch.stack([normal.means for normal in model.distributions]).numpy()
        # It has no regulariser, and its HMM also fits the probability of ending in each state.
        return Run(seconds[1:], {"means_": means}, 1e-3)

    return job


def _started(problem):
    kind = problem.workload.covariance_type
    normals = [
        Normal(torch.tensor(mean), torch.tensor(covariance), kind, check_data=False)
        for mean, covariance in zip(problem.means, problem.covariances(), strict=True)
    ]
    start = torch.tensor(problem.startprob)
    if problem.workload.is_mixture:
        return GeneralMixtureModel(normals, priors=start, check_data=False)
    return DenseHMM(normals, edges=torch.tensor(problem.transmat), starts=start, check_data=False)
