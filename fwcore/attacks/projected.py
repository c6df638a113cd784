"""The gradient baselines: FGSM, and the projected steps of BIM, PGD and MI-FGSM."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fwcore.attacks.method import BoundedMethod, Move, StepKind
from fwcore.attacks.objective import Evaluation
from fwcore.geometry.feasible_set import rescaled


class FastGradient(BoundedMethod):
    """The best point for the linearised loss. On ℓ∞ that is clip(x + ε·sign(g))."""

    def step(self, step: int, delta: Tensor, evaluation: Evaluation, vertex: Tensor | None) -> Move:
        size = self.region.eps[:, 0]
        return Move.plain(self.region.oracle(evaluation.gradient), StepKind.PROJECTED, size)


class ProjectedGradient(BoundedMethod):
    def direction(self, gradient: Tensor) -> Tensor:
        return gradient

    def step(self, step: int, delta: Tensor, evaluation: Evaluation, vertex: Tensor | None) -> Move:
        size = self.rule.size(step, evaluation.score)
        ascent = self.region.steepest(self.direction(evaluation.gradient), delta, self.settings.l1_share or 1.0)
        return Move.plain(self.region.project(delta.addcmul(size[:, None], ascent)), StepKind.PROJECTED, size)


class MomentumIterative(ProjectedGradient):
    def start(self, delta: Tensor) -> Move:
        self.velocity = torch.zeros_like(delta)
        return super().start(delta)

    def is_stuck(self, step: int, move: Move, evaluation: Evaluation) -> Tensor:
        return super().is_stuck(step, move, evaluation) & (self.velocity.abs().amax(1) == 0)

    def direction(self, gradient: Tensor) -> Tensor:
        self.velocity = (self.settings.momentum or 0.0) * self.velocity + F.normalize(rescaled(gradient), p=1)
        return self.velocity
