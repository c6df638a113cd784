"""What the attacks that look for the smallest flip have in common."""

import torch
from torch import Tensor

from fwcore.attacks.losses import split_logits
from fwcore.attacks.method import Method, Move, StepKind
from fwcore.attacks.objective import Evaluation, Objective
from fwcore.attacks.settings import Settings
from fwcore.geometry import FEASIBLE_SETS
from fwcore.geometry.halfspace import shortest_step
from fwcore.geometry.norms import sizes
from fwcore.per_image import dot

_REACH = {"l1": 0.005, "l2": 0.03, "linf": 0.1}  # the longest first step, against the distance from black to white
_OPEN_BOX = 1e6
# Of the largest logit: a flip by less could be undone by rounding in the caller's own model. GPUs round to TF32.
_CPU_SAFETY, _GPU_SAFETY = 2e-5, 2e-3


class MinimumNormMethod(Method):
    def __init__(self, objective: Objective, settings: Settings) -> None:
        super().__init__(objective, settings)
        originals = objective.originals
        self.lower = -originals if settings.box else torch.full_like(originals, -_OPEN_BOX)
        self.upper = 1 - originals if settings.box else torch.full_like(originals, _OPEN_BOX)
        self.candidates = min(settings.candidates or 1, objective.classifier.classes - 1)

    def wanted_margin(self, logits: Tensor) -> Tensor:
        return (self.settings.confidence or 0.0) + (_CPU_SAFETY if logits.is_cpu else _GPU_SAFETY) * logits.abs().amax(
            1
        )

    def crossed(self, evaluation: Evaluation) -> Tensor:
        return evaluation.met & (evaluation.score >= self.wanted_margin(evaluation.logits))

    def cost(self, delta: Tensor) -> Tensor:
        return sizes(delta, self.settings.norm)

    def rank(self, delta: Tensor, evaluation: Evaluation) -> tuple[Tensor, Tensor]:
        flips = self.crossed(evaluation)
        if self.settings.eps is not None:
            flips = flips & (sizes(delta, self.settings.norm) <= self.settings.eps)
        # Short of a flip, nothing is better than the clean image.
        return flips, torch.where(flips, -self.cost(delta), -torch.inf)

    def is_stuck(self, step: int, move: Move, evaluation: Evaluation) -> Tensor:
        return (move.kind == StepKind.BOUNDARY) & (move.size == 0)

    def nearest_boundary(
        self, delta: Tensor, evaluation: Evaluation, candidates: int, norm: str, slack: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The shortest step across any of the likeliest rivals' linearised boundaries, and that boundary's normal.

        With a target there is no choice: the boundary to cross is that of the class in the lead.
        """
        objective = self.objective
        own, others = split_logits(evaluation.logits, objective.classes)
        rival_logits, rivals = others.topk(1 if objective.targeted else candidates)
        sign = -1 if objective.targeted else 1
        gains = (self.wanted_margin(evaluation.logits) + slack)[:, None] - sign * (rival_logits - own[:, None])
        normals = sign * objective.rival_gradients(delta, rivals)
        lower, upper = self.lower - delta, self.upper - delta

        best_step, best_normal = torch.zeros_like(delta), normals[:, 0].clone()
        shortest = torch.full_like(own, torch.inf)
        for normal, gain in zip(normals.unbind(1), gains.unbind(1), strict=True):
            step = shortest_step(normal, gain, lower, upper, norm)
            # A boundary that the box puts out of reach ranks last.
            length = sizes(step, norm) + 1e20 * (1 - dot(normal, step) / gain - 1e-3).clamp_min(0)
            rows = (length < shortest).nonzero()[:, 0]
            best_step[rows], best_normal[rows], shortest[rows] = step[rows], normal[rows], length[rows]
        # Where a robust model is flat, its linearised boundary lies absurdly far away: go only part of the way.
        reach = _REACH[norm] * min(objective.step / 4 + 1, 30) * delta.shape[1] ** (1 / FEASIBLE_SETS[norm].order)
        rows = (sizes(best_step, norm) > reach).nonzero()[:, 0]
        if len(rows) and objective.step == 0:
            # Unless the model really is that straight, which one forward pass tells.
            landed = objective.select(rows).evaluate(delta[rows] + best_step[rows], with_gradient=False).score
            wanted = self.wanted_margin(evaluation.logits[rows])
            rows = rows[(landed - wanted).abs() > 0.05 * (wanted - evaluation.score[rows])]
        if len(rows):
            region = FEASIBLE_SETS[norm](objective.originals[rows] + delta[rows], reach, self.settings.box)
            best_step[rows] = region.oracle(best_normal[rows])
        return best_step, best_normal
