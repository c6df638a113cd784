"""Away-step and pairwise Frank-Wolfe. Each choice is a mask, so a batch takes them together."""

from abc import abstractmethod

import torch
from torch import Tensor

from fwcore.attacks.active_set import ActiveSet
from fwcore.attacks.frank_wolfe import FrankWolfe
from fwcore.attacks.method import Move, StepKind
from fwcore.attacks.objective import Evaluation
from fwcore.per_image import dot

_NEARLY = 1 - 1e-5  # a step this close to its cap empties the atom, rather than leave rounding dust


class OnActiveSet(FrankWolfe):
    def start(self, delta: Tensor) -> Move:
        self.active = ActiveSet(delta)
        move = super().start(delta)
        move.atoms = self.active.size()
        return move

    def step(self, step: int, delta: Tensor, evaluation: Evaluation, vertex: Tensor | None) -> Move:
        assert vertex is not None
        gradient = evaluation.gradient
        best = self.active.place(vertex, step + 1)
        worst, worst_score = self.active.worst(gradient)
        prefers_away = dot(gradient, delta) - worst_score > dot(gradient, vertex - delta)
        direction, cap, kind = self._direction(best, worst, prefers_away)

        size = self.rule.size(step, evaluation.score).minimum(cap)
        dropped = (kind != StepKind.FRANK_WOLFE) & (size >= _NEARLY * cap) & (dot(best, worst) == 0)
        self.active.reweigh((self.active.weights + size[:, None] * direction) * (1 - worst * dropped[:, None]))
        move = Move.plain(self.active.point(), StepKind.NONE, size)
        move.kind, move.atoms = kind.masked_fill(dropped, StepKind.DROP), self.active.size()
        return move

    @abstractmethod
    def _direction(self, best: Tensor, worst: Tensor, prefers_away: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """How the weights change for a step of 1, the longest step that keeps them convex, and its kind."""


class AwayStepFrankWolfe(OnActiveSet):
    def _direction(self, best: Tensor, worst: Tensor, prefers_away: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weights = self.active.weights
        weight = dot(weights, worst)
        away = prefers_away & (weight < 1)
        return (
            torch.where(away[:, None], weights - worst, best - weights),
            torch.where(away, weight / (1 - weight), 1.0),
            torch.where(away, StepKind.AWAY, StepKind.FRANK_WOLFE),
        )


class PairwiseFrankWolfe(OnActiveSet):
    def _direction(self, best: Tensor, worst: Tensor, prefers_away: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        kind = torch.full_like(prefers_away, StepKind.PAIRWISE, dtype=torch.long)
        return best - worst, dot(self.active.weights, worst), kind
