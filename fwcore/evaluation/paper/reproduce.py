"""Running one experiment, and the record that it leaves."""

import json
import time
from collections.abc import Callable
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
from fwcore.evaluation.sweep import Progress, run_sweep
from fwcore.evaluation.team import Team
from fwcore.models.architectures import ProbedTransformer
from fwcore.models.catalogue import load_network, model_spec
from fwcore.models.pipelines import Pipeline
from fwcore.models.weights import read_card
from fwcore.paths import ASSETS, written_whole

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
    if name == "table3":
        if not team.leads:
            return None
        if any(out.glob("[!.]*")) and (read_record(out / "record.json") or {}).get("name") != name:
            raise InputError(f"{out} holds other files; choose a new or empty folder.")
        content: Record = {"rows": [_model_row(model, images, device) for model in published.MODELS]}
    else:
        experiment = EXPERIMENTS.get(name)
        subject = (
            experiment.subject(images, device)
            if experiment
            else Subject.of(Pipeline.parse(gallery.GALLERIES[name]), images, device)
        )
        plan = experiment.plan() if experiment else gallery.PLAN
        result = run_sweep([subject], plan, out, on_progress, team)
        if not team.leads:
            return None
        images = len(subject.images)
        content = {
            "rows": _table_rows(name, subject, plan, result) if experiment else gallery.pick_flips(subject, result)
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
    record: Record = json.loads(path.read_bytes())
    if record.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer fwcore; upgrade to open it.")
    return record


def recorded(name: str) -> Record | None:
    """The result that ships with fwcore."""
    return read_record(ASSETS / "results" / f"{name}.json")


def _table_rows(name: str, subject: Subject, plan: Plan, result: SweepResult) -> list[dict[str, Any]]:
    last_eps = [cell for cell in plan.cells() if cell.eps == plan.eps[-1]]
    milliseconds = {(cell.method, cell.steps): 1000 * _seconds_alone(subject, cell) for cell in last_eps}
    rows: list[dict[str, Any]] = json.loads(json.dumps(result.table().to_dict("records")))
    for row in rows:
        key = (row["method"], row["steps"])
        del row["seconds_per_image"], row["threat_model"]
        row["ms_per_image"] = milliseconds[key]
        if key in published.TABLES.get(name, {}):
            accuracies, row["paper_ms_per_image"], row["paper_nnz"] = published.TABLES[name][key]
            row["paper_accuracy"] = round(accuracies[plan.eps.index(row["eps"])] / 100, 4)
    return rows


def _seconds_alone(subject: Subject, settings: Settings) -> float:
    """A row's cost for each image, on one batch. The sweep shares work between rows, which the paper did not."""
    count = min(len(subject.images), subject.classifier.batch_size)
    objective = Objective(subject.classifier, subject.inputs(0, count), subject.labels[:count], settings)
    started = time.perf_counter()
    clean = objective.clean(with_gradient=not settings.random_start)
    search = Search(objective, clean, ~clean.met | (settings.keep == "last"))
    for _ in search.run():
        pass
    search.best.met.cpu()  # waits for a GPU
    return (time.perf_counter() - started) / count


def _model_row(name: str, images: int, device: DeviceLike) -> dict[str, Any]:
    network = load_network(model_spec(name)).network
    if isinstance(network, ProbedTransformer):
        layers = len(network.backbone.blocks)
    else:  # as ResNets are counted: without the shortcuts
        weighted = (path for path, module in network.named_modules() if isinstance(module, nn.Conv2d | nn.Linear))
        layers = sum("downsample" not in path for path in weighted)
    if isinstance(network, ProbedTransformer) and resolve_device(device).type == "cpu" and images > 1000:
        # Most of an hour on a CPU, and fwcore train has measured it on the same images.
        card = read_card(model_spec(name).bundled_weights)
        accuracy, images = card["accuracy"], card["test_images"]
    else:
        subject = Subject.of(Pipeline.parse(name), images, device)
        predictions = subject.classifier.judge(subject.inputs(0, images)).argmax(1).cpu()
        accuracy, images = int((predictions == subject.labels).sum()) / len(predictions), len(predictions)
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
