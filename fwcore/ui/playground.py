"""The Learn page's two-pixel playground."""

from typing import Any

import streamlit as st
from torch import Tensor

from fwcore.attacks.method import StepKind
from fwcore.evaluation.lessons import PLAYGROUND_STEPS, Playground, Step
from fwcore.figures.attack_charts import STEP_KINDS
from fwcore.figures.lesson_charts import playground_chart
from fwcore.names import METHODS, NORMS
from fwcore.ui import shell
from fwcore.ui.url_state import UrlState, choice, number, whole

_METHODS = ("fw", "afw", "pfw")
_EDGE: dict[str, Any] = {"norm": "l1", "eps": 0.45, "x1": 0.45, "x2": 0.45, "peak1": 0.85, "peak2": 0.8}
_PRESETS: dict[str, tuple[str, dict[str, Any]]] = {
    "Zig-zag": (
        "The best point is on an edge, but the oracle only answers with corners. Frank-Wolfe zig-zags between two, "
        "and never quite sheds its start.",
        _EDGE | {"method": "fw", "k": 8},
    ),
    "Away steps cure it": (
        "The same problem. An away step drops the start, and the path lands on the edge.",
        _EDGE | {"method": "afw", "k": 8},
    ),
    "Why ℓ1 is sparse": (
        "The ℓ1 ball has its corners on the axes, so the best point changes one pixel only. On ℓ2 both move.",
        _EDGE | {"method": "pfw", "eps": 0.3, "peak1": 1.1, "peak2": 0.65, "k": 3},
    ),
    "The box matters": (
        "Pixel 1 is nearly white. The oracle fills the room that is left, and spends the rest on pixel 2.",
        _EDGE | {"method": "fw", "x1": 0.85, "x2": 0.3, "peak1": 1.1, "peak2": 0.5, "k": 0},
    ),
}
_SLIDERS = {
    "eps": ("Budget ε", 0.05, 1.0),
    "x1": ("Pixel 1", 0.0, 1.0),
    "x2": ("Pixel 2", 0.0, 1.0),
    "peak1": ("Highest loss, across", -0.1, 1.1),
    "peak2": ("Highest loss, up", -0.1, 1.1),
}
PLAYGROUND_FIELDS = {
    "method": choice(_METHODS, "fw"),
    "norm": choice(NORMS, "l1"),
    **{name: number(lowest, highest, _EDGE[name]) for name, (_, lowest, highest) in _SLIDERS.items()},
    "k": whole(0, PLAYGROUND_STEPS - 1, 0),
}


def playground(state: UrlState) -> None:
    with st.sidebar:
        st.selectbox("Method", _METHODS, format_func=lambda name: METHODS[name].title, **state.bind("method"))
        st.segmented_control(
            "Norm", list(NORMS), format_func=NORMS.__getitem__, required=True, width="stretch", **state.bind("norm")
        )
        for name, (label, lowest, highest) in _SLIDERS.items():
            st.slider(label, lowest, highest, step=0.05, **state.bind(name))
    note = (
        "An image of two pixels is a point in the square. The attack looks for the allowed point with the highest loss."
    )
    with st.container(horizontal=True):
        for title, (about, values) in _PRESETS.items():
            active = all(state[name] == value for name, value in values.items() if name != "k")
            st.button(title, type="primary" if active else "secondary", on_click=state.change, kwargs=values)
            note = about if active else note
    st.markdown(note)
    shown = st.slider("Step k", 0, PLAYGROUND_STEPS - 1, **state.bind("k"))

    world = Playground((state["x1"], state["x2"]), (state["peak1"], state["peak2"]), state["norm"], state["eps"])
    sides = ((state["method"], METHODS[state["method"]].title, "oracle's vertex"), ("bim", "PGD", "before projection"))
    for column, (method, title, aim) in zip(st.columns(2, border=True), sides, strict=True):
        steps = world.steps(method)
        k = min(shown, len(steps) - 1)
        with column:
            st.subheader(title, anchor=False)
            shell.chart(playground_chart(world, steps, k, aim), f"playground:{title}")
            st.latex(_formula(steps[k], k, projected=method == "bim"))
            if method != "bim":
                gap = float(steps[k].gradient @ (steps[k].aim - steps[k].point))
                what = STEP_KINDS[StepKind(steps[k].kind)] if steps[k].kind else "it has stopped"
                st.caption(f"Step {k}: {what}. The duality gap ⟨g, v − x⟩ is {max(gap, 0):.4f}.")


def _pair(point: Tensor) -> str:
    return "({:.3f},\\ {:.3f})".format(*point.tolist())


def _formula(step: Step, k: int, projected: bool) -> str:
    x, following, size = f"x_{{{k}}}", f"x_{{{k + 1}}}", f"{step.size:.3f}"
    lines = [rf"{x} &= {_pair(step.point)} \quad g = {_pair(step.gradient)}"]
    if projected:
        lines.append(rf"z &= {x} + {size} \cdot \mathrm{{steepest}}(g) = {_pair(step.aim)}")
        lines.append(rf"{following} &= \mathrm{{project}}(z) = {_pair(step.following)}")
    else:
        lines.append(rf"v &= \arg\max_v \langle g, v \rangle = {_pair(step.aim)}")
        if step.kind == StepKind.FRANK_WOLFE:
            lines.append(rf"{following} &= {x} + {size}\,(v - {x}) = {_pair(step.following)}")
        elif step.kind:
            towards, name = (x, step.point) if step.away else ("v", step.aim)
            lines.append(
                rf"a &= \text{{the worst atom}} = {_pair(name - (step.following - step.point) / max(step.size, 1e-9))}"
            )
            lines.append(rf"{following} &= {x} + {size}\,({towards} - a) = {_pair(step.following)}")
    return r"\begin{aligned}" + r" \\ ".join(lines) + r"\end{aligned}"
