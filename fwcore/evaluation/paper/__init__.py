"""Reproducing the Frank-Wolfe paper."""
