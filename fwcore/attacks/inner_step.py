"""Any of our attacks as the inner step of adversarial training."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from fwcore.attacks.objective import Objective
from fwcore.attacks.search import Search, starts_from_clean_gradient
from fwcore.attacks.settings import Settings
from fwcore.models.classifier import Classifier
from fwcore.names import METHODS


def inner_step(
    model: nn.Module, sample: Tensor, options: dict[str, Any]
) -> Callable[[Tensor, Tensor, int, bool], Tensor]:
    """A function that attacks `model` as it is at the time, which must be in eval mode."""
    settings = Settings.of(**options)
    if settings.runs == 1 and not METHODS[settings.method].is_fixed:
        settings = replace(settings, keep="last")
    classifier = Classifier(model, sample, sample.device, tune=False)
    classifier.batch_size = max(classifier.batch_size, 256)

    def perturb(images: Tensor, labels: Tensor, epoch: int, coarse: bool) -> Tensor:
        seeded = replace(settings, seed=(settings.seed * 10_000 + epoch) % 2**63)
        objective = Objective(classifier, images, labels, seeded)
        objective.coarse = seeded.allows_bfloat16(coarse) and not seeded.minimises_norm
        unused = seeded.random_start and seeded.keep == "last"
        clean = objective.blank() if unused else objective.clean(starts_from_clean_gradient(seeded))
        search = Search(objective, clean, torch.ones_like(clean.met) if seeded.keep == "last" else ~clean.met)
        for _ in search.run(last="skip" if seeded.keep == "last" else "score"):
            pass
        return objective.images(search.best.delta)

    return perturb
