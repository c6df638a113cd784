"""Measuring a perturbation, and shrinking it."""

from torch import Tensor

from fwcore.per_image import dot


def shrink(values: Tensor, threshold: Tensor | float) -> Tensor:
    """Pull each value towards 0 by `threshold`, and no further: the proximal step of the ℓ1 norm."""
    return values.sign() * (values.abs() - threshold).clamp_min(0)


def sizes(delta: Tensor, norm: str) -> Tensor:
    """Each row's "l0", "l1", "l2" or "linf" norm."""
    if norm == "l0":
        return delta.sign().abs().sum(1)
    if norm == "l2":
        return dot(delta, delta).sqrt()
    return delta.abs().sum(1) if norm == "l1" else delta.abs().amax(1)
