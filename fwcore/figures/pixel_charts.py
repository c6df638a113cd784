"""The fewest pixels of many images."""

import plotly.graph_objects as go
import torch
from torch import Tensor

from fwcore.figures.attack_charts import pixel_heatmap
from fwcore.figures.style import ACCENT, screen_figure


def count_histogram(counts: Tensor, unit: str) -> go.Figure:
    bars = {"type": "bar", "y": counts.bincount()[1:].numpy(), "x0": 1, "marker": {"color": ACCENT}}
    return screen_figure([bars], xaxis={"title": {"text": f"{unit}s needed"}}, yaxis={"title": {"text": "images"}})


def landing_heatmap(delta: Tensor) -> go.Figure:
    """How many of the images' flips change each pixel."""
    return pixel_heatmap((delta != 0).any(1).sum(0).to(torch.float32), "flips")
