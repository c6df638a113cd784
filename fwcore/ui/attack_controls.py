"""The Attack page's controls."""

from typing import Any

import streamlit as st

from fwcore.attacks.settings import Settings
from fwcore.data.datasets import Dataset
from fwcore.evaluation.budgets import default_eps, eps_ladder
from fwcore.models.catalogue import MODELS, ModelSpec
from fwcore.names import ALL_NORMS, METHODS, format_eps
from fwcore.ui.image_controls import IMAGE_FIELDS, index_and_upload, model_picker, thumbnails
from fwcore.ui.live_attack import Request
from fwcore.ui.method_controls import MAX_RESTARTS, METHOD_FIELDS, method_options
from fwcore.ui.pictures import MOST_RINGS
from fwcore.ui.pipeline_controls import chosen_pipeline, pipeline_fields, pipeline_panel
from fwcore.ui.url_state import EPS, UrlState, choice, flag, whole

MAX_STEPS = 1000
NORM_SUMMARIES = {
    "l0": "Counts the changed values, however large the changes.",
    "l1": "The sum of all changes. Few pixels change, each by a lot.",
    "l2": "The Euclidean length of the change. Many pixels change a little.",
    "linf": "The largest change. Every pixel may move that far.",
}


state = UrlState(
    "attack",
    {
        **IMAGE_FIELDS,
        "norm": choice(ALL_NORMS, "l1"),
        "method": choice(METHODS, "fw"),
        "eps": EPS,
        "steps": whole(1, MAX_STEPS, None),
        **METHOD_FIELDS,
        "box": flag(True),
        "early_stop": flag(False),
        **pipeline_fields(),
        "rings": flag(True),
        "step": whole(0, MAX_RESTARTS * (MAX_STEPS + 1), None),
    },
)


def attack_controls() -> Request:
    with st.sidebar, st.container(gap="xsmall"):
        dataset = model_picker(state, _after_new_model)
        _method_and_budget()
        index_and_upload(state, step=None)
        settings = _more_settings(dataset)
    source = thumbnails(state, step=None)
    return Request(chosen_pipeline(state, state["model"]), source, state["target"], settings)


def _bound(name: str, **resets: object) -> dict[str, Any]:
    """Any change starts a new attack, so the replay goes back to the result."""
    return state.bind(name, step=None, **resets)


def _after_new_model(before: ModelSpec, same_data: bool) -> dict[str, Any]:
    # An ε that the user chose is kept, to compare models on the same data.
    chosen = same_data and state["eps"] != default_eps(before, state["norm"])
    return {"step": None} | ({} if chosen else {"eps": None}) | ({} if same_data else {"target": None})


def _method_and_budget() -> None:
    before = METHODS[state["method"]]

    def changed() -> None:
        # Their budgets differ tenfold, so the steps go back to the default unless the two share one.
        state.change(step=None, **({} if METHODS[state["method"]].steps == before.steps else {"steps": None}))

    bound: dict[str, Any] = state.bind("method") | {"on_change": changed}
    st.selectbox("Method", list(METHODS), format_func=lambda name: METHODS[name].title, **bound)
    info = METHODS[state["method"]]
    st.caption(info.summary)
    if state["norm"] not in info.norms:
        state["norm"], state["eps"] = info.norms[0], None
    norms = [norm for norm in ALL_NORMS if norm in info.norms]
    bound = _bound("norm", eps=None)
    st.segmented_control("Norm", norms, format_func=ALL_NORMS.__getitem__, required=True, width="stretch", **bound)
    st.caption(NORM_SUMMARIES[state["norm"]])

    if info.minimises_norm:
        st.caption("No budget ε: this method looks for the smallest change that flips the image.")
    else:
        eps = state["eps"] = (
            default_eps(MODELS[state["model"]], state["norm"]) if state["eps"] is None else state["eps"]
        )
        ladder = sorted({*eps_ladder(MODELS[state["model"]], state["norm"]), eps})
        st.select_slider("Budget ε", ladder, format_func=format_eps, **_bound("eps"))
        st.caption(f"ε = {eps:.4g} in pixel units (0 to 1), or {eps * 255:.5g} grey levels (0 to 255).")
    state["steps"] = state["steps"] or info.steps
    step_counts = sorted({1, 2, 3, 5, 10, 15, 20, 30, 50, 100, 200, 500, MAX_STEPS, state["steps"]})
    st.select_slider("Steps", step_counts, disabled=state["method"] == "fgsm", **_bound("steps"))


def _more_settings(dataset: Dataset) -> Settings:
    with st.expander("More settings"):
        options = method_options(state, [state["method"]], dataset.classes, step=None)
        st.toggle("Keep pixels in [0, 1]", help="Off gives the plain ball of the textbooks.", **_bound("box"))
        st.toggle("Stop at the first flip", **_bound("early_stop"))
        st.toggle("Ring the changed pixels", help=f"When there are at most {MOST_RINGS}.", **state.bind("rings"))
    options |= {name: state[name] for name in ("method", "norm", "steps", "box", "early_stop")}
    options |= pipeline_panel(state, dataset, step=None)
    return Settings.of(**options, eps=None if METHODS[state["method"]].minimises_norm else state["eps"])
