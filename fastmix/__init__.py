"""Fast, exact Gaussian mixtures, Bayesian mixtures and hidden Markov models."""
