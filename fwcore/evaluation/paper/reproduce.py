"""Running one experiment, and the record that it leaves."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from fwcore.attacks.objective import Objective
from fwcore.attacks.search import Search
from fwcore.attacks.settings import Settings, check_choice
from fwcore.data.datasets import DATASETS
from fwcore.devices import DeviceLike, describe_hardware, resolve_device
from fwcore.errors import InputError
from fwcore.evaluation.paper import gallery, published
from fwcore.evaluation.paper.protocol import EXPERIMENTS
from fwcore.evaluation.plan import Plan, Subject
from fwcore.evaluation.results import SweepResult
from fwcore.evaluation.store import saving
from fwcore.evaluation.sweep import Progress, sweep_subjects
from fwcore.evaluation.team import Team
from fwcore.models.architectures import ProbedTransformer
from fwcore.models.catalogue import load_network, model_spec
from fwcore.models.pipelines import Pipeline
from fwcore.models.weights import read_card
from fwcore.paths import ASSETS, written_whole
from fwcore.stopwatch import Stopwatch

FORMAT_VERSION = 1
NAMES = ("table3", *EXPERIMENTS, *gallery.GALLERIES)
Record = dict[str, Any]


def default_images(name: str, device: DeviceLike) -> int:
    if name == "table3" or resolve_device(device).type == "cuda":
        return DATASETS["cifar10"].size
    return EXPERIMENTS[name].cpu_images if name in EXPERIMENTS else gallery.CPU_IMAGES


def reproduce(
    name: str,
    out: Path,
    limit: int | None = None,
    device: DeviceLike = None,
    on_progress: Callable[[Progress], None] | None = None,
    team: Team | None = None,
) -> Record | None:
    """Run or resume experiment `name` in `out`. Returns its record, on the team's leader only."""
    check_choice("experiment", name, NAMES)
    team = team or Team()
    images = default_images(name, device) if limit is None else limit

    def tick(done: float = 1) -> None:
        """For work outside a sweep, which must give up its turn and hear of a cancel too."""
        if on_progress:
            on_progress(Progress(done * images, images, None))

    if name == "table3":
        if not team.leads:
            return None
        if any(out.glob("[!.]*")) and (read_record(out / "record.json") or {}).get("name") != name:
            raise InputError(f"{out} holds other files; choose a new or empty folder.")
        content: Record = {"rows": list(_model_rows(images, device, tick))}
    else:
        experiment = EXPERIMENTS.get(name)
        subject = (
            experiment.subject(images, device)
            if experiment
            else Subject.of(Pipeline.parse(gallery.GALLERIES[name]), images, device)
        )
        plan = experiment.plan() if experiment else gallery.PLAN
        result = sweep_subjects([subject], plan, out, on_progress, team)
        if not team.leads:
            return None
        images = len(subject.images)
        content = {
            "rows": _table_rows(name, subject, plan, result, tick)
            if experiment
            else gallery.pick_flips(subject, result, tick)
        }
        content |= {"model": subject.name, "clean_accuracy": float(result.table().clean_accuracy.iloc[0])}
    record = {
        "format_version": FORMAT_VERSION,
        "name": name,
        "command": f"fwcore reproduce {name}" + (f" --limit {limit}" if limit else ""),
        "hardware": describe_hardware(resolve_device(device)),
        "images": images,
        **content,
    }
    with saving(out), written_whole(out / "record.json") as scratch:
        scratch.write_text(json.dumps(record), encoding="utf-8")
    return record


def read_record(path: Path) -> Record | None:
    if not path.is_file():
        return None
    try:
        record: Record = json.loads(path.read_bytes())
        newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged or is not fwcore's; move it, or choose another folder.") from error
    if newer:
        raise InputError(f"{path} was written by a newer fwcore; upgrade to open it.")
    return record


def recorded(name: str) -> Record | None:
    """The result that ships with fwcore."""
    return read_record(ASSETS / "results" / f"{name}.json")


def _table_rows(
    name: str, subject: Subject, plan: Plan, result: SweepResult, tick: Callable[[], None]
) -> list[dict[str, Any]]:
    last_eps = [cell for cell in plan.cells() if cell.eps == plan.eps[-1]]
    milliseconds = {(cell.method, cell.steps): 1000 * _seconds_alone(subject, cell, tick) for cell in last_eps}
    rows: list[dict[str, Any]] = json.loads(json.dumps(result.table().to_dict("records")))
    for row in rows:
        key = (row["method"], row["steps"])
        del row["seconds_per_image"], row["threat_model"]
        row["ms_per_image"] = milliseconds[key]
        if key in published.TABLES.get(name, {}):
            accuracies, row["paper_ms_per_image"], row["paper_nnz"] = published.TABLES[name][key]
            row["paper_accuracy"] = round(accuracies[plan.eps.index(row["eps"])] / 100, 4)
    return rows


def _seconds_alone(subject: Subject, settings: Settings, tick: Callable[[], None]) -> float:
    """A row's cost for each image, on one batch. The sweep shares work between rows, which the paper did not."""
    count = min(len(subject.images), subject.classifier.batch_size)
    objective = Objective(subject.classifier, subject.inputs(0, count), subject.labels[:count], settings)
    watch = Stopwatch()
    objective.before_batch = partial(watch.aside, tick)
    clean = objective.clean(with_gradient=not settings.random_start)
    search = Search(objective, clean, ~clean.met | (settings.keep == "last"))
    for _ in search.run():
        pass
    search.best.met.cpu()  # waits for a GPU
    return watch.seconds() / count


def _model_rows(images: int, device: DeviceLike, tick: Callable[[float], None]) -> Iterator[dict[str, Any]]:
    for place, name in enumerate(published.MODELS):
        yield _model_row(name, images, device, partial(tick, place / len(published.MODELS)))


def _model_row(name: str, images: int, device: DeviceLike, tick: Callable[[], None]) -> dict[str, Any]:
    spec = model_spec(name)
    network = load_network(spec).network
    if isinstance(network, ProbedTransformer):
        layers = len(network.backbone.blocks)
    else:  # as ResNets are counted: without the shortcuts
        weighted = (path for path, module in network.named_modules() if isinstance(module, nn.Conv2d | nn.Linear))
        layers = sum("downsample" not in path for path in weighted)
    slow = isinstance(network, ProbedTransformer) and resolve_device(device).type == "cpu" and images > 1000
    if slow and spec.weight_file:
        # Most of an hour on a CPU, and fwcore train has measured it on the same images.
        card = read_card(spec.weight_file)
        accuracy, images = card["accuracy"], card["test_images"]
    else:
        subject = Subject.of(Pipeline.parse(name), images, device)
        right, images, size = 0, len(subject.labels), subject.classifier.batch_size
        for start in range(0, images, size):
            tick()
            predictions = subject.classifier.judge(subject.inputs(start, start + size)).argmax(1).cpu()
            right += int((predictions == subject.labels[start : start + size]).sum())
        accuracy = right / images
    paper_layers, paper_millions, paper_megabytes, paper_accuracy = published.MODELS[name]
    return {
        "model": name,
        "layers": layers,
        "million_parameters": sum(weight.numel() for weight in network.parameters()) / 1e6,
        "megabytes": sum(tensor.nbytes for tensor in network.state_dict().values()) / 2**20,
        "accuracy": accuracy,
        "images": images,
        "paper_layers": paper_layers,
        "paper_million_parameters": paper_millions,
        "paper_megabytes": paper_megabytes,
        "paper_accuracy": round(paper_accuracy / 100, 4),
    }
