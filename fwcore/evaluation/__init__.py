"""Sweeps and their store, and the paper's experiments."""
