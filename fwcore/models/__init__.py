"""Architectures, the model catalogue, training and the tuned gradient path."""
