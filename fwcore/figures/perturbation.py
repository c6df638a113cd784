"""A perturbation as a picture."""

from torch import Tensor

from fwcore.data.image_files import to_bytes


def magnified(delta: Tensor) -> tuple[Tensor, float]:
    """Bytes in which mid-grey is no change and the largest change is black or white, and the factor used."""
    largest = float(delta.abs().max())
    factor = 0.5 / largest if largest else 1.0
    return to_bytes(0.5 + factor * delta), factor
