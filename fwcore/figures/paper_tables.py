"""A record laid out like the paper's tables: each cell is ours, with theirs beside it."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

from fwcore.evaluation.paper.comparison import misses
from fwcore.evaluation.paper.protocol import EXPERIMENTS
from fwcore.evaluation.paper.published import MISPRINTS
from fwcore.evaluation.paper.reproduce import Record
from fwcore.models.catalogue import MODELS
from fwcore.names import format_eps, row_title


@dataclass(frozen=True)
class Cell:
    ours: str
    theirs: str = ""
    misses: bool = False


def laid_out(record: Record) -> tuple[list[str], dict[str, list[Cell]]]:
    """The header, and each row's cells by its title."""
    if record["name"] == "table3":
        header = ["Model", "Layers", "Parameters, M", "Size, MB", "Test accuracy, %"]
        return header, {MODELS[row["model"]].title: _model_cells(row) for row in record["rows"]}
    header = [
        "Attack (steps)",
        *(f"ε = {format_eps(eps)}" for eps in EXPERIMENTS[record["name"]].eps),
        "ms an image",
        "Mean nnz",
    ]
    body = {}
    by_steps = sorted(record["rows"], key=lambda row: row["steps"])
    for (method, steps), group in groupby(by_steps, lambda row: (row["method"], row["steps"])):
        rows = list(group)
        first = rows[0]
        cells = [
            Cell(f"{100 * row['accuracy']:.2f}", _percent(row.get("paper_accuracy")), misses(record, row))
            for row in rows
        ]
        cells.append(Cell(_figure(first["ms_per_image"]), _figure(first.get("paper_ms_per_image"))))
        cells.append(Cell(_figure(sum(row["mean_nnz"] for row in rows) / len(rows)), _figure(first.get("paper_nnz"))))
        body[row_title(method, steps) + " †" * ((record["name"], method, steps) in MISPRINTS)] = cells
    return header, body


def as_text(record: Record) -> str:
    header, body = laid_out(record)
    lines = [header]
    for title, cells in body.items():
        lines.append([title, *(f"{c.ours}{'!' * c.misses} [{c.theirs}]" if c.theirs else c.ours for c in cells)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text = "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
    return text + "\nThe paper's figures are in brackets; ! marks a cell that is further off than we allow." * (
        "[" in text
    )


def _model_cells(row: dict[str, Any]) -> list[Cell]:
    return [
        Cell(str(row["layers"]), str(row["paper_layers"])),
        Cell(f"{row['million_parameters']:.3f}", f"{row['paper_million_parameters']:g}"),
        Cell(f"{row['megabytes']:.2f}", row["paper_megabytes"]),
        Cell(_percent(row["accuracy"]), _percent(row["paper_accuracy"])),
    ]


def _percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:.2f}"


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
