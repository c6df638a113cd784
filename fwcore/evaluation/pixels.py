"""Exactly which pixels flip a prediction."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from fwcore.attacks.api import attack
from fwcore.attacks.losses import LOSSES
from fwcore.attacks.result import AttackResult
from fwcore.attacks.settings import Settings
from fwcore.data.inputs import checked_images
from fwcore.devices import DeviceLike
from fwcore.models.classifier import Classifier, prepare

RADIUS_SHARE = 0.3  # of the gradient calls


@dataclass(frozen=True, kw_only=True)
class FewestPixels(AttackResult):
    l1_radius: Tensor  # the smallest ℓ1 norm of any flip that was seen; infinite without one


def fewest_pixels(
    model: nn.Module | Classifier,
    images: Tensor,
    labels: Any = None,
    *,
    steps: int = 100,
    unit: str = "value",
    target: Any = None,
    precision: str | None = None,
    device: DeviceLike = None,
    trace: bool = False,
    heartbeat: Callable[[], None] = lambda: None,
) -> FewestPixels:
    """The fewest changed values, or whole pixels, that flip each image, as a true 8-bit image.

    `steps` is the budget of gradient calls for each image. Part of it finds the smallest ℓ1 radius, by EAD.
    """
    radius_steps = int(RADIUS_SHARE * Settings.of("pixels", steps=steps).steps)
    images = (checked_images(images) * 255).round() / 255
    classifier = prepare(model, images, device)
    shared: dict[str, Any] = {"target": target, "precision": precision, "heartbeat": heartbeat}
    sparse = attack(
        classifier, images, labels, method="pixels", steps=steps - radius_steps, unit=unit, trace=trace, **shared
    )
    fields: dict[str, Any] = vars(sparse) | {"adversarial": (sparse.adversarial * 255).round() / 255}
    radius = sparse.norm("l1").where(sparse.success, torch.inf)
    if radius_steps:
        small = attack(classifier, images, sparse.labels, method="ead", steps=radius_steps, beta=0.5, **shared)
        radius = radius.minimum(small.norm("l1").where(small.success, torch.inf))
        fields |= {name: fields[name] + getattr(small, name) for name in ("gradient_calls", "forward_calls", "seconds")}
    return FewestPixels(**fields, l1_radius=radius)


def changed_values(classifier: Classifier, result: AttackResult, pixels: Tensor) -> pd.DataFrame:
    """One row for each value in which the bytes `pixels` differ from a traced one-image result's original.

    `margin_lost` is what undoing that value alone takes from the wrong answer's lead, in logits.
    """
    assert result.trace is not None
    original = (result.original[0] * 255).round().byte()
    channel, row, column = (pixels != original).nonzero().unbind(1)
    variants = pixels.repeat(len(row) + 1, 1, 1, 1)
    variants[torch.arange(len(row)) + 1, channel, row, column] = original[channel, row, column]
    logits = classifier.judge((variants / 255).to(classifier.device)).cpu()
    margins = LOSSES["margin"].score(logits, result.labels.expand(len(logits)), targeted=False)

    history = (result.trace.iterate[: int(result.best_step) + 1, 0, channel, row, column] * 255).round()
    differs = history != pixels[channel, row, column]
    last_different = (differs * torch.arange(len(history))[:, None]).amax(0)
    columns = {
        "row": row,
        "column": column,
        "channel": channel,
        "before": original[channel, row, column],
        "after": pixels[channel, row, column],
        "step": (last_different + 1.0).masked_fill(differs[-1], torch.nan),  # NaN: not the search's doing
        "margin_lost": margins[0] - margins[1:],
        "needed": (margins[0] > 0) & (margins[1:] <= 0),
    }
    table = pd.DataFrame({name: values.numpy() for name, values in columns.items()})
    return table.sort_values("margin_lost", ascending=False, ignore_index=True)
