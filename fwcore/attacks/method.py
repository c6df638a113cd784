"""What the shared loop asks of a method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from fwcore.attacks.objective import Evaluation
from fwcore.attacks.settings import Settings
from fwcore.attacks.step_rules import STEP_RULES
from fwcore.geometry import FeasibleSet
from fwcore.per_image import PerImage


class StepKind(IntEnum):
    NONE = 0  # a start, or an image that has stopped
    FRANK_WOLFE = 1
    AWAY = 2
    PAIRWISE = 3
    DROP = 4  # an away or pairwise step that removed its atom
    PROJECTED = 5


@dataclass
class Move(PerImage):
    delta: Tensor
    kind: Tensor
    size: Tensor
    atoms: Tensor  # in the active set; 0 for a method that keeps none

    @classmethod
    def plain(cls, delta: Tensor, kind: StepKind, size: Tensor) -> "Move":
        kinds = torch.full_like(size, kind, dtype=torch.long)
        return cls(delta, kinds, size, torch.zeros_like(kinds))


class Method(PerImage, ABC):
    def __init__(self, region: FeasibleSet, settings: Settings) -> None:
        self.region = region
        self.settings = settings
        first = settings.step_size or 1.0
        self.rule = STEP_RULES[settings.step_rule or "constant"](first, self.longest_step(first))

    def longest_step(self, first: float) -> float:
        return first

    def start(self, delta: Tensor) -> Move:
        return Move.plain(delta, StepKind.NONE, delta.new_zeros(len(delta)))

    @abstractmethod
    def step(self, step: int, delta: Tensor, evaluation: Evaluation, vertex: Tensor | None) -> Move:
        """The next iterate. `vertex` is the oracle's answer to the gradient, where the loop has it."""
