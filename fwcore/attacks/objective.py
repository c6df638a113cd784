"""The function of δ that an attack climbs, for a batch of images."""

import zlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fwcore.attacks.losses import LOSSES
from fwcore.attacks.settings import Settings
from fwcore.models.classifier import Classifier
from fwcore.per_image import PerImage


@dataclass
class Evaluation(PerImage):
    logits: Tensor
    score: Tensor  # rises with the loss and never saturates
    log_slope: Tensor  # the loss's gradient is exp(log_slope) times the score's
    met: Tensor  # whether the prediction is the one that the attacker wants
    gradient: Tensor  # of the score; has no columns when it was not asked for


class Objective(PerImage):
    def __init__(
        self, classifier: Classifier, images: Tensor, classes: Tensor, settings: Settings, targeted: bool = False
    ) -> None:
        """`classes` are the labels to leave, or the targets to reach."""
        self.classifier = classifier
        self.originals = images.to(classifier.device).flatten(1)
        self.classes = classes.to(classifier.device)
        self.targeted = targeted
        self.loss = LOSSES[settings.loss]
        self.box = settings.box
        self.seed = settings.seed

    def __len__(self) -> int:
        return len(self.classes)

    def images(self, delta: Tensor) -> Tensor:
        perturbed = self.originals + delta
        return (perturbed.clamp_(0, 1) if self.box else perturbed).view(-1, *self.classifier.shape)

    def is_met(self, logits: Tensor) -> Tensor:
        return (logits.argmax(1) == self.classes) == self.targeted

    def generators(self, restart: int) -> list[np.random.Generator]:
        """One for each image, seeded by its content, so that its place in a batch changes nothing."""
        rows = self.originals.cpu().contiguous().numpy()
        return [np.random.default_rng([self.seed, restart, zlib.crc32(row.data)]) for row in rows]

    def evaluate(self, delta: Tensor, with_gradient: bool) -> Evaluation:
        images = self.images(delta)

        def differentiate(rows: slice) -> tuple[Tensor, Tensor]:
            batch = images[rows].requires_grad_(with_gradient)
            with torch.set_grad_enabled(with_gradient):
                logits = self.classifier.logits(batch)
                if not with_gradient:
                    return logits, delta[rows, :0]
                total = self.loss.score(logits, self.classes[rows], self.targeted).sum()
            return logits.detach(), input_gradient(total, batch)

        return self._evaluation(*self.classifier.in_batches(differentiate, len(self)))

    def clean(self, with_gradient: bool) -> Evaluation:
        """At δ = 0. One draw of a random model would say little about whether it gets an image right."""
        zero = torch.zeros_like(self.originals)
        seen = self.evaluate(zero, with_gradient)
        return self._evaluation(self.judge(zero).logits, seen.gradient) if self.classifier.random else seen

    def judge(self, delta: Tensor) -> Evaluation:
        """The verdict of the caller's own model."""
        return self._evaluation(self.classifier.judge(self.images(delta)), delta[:, :0])

    def _evaluation(self, logits: Tensor, gradient: Tensor) -> Evaluation:
        score = self.loss.score(logits, self.classes, self.targeted)
        return Evaluation(logits, score, self.loss.log_slope(score, self.targeted), self.is_met(logits), gradient)


def input_gradient(total: Tensor, images: Tensor) -> Tensor:
    """Flat and finite; zero where the model passes no gradient at all."""
    if not total.requires_grad:
        return torch.zeros_like(images).flatten(1)
    (gradient,) = torch.autograd.grad(total, images, allow_unused=True, materialize_grads=True)
    return gradient.flatten(1).nan_to_num(0.0, 1e18, -1e18)
