"""Gaussian and Student components: their covariance models, factors and Bayesian form."""
