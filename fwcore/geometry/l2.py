"""The ℓ2 ball and the box. Oracle and projection are both clamp(t·u), for the t that spends eps."""

import numpy as np
import torch
from torch import Tensor

from fwcore.geometry.feasible_set import TINY, FeasibleSet, rescaled, unit_rows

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
        # Solve for t with the values at the wall held there. t only grows, so the set at the wall
        # only grows, and the answer is exact once that set stops changing.
        squares, room_squares = direction.square(), self.room(direction).square()
        free = room_squares.sign()
        while True:
            left = (self.eps**2 - (room_squares * (1 - free)).sum(1, keepdim=True)).clamp_min(0)
            scale_squared = (left / (squares * free).sum(1, keepdim=True).clamp_min(TINY)).clamp_max(limit**2)
            still_free = free * (room_squares >= scale_squared * squares)
            if torch.equal(still_free, free):
                wall = room_squares.sqrt() * (1 - free) * direction.sign()
                return (scale_squared.sqrt() * direction * free + wall).clamp(self.lower, self.upper)
            free = still_free

    @staticmethod
    def _draw_from_unit_ball(generator: np.random.Generator, size: int) -> np.ndarray:
        # A point on the sphere with two coordinates dropped is uniform in the ball.
        normal = generator.standard_normal(size + 2)
        return np.asarray(normal[:size] / np.sqrt(np.square(normal).sum()))
