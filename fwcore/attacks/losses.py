"""What an attack maximises.

Cross-entropy is softplus(s), where s is the log-odds against the class. On a confident model its
gradient underflows, while that of s points the same way and never does. So the search
differentiates the *score* s, and carries the factor between the two as a logarithm.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from fwcore.per_image import PerImage, dot


def split_logits(logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's logit for its class, and its logits with that class struck out."""
    column = classes[:, None]
    return logits.gather(1, column)[:, 0], logits.scatter(1, column, -torch.inf)


@dataclass(frozen=True)
class Loss:
    rivals: Callable[[Tensor], Tensor]  # how the other classes' logits become one number
    saturates: bool

    def score(self, logits: Tensor, classes: Tensor, targeted: bool) -> Tensor:
        own, others = split_logits(logits, classes)
        return own - self.rivals(others) if targeted else self.rivals(others) - own

    def value(self, score: Tensor, targeted: bool) -> Tensor:
        """The loss as people know it; for a target, minus the cross-entropy of the target."""
        if not self.saturates:
            return score
        return -F.softplus(-score) if targeted else F.softplus(score)

    def log_slope(self, score: Tensor, targeted: bool) -> Tensor:
        """log(d value / d score)."""
        return F.logsigmoid(-score if targeted else score) if self.saturates else torch.zeros_like(score)


@dataclass
class Rivals(PerImage):
    """A soft margin for each image, over some of the classes. A low temperature makes it the leader's own."""

    allowed: Tensor
    temperature: Tensor

    def loss(self) -> Loss:
        def blended(others: Tensor) -> Tensor:
            weights = (others.detach().masked_fill(~self.allowed, -torch.inf) / self.temperature).softmax(1)
            return dot(weights, others.masked_fill(weights == 0, 0))

        return Loss(blended, saturates=False)


LOSSES = {
    "ce": Loss(lambda others: others.logsumexp(1), saturates=True),
    "margin": Loss(lambda others: others.max(1).values, saturates=False),
}
