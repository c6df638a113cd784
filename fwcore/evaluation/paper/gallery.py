"""Figures 1 to 3: flips of a few pixels, found by search."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fwcore.attacks.api import attack
from fwcore.attacks.eight_bit import round_to_8bit
from fwcore.data.datasets import DATASETS
from fwcore.data.image_files import to_bytes
from fwcore.evaluation.plan import Plan, Subject
from fwcore.evaluation.results import SweepResult

GALLERIES = {"figures": "cifar10-vgg19-slim", "figures-vgg19": "cifar10-vgg19"}
CPU_IMAGES = 300
STEPS = 15
# The paper's 64/255 in normalised units is about 16 grey levels; its flips are rare, so the search goes on up.
PLAN = Plan.grid(("fw", "afw", "pfw"), (16 / 255, 64 / 255, 1.0, 2.0), STEPS, norm="l1")
_PER_METHOD = 3


def pick_flips(subject: Subject, search: SweepResult, tick: Callable[[], None]) -> list[dict[str, Any]]:
    """For each method, the sparsest flips that survive saving, on images that no other method shows.

    The first is on a bundled image where there is one, so that the gallery has something to show offline.
    """
    records = search.records()
    found = records[records.success & (records.eps == records.found_at_eps)].sort_values(["nnz", "eps", "index"])
    flips: list[dict[str, Any]] = []
    for series in PLAN.series:
        own = found[found.method == series.method]
        bundled = own[own["index"] < DATASETS["cifar10"].bundled]
        for candidates, quota in ((bundled, 1), (own, _PER_METHOD)):
            for index, eps in zip(candidates["index"].tolist(), candidates.eps.tolist(), strict=True):
                if sum(flip["method"] == series.method for flip in flips) >= quota:
                    break
                if all(flip["index"] != index for flip in flips) and (
                    flip := _verified(subject, series.method, index, eps, tick)
                ):
                    flips.append(flip)
    return flips


def _verified(subject: Subject, method: str, index: int, eps: float, tick: Callable[[], None]) -> dict[str, Any] | None:
    image, label = subject.images[index : index + 1], subject.labels[index]
    result = attack(
        subject.classifier, image, label, method=method, eps=eps, steps=STEPS, early_stop=True, heartbeat=tick
    )
    saved = round_to_8bit(subject.classifier, result)
    if not saved.success:
        return None
    levels = saved.pixels[0].int() - to_bytes(image[0]).int()
    return {
        **{"method": method, "index": index, "eps": eps, "label": int(label), "prediction": int(saved.prediction)},
        "changes": [[*place, int(levels[tuple(place)])] for place in levels.nonzero().tolist()],
    }


def levels_of(flip: dict[str, Any], like: Tensor) -> Tensor:
    """A stored flip's change in grey levels. Only the change is stored, never the image."""
    levels = torch.zeros_like(like, dtype=torch.int32)
    for channel, row, column, change in flip["changes"]:
        levels[channel, row, column] = change
    return levels
