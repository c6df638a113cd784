"""The Defences page's work, off the page's thread."""

from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from fwcore.attacks.api import attack
from fwcore.attacks.result import AttackResult
from fwcore.evaluation.checklist import Diagnosis, diagnose
from fwcore.evaluation.transfer import transfer_matrix
from fwcore.models.catalogue import MODELS
from fwcore.models.pipelines import Pipeline
from fwcore.ui import resources
from fwcore.ui.jobs import Job

STANDARD_AND_ROBUST = {
    "cifar10": ("cifar10-resnet20", "cifar10-resnet20-robust"),
    "mnist": ("mnist-cnn", "mnist-cnn-robust"),
}


@dataclass(frozen=True)
class StudyRequest:
    pipeline: Pipeline
    norm: str
    eps: float
    steps: int
    images: int
    seed: int


@dataclass(frozen=True)
class Study:
    """Fills in from the top while the work runs."""

    diagnosis: Diagnosis | None = None
    trained: dict[str, AttackResult] = field(default_factory=dict)
    transfer: pd.DataFrame | None = None


def run_study(request: StudyRequest, job: Job[Study]) -> Study:
    dataset, main = request.pipeline.dataset, request.pipeline.specs[0].name
    (images, labels), study = resources.first_images(dataset, request.images), Study()
    threat: dict[str, Any] = {"norm": request.norm, "eps": request.eps, "steps": request.steps, "seed": request.seed}
    bundled = [name for name, spec in MODELS.items() if spec.dataset is dataset and spec.recipe and not spec.download]
    surrogate = main if request.pipeline.defences else next((name for name in bundled if name != main), None)

    resources.classifier(request.pipeline.name)  # any download comes before the job takes its turn
    diagnosis = diagnose(
        resources.classifier(request.pipeline.name),
        images,
        labels,
        surrogate=resources.classifier(surrogate) if surrogate else None,
        on_progress=lambda so_far: job.report(Study(so_far)),
        **threat,
    )
    study = Study(diagnosis)
    if dataset.name not in STANDARD_AND_ROBUST:
        return study
    threat["heartbeat"] = lambda: job.report(study)
    pair = STANDARD_AND_ROBUST[dataset.name]
    trained = {
        name: attack(resources.classifier(name), images, labels, method="pgd", early_stop=True, **threat)
        for name in pair
    }
    study = replace(study, trained=trained)

    targets = {MODELS[name].title: resources.classifier(name) for name in dict.fromkeys((*bundled, main))}
    partners = [name for name in bundled if name != pair[1]]
    ensemble = {f"Ensemble: {Pipeline.parse('+'.join(partners)).title}": resources.classifier("+".join(partners))}
    return replace(study, transfer=transfer_matrix(targets | ensemble, images, labels, targets=targets, **threat))
