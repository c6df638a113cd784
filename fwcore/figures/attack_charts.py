"""Charts of one image's attack."""

from collections.abc import Sequence
from html import escape

import plotly.graph_objects as go
import torch
from torch import Tensor

from fwcore.attacks.method import StepKind
from fwcore.attacks.trace import Trace
from fwcore.figures.style import ACCENT, FLIP, MUTED, screen_figure

STEP_KINDS = {
    StepKind.NONE: "start",
    StepKind.FRANK_WOLFE: "Frank-Wolfe step",
    StepKind.AWAY: "away step",
    StepKind.PAIRWISE: "pairwise step",
    StepKind.DROP: "drop step",
    StepKind.PROJECTED: "gradient step",
    StepKind.BOUNDARY: "step to the nearest boundary",
    StepKind.RETREAT: "step back",
    StepKind.PENALTY: "penalty step",
    StepKind.ADD: "addition",
    StepKind.REMOVE: "removal",
}


def sparsity_heatmap(delta: Tensor) -> go.Figure:
    return pixel_heatmap(delta.abs().sum(0) * 255, "grey levels")


def pixel_heatmap(levels: Tensor, unit: str) -> go.Figure:
    heatmap = {
        "type": "heatmap",
        "z": levels.masked_fill(levels == 0, torch.nan).numpy(),
        "zmin": 0,
        "zmax": float(levels.max()) or 1,
        "colorscale": [[0, "#f5b942"], [0.5, FLIP], [1, "#8e24aa"]],
        "colorbar": {"thickness": 12, "title": {"text": unit, "side": "right"}},
        "hoverongaps": False,
        "hovertemplate": "row %{y}, column %{x}: %{z:.3~g}<extra></extra>",
    }
    axis = {"showgrid": False, "zeroline": False, "constrain": "domain"}
    return screen_figure(
        [heatmap],
        xaxis=axis,
        yaxis=axis | {"autorange": "reversed", "scaleanchor": "x"},
        plot_bgcolor="rgba(139,143,163,0.14)",
    )


def probability_bars(before: Tensor, after: Tensor, classes: Sequence[str]) -> go.Figure:
    shown = torch.maximum(before, after).topk(min(len(classes), 10 if len(classes) <= 10 else 6)).indices.sort().values
    before, after, names = before[shown], after[shown], [escape(classes[index]) for index in shown]
    names = [name + " " * names[:place].count(name) for place, name in enumerate(names)]  # or their bars would merge
    bars = [
        {"type": "bar", "name": name, "x": names, "y": values.tolist(), "marker": {"color": colour}}
        for name, values, colour in (("Before", before, MUTED), ("After", after, FLIP))
    ]
    return screen_figure(bars, xaxis={"type": "category"}, yaxis={"range": [0, 1.02], "tickformat": ".0%"})


def curve(
    values: Tensor, trace: Trace, shown: int, flip_step: int, last_step: int, logarithmic: bool = False
) -> go.Figure:
    """One value at every step, with the step on show and the first flip marked."""
    yaxis = {"type": "log"} if logarithmic else {"rangemode": "tozero"}
    line = {
        "type": "scatter",
        "y": values.numpy(),
        "mode": "lines+markers" if len(values) <= 60 else "lines",
        "line": {"color": ACCENT, "width": 3},
        "text": [STEP_KINDS[StepKind(kind)] for kind in trace.step_kind[:, 0].tolist()],
        "hovertemplate": "step %{x} (%{text}): %{y:.4g}<extra></extra>",
    }
    marks = [(shown, "shown", MUTED, "solid", "bottom")] + [(flip_step, "flip", FLIP, "dash", "top")] * (flip_step >= 0)
    shapes = [
        {
            **{"type": "line", "x0": step, "x1": step, "y0": 0, "y1": 1, "yref": "paper", "layer": "below"},
            "line": {"color": colour, "dash": dash, "width": 2},
            "label": {
                "text": f" {text} ",
                "font": {"color": colour},
                "textangle": 0,
                "textposition": "end" if side == "top" else "start",
                "xanchor": "right" if step > last_step / 2 else "left",
                "yanchor": side,
            },
        }
        for step, text, colour, dash, side in marks
    ]
    xaxis = {
        "title": {"text": "step"},
        "range": [-0.02 * last_step, 1.02 * last_step],
        "dtick": 1 if last_step < 8 else None,
    }
    return screen_figure(
        [line], xaxis=xaxis, yaxis=yaxis | {"exponentformat": "power"}, shapes=shapes, showlegend=False
    )
