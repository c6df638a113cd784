"""What the shared loop asks of a method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from fwcore.attacks.objective import Evaluation, Objective
from fwcore.attacks.settings import Settings
from fwcore.attacks.step_rules import STEP_RULES
from fwcore.geometry import FEASIBLE_SETS
from fwcore.per_image import PerImage


class StepKind(IntEnum):
    NONE = 0  # a start, or an image that has stopped
    FRANK_WOLFE = 1
    AWAY = 2
    PAIRWISE = 3
    DROP = 4  # an away or pairwise step that removed its atom
    PROJECTED = 5
    BOUNDARY = 6  # to the nearest linearised decision boundary
    RETREAT = 7  # back towards the boundary, after crossing it
    PENALTY = 8
    ADD = 9  # of a value or a pixel
    REMOVE = 10


@dataclass
class Move(PerImage):
    delta: Tensor
    kind: Tensor
    size: Tensor
    atoms: Tensor  # in the active set; 0 for a method that keeps none
    constant: Tensor  # the penalty constant c; NaN for a method that has none

    @classmethod
    def plain(cls, delta: Tensor, kind: StepKind, size: Tensor) -> "Move":
        kinds = torch.full_like(size, kind, dtype=torch.long)
        return cls(delta, kinds, size, torch.zeros_like(kinds), torch.full_like(size, torch.nan))


class Method(PerImage, ABC):
    def __init__(self, objective: Objective, settings: Settings) -> None:
        self.objective = objective
        self.settings = settings
        self.steps = settings.steps

    def start(self, delta: Tensor) -> Move:
        return Move.plain(delta, StepKind.NONE, delta.new_zeros(len(delta)))

    def wants_gradient(self, step: int) -> bool:
        """Whether the loop should take the loss's gradient at this step's iterate."""
        return True

    def gradient_calls(self, step: int) -> Tensor | int:
        """Those that `step` has just taken for itself."""
        return 0

    def rank(self, delta: Tensor, evaluation: Evaluation) -> tuple[Tensor, Tensor]:
        """Whether each iterate counts as a flip, and its merit among those that do, or do not."""
        return evaluation.met, evaluation.score

    def is_stuck(self, step: int, move: Move, evaluation: Evaluation) -> Tensor:
        """Which images have no direction to follow."""
        return evaluation.gradient.abs().amax(1) == 0

    def is_done(self, step: int, evaluation: Evaluation) -> Tensor | bool:
        """Which images the method has finished with, steps or no steps."""
        return False

    def has_converged(self, evaluation: Evaluation) -> Tensor | bool:
        """Which images are known to have reached their optimum."""
        return False

    @abstractmethod
    def step(self, step: int, delta: Tensor, evaluation: Evaluation, vertex: Tensor | None) -> Move:
        """The next iterate. `vertex` is the oracle's answer to the gradient, where the loop has it."""


class BoundedMethod(Method):
    """Maximises the loss within a feasible set."""

    def __init__(self, objective: Objective, settings: Settings) -> None:
        super().__init__(objective, settings)
        assert settings.eps is not None
        self.region = FEASIBLE_SETS[settings.norm](objective.originals, settings.eps, settings.box)
        first = settings.step_size or 1.0
        self.rule = STEP_RULES[settings.step_rule or "constant"](first, self.longest_step(first))

    def longest_step(self, first: float) -> float:
        return first
