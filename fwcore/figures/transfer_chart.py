"""The transfer matrix as a picture."""

from html import escape

import pandas as pd
import plotly.graph_objects as go

from fwcore.figures.style import FLIP, MUTED, screen_figure


def transfer_chart(table: pd.DataFrame) -> go.Figure:
    """White-box cells are grey and say so, so that they are never read as transfer."""
    cells = [
        {
            "type": "heatmap",
            "x": [escape(name) for name in table.target],
            "y": [escape(name) for name in table.source],
            "z": table.success_rate.where(table.white_box == white_box).tolist(),
            "text": [
                f"{rate:.0%}{' white-box' * white_box}" if own == white_box else ""
                for rate, own in zip(table.success_rate, table.white_box, strict=True)
            ],
            "colorscale": [[0, MUTED], [1, MUTED]] if white_box else [[0, "#fbeaea"], [1, FLIP]],
            "textfont": {"size": 16, "color": "#11131c"},
            **{
                "texttemplate": "%{text}",
                "zmin": 0,
                "zmax": 1,
                "showscale": False,
                "xgap": 3,
                "ygap": 3,
                "hoverinfo": "skip",
            },
        }
        for white_box in (False, True)
    ]
    axis = {"type": "category", "showgrid": False, "tickfont": {"size": 14}}
    return screen_figure(
        cells,
        height=90 + 52 * table.source.nunique(),
        xaxis=axis | {"side": "top", "title": {"text": "tried on"}},
        yaxis=axis | {"autorange": "reversed", "title": {"text": "made for"}},
    )
