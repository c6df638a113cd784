"""How long each step is. Every rule's first step is `first`."""

import math

import torch
from torch import Tensor

from fwcore.per_image import PerImage


class StepRule(PerImage):
    """Constant steps."""

    def __init__(self, first: float, longest: float) -> None:
        self.first, self.longest = first, longest

    def size(self, step: int, score: Tensor) -> Tensor:
        return torch.full_like(score, self.scheduled(step))

    def scheduled(self, step: int) -> float:
        return self.first


class Classic(StepRule):
    """2/(k+2), entered at the k where it equals the first step."""

    def scheduled(self, step: int) -> float:
        return 2 * self.longest / (step + 2 * self.longest / self.first)


class InverseSqrt(StepRule):
    def scheduled(self, step: int) -> float:
        return self.first / math.sqrt(step + 1)


class Adaptive(StepRule):
    """Per image and at no extra pass: grow after a step that raised the loss, shrink after one that did not."""

    GROW, SHRINK = 1.1, 0.6

    current: Tensor
    last_score: Tensor

    def size(self, step: int, score: Tensor) -> Tensor:
        if step == 0:
            self.current = super().size(step, score)
        else:
            factor = torch.where(score > self.last_score, self.GROW, self.SHRINK)
            self.current = (self.current * factor).clamp_max(self.longest)
        self.last_score = score
        return self.current


STEP_RULES: dict[str, type[StepRule]] = {
    "classic": Classic,
    "constant": StepRule,
    "sqrt": InverseSqrt,
    "adaptive": Adaptive,
}
