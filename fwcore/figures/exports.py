"""What a sweep or an experiment gives to take away, by file name. Each is made only when asked for."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import pandas as pd

from fwcore.data.datasets import DATASETS, load_pixels
from fwcore.evaluation.paper.gallery import GALLERIES, levels_of
from fwcore.evaluation.paper.reproduce import Record
from fwcore.evaluation.results import SweepResult
from fwcore.evaluation.store import saving
from fwcore.figures.perturbation import magnified
from fwcore.figures.sweep_charts import accuracy_figure, all_curves
from fwcore.figures.tables import csv, latex
from fwcore.figures.takeaways import panels_figure
from fwcore.names import METHODS, format_eps
from fwcore.paths import written_whole

Exports = dict[str, Callable[[], bytes]]


def sweep_exports(result: SweepResult) -> Exports:
    curves = cache(partial(all_curves, result))
    return {
        "summary.csv": lambda: csv(result.table()),
        "curves.csv": lambda: csv(curves()),
        "per_class.csv": lambda: csv(result.per_class()),
        "table.tex": lambda: latex(curves()),
        "accuracy.pdf": lambda: accuracy_figure(curves(), result.norm, "pdf"),
        "accuracy.svg": lambda: accuracy_figure(curves(), result.norm, "svg"),
        "accuracy.png": lambda: accuracy_figure(curves(), result.norm, "png"),
    }


def record_exports(record: Record) -> Exports:
    rows = pd.DataFrame(record["rows"])
    exports: Exports = {"summary.csv": partial(csv, rows)}
    if record["name"] in GALLERIES:
        return exports | ({"gallery.png": partial(_gallery_figure, record)} if len(rows) else {})
    return exports | ({"table.tex": partial(latex, rows)} if "eps" in rows else {})


def write_exports(exports: Exports, folder: Path) -> None:
    for name, make in exports.items():
        content = make()
        with saving(folder), written_whole(folder / name) as scratch:
            scratch.write_bytes(content)


def _gallery_figure(record: Record) -> bytes:
    flips, classes = record["rows"], DATASETS["cifar10"].classes
    images, _ = load_pixels("cifar10", 1 + max(flip["index"] for flip in flips))
    rows = []
    for flip in flips:
        original = images[flip["index"]]
        levels = levels_of(flip, original)
        rows.append(
            {
                f"original: {classes[flip['label']]}": original,
                f"adversarial: {classes[flip['prediction']]}": original + levels,
                f"{METHODS[flip['method']].short}, ε = {format_eps(flip['eps'])}": magnified(levels / 255)[0],
            }
        )
    return panels_figure(rows, "png")
