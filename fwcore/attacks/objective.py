"""The function of δ that an attack climbs, for a batch of images."""

import copy
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fwcore.attacks.losses import LOSSES, Rivals
from fwcore.attacks.settings import Settings
from fwcore.models.classifier import VERDICT_DRAWS, Classifier, finite_gradient
from fwcore.models.outputs import spread
from fwcore.models.passes import Pass
from fwcore.models.tuning.replay import COARSE_ERROR
from fwcore.per_image import PerImage


@dataclass
class Evaluation(PerImage):
    logits: Tensor
    score: Tensor  # rises with the loss and never saturates
    log_slope: Tensor  # the loss's gradient is exp(log_slope) times the score's
    met: Tensor  # whether the prediction is the one that the attacker wants
    gradient: Tensor  # of the score; has no columns when it was not asked for


@dataclass
class _Tally:
    """Shared by every selection of an objective's images."""

    forward_calls: Tensor


class Objective(PerImage):
    def __init__(
        self, classifier: Classifier, images: Tensor, classes: Tensor, settings: Settings, targeted: bool = False
    ) -> None:
        """`classes` are the labels to leave, or the targets to reach."""
        self.classifier = classifier
        self.originals = images.to(classifier.device).flatten(1)
        self.classes = classes.to(classifier.device)
        self.targeted = targeted
        self.settings = settings
        self.loss = LOSSES[settings.loss or "ce"]
        self.rivals: Rivals | None = None  # if set, the gradient is of their margin, while the score stays the loss's
        self.draws = settings.draws(classifier.random)
        self.tally = _Tally(torch.zeros_like(self.classes))
        self.places = torch.arange(len(self.classes), device=classifier.device)  # in the tally
        self.before_batch: Callable[[], None] = lambda: None
        self.step = 0  # a random defence tosses new coins at each one
        self.coarse = self.may_be_coarse and not settings.minimises_norm  # whether to steer in bfloat16
        self.may_win = torch.ones_like(self.classes, dtype=torch.bool)  # whether the next iterate can be the result

    @property
    def may_be_coarse(self) -> bool:
        """Its speed and strength are measured on CPUs alone, so a GPU uses bfloat16 only when asked."""
        return self.settings.allows_bfloat16(self.originals.is_cpu) and self.classifier.has_coarse_path

    def __len__(self) -> int:
        return len(self.classes)

    def images(self, delta: Tensor) -> Tensor:
        perturbed = self.originals + delta
        return (perturbed.clamp_(0, 1) if self.settings.box else perturbed).view(-1, *self.classifier.shape)

    def is_met(self, logits: Tensor) -> Tensor:
        return (logits.argmax(1) == self.classes) == self.targeted

    def generators(self, restart: int) -> list[np.random.Generator]:
        """One for each image, seeded by its content, so that its place in a batch changes nothing."""
        rows = self.originals.cpu().contiguous().numpy()
        return [np.random.default_rng([self.settings.seed, restart, zlib.crc32(row.data)]) for row in rows]

    def evaluate(self, delta: Tensor, with_gradient: bool) -> Evaluation:
        def scores(logits: Tensor, rows: slice) -> Tensor:
            loss = self.loss if self.rivals is None else self.rivals.select(rows).loss()
            return loss.score(logits, self.classes[rows], self.targeted)[:, None]

        logits, gradients = self._differentiate(delta, scores if with_gradient else None)
        if self.coarse and self.classifier.has_coarse_path:  # training is coarse without one, and needs no verdicts
            margin = LOSSES["margin"].score(logits, self.classes, self.targeted)
            # The search climbs bfloat16's errors as well, so a flip needs more room than a miss.
            close = self.may_win & ((margin / (COARSE_ERROR * spread(logits)) - 1).abs() < 2)
            if len(rows := close.nonzero()[:, 0]):
                logits[rows] = self.select(rows).exact()._differentiate(delta[rows], None)[0]
        return self.evaluation(logits, gradients.flatten(1))

    def exact(self) -> "Objective":
        """The same objective, all in float32."""
        twin = copy.copy(self)
        twin.coarse = False
        return twin

    def rival_gradients(self, delta: Tensor, rivals: Tensor) -> Tensor:
        """[images, rivals, values]: the gradient of each rival's logit less the image's own."""

        def leads(logits: Tensor, rows: slice) -> Tensor:
            return logits.gather(1, rivals[rows]) - logits.gather(1, self.classes[rows, None])

        return self._differentiate(delta, leads)[1]

    def _differentiate(self, delta: Tensor, outputs: Callable[[Tensor, slice], Tensor] | None) -> tuple[Tensor, ...]:
        """The logits, and the gradient of each column of `outputs`. Over several draws both are means: EOT."""
        images = self.images(delta)
        self.tally.forward_calls[self.places] += self.draws

        def one_draw(rows: slice, draw: int) -> tuple[Tensor, Tensor]:
            batch = images[rows].requires_grad_(outputs is not None)
            with torch.set_grad_enabled(outputs is not None):
                logits = self.classifier.logits(
                    batch, Pass((self.settings.seed, self.step, draw), self.settings.adaptive), self.coarse
                )
                if outputs is None:
                    return logits, delta[rows, :0, None]
                gradients = [finite_gradient(total, batch).flatten(1) for total in outputs(logits, rows).sum(0)]
            return logits.detach(), torch.stack(gradients, 1)

        def all_draws(rows: slice) -> tuple[Tensor, ...]:
            self.before_batch()
            draws = [one_draw(rows, draw) for draw in range(self.draws)]
            return (
                draws[0] if len(draws) == 1 else tuple(torch.stack(part).mean(0) for part in zip(*draws, strict=True))
            )

        return self.classifier.in_batches(all_draws, len(self))

    def clean(self, with_gradient: bool) -> Evaluation:
        """At δ = 0. One draw of a random model would say little about whether it gets an image right."""
        zero = torch.zeros_like(self.originals)
        if not self.classifier.random:
            return self.exact().evaluate(zero, with_gradient)
        judged = self.judge(zero)
        return self.evaluation(judged.logits, self.evaluate(zero, True).gradient) if with_gradient else judged

    def blank(self) -> Evaluation:
        """Stands in for the clean evaluation where nothing will read it."""
        return self.evaluation(self.originals.new_zeros(len(self), self.classifier.classes), self.originals[:, :0])

    def judge(self, delta: Tensor) -> Evaluation:
        """The verdict of the caller's own model."""
        self.tally.forward_calls[self.places] += VERDICT_DRAWS if self.classifier.random else 1
        return self.evaluation(self.classifier.judge(self.images(delta)), delta[:, :0])

    def evaluation(self, logits: Tensor, gradient: Tensor) -> Evaluation:
        score = self.loss.score(logits, self.classes, self.targeted)
        return Evaluation(logits, score, self.loss.log_slope(score, self.targeted), self.is_met(logits), gradient)
