"""The app's sweeps: what they cost, where they are kept, and starting them."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import fwcore
from fwcore.attacks.api import attack
from fwcore.attacks.settings import EOT_DRAWS
from fwcore.data.datasets import bundled_count
from fwcore.evaluation.plan import Plan, Subject
from fwcore.evaluation.store import Manifest
from fwcore.evaluation.sweep import run_sweep
from fwcore.models.classifier import VERDICT_DRAWS, prepare
from fwcore.models.defences import Ensemble, defend
from fwcore.models.pipelines import Pipeline
from fwcore.names import ALL_NORMS, METHODS, counted, format_eps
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
    loss: str | None
    seed: int
    adaptive: bool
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
            cells[0]["norm"],
            next((cell["loss"] for cell in cells if not METHODS[cell["method"]].minimises_norm), None),
            *(cells[0]["seed"], cells[0]["adaptive"], manifest["models"][0]["images"]),
        )

    def plan(self) -> Plan:
        options = {"norm": self.norm, "loss": self.loss, "seed": self.seed, "adaptive": self.adaptive}
        return Plan.grid(self.methods, self.eps, self.steps, None, **options)

    def name(self) -> str:
        """The same settings get the same folder, so starting again resumes."""
        identity = [fwcore.__version__, self.models, self.images, self.plan().described()]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12]

    def title(self) -> str:
        methods = ", ".join(METHODS[method].short for method in self.methods)
        eps = " to ".join(format_eps(value) for value in dict.fromkeys((self.eps[0], self.eps[-1])))
        steps = ", ".join(map(str, self.steps))
        parts = (methods, f"{ALL_NORMS[self.norm]} {eps}", f"{steps} steps", counted(self.images, "image"))
        return " · ".join((", ".join(Pipeline.parse(model).title for model in self.models), *parts))

    def most_steps(self) -> int:
        """For each model."""
        return self.images * self.plan().most_steps()

    def most_seconds(self) -> float:
        norm = "l1" if self.norm == "l0" else self.norm
        return self.most_steps() * sum(_seconds_a_step(model, norm, self.adaptive) for model in self.models)

    def start(self, name: str) -> None:
        plan = self.plan()

        def work(job: Job[Any]) -> None:
            subjects = [Subject.named(model, self.images, resources.device_choice()) for model in self.models]
            run_sweep(subjects, plan, sweep_folder(name), job.report)

        background.start(sweep_folder(name), work)


@cache
def _seconds_a_step(model: str, norm: str, adaptive: bool) -> float:
    """Timed on this machine. An untrained network costs the same and needs no download."""
    pipeline = Pipeline.parse(model)
    dataset = pipeline.dataset.name
    images = resources.test_images(dataset, list(range(min(500, bundled_count(dataset)))))[0] / 255
    untrained = defend(Ensemble([spec.build() for spec in pipeline.specs]), *pipeline.defences)
    classifier = prepare(untrained, images, resources.device_choice())
    images = images[: classifier.batch_size]
    steps = 1 if len(images) < 5 else 4
    trial = partial(attack, classifier, images, method="bim", norm=norm, eps=0.1, steps=steps, eot=1)
    # Besides its steps, a trial makes three verdicts, each about half a gradient for every draw.
    cost = steps + 1.5 * (VERDICT_DRAWS if classifier.random else 1)
    draws = EOT_DRAWS if classifier.random and adaptive else 1
    return draws * min(trial().seconds for _ in range(2)) / (cost * len(images))
