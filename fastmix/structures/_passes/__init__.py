"""Passes over sequences: how chains are cut into blocks, and handed to the kernels."""
