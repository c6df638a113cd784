"""The Attack page's controls."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from functools import cache
from typing import Any

import streamlit as st

from fwcore.attacks.settings import Settings
from fwcore.data.datasets import DATASETS, Dataset
from fwcore.data.image_files import png, read_picture
from fwcore.errors import InputError
from fwcore.evaluation.budgets import SHOWCASE_INDEX, default_eps, eps_ladder
from fwcore.models.catalogue import MODELS
from fwcore.names import ALL_NORMS, METHODS, format_eps
from fwcore.ui import resources, shell
from fwcore.ui.live_attack import Request
from fwcore.ui.method_controls import MAX_RESTARTS, METHOD_FIELDS, method_options
from fwcore.ui.pictures import MOST_RINGS, data_uri
from fwcore.ui.pipeline_controls import chosen_pipeline, pipeline_fields, pipeline_panel
from fwcore.ui.url_state import EPS, Field, UrlState, choice, flag, whole

MAX_STEPS = 1000
THUMBNAILS = 20
NORM_SUMMARIES = {
    "l0": "Counts the changed values, however large the changes.",
    "l1": "The sum of all changes. Few pixels change, each by a lot.",
    "l2": "The Euclidean length of the change. Many pixels change a little.",
    "linf": "The largest change. Every pixel may move that far.",
}


def _picture_from_link(text: str) -> bytes:
    data = urlsafe_b64decode(text)
    read_picture(data, (3, 1, 1))  # raises unless it is a picture
    return data


state = UrlState(
    "attack",
    {
        "model": choice(MODELS, "cifar10-resnet20"),
        "index": whole(0, 9_999, None),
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
        "upload": Field(None, _picture_from_link, lambda data: urlsafe_b64encode(data).decode()),
    },
)


def attack_controls() -> Request:
    with st.sidebar, st.container(gap="xsmall"):
        dataset = _model_picker()
        _method_and_budget()
        _index_and_upload(dataset)
        settings = _more_settings(dataset)
    _thumbnails(dataset)
    return Request(chosen_pipeline(state, state["model"]), state["index"], state["upload"], state["target"], settings)


def _bound(name: str, **resets: object) -> dict[str, Any]:
    """Any change starts a new attack, so the replay goes back to the result."""
    return state.bind(name, step=None, **resets)


def _model_picker() -> Dataset:
    before = state["model"]

    def changed() -> None:
        # An ε that the user chose is kept, to compare models on the same data.
        same_data = MODELS[before].dataset == MODELS[state["model"]].dataset
        if not same_data or state["eps"] == default_eps(before, state["norm"]):
            state["eps"] = None
        if not same_data and state["upload"] and st.session_state.get("file"):
            _take_upload()
        state.change(step=None, **({} if same_data else {"target": None, "index": None}))

    spec = MODELS[before]
    if state["index"] is None:
        state["index"] = SHOWCASE_INDEX[spec.dataset]
    about = f"{spec.accuracy:.2%} test accuracy.{' Downloads on first use.' * spec.needs_download}"
    bound: dict[str, Any] = state.bind("model") | {"on_change": changed}
    st.selectbox("Model", list(MODELS), format_func=resources.model_label, help=about, **bound)
    return DATASETS[spec.dataset]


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
        eps = state["eps"] = default_eps(state["model"], state["norm"]) if state["eps"] is None else state["eps"]
        ladder = sorted({*eps_ladder(state["model"], state["norm"]), eps})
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
    options |= pipeline_panel(state, dataset.name, step=None)
    return Settings.of(**options, eps=None if METHODS[state["method"]].minimises_norm else state["eps"])


def _index_and_upload(dataset: Dataset) -> None:
    st.number_input("Test image number", 0, dataset.sizes["test"] - 1, **_bound("index", upload=None))
    st.file_uploader(
        "Or your own picture",
        key="file",
        on_change=_take_upload,
        help="It is cropped to a square and shrunk to the model's size. The page's link then holds that small copy.",
    )


def _take_upload() -> None:
    state.change(step=None, upload=None)
    if file := st.session_state["file"]:
        try:
            state["upload"] = png(read_picture(file.getvalue(), DATASETS[MODELS[state["model"]].dataset].shape))
        except InputError as error:
            st.session_state["upload_problem"] = f"{file.name}: {error}"


def _thumbnails(dataset: Dataset) -> None:
    if message := st.session_state.pop("upload_problem", None):
        shell.problem(message)
    css, names = _thumbnail_style(dataset.name)
    if not state["upload"]:
        css += f".st-key-thumb-{state['index']} button{{outline:3px solid #6366f1;outline-offset:1px}}"
    st.html(f"<style>{css}</style>")
    with st.container(horizontal=True, key="thumbnails"):
        for index, name in enumerate(names):
            chosen = {"index": index, "upload": None, "step": None}
            st.button(
                f"Image {index}: {name}", key=f"thumb-{index}", on_click=state.change, kwargs=chosen, width="stretch"
            )


@cache
def _thumbnail_style(dataset: str) -> tuple[str, list[str]]:
    images, labels = resources.test_images(dataset, list(range(THUMBNAILS)))
    css = "".join(
        f".st-key-thumb-{i} button{{background-image:url({data_uri(image)})}}" for i, image in enumerate(images)
    )
    return css, [DATASETS[dataset].classes[label] for label in labels]
