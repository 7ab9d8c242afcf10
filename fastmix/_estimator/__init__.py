"""What estimators share: reading input, keeping parameters as attributes, and inference."""
