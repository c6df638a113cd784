"""State with one row per image, so that finished images can leave a batch."""

import copy
from typing import Self

from torch import Tensor


class PerImage:
    """Every tensor attribute has the images along its first dimension."""

    def select(self, rows: Tensor | slice) -> Self:
        subset = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(subset, name, value[rows])
            elif isinstance(value, PerImage):
                setattr(subset, name, value.select(rows))
        return subset


def dot(left: Tensor, right: Tensor) -> Tensor:
    """Inner products, row by row."""
    return (left * right).sum(-1)
