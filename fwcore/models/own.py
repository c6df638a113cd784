"""Models from outside the catalogue, and any model on the user's own data.

This imports code and downloads by name, so a visitor's text must never reach it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from fwcore.data.datasets import Dataset, Photographs, open_dataset
from fwcore.data.intake import Intake, parse_classes, parse_shape
from fwcore.errors import InputError
from fwcore.models.architectures import Normalise, Preprocessed
from fwcore.models.catalogue import MODELS, ModelSpec, model_spec, seeded
from fwcore.models.checkpoints import load_checkpoint
from fwcore.models.pipelines import Pipeline, member_names
from fwcore.models.user_code import build_from, split_reference
from fwcore.models.zoos import ZOOS, Blueprint


@dataclass(frozen=True)
class Description:
    """What a model's code does not say."""

    weights: str | Path | None = None
    mean: Sequence[float] | float | None = None
    std: Sequence[float] | float | None = None
    input_size: Sequence[int] | int | str | None = None
    classes: Sequence[str] | str | Path | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def load_model(
    name: str | Path,
    *,
    weights: str | Path | None = None,
    mean: Any = None,
    std: Any = None,
    input_size: Any = None,
    classes: Any = None,
) -> nn.Module:
    """A frozen model in eval mode, on the CPU. The keywords describe a model of your own; see docs/own.md."""
    if not isinstance(weights, str | Path | None):
        raise InputError("weights must be the path of a file; a model that is already in memory needs no load_model.")
    return open_pipelines([str(name)], Description(weights, mean, std, input_size, classes))[0].load()


def open_pipelines(
    names: Sequence[str], description: Description, data: Any = None, limit: int | None = None
) -> list[Pipeline]:
    """`description` is of the models from outside the catalogue; a lone catalogue model may take its weights."""
    given, members = description.given(), {member for name in names for member in member_names(name)}
    foreign = {name for name in members if (":" in name or name.endswith(".py")) and (given or name not in MODELS)}
    if description.weights and len(foreign or members) > 1:
        raise InputError("A weight file serves one model; name only one, or have each factory load its own.")
    if not foreign and (unused := given.keys() - {"weights"}):
        raise InputError(f"{min(unused)} describes a model of your own, and the catalogue's need none; leave it out.")
    dataset_for = cache(partial(open_dataset, data, limit=limit)) if data is not None else None

    @cache
    def find(name: str) -> ModelSpec:
        if name in foreign:
            return _foreign(name, description, dataset_for)
        spec = model_spec(name)
        if description.weights and not foreign:
            spec = replace(spec, weights=Path(description.weights), arguments=given)
        return replace(spec, dataset=dataset_for(spec.dataset.intake)) if dataset_for else spec

    pipelines = list(dict.fromkeys(Pipeline.parse(name, find) for name in names))
    if len({pipeline.name for pipeline in pipelines}) < len(pipelines):
        raise InputError("Two of these models have files of the same name; rename one.")
    return pipelines


def _foreign(name: str, description: Description, dataset_for: Callable[[Intake], Dataset] | None) -> ModelSpec:
    place, factory = split_reference(name)
    plan = ZOOS[place](factory) if place in ZOOS else Blueprint(lambda file, classes: build_from(name), Intake())
    intake, weights = plan.intake, description.weights
    if description.input_size is not None:
        intake = replace(intake, shape=parse_shape(description.input_size))
    if description.classes is not None:
        intake = replace(intake, names=parse_classes(description.classes))
    if place in ZOOS and not (weights or plan.download):
        raise InputError(f"{name} has no published weights; name a file of your own with --weights.")
    normalise = _normalise(description, plan)
    download = None if weights else plan.download

    @cache
    def network() -> Preprocessed:
        with seeded():
            built = plan.built(download, len(intake.classes) if weights and description.classes else None)
        if weights:
            load_checkpoint(built, Path(weights).expanduser())
        return Preprocessed(built, normalise).eval().requires_grad_(False)

    if not download:
        network()  # a mistake in it should not wait for the data
    dataset = dataset_for(intake) if dataset_for else Photographs("samples", "sample photographs", intake)
    if (
        normalise
        and dataset.intake.shape
        and dataset.intake.shape[0] < max(normalise.mean.numel(), normalise.std.numel())
    ):
        raise InputError(
            "The images are grey, but mean or std has three numbers; give one, or an input size in colour."
        )
    short = ":".join(filter(None, (Path(place).name, factory)))
    return ModelSpec(short, short, dataset, network, arguments=description.given(), download=download, complete=True)


def _normalise(description: Description, plan: Blueprint) -> Normalise | None:
    given = (description.mean, plan.mean, 0), (description.std, plan.std, 1)
    if all(own is usual is None for own, usual, _ in given):
        return None
    try:
        mean, std = (np.asarray(next(v for v in values if v is not None), float).ravel().tolist() for values in given)
    except (TypeError, ValueError):
        mean = std = []
    if not ({len(mean), len(std)} <= {1, 3} and all(0 <= m <= 1 for m in mean) and all(0 < s < math.inf for s in std)):
        raise InputError(
            "mean and std take one or three numbers for pixels from 0 to 1, with std above 0; divide levels by 255."
        )
    return Normalise(mean, std)
