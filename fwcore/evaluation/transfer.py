"""How well perturbations made for one model fool another."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from torch import Tensor, nn

from fwcore.attacks.api import attack
from fwcore.devices import DeviceLike
from fwcore.errors import InputError
from fwcore.evaluation.verdict import threat_model_of
from fwcore.models.classifier import Classifier, prepare
from fwcore.models.defences import Defended, Ensemble


def transfer_matrix(
    sources: Mapping[str, nn.Module | Classifier],
    images: Tensor,
    labels: Any,
    *,
    targets: Mapping[str, nn.Module | Classifier] | None = None,
    method: str = "mifgsm",
    norm: str = "linf",
    device: DeviceLike = None,
    **options: Any,
) -> pd.DataFrame:
    """One row for each source and target. `options` go to `attack`; the targets default to the sources.

    The success rate is over the images that both classify correctly, less those of a target class.
    `white_box` marks a target whose gradients the attack used: the source itself, or a member of an ensemble.
    """
    if not sources:
        raise InputError("A transfer matrix needs at least one model.")
    crafters = {name: prepare(model, images, device) for name, model in sources.items()}
    victims = crafters if targets is None else {name: prepare(model, images, device) for name, model in targets.items()}
    clean = {
        name: victim.judge(images.to(victim.device).float()).argmax(1).to(images.device)
        for name, victim in victims.items()
    }
    rows = []
    for source, crafter in crafters.items():
        result = attack(crafter, images, labels, method=method, norm=norm, **options)
        seen = _seen_by(crafter.original)
        for target, victim in victims.items():
            after = victim.judge(result.adversarial.to(victim.device)).argmax(1).to(images.device)
            at_risk = (clean[target] == result.labels) & ~result.clean_error & ~result.is_met(result.labels)
            rows.append(
                {
                    "source": source,
                    "target": target,
                    "white_box": any(_same(victim.original, model) for model in seen),
                    "success_rate": float(result.is_met(after)[at_risk].float().mean()),
                    "images": int(at_risk.sum()),
                    "threat_model": threat_model_of(result),
                }
            )
    return pd.DataFrame(rows)


def _seen_by(model: nn.Module) -> list[nn.Module]:
    if isinstance(model, Defended):
        return [model, *_seen_by(model.model)]
    members = model.members if isinstance(model, Ensemble) else ()
    return [model, *(inner for member in members for inner in _seen_by(member))]


def _same(first: nn.Module, second: nn.Module) -> bool:
    """Loading a model twice gives two objects, so compare what they are made of."""
    ours, theirs = list(first.state_dict().values()), list(second.state_dict().values())
    if first is second or not ours:
        return first is second
    return repr(first) == repr(second) and all(a.cpu().equal(b.cpu()) for a, b in zip(ours, theirs, strict=False))
