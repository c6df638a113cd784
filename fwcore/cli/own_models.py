"""The flags that name a model, with whatever describes it."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields, replace

from fwcore.errors import InputError
from fwcore.models.catalogue import ModelSpec, load_network
from fwcore.models.classifier import Classifier
from fwcore.models.own import Description, open_pipelines
from fwcore.models.pipelines import Pipeline


def pipelines_from(arguments: Namespace, names: Sequence[str], limit: int | None = None) -> list[Pipeline]:
    if not names:
        raise InputError("Name at least one model; see fwcore models.")
    description = Description(**{field.name: getattr(arguments, field.name) for field in fields(Description)})
    pipelines = open_pipelines(names, description, arguments.data, limit)
    for pipeline in pipelines:
        if pipeline.dataset.intake.shape is None:
            raise InputError(
                f"Say what {pipeline.name} reads, with --data or with --input-size such as 224 or 1x28x28."
            )
        for spec in pipeline.specs:
            has_own_names = spec.download and spec.dataset.classes and "classes" not in spec.arguments
            if spec.complete and not has_own_names:
                _match_classes(spec)
    return pipelines


def _match_classes(spec: ModelSpec) -> None:
    """Classes without names go by their numbers."""
    dataset = spec.dataset
    count = Classifier(load_network(spec), dataset.read(1)[0], "cpu", tune=False).classes
    if not dataset.classes:
        dataset.intake = replace(dataset.intake, names=tuple(map(str, range(count))))
    dataset.intake.check_class_count(count)
