"""Accuracy against ε, on screen and in print."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

import pandas as pd
import plotly.graph_objects as go

from fwcore.evaluation.chunk import EXACT
from fwcore.evaluation.results import WORST_CASE, SweepResult
from fwcore.figures.style import FLIP, HELD, MUTED, method_colour, screen_figure
from fwcore.names import ALL_NORMS, format_eps, row_title

MOST_CLASSES = 12
_DASHES = (("solid", "-"), ("dash", "--"), ("dashdot", "-."), ("dot", ":"))


@dataclass(frozen=True)
class _Curve:
    title: str
    rows: pd.DataFrame
    colour: str
    dash: int
    reference: bool  # a line to compare with, rather than one method's result


def all_curves(result: SweepResult) -> pd.DataFrame:
    table = result.table()
    several = len(table[["method", "steps"]].drop_duplicates()) > 1
    return pd.concat([table, *([result.worst_case()] if several else []), result.exact()], ignore_index=True)


def _curves(rows: pd.DataFrame) -> Iterator[_Curve]:
    for method, own in rows.groupby("method", sort=False):
        if method in (EXACT, WORST_CASE):
            exact = method == EXACT
            yield _Curve("Exact" if exact else "Worst case", own, HELD if exact else MUTED, 3 if exact else 0, True)
            continue
        for rank, steps in enumerate(sorted(set(own.steps), reverse=True)):
            title = row_title(str(method), steps)
            yield _Curve(title, own[own.steps == steps], method_colour(str(method)), rank % len(_DASHES), False)


def _eps_title(norm: str) -> str:
    return f"{ALL_NORMS[norm]} budget ε, in {'changed values' if norm == 'l0' else 'pixel units'}"


def accuracy_chart(rows: pd.DataFrame, norm: str) -> go.Figure:
    """`rows` are one model's."""
    traces = []
    for curve in _curves(rows):
        eps, accuracy = curve.rows.eps.tolist(), curve.rows.accuracy.tolist()
        shared = {"type": "scatter", "legendgroup": curve.title}
        if not curve.reference:
            band = {"x": eps + eps[::-1], "y": [*curve.rows.accuracy_high, *curve.rows.accuracy_low[::-1]]}
            style = {"fill": "toself", "fillcolor": curve.colour, "opacity": 0.13, "mode": "none", "hoverinfo": "skip"}
            traces.append(shared | band | style | {"showlegend": False})
        wide = curve.title == "Worst case"
        line = {"color": curve.colour, "dash": _DASHES[curve.dash][0], "width": 9 if wide else 2.5}
        mode = "lines" if curve.reference and len(eps) > 1 else "lines+markers"
        look = {"mode": mode, "line": line, "opacity": 0.35 if wide else 1, "showlegend": True}
        traces.append(shared | look | {"x": eps, "y": accuracy, "name": curve.title})
    return screen_figure(
        traces,
        height=400,
        hovermode="x unified",
        xaxis={"title": {"text": _eps_title(norm)}},
        yaxis={
            "title": {"text": "accuracy after attack"},
            "range": [-0.02, 1.02],
            "tickformat": ".0%",
            "hoverformat": ".2%",
        },
    )


def per_class_chart(rows: pd.DataFrame, classes: list[str]) -> go.Figure:
    """`rows` are one model's, method's and step count's. Of many classes, the weakest are shown."""
    grid = rows.pivot_table(index="eps", columns="label", values="accuracy")
    grid = grid[sorted(grid.mean().nsmallest(MOST_CLASSES).index)]
    heatmap = {
        "type": "heatmap",
        "z": grid.to_numpy(),
        "x": [escape(classes[int(label)]) if classes else str(label) for label in grid.columns],
        "y": [format_eps(eps) for eps in grid.index],
        **{"zmin": 0, "zmax": 1, "colorscale": [[0, FLIP], [0.5, "#f6e8c8"], [1, HELD]], "showscale": False},
        **{"texttemplate": "%{z:.0%}", "textfont": {"color": "#11131c"}, "xgap": 2, "ygap": 2, "hoverinfo": "skip"},
    }
    yaxis = {"type": "category", "autorange": "reversed", "title": {"text": "ε"}}
    return screen_figure([heatmap], 60 + 34 * len(grid), xaxis={"type": "category", "side": "top"}, yaxis=yaxis)


def accuracy_figure(curves: pd.DataFrame, norm: str, file_type: str) -> bytes:
    """One panel for each model, as "pdf", "svg" or "png"."""
    from matplotlib.figure import Figure  # slow to import, and only exports need it

    models = curves.groupby("model", sort=False)
    figure = Figure((4.6 * len(models), 3.4), layout="constrained")
    for axes, (model, rows) in zip(figure.subplots(1, len(models), squeeze=False)[0], models, strict=True):
        for curve in _curves(rows):
            eps = curve.rows.eps
            look = (
                {"lw": 5, "alpha": 0.35} if curve.title == "Worst case" else {"marker": "" if curve.reference else "."}
            )
            axes.plot(
                eps, 100 * curve.rows.accuracy, ls=_DASHES[curve.dash][1], c=curve.colour, label=curve.title, **look
            )
            if not curve.reference:
                low, high = 100 * curve.rows.accuracy_low, 100 * curve.rows.accuracy_high
                axes.fill_between(eps, low, high, color=curve.colour, alpha=0.13, lw=0)
        axes.set_title(f"{model}, {rows.images.max():,} images", parse_math=False)
        axes.set(xlabel=_eps_title(norm), ylabel="accuracy after attack, %", ylim=(-2, 102))
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, fontsize="small")
    file = io.BytesIO()
    figure.savefig(file, format=file_type, dpi=300)
    return file.getvalue()
