"""What every estimator stands on: data, threads, emission families, E-steps and the EM loop."""
