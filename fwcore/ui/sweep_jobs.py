"""The app's sweeps: what they cost, where they are kept, and starting them."""

import hashlib
import json
import math
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import fwcore
from fwcore.attacks.api import attack
from fwcore.evaluation.plan import Plan, Series, Subject
from fwcore.evaluation.store import Manifest
from fwcore.evaluation.sweep import sweep_subjects
from fwcore.models.classifier import VERDICT_DRAWS, prepare
from fwcore.models.defences import Ensemble, defend
from fwcore.models.pipelines import Pipeline
from fwcore.names import ALL_NORMS, counted, format_eps, row_title
from fwcore.paths import runs_folder
from fwcore.ui import background, resources
from fwcore.ui.jobs import Job

_TRIAL_VALUES = 400_000


def sweep_folder(name: str = "") -> Path:
    return runs_folder() / "sweeps" / name


@dataclass(frozen=True)
class SweepRequest:
    models: tuple[str, ...]
    images: int
    plan: Plan

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> "SweepRequest":
        cells = manifest["plan"]["cells"]
        series = []
        for method in dict.fromkeys(cell["method"] for cell in cells):
            own = [cell for cell in cells if cell["method"] == method]
            # The page never sets a step size, and the default one differs from cell to cell.
            options = {
                name: value for name, value in own[0].items() if name not in ("method", "eps", "steps", "step_size")
            }
            series.append(Series(method, tuple(dict.fromkeys(cell["steps"] for cell in own)), options))
        plan = Plan(tuple(series), tuple(dict.fromkeys(cell["eps"] for cell in cells)), manifest["plan"]["target"])
        return cls(tuple(model["name"] for model in manifest["models"]), manifest["models"][0]["images"], plan)

    def name(self) -> str:
        """The same settings get the same folder, so starting again resumes."""
        identity = [fwcore.__version__, self.models, self.images, self.plan.described()]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]

    def title(self) -> str:
        plan = self.plan
        models = ", ".join(Pipeline.parse(model).title for model in self.models)
        attacks = ", ".join(row_title(series.method, steps) for series in plan.series for steps in series.steps)
        eps = " to ".join(format_eps(value) for value in dict.fromkeys((plan.eps[0], plan.eps[-1])))
        return f"{models} · {attacks} · {ALL_NORMS[plan.norm]} {eps} · {counted(self.images, 'image')}"

    def most_steps(self) -> int:
        """For each model."""
        return self.images * self.plan.most_steps() * max(cell.runs for cell in self.plan.cells())

    def most_seconds(self) -> float:
        cell = next(self.plan.cells())
        norm = "l1" if cell.norm == "l0" else cell.norm
        return self.most_steps() * sum(_seconds_a_step(model, norm, cell.draws(True)) for model in self.models)

    def start(self, name: str) -> None:
        def work(job: Job[Any]) -> None:
            subjects = [
                Subject.of(Pipeline.parse(model), self.images, resources.device_choice()) for model in self.models
            ]
            sweep_subjects(subjects, self.plan, sweep_folder(name), job.report)

        background.start(sweep_folder(name), work)


@cache
def _seconds_a_step(model: str, norm: str, draws: int) -> float:
    """Timed on this machine. An untrained network costs the same and needs no download."""
    pipeline = Pipeline.parse(model)
    dataset = pipeline.dataset
    images, _ = dataset.read(min(dataset.bundled, max(2, _TRIAL_VALUES // math.prod(dataset.intake.shape or ()))))
    untrained = defend(Ensemble([spec.build() for spec in pipeline.specs]), *pipeline.defences)
    classifier = prepare(untrained, images, resources.device_choice())
    images = images[: classifier.batch_size]
    steps = 1 if len(images) < 5 else 4
    trial = partial(attack, classifier, images, method="bim", norm=norm, eps=0.1, steps=steps, eot=1)
    # Besides its steps, a trial makes three verdicts, each about half a gradient for every draw.
    cost = steps + 1.5 * (VERDICT_DRAWS if classifier.random else 1)
    return (draws if classifier.random else 1) * min(trial().seconds for _ in range(2)) / (cost * len(images))
