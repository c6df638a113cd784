"""The fewest changed values or pixels: a floating search, in which the gradient proposes and forward passes decide."""

import torch
from torch import Tensor

from fwcore.attacks.method import Move, StepKind
from fwcore.attacks.minimum_norm import MinimumNormMethod
from fwcore.attacks.objective import Evaluation
from fwcore.geometry.norms import sizes

TRIALS = 8  # forward passes at each step


class PixelSearch(MinimumNormMethod):
    """Add the unit that helps most until the image flips; from then on, add and remove in turn to flip with fewer.

    A unit is a value or a whole pixel. An added one goes to black or white, as the ℓ1 oracle would send
    it, so every iterate is a true 8-bit image. So long a move is far from linear, hence the trials.
    """

    TRIED, REMOVED, RECOVERY = 0.5, 0.1, 0.03

    def start(self, delta: Tensor) -> Move:
        self.depth = self.objective.classifier.shape[0] if self.settings.unit == "pixel" else 1
        self.lower, self.upper = -self.objective.originals, 1 - self.objective.originals
        self.objective.coarse = self.objective.may_be_coarse  # its moves are long, so few are close calls
        self.fewest = torch.full_like(delta[:, 0], torch.inf)
        self.appeal = torch.ones_like(self._by_unit(delta))  # falls for units that were tried, so others get a turn
        return super().start(delta)

    def _by_unit(self, values: Tensor) -> Tensor:
        return values.reshape(len(values), self.depth, -1).sum(1)

    def cost(self, delta: Tensor) -> Tensor:
        return sizes(self._by_unit(delta.abs()), "l0")

    def is_stuck(self, step: int, move: Move, evaluation: Evaluation) -> Tensor:
        return evaluation.gradient.abs().amax(1) == 0

    def is_done(self, step: int, evaluation: Evaluation) -> Tensor:
        return self.fewest <= 1

    def step(self, step: int, delta: Tensor, evaluation: Evaluation, vertex: Tensor | None) -> Move:
        gradient, count = evaluation.gradient, self.cost(delta)
        self.fewest = torch.where(self.crossed(evaluation), count.minimum(self.fewest), self.fewest)
        removing = (count >= self.fewest)[:, None]
        extreme = torch.where(gradient > 0, self.upper, self.lower)
        in_use = self._by_unit(delta.abs()) > 0
        gain = self._by_unit(gradient * (extreme - delta)) * self.appeal
        dispensable = (-self._by_unit(gradient * delta)).masked_fill(~in_use, -torch.inf)
        promise, units = torch.where(removing, dispensable, gain).topk(min(TRIALS, gain.shape[1]))
        replacement = extreme * ~removing

        def changed(chosen: Tensor) -> Tensor:
            return torch.where(chosen.repeat(1, self.depth), replacement, delta)

        def only(unit: Tensor) -> Tensor:
            return torch.zeros_like(in_use).scatter_(1, unit, True)

        scores = torch.full_like(promise, -torch.inf)
        for trial in range(units.shape[1]):
            if len(rows := promise[:, trial].isfinite().nonzero()[:, 0]):
                tried = changed(only(units[:, trial, None]))[rows]
                scores[rows, trial] = self.objective.select(rows).evaluate(tried, with_gradient=False).score
        # A hard image takes several of its trials at once, or the steps would run out before its first flip.
        takes = torch.where(self.fewest.isinf(), 1 + count // 8, 1)[:, None]
        taken = (scores.argsort(dim=1, descending=True).argsort(1) < takes) & (scores > -torch.inf)
        chosen = torch.zeros_like(in_use).scatter_(1, units, taken)

        self.appeal = self.appeal.lerp(torch.ones_like(self.appeal), self.RECOVERY)
        self.appeal = self.appeal * torch.where(
            removing, 1 - (1 - self.REMOVED) * chosen, 1 - (1 - self.TRIED) * only(units)
        )
        move = Move.plain(changed(chosen), StepKind.ADD, chosen.sum(1).to(delta))
        move.kind = move.kind.masked_fill(removing[:, 0], StepKind.REMOVE)
        return move
