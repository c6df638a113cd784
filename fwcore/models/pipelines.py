"""Model names that spell out a whole pipeline: `cifar10-resnet20@2+cifar10-resnet56/jpeg:75/bits:4`."""

from dataclasses import dataclass
from pathlib import Path

from torch import nn

from fwcore.data.datasets import DATASETS, Dataset
from fwcore.errors import InputError
from fwcore.models.catalogue import ModelSpec, load_network, model_spec
from fwcore.models.defences import Ensemble, defence_title, defend, parse_defence

MAX_PARTS = 8


@dataclass(frozen=True)
class Pipeline:
    members: tuple[tuple[str, float], ...]  # names and weights
    defences: tuple[str, ...] = ()

    @classmethod
    def parse(cls, name: str) -> "Pipeline":
        models, *defences = name.split("/")
        members = []
        for part in models.split("+"):
            member, at, weight = part.partition("@")
            try:
                members.append((member, float(weight) if at else 1.0))
            except ValueError:
                raise InputError(f"An ensemble weight must be a number, not {weight!r}.") from None
        return cls(tuple(members), tuple("{}:{:g}".format(*parse_defence(text)) for text in defences))

    def __post_init__(self) -> None:
        if max(len(self.members), len(self.defences)) > MAX_PARTS:
            raise InputError(f"A pipeline takes at most {MAX_PARTS} models and {MAX_PARTS} defences.")
        if len({spec.dataset for spec in self.specs}) > 1:
            raise InputError("The models of an ensemble must share a data set.")

    @property
    def name(self) -> str:
        models = "+".join(member + f"@{weight:g}" * (weight != 1) for member, weight in self.members)
        return "/".join((models, *self.defences))

    @property
    def specs(self) -> list[ModelSpec]:
        return [model_spec(member) for member, _ in self.members]

    @property
    def dataset(self) -> Dataset:
        return DATASETS[self.specs[0].dataset]

    @property
    def title(self) -> str:
        behind = ", then ".join(map(defence_title, self.defences))
        return " + ".join(spec.title for spec in self.specs) + f" ({behind})" * bool(behind)


def load_model(name: str, *, weights: str | Path | None = None) -> nn.Module:
    """A frozen model in eval mode, on the CPU. `weights` names a file from `fwcore train`."""
    pipeline = Pipeline.parse(name)
    if weights and len(pipeline.members) > 1:
        raise InputError("A weight file serves one model, not an ensemble.")
    networks = [load_network(member, weights) for member, _ in pipeline.members]
    model = Ensemble(networks, [weight for _, weight in pipeline.members]) if len(networks) > 1 else networks[0]
    return defend(model, *pipeline.defences) if pipeline.defences else model
