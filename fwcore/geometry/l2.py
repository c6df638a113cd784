"""The ℓ2 ball and the box. Oracle and projection are both clamp(t·u), for the t that spends eps."""

import numpy as np
import torch
from torch import Tensor

from fwcore.geometry.feasible_set import TINY, FeasibleSet, rescaled, unit_rows

_MOST_ROUNDS = 60
_LARGEST_SCALE = 1e18  # its square still fits float32


class L2Set(FeasibleSet):
    order = 2.0

    def oracle(self, gradient: Tensor) -> Tensor:
        return self._stretch(rescaled(gradient), _LARGEST_SCALE)

    def project(self, point: Tensor) -> Tensor:
        return self._stretch(point, 1.0)

    def steepest(self, gradient: Tensor, delta: Tensor, share: float) -> Tensor:
        return unit_rows(gradient)

    def _stretch(self, direction: Tensor, limit: float) -> Tensor:
        # The squared norm is concave and piecewise linear in t², so Newton's method climbs to it without passing it.
        squares, room_squares, budget = direction.square(), self.room(direction).square_(), self.eps.square()
        scale_squared, missing, free = torch.zeros_like(budget), budget, room_squares.sign()
        for _ in range(_MOST_ROUNDS):
            slope = free.mul_(squares).sum(1, keepdim=True).clamp_min(TINY)
            scale_squared = (scale_squared + missing.clamp_min(0) / slope).clamp_max(limit**2)
            spent = (scale_squared * squares).clamp_max_(room_squares)
            missing = budget - spent.sum(1, keepdim=True)
            if bool(((missing <= 2e-6 * budget) | (scale_squared >= limit**2)).all()):
                break
            free = spent.lt_(room_squares)
        return (scale_squared.sqrt() * direction).clamp_(self.lower, self.upper)

    @staticmethod
    def _draw_from_unit_ball(generator: np.random.Generator, size: int) -> np.ndarray:
        # A point on the sphere with two coordinates dropped is uniform in the ball.
        normal = generator.standard_normal(size + 2)
        return np.asarray(normal[:size] / np.sqrt(np.square(normal).sum()))
