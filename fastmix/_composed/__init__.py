"""`Mixture` and `HMM`, and how they read a table."""
