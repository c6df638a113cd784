"""Colours and layout that read on light and dark backgrounds alike."""

from typing import Any

import plotly.graph_objects as go

from fwcore.names import METHODS

ACCENT = "#6366f1"
FLIP = "#e5484d"
HELD = "#2f9e6e"
MUTED = "#8b8fa3"
PALETTE = (
    ACCENT,
    "#0ea5b7",
    "#e08a00",
    "#d6409f",
    "#8d6e63",
    "#5b9a2b",
    FLIP,
    "#2f86eb",
    "#9d4edd",
    "#12a594",
    "#b5651d",
    "#5f7d95",
    "#c2a000",
)


def method_colour(method: str) -> str:
    return PALETTE[list(METHODS).index(method) % len(PALETTE)] if method in METHODS else MUTED


def screen_figure(traces: list[dict[str, Any]], height: int = 260, **layout: Any) -> go.Figure:
    base = {
        "height": height,
        "margin": {"l": 0, "r": 8, "t": 8, "b": 0},
        "font": {"size": 14},
        "legend": {"orientation": "h", "y": 1.0, "yanchor": "bottom", "x": 0},
        "dragmode": False,
    }
    return go.Figure(traces, base | layout)
