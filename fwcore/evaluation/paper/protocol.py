"""The experiments of Korotkova and Katrutsa (arXiv 2512.10936), and the ones that we set beside them.

The paper does not state its protocol; docs/paper.md gives the one inferred here.
"""

from dataclasses import dataclass, replace

from torch import nn

from fwcore.data.datasets import load_dataset
from fwcore.devices import DeviceLike
from fwcore.evaluation.plan import Plan, Series, Subject
from fwcore.models.architectures import CIFAR_MEAN, Normalise
from fwcore.models.catalogue import load_network, model_spec
from fwcore.models.classifier import prepare
from fwcore.models.pipelines import Pipeline
from fwcore.names import NORMS

PAPER_CIFAR_STD = (0.2470, 0.2435, 0.2616)
_CIFAR_EPS = (8 / 255, 16 / 255, 32 / 255, 64 / 255)
_ITERATIVE = ("pgd", "fw", "fwm", "afw", "pfw")


@dataclass(frozen=True)
class Experiment:
    name: str
    model: str
    eps: tuple[float, ...]
    steps: tuple[int, ...]
    cpu_images: int  # a GPU takes the whole test set
    norm: str = "l1"
    paper_protocol: bool = True

    @property
    def title(self) -> str:
        protocol = "the paper's protocol" if self.paper_protocol else "fwcore's defaults"
        return f"{model_spec(self.model).title}, {NORMS[self.norm]}, {protocol}"

    def plan(self) -> Plan:
        if not self.paper_protocol:
            return Plan.grid(_ITERATIVE, self.eps, self.steps, norm=self.norm)
        common = {"norm": self.norm, "box": False, "keep": "last", "precision": "float32"}
        # A dense sign step: on ℓ1 it spreads the budget too thin to matter, as in the paper's rows.
        dense = {"l1_share": 1.0} if self.norm == "l1" else {}
        special = {"pgd": dense, "afw": {"step_size": 0.5}}
        series = [Series(method, self.steps, common | special.get(method, {})) for method in _ITERATIVE]
        fgsm = Series("fgsm", (1,), common | {"norm": "linf", "box": self.model.startswith("mnist")})
        return Plan((fgsm, *series), self.eps, independent=True)

    def subject(self, limit: int | None, device: DeviceLike) -> Subject:
        if not self.paper_protocol:
            return Subject.of(Pipeline.parse(self.model), limit, device)
        model, dataset = load_network(model_spec(self.model)), model_spec(self.model).dataset
        images, labels = load_dataset(dataset.name, limit)
        # The paper attacks what the bare network sees: resized, and in normalised units.
        normalise = Normalise(CIFAR_MEAN, PAPER_CIFAR_STD) if self.model == "cifar10-resnet56" else model.normalise
        transform = nn.Sequential(model.resize, normalise)
        classifier = prepare(model.network, transform(images[:1]), device)
        return Subject(self.model, classifier, images, labels, dataset.classes, transform)


def _family(table: Experiment, added_images: int) -> list[Experiment]:
    added = replace(table, cpu_images=added_images)
    return [
        table,
        replace(added, name=f"{table.name}-defaults", paper_protocol=False),
        replace(added, name=f"{table.name}-l2", norm="l2"),
        replace(added, name=f"{table.name}-linf", norm="linf"),
    ]


EXPERIMENTS = {
    experiment.name: experiment
    for experiment in (
        *_family(Experiment("table4", "mnist-logreg", (0.01, 0.05, 0.1, 0.5), (1, 3), 10_000), 10_000),
        *_family(Experiment("table5", "cifar10-resnet56", _CIFAR_EPS, (1, 5, 10), 10_000), 200),
        *_family(Experiment("table6", "cifar10-vit", _CIFAR_EPS, (1, 5, 10), 10), 2),
    )
}
