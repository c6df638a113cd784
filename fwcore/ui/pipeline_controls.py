"""The controls that put a model in an ensemble or behind defences, the same on every page."""

from collections.abc import Sequence
from typing import Any

import streamlit as st

from fwcore.attacks.settings import EOT_DRAWS
from fwcore.data.datasets import Dataset
from fwcore.models.catalogue import MODELS
from fwcore.models.defences import defence_title, is_random, spelled_out
from fwcore.models.pipelines import MAX_PARTS, Pipeline
from fwcore.ui.url_state import Field, UrlState, choice, flag, several, whole

_PRESETS = ("jpeg:75", "jpeg:50", "bits:5", "bits:4", "bits:3", "noise:0.02", "noise:0.05", "resize:0.15")
_DEFENCE = Field(None, spelled_out)


def pipeline_fields(defences: Sequence[str] = ()) -> dict[str, Field]:
    return {
        "defences": several(_DEFENCE, list(defences)),
        "adaptive": flag(True),
        "eot": whole(1, 100, None),
        "ensemble": several(choice(MODELS, None), []),
        "weight": whole(1, 100, 1),
    }


def defence_picker(state: UrlState, **resets: Any) -> None:
    state["defences"] = state["defences"][:MAX_PARTS]
    st.multiselect(
        "Defences",
        list(dict.fromkeys((*_PRESETS, *state["defences"]))),
        format_func=defence_title,
        max_selections=MAX_PARTS,
        placeholder="None",
        help="The image meets them in this order.",
        **state.bind("defences", **resets),
    )


def pipeline_panel(state: UrlState, dataset: Dataset, **resets: Any) -> dict[str, Any]:
    """Returns the settings that say how gradients pass the defences."""
    peers = [name for name, spec in MODELS.items() if spec.dataset is dataset]
    state["ensemble"] = [name for name in state["ensemble"] if name in peers][: MAX_PARTS - 1]
    # Fixed for the visit: an expander whose default changes would snap shut under the user's hand.
    opened = st.session_state.setdefault("pipeline_opened", bool(state["defences"] or state["ensemble"]))
    with st.expander("Defences and ensembles", opened):
        defence_picker(state, **resets)
        st.toggle(
            "Adaptive attack",
            disabled=not state["defences"],
            help="On: BPDA past steps with no gradient, EOT over random ones. Off: plain autograd, to compare.",
            **state.bind("adaptive", **resets),
        )
        adaptive = bool(state["adaptive"] or not state["defences"])
        averaged = adaptive and any(map(is_random, state["defences"]))
        if averaged:
            st.number_input(
                "Draws for each gradient (EOT)", 1, 100, None, placeholder=str(EOT_DRAWS), **state.bind("eot", **resets)
            )
        st.multiselect(
            "In an ensemble with",
            peers,
            format_func=lambda name: MODELS[name].title,
            placeholder="No other model",
            **state.bind("ensemble", **resets),
        )
        about = "Each added model has weight 1."
        st.number_input(
            "Weight of the main model",
            1,
            100,
            disabled=not state["ensemble"],
            help=about,
            **state.bind("weight", **resets),
        )
    return {"adaptive": adaptive, "eot": state["eot"] if averaged else None}


def chosen_pipeline(state: UrlState, model: str) -> Pipeline:
    others = [(MODELS[name], 1.0) for name in state["ensemble"] if name != model]
    return Pipeline(((MODELS[model], state["weight"] if others else 1.0), *others), tuple(state["defences"]))


def pipeline_query(pipeline: Pipeline) -> dict[str, str]:
    """The Attack page's URL parameters for `pipeline`."""
    (model, weight), *others = pipeline.members
    ensemble = ",".join(spec.name for spec, _ in others)
    return {"model": model.name, "weight": f"{weight:g}", "ensemble": ensemble, "defences": ",".join(pipeline.defences)}
