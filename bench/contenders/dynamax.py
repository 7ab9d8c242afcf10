"""dynamax, on JAX. Its EM step is compiled before anything is timed."""

import jax
import jax.numpy as jnp
import numpy as np
from dynamax.hidden_markov_model import DiagonalGaussianHMM, GaussianHMM

from bench.timing import ITERATIONS, Run, timed

jax.config.update("jax_enable_x64", True)


def prepare(problem):
    workload = problem.workload
    if workload.covariance_type == "full":
        cls, emissions = GaussianHMM, {"emission_covariances": jnp.array(problem.covariances())}
    else:
        deviations = jnp.sqrt(problem.covariances())
        cls, emissions = DiagonalGaussianHMM, {"emission_scale_diags": deviations}
    model = cls(workload.n_components, workload.n_features)
    start, properties = model.initialize(
        initial_probs=jnp.array(problem.startprob),
        transition_matrix=jnp.array(problem.transmat),
        emission_means=jnp.array(problem.means),
        **emissions,
    )
    length = workload.sequence_length or workload.n_rows
    X = jnp.array(problem.X.reshape(-1, length, workload.n_features))

    def em_step(parameters, sequences):
        statistics, _ = jax.vmap(lambda rows: model.e_step(parameters, rows))(sequences)
        state = model.initialize_m_step_state(parameters, properties)
        return model.m_step(parameters, properties, statistics, state)[0]

    step = jax.jit(em_step).lower(start, X).compile()

    def job():
        iterates = [start]

        def iterate():
            iterates.append(jax.block_until_ready(step(iterates[-1], X)))

        seconds = [timed(iterate)[0] for _ in range(ITERATIONS)]
        # Its M-step has weak priors of its own.
        return Run(seconds[1:], {"means_": np.array(iterates[-1].emissions.means)}, 1e-3)

    return job
