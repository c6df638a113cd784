"""The Defences page's controls."""

import streamlit as st

from fwcore.evaluation.budgets import benchmark_eps, eps_ladder
from fwcore.models.pipelines import Pipeline
from fwcore.names import NORMS, format_eps
from fwcore.ui import resources
from fwcore.ui.defence_study import StudyRequest
from fwcore.ui.image_controls import counts_up_to
from fwcore.ui.pipeline_controls import defence_picker, pipeline_fields
from fwcore.ui.url_state import EPS, UrlState, choice, whole

_MODELS = resources.labelled_models()
_MOST_IMAGES, _MOST_STEPS = 1000, 200

state = UrlState(
    "defences",
    {
        "model": choice(_MODELS, next(iter(_MODELS))),
        "defences": pipeline_fields(["bits:5"])["defences"],
        "norm": choice(NORMS, "linf"),
        "eps": EPS,
        "steps": whole(1, _MOST_STEPS, 10),
        "images": whole(1, _MOST_IMAGES, 20),
        "seed": whole(0, 2**31, 0),
    },
)


def defence_controls() -> StudyRequest:
    with st.sidebar:
        st.selectbox("Model", list(_MODELS), format_func=resources.model_label, **state.bind("model", eps=None))
        defence_picker(state)
        bound = state.bind("norm", eps=None)
        st.segmented_control(
            "Norm", list(NORMS), format_func=NORMS.__getitem__, required=True, width="stretch", **bound
        )
        pipeline = Pipeline(((_MODELS[state["model"]], 1.0),), tuple(state["defences"]))
        if state["eps"] is None:
            state["eps"] = benchmark_eps(pipeline.dataset, state["norm"])
        ladder = sorted({*eps_ladder(pipeline.specs[0], state["norm"]), state["eps"]})
        st.select_slider("Budget ε", ladder, format_func=format_eps, **state.bind("eps"))
        st.select_slider("Steps", sorted({5, 10, 20, 50, 100, _MOST_STEPS, state["steps"]}), **state.bind("steps"))
        state["images"] = min(state["images"], pipeline.dataset.size)
        st.select_slider(
            "Test images",
            counts_up_to(min(_MOST_IMAGES, pipeline.dataset.size), state["images"]),
            **state.bind("images"),
        )
        if (bundled := pipeline.dataset.at_hand) < pipeline.dataset.size:
            st.caption(
                f"{bundled} images show the large effects. More give finer figures, and need the test set's download."
            )
        st.number_input("Seed", 0, 2**31, **state.bind("seed"))
    return StudyRequest(pipeline, *(state[name] for name in ("norm", "eps", "steps", "images", "seed")))
