"""What a sweep is to do: which models and images, and which grid of attacks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from torch import Tensor, nn

from fwcore.attacks.settings import METHOD_OPTIONS, Settings, check_choice
from fwcore.data.image_set import ImageSet
from fwcore.data.inputs import checked_classes
from fwcore.data.intake import Intake
from fwcore.devices import DeviceLike
from fwcore.errors import InputError
from fwcore.evaluation.linear import jacobian_if_linear
from fwcore.evaluation.sanity import check_worth_attacking
from fwcore.fingerprint import sha256_of
from fwcore.models.classifier import Classifier, prepare
from fwcore.models.defences import Defence, Ensemble
from fwcore.models.pipelines import Pipeline
from fwcore.names import METHODS

MAX_CELLS = 2_000


def as_tuple(values: Any) -> tuple[Any, ...]:
    values = values.tolist() if hasattr(values, "tolist") else values
    return tuple(values) if isinstance(values, Iterable) and not isinstance(values, str) else (values,)


@dataclass(frozen=True)
class Series:
    """One method at one or more step counts."""

    method: str
    steps: tuple[int, ...]
    options: dict[str, Any]

    def settings(self, eps: float | None, steps: int | None) -> Settings:
        return Settings.of(method=self.method, eps=eps, steps=steps, **self.options)

    @property
    def minimises_norm(self) -> bool:
        return METHODS[self.method].minimises_norm

    def runs(self, random_model: bool = False) -> Iterator[tuple[int, ...]]:
        """The step counts, grouped so that the shorter runs of a group are prefixes of its longest."""
        schedules = {replace(self.settings(1.0, steps), steps=1) for steps in self.steps}
        if len(schedules) == 1 and schedules.pop().runs == 1 and not (METHODS[self.method].is_fixed or random_model):
            yield self.steps
        else:
            yield from ((steps,) for steps in self.steps)


@dataclass(frozen=True)
class Plan:
    series: tuple[Series, ...]
    eps: tuple[float, ...]  # ascending
    target: int | None = None
    independent: bool = False  # attack every image in every cell: no skipping, and no carrying to larger ε

    @classmethod
    def grid(cls, methods: Any, eps: Any, steps: Any, target: int | None = None, **options: Any) -> "Plan":
        """Every method at every ε and step count. Each option goes to the methods that have it.

        `steps` may also map each method to its own counts.
        """
        methods, eps = as_tuple(methods), as_tuple(eps)
        counts = [as_tuple(steps.get(method) if isinstance(steps, Mapping) else steps) for method in methods]
        if not (all(counts) and 1 <= len(eps) * sum(map(len, counts)) <= MAX_CELLS):
            raise InputError(f"A sweep needs at least one method, ε and step count, and at most {MAX_CELLS} cells.")
        for method in methods:
            check_choice("method", method, METHODS)
        given = {name: value for name, value in options.items() if value is not None}
        if None in eps:
            raise InputError("A sweep needs the values of eps at which to read the accuracy.")
        given.setdefault("norm", METHODS[methods[0]].norms[0])
        for name in METHOD_OPTIONS & set(given):
            if not any(name in METHODS[method].options for method in methods):
                raise InputError(f"{name} applies to none of these methods; leave it out.")
        series = []
        for method, own_counts in dict(zip(methods, counts, strict=True)).items():
            foreign = METHOD_OPTIONS - set(METHODS[method].options)
            own = {name: value for name, value in given.items() if name not in foreign}
            if not METHODS[method].minimises_norm:
                own.setdefault("early_stop", own.get("keep") != "last")
            draft = Series(method, (), own)
            cells = [draft.settings(value, count) for value in eps for count in own_counts]
            series.append(replace(draft, steps=tuple(sorted({cell.steps for cell in cells}))))
        if target is not None:
            target = int(checked_classes("targets", target, 1))
        return cls(tuple(series), tuple(sorted({float(value) for value in eps})), target)

    @property
    def norm(self) -> str:
        return self.series[-1].settings(1.0, 1).norm

    def in_float32(self) -> "Plan":
        exact = (replace(each, options=each.options | {"precision": "float32"}) for each in self.series)
        return replace(self, series=tuple(exact))

    def cells(self) -> Iterator[Settings]:
        for series in self.series:
            yield from (series.settings(eps, steps) for steps in series.steps for eps in self.eps)

    def most_steps(self, random_model: bool = False) -> int:
        """For each image, if none flips or converges early. One minimum-norm run serves every ε."""
        return sum(
            run[-1] * (1 if each.minimises_norm else len(self.eps))
            for each in self.series
            for run in each.runs(random_model)
        )

    def described(self) -> dict[str, Any]:
        """With every default filled in, so that equal descriptions mean equal attacks."""
        return {"target": self.target, "independent": self.independent, "cells": [asdict(c) for c in self.cells()]}


@dataclass
class Subject:
    """A model and the images that it is judged on."""

    name: str
    classifier: Classifier
    images: Tensor | ImageSet
    labels: Tensor
    class_names: tuple[str, ...] = ()
    # Applied to a chunk at a time, for inputs too large to hold all at once.
    transform: Callable[[Tensor], Tensor] = field(default_factory=nn.Identity)

    def __post_init__(self) -> None:
        self.labels = checked_classes("labels", self.labels, len(self.images), self.classifier.classes).cpu()
        Intake(names=self.class_names).check_class_count(self.classifier.classes)

    @classmethod
    def of(cls, pipeline: Pipeline, limit: int | None = None, device: DeviceLike = None) -> "Subject":
        images, labels = pipeline.dataset.test_set(limit)
        classifier = prepare(pipeline.load(), images[:1], device)
        return cls(pipeline.name, classifier, images, labels, pipeline.dataset.classes)

    def check(self) -> None:
        check_worth_attacking(self.name, self.classifier, self.images, self.labels, self.class_names)

    def inputs(self, start: int, stop: int) -> Tensor:
        return self.transform(self.images[start:stop]).to(self.classifier.device).contiguous()

    @cached_property
    def jacobian(self) -> Tensor | None:
        return jacobian_if_linear(self.classifier, self.inputs(0, 1))

    def described(self) -> dict[str, Any]:
        model, step = self.classifier.original, self.classifier.batch_size
        wrappers = (module for module in model.modules() if isinstance(module, Defence | Ensemble))
        return {
            "name": self.name,
            "images": len(self.images),
            "class_names": list(self.class_names),
            "defences": list(self.classifier.defences),
            "wrappers": [f"{type(module).__name__}({module.extra_repr()})" for module in wrappers],
            "weights_sha256": sha256_of((*model.parameters(), *model.buffers())),
            "data_sha256": sha256_of(
                chain((self.images[i : i + step] for i in range(0, len(self.images), step)), [self.labels])
            ),
        }
