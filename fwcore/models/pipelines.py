"""Model names that spell out a whole pipeline: `cifar10-resnet20@2+cifar10-resnet56/jpeg:75/bits:4`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from fwcore.data.datasets import Dataset
from fwcore.errors import InputError
from fwcore.models.catalogue import ModelSpec, load_network, model_spec
from fwcore.models.defences import Ensemble, defence_title, defend, spelled_out

MAX_PARTS = 8


def _split(name: str) -> tuple[list[tuple[str, str]], list[str]]:
    """The members with their weights, and the defences. The path of a Python file may hold any of the separators."""
    end_of_path = max((found.end() for found in re.finditer(r"\.py(?=$|[:@+/])", name)), default=0)
    tail, *defences = name[end_of_path:].split("/")
    whole = end_of_path and "+" not in tail and Path(name[:end_of_path]).is_file()
    parts = [name[:end_of_path] + tail] if whole else (name[:end_of_path] + tail).split("+")
    weighted = (re.fullmatch(r"(.*?)(?:@((?:(?!\.py)[^/])*))?", part, re.DOTALL) for part in parts)
    return [(found[1], "1" if found[2] is None else found[2]) for found in weighted if found], defences


def member_names(name: str) -> list[str]:
    return [member for member, _ in _split(name)[0]]


@dataclass(frozen=True)
class Pipeline:
    members: tuple[tuple[ModelSpec, float], ...]  # with their weights
    defences: tuple[str, ...] = ()

    @classmethod
    def parse(cls, name: str, find: Callable[[str], ModelSpec] = model_spec) -> "Pipeline":
        """By default it knows the catalogue alone, and so is safe for any text."""
        parts, defences = _split(name)
        members = []
        for member, weight in parts:
            try:
                share = float(weight)
            except ValueError:
                raise InputError(f"An ensemble weight must be a number, not {weight!r}.") from None
            members.append((find(member), share))
        return cls(tuple(members), tuple(map(spelled_out, defences)))

    def __post_init__(self) -> None:
        if max(len(self.members), len(self.defences)) > MAX_PARTS:
            raise InputError(f"A pipeline takes at most {MAX_PARTS} models and {MAX_PARTS} defences.")
        if not all(spec.dataset.intake.matches(self.dataset.intake) for spec in self.specs):
            raise InputError("The models of an ensemble must share a data set.")

    @property
    def name(self) -> str:
        models = "+".join(spec.name + f"@{weight:g}" * (weight != 1) for spec, weight in self.members)
        return "/".join((models, *self.defences))

    @property
    def specs(self) -> list[ModelSpec]:
        return [spec for spec, _ in self.members]

    @property
    def dataset(self) -> Dataset:
        return self.specs[0].dataset

    @property
    def title(self) -> str:
        behind = ", then ".join(map(defence_title, self.defences))
        return " + ".join(spec.title for spec in self.specs) + f" ({behind})" * bool(behind)

    def load(self) -> nn.Module:
        networks = list(map(load_network, self.specs))
        model: Any = Ensemble(networks, [weight for _, weight in self.members]) if len(networks) > 1 else networks[0]
        model = defend(model, *self.defences) if self.defences else model
        model.intake = self.dataset.intake
        return model  # type: ignore[no-any-return]
