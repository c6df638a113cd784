"""Frank-Wolfe, with and without momentum."""

import torch
from torch import Tensor

from fwcore.attacks.method import BoundedMethod, Move, StepKind
from fwcore.attacks.objective import Evaluation


class FrankWolfe(BoundedMethod):
    def longest_step(self, first: float) -> float:
        return 1.0

    def step(self, step: int, delta: Tensor, evaluation: Evaluation, vertex: Tensor | None) -> Move:
        assert vertex is not None
        size = self.rule.size(step, evaluation.score)
        return Move.plain(delta.lerp(vertex, size[:, None]), StepKind.FRANK_WOLFE, size)


class MomentumFrankWolfe(FrankWolfe):
    """m ← β·m + (1 − β)·g, with m kept as exp(log_scale)·average so that a saturated loss cannot zero it."""

    def start(self, delta: Tensor) -> Move:
        self.average = torch.zeros_like(delta)
        self.log_scale = delta.new_full((len(delta),), -torch.inf)
        return super().start(delta)

    def step(self, step: int, delta: Tensor, evaluation: Evaluation, vertex: Tensor | None) -> Move:
        beta = torch.tensor(self.settings.momentum)
        old, new = self.log_scale + beta.log(), evaluation.log_slope + (1 - beta).log()
        self.log_scale = torch.maximum(old, new)
        old_weight, new_weight = (old - self.log_scale).exp()[:, None], (new - self.log_scale).exp()[:, None]
        self.average = old_weight * self.average + new_weight * evaluation.gradient
        return super().step(step, delta, evaluation, self.region.oracle(self.average))
