"""The app's sweeps: what they cost, where they are kept, and starting them."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import fwcore
from fwcore.attacks.api import attack
from fwcore.data.datasets import bundled_count
from fwcore.evaluation.plan import Plan, Subject
from fwcore.evaluation.store import Manifest
from fwcore.evaluation.sweep import run_sweep
from fwcore.models.catalogue import MODELS
from fwcore.models.classifier import prepare
from fwcore.names import METHODS, NORMS, counted, format_eps
from fwcore.paths import runs_folder
from fwcore.ui import background, resources
from fwcore.ui.jobs import Job


def sweep_folder(name: str = "") -> Path:
    return runs_folder() / "sweeps" / name


@dataclass(frozen=True)
class SweepRequest:
    models: tuple[str, ...]
    methods: tuple[str, ...]
    eps: tuple[float, ...]
    steps: tuple[int, ...]
    norm: str
    loss: str
    seed: int
    images: int

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> "SweepRequest":
        cells = manifest["plan"]["cells"]
        stepping = [cell for cell in cells if cell["method"] != "fgsm"] or cells
        return cls(
            tuple(model["name"] for model in manifest["models"]),
            tuple(dict.fromkeys(cell["method"] for cell in cells)),
            tuple(dict.fromkeys(cell["eps"] for cell in cells)),
            tuple(dict.fromkeys(cell["steps"] for cell in stepping)),
            *(cells[0]["norm"], cells[0]["loss"], cells[0]["seed"], manifest["models"][0]["images"]),
        )

    def plan(self) -> Plan:
        return Plan.grid(self.methods, self.eps, self.steps, norm=self.norm, loss=self.loss, seed=self.seed)

    def name(self) -> str:
        """The same settings get the same folder, so starting again resumes."""
        identity = [fwcore.__version__, self.models, self.images, self.plan().described()]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]

    def title(self) -> str:
        methods = ", ".join(METHODS[method].short for method in self.methods)
        eps = " to ".join(format_eps(value) for value in dict.fromkeys((self.eps[0], self.eps[-1])))
        steps = ", ".join(map(str, self.steps))
        parts = (methods, f"{NORMS[self.norm]} {eps}", f"{steps} steps", counted(self.images, "image"))
        return " · ".join((", ".join(self.models), *parts))

    def most_gradient_calls(self) -> int:
        """For each model."""
        plan = self.plan()
        return self.images * len(plan.eps) * sum(run[-1] for series in plan.series for run in series.runs())

    def most_seconds(self) -> float:
        return self.most_gradient_calls() * sum(_seconds_a_step(model, self.norm) for model in self.models)

    def start(self, name: str) -> None:
        plan = self.plan()

        def work(job: Job[Any]) -> None:
            subjects = [Subject.named(model, self.images, resources.device_choice()) for model in self.models]
            run_sweep(subjects, plan, sweep_folder(name), job.report)

        background.start(sweep_folder(name), work)


@cache
def _seconds_a_step(model: str, norm: str) -> float:
    """Timed on this machine. An untrained network costs the same and needs no download."""
    spec = MODELS[model]
    images = resources.test_images(spec.dataset, list(range(min(500, bundled_count(spec.dataset)))))[0] / 255
    classifier = prepare(spec.build(), images, resources.device_choice())
    images = images[: classifier.batch_size]
    steps = 1 if len(images) < 5 else 4
    trials = [attack(classifier, images, norm=norm, eps=0.1, steps=steps, gap_tolerance=0) for _ in range(2)]
    # Besides its steps, each trial makes two forward passes, which cost about one gradient.
    return min(trial.seconds / (int(trial.gradient_calls.sum()) + len(images)) for trial in trials)
