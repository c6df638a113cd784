"""Several attacks on one image."""

from collections.abc import Mapping

import plotly.graph_objects as go

from fwcore.attacks.method import StepKind
from fwcore.attacks.trace import Trace
from fwcore.figures.attack_charts import STEP_KINDS
from fwcore.figures.style import ACCENT, FLIP, MUTED, PALETTE, screen_figure

_DASHES = ("solid", "dot", "dash", "dashdot")  # FW and AFW often lie on top of each other
_SYMBOLS = {
    StepKind.FRANK_WOLFE: ("circle", MUTED),
    StepKind.AWAY: ("triangle-down", "#e08a00"),
    StepKind.PAIRWISE: ("diamond", ACCENT),
    StepKind.DROP: ("x", FLIP),
}


def race_chart(traces: Mapping[str, Trace], quantity: str, against: str) -> go.Figure:
    """`quantity` and `against` name fields of the trace. A run that has no such curve keeps its colour unused."""
    lines = [
        {
            **{"type": "scatter", "name": name, "mode": "lines", "showlegend": True},
            **{"x": getattr(trace, against)[:, 0].numpy(), "y": getattr(trace, quantity)[:, 0].numpy()},
            "line": {"color": PALETTE[place % len(PALETTE)], "width": 3, "dash": _DASHES[place % len(_DASHES)]},
        }
        for place, (name, trace) in enumerate(traces.items())
        if getattr(trace, quantity).isfinite().any()
    ]
    yaxis = {"type": "log"} if quantity == "nnz" else {}
    return screen_figure(lines, 320, xaxis={"title": {"text": against.replace("_", " ")}}, yaxis=yaxis)


def atoms_chart(trace: Trace) -> go.Figure:
    """Each atom's weight as a band, with the kind of each step above."""
    weights, kinds = trace.atom_weights[:, 0], trace.step_kind[:, 0]
    bands = [
        {
            **{"type": "scatter", "y": weights[:, born].numpy(), "stackgroup": "atoms", "showlegend": False},
            **{"name": f"from step {born}" if born else "the start", "mode": "lines"},
            "line": {"width": 0.5, "color": PALETTE[born % len(PALETTE)] if born else MUTED},
        }
        for born in weights.any(0).nonzero()[:, 0].tolist()
    ]
    marks = [
        {
            **{"type": "scatter", "x": steps, "y": [1.06] * len(steps), "mode": "markers", "name": STEP_KINDS[kind]},
            "marker": {"symbol": symbol, "color": colour, "size": 10},
        }
        for kind, (symbol, colour) in _SYMBOLS.items()
        if (steps := (kinds == kind).nonzero()[:, 0].tolist())
    ]
    yaxis = {"range": [0, 1.12], "title": {"text": "weight"}}
    return screen_figure([*bands, *marks], 320, xaxis={"title": {"text": "step"}}, yaxis=yaxis, showlegend=True)
