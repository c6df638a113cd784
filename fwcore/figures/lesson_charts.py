"""The Learn page's drawings."""

from collections.abc import Sequence
from html import escape
from typing import Any

import plotly.graph_objects as go
import torch
from plotly.colors import qualitative
from torch import Tensor

from fwcore.evaluation.lessons import Playground, Slice, Step
from fwcore.figures.style import ACCENT, FLIP, HELD, MUTED, screen_figure

_AIM = "#e08a00"


def _points(points: Tensor, name: str, colour: str, mode: str, **look: Any) -> dict[str, Any]:
    x, y = points.view(-1, 2).T.tolist()
    marker = {"color": colour, "size": look.pop("size", 7), "symbol": look.pop("symbol", "circle")}
    line = {"color": colour, "width": look.pop("width", 2), "dash": look.pop("dash", "solid")}
    return {
        "type": "scatter",
        "x": x,
        "y": y,
        "name": name,
        "showlegend": bool(name),
        "mode": mode,
        "marker": marker,
        "line": line,
        **look,
    }


def _arrow(start: Tensor, end: Tensor, colour: str) -> dict[str, Any]:
    (ax, ay), (x, y) = start.tolist(), end.tolist()
    return {
        "x": x,
        "y": y,
        "ax": ax,
        "ay": ay,
        "axref": "x",
        "ayref": "y",
        "arrowcolor": colour,
        "arrowwidth": 2.5,
        "arrowhead": 2,
    }


def playground_chart(playground: Playground, steps: Sequence[Step], shown: int, aim_name: str) -> go.Figure:
    axis = torch.linspace(-0.25, 1.25, 41)
    heights = playground.loss(torch.stack(torch.meshgrid(axis, axis, indexing="xy"), -1))
    contours = {
        "type": "contour",
        "x": axis.numpy(),
        "y": axis.numpy(),
        "z": -(-heights).sqrt().numpy(),
        "showscale": False,
    }
    contours |= {
        "contours": {"coloring": "none"},
        "line": {"color": "rgba(139,143,163,.35)"},
        "hoverinfo": "skip",
        "showlegend": False,
    }
    now = steps[shown]
    box = torch.tensor([[0.0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
    direction = 0.16 * torch.nn.functional.normalize(now.gradient, dim=0)
    traces = [
        contours,
        _points(box, "", MUTED, "lines"),
        _points(playground.outline(box=False), "", ACCENT, "lines", dash="dot", width=1),
        _points(
            playground.outline(box=True), "allowed", ACCENT, "lines", fill="toself", fillcolor="rgba(99,102,241,.13)"
        ),
        _points(torch.tensor(playground.peak), "highest loss", MUTED, "markers", symbol="x", size=11),
        _points(torch.stack([now.point, now.point + direction]), "gradient", HELD, "lines"),
        _points(torch.stack([now.point, now.aim, now.following]), "", _AIM, "lines", dash="dash", width=1.5),
        _points(now.aim, aim_name, _AIM, "markers", symbol="diamond", size=13),
        _points(
            torch.stack([*(step.point for step in steps[: shown + 1]), now.following]), "path", FLIP, "lines+markers"
        ),
    ]
    frame = {"range": [-0.15, 1.15], "showgrid": False, "zeroline": False, "constrain": "domain", "dtick": 0.5}
    return screen_figure(
        traces,
        height=440,
        xaxis=frame | {"title": {"text": "pixel 1"}},
        yaxis=frame | {"scaleanchor": "x", "title": {"text": "pixel 2"}},
        annotations=[_arrow(now.point, now.point + direction, HELD)],
    )


def slice_chart(plane: Slice, classes: Sequence[str]) -> go.Figure:
    traces: list[dict[str, Any]] = []
    for label in plane.predictions.unique().tolist():
        colour = qualitative.Pastel[label % len(qualitative.Pastel)]
        region = torch.where(plane.predictions == label, 1.0, torch.nan).numpy()
        grid = {
            "x": plane.along.numpy(),
            "y": plane.across.numpy(),
            "z": region,
            "colorscale": [[0, colour], [1, colour]],
        }
        look = {"showscale": False, "showlegend": True, "hoverongaps": False, "hoverinfo": "name"}
        traces.append({"type": "heatmap", "name": escape(classes[label]), **grid, **look})
    labels = {
        "text": ["original", "adversarial"],
        "textposition": "top center",
        "textfont": {"color": "#11131c", "size": 15},
    }
    traces.append(_points(torch.tensor([[0.0, 0], [1, 0]]), "", "#11131c", "lines+markers+text", size=11, **labels))
    return screen_figure(
        traces,
        height=440,
        xaxis={"title": {"text": "along the attack, in lengths of δ"}, "zeroline": False},
        yaxis={"title": {"text": "a random direction, in lengths of δ"}, "zeroline": False, "showgrid": False},
    )
