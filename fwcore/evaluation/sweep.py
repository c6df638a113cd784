"""Running a sweep, chunk by chunk, from where it last stopped."""

import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn

import fwcore
from fwcore.attacks.search import images_in_flight
from fwcore.data.datasets import open_dataset
from fwcore.data.image_set import ImageSet
from fwcore.data.inputs import checked_classes, checked_images, checked_limit
from fwcore.data.intake import Intake, intake_of
from fwcore.data.sources import is_source
from fwcore.devices import DeviceLike, describe_hardware, return_freed_memory
from fwcore.errors import InputError
from fwcore.evaluation.chunk import Chunk
from fwcore.evaluation.plan import Plan, Subject
from fwcore.evaluation.results import SweepResult
from fwcore.evaluation.store import FORMAT_VERSION, Manifest, Store, encoded_part, first_difference
from fwcore.evaluation.team import Team, torchrun_team
from fwcore.models.classifier import Classifier, prepare

_BATCHES_IN_CHUNK = 8


@dataclass(frozen=True)
class Progress:
    done: float  # images, with a fraction for the chunk in hand
    total: int
    seconds_left: float | None


@torch.inference_mode(False)
def sweep(
    model: nn.Module | Classifier,
    images: Any,
    labels: Any = None,
    *,
    methods: Sequence[str] | str = "fw",
    norm: str | None = None,
    eps: Sequence[float] | float,
    steps: Mapping[str, Sequence[int] | int] | Sequence[int] | int | None = None,
    seed: int = 0,
    target: int | None = None,
    out: str | Path | None = None,
    name: str = "model",
    device: DeviceLike = None,
    limit: int | None = None,
    check_accuracy: bool = True,
    distributed: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> SweepResult:
    """Accuracy after attack for every method, step count and ε.

    `images` is a tensor beside `labels`, or a source of both: a name, a path, a Dataset or a DataLoader.
    With `out`, results are stored there and the same call resumes. With `distributed`, every rank
    that torchrun started makes this call and takes a share. `on_progress` cancels by raising.
    """
    plan = Plan.grid(methods, eps, steps, target, norm=norm, seed=seed, **options)
    images, labels, classes = _data(images, labels, intake_of(model), limit)
    with torchrun_team(distributed) as team:
        subject = Subject(name, prepare(model, images[:1], team.device(device)), images, labels, classes)
        if check_accuracy:
            subject.check()
        return sweep_subjects([subject], plan, None if out is None else Path(out), on_progress, team)


def _data(
    images: Any, labels: Any, intake: Intake, limit: int | None
) -> tuple[Tensor | ImageSet, Any, tuple[str, ...]]:
    if is_source(images) == (labels is not None):
        raise InputError("Give a sweep images with their labels, or one source of both, such as a folder or a Dataset.")
    if is_source(images):
        dataset = open_dataset(images, intake, limit)
        return *dataset.test_set(limit), dataset.classes
    images = checked_images(images)
    labels = checked_classes("labels", labels, len(images))
    return images[: checked_limit(limit)], labels[:limit], ()


def sweep_subjects(
    subjects: Sequence[Subject],
    plan: Plan,
    out: Path | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    team: Team | None = None,
) -> SweepResult:
    team = team or Team()
    store = Store(out) if out and team.leads else None
    ours = _manifest(subjects, plan)
    with ExitStack() as stack:
        manifest = team.exchange(stack.enter_context(store.claimed(ours)) if store else ours)[0]
        if difference := first_difference(manifest, ours):
            raise InputError(f"Rank 0 runs a sweep with {difference}; give every rank the same command and files.")
        # A sweep that began in float32, as on another machine, goes on in it.
        plans = [plan if model.get("bfloat16") else plan.in_float32() for model in manifest["models"]]
        # Models take turns, so that all their curves fill in together.
        chunks = sorted(
            _chunks(manifest, gradual=bool(out or on_progress or team.size > 1)),
            key=lambda chunk: chunk[1] / len(subjects[chunk[0]].images),
        )
        todo = team.exchange([c for c in chunks if not (store and store.part_path(*c[:2]).exists())])[0]
        clock = _Clock(_images_in(chunks), _images_in(todo), on_progress)
        kept: dict[tuple[int, int], pa.Buffer] = {}
        for first in range(0, len(todo), team.size):
            shared = todo[first : first + team.size]
            clock.begin(_images_in(shared))
            records = None
            if team.rank < len(shared):
                model, start, stop = shared[team.rank]
                records = Chunk(subjects[model], plans[model], start, stop, clock.tick).records()
                if records.seconds.sum() > 1:  # faulting it in again would slow a quick model
                    return_freed_memory()
            for (model, start, _), finished in zip(shared, team.exchange(records), strict=False):
                if store:
                    store.write_part(model, start, finished)
                elif out is None:
                    kept[model, start] = encoded_part(finished)
        clock.begin(0)
    return SweepResult(manifest, store.part_paths() if store else [kept[key] for key in sorted(kept)])


def _manifest(subjects: Sequence[Subject], plan: Plan) -> Manifest:
    models = []
    for subject in subjects:
        classifier, sample = subject.classifier, subject.inputs(0, 1)
        fits = min(images_in_flight(cell, sample.numel()) for cell in plan.cells())
        first_logits = [] if classifier.random else classifier.judge(sample)[0, :10].tolist()
        chunk = min(fits, _BATCHES_IN_CHUNK * classifier.batch_size)
        coarse = any(cell.allows_bfloat16(sample.is_cpu) for cell in plan.cells()) and classifier.has_coarse_path
        models.append(subject.described() | {"first_logits": first_logits, "chunk": chunk, "bfloat16": coarse})
    run = {
        "fwcore": fwcore.__version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "device": describe_hardware(subjects[0].classifier.device),
    }
    return {"format_version": FORMAT_VERSION, "plan": plan.described(), "models": models, "runs": [run]}


def _chunks(manifest: Manifest, gradual: bool) -> Iterator[tuple[int, int, int]]:
    """(model, start, stop), fixed by the manifest. If `gradual`, the first are small, so that curves appear early."""
    for number, model in enumerate(manifest["models"]):
        start, largest = 0, model["chunk"]
        while start < model["images"]:
            size = min(largest, max(start, largest // _BATCHES_IN_CHUNK, 1)) if gradual else largest
            stop = min(model["images"], start + size)
            yield number, start, stop
            start = stop


def _images_in(chunks: Sequence[tuple[int, int, int]]) -> int:
    return sum(stop - start for _, start, stop in chunks)


class _Clock:
    def __init__(self, total: int, todo: int, listener: Callable[[Progress], None] | None) -> None:
        self.total, self.listener = total, listener
        self.resumed_at = self.finished = total - todo
        self.in_hand = 0
        self.started = time.perf_counter()

    def begin(self, images: int) -> None:
        self.finished, self.in_hand = self.finished + self.in_hand, images
        self.tick(0)

    def tick(self, fraction: float) -> None:
        if self.listener:
            done, elapsed = self.finished + fraction * self.in_hand, time.perf_counter() - self.started
            left = elapsed * (self.total - done) / (done - self.resumed_at) if done > self.resumed_at else None
            self.listener(Progress(done, self.total, left))
