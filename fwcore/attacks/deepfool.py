"""DeepFool: step across the nearest linearised boundary until the answer changes, then take back any overshoot."""

import torch
from torch import Tensor

from fwcore.attacks.method import Move, StepKind
from fwcore.attacks.minimum_norm import MinimumNormMethod
from fwcore.attacks.objective import Evaluation
from fwcore.geometry.norms import sizes

_OVERSHOOT = 0.005  # of the clean margin, for each step taken: a curved boundary is otherwise never quite reached
_LATER_CANDIDATES = 2  # after one step the nearest rivals are also the likeliest
_RETREATS = 3  # forward passes only


class DeepFool(MinimumNormMethod):
    clean_margin: Tensor

    def start(self, delta: Tensor) -> Move:
        # The latest iterates on either side of the boundary, and how far each one's margin is from it.
        self.inside, self.outside = delta, delta
        self.short_by = self.past_by = self.retreats = delta.new_zeros(len(delta))
        self.bracketed = self.retreats.bool()
        return super().start(delta)

    def wants_gradient(self, step: int) -> bool:
        return False

    def _rivals(self, step: int) -> int:
        return 1 if self.objective.targeted else min(self.candidates, _LATER_CANDIDATES) if step else self.candidates

    def gradient_calls(self, step: int) -> Tensor:
        return self._rivals(step) * ~self.bracketed

    def is_done(self, step: int, evaluation: Evaluation) -> Tensor:
        past_by = evaluation.score - self.wanted_margin(evaluation.logits)
        if step == 0:
            self.clean_margin = -past_by
        close = self.crossed(evaluation) & (past_by < 4 * _OVERSHOOT * self.clean_margin)
        return close | (self.retreats >= _RETREATS)

    def step(self, step: int, delta: Tensor, evaluation: Evaluation, vertex: Tensor | None) -> Move:
        crossed, norm = self.crossed(evaluation), self.settings.norm
        distance = (evaluation.score - self.wanted_margin(evaluation.logits)).abs()
        self.outside, self.past_by = delta.where(crossed[:, None], self.outside), distance.where(crossed, self.past_by)
        self.inside, self.short_by = self.inside.where(crossed[:, None], delta), self.short_by.where(crossed, distance)
        self.bracketed = self.bracketed | crossed
        self.retreats = self.retreats + self.bracketed

        secant = (self.short_by + 2 * _OVERSHOOT * self.clean_margin) / (self.short_by + self.past_by).clamp_min(1e-30)
        moved = self.inside.lerp(self.outside, secant.clamp(0.1, 0.97)[:, None])
        if len(rows := (~self.bracketed).nonzero()[:, 0]):
            slack = _OVERSHOOT * (step + 1) * self.clean_margin[rows]
            part = self.select(rows)
            crossing, _ = part.nearest_boundary(delta[rows], evaluation.select(rows), self._rivals(step), norm, slack)
            moved[rows] = (delta[rows] + crossing).clamp(part.lower, part.upper)
        move = Move.plain(moved, StepKind.BOUNDARY, sizes(moved - delta, norm))
        move.kind = torch.where(self.bracketed, StepKind.RETREAT, move.kind)
        return move
