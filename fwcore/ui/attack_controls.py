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
from fwcore.names import LOSS_TITLES, METHODS, NORMS, STEP_RULE_TITLES, format_eps
from fwcore.ui import resources, shell
from fwcore.ui.live_attack import Request
from fwcore.ui.pictures import data_uri
from fwcore.ui.url_state import EPS, Field, UrlState, choice, flag, whole

MAX_STEPS, MAX_RESTARTS = 1000, 10
THUMBNAILS = 20
NORM_SUMMARIES = {
    "l1": "Limits the sum of all changes. Few pixels change, each by a lot.",
    "l2": "Limits the Euclidean length of the change. Many pixels change a little.",
    "linf": "Limits the largest change. Every pixel may move by ε.",
}


def _picture_from_link(text: str) -> bytes:
    data = urlsafe_b64decode(text)
    read_picture(data, (3, 1, 1))  # raises unless it is a picture
    return data


state = UrlState(
    "attack",
    {
        "model": choice(MODELS, "cifar10-resnet20"),
        "index": whole(0, 9_999, SHOWCASE_INDEX),
        "norm": choice(NORMS, "l1"),
        "method": choice(METHODS, "fw"),
        "eps": EPS,
        "steps": whole(1, MAX_STEPS, 20),
        "loss": choice(LOSS_TITLES, "ce"),
        "target": whole(0, 9, None),
        "step_rule": choice(STEP_RULE_TITLES, None),
        "restarts": whole(1, MAX_RESTARTS, 1),
        "seed": whole(0, 2**31, 0),
        "box": flag(True),
        "early_stop": flag(False),
        "rings": flag(True),
        "step": whole(0, MAX_RESTARTS * (MAX_STEPS + 1), None),
        "upload": Field(None, _picture_from_link, lambda data: urlsafe_b64encode(data).decode()),
    },
)


def attack_controls() -> Request:
    with st.sidebar:
        dataset = _model_picker()
        settings = _settings(dataset)
        _index_and_upload(dataset)
    _thumbnails(dataset)
    return Request(state["model"], state["index"], state["upload"], state["target"], settings)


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
        state.change(step=None, **({} if same_data else {"target": None}))

    spec = MODELS[before]
    about = f"{spec.accuracy:.2%} test accuracy.{' Downloads on first use.' * spec.needs_download}"
    bound: dict[str, Any] = state.bind("model") | {"on_change": changed}
    st.selectbox("Model", list(MODELS), format_func=resources.model_label, help=about, **bound)
    return DATASETS[spec.dataset]


def _settings(dataset: Dataset) -> Settings:
    norm = state["norm"]
    st.segmented_control(
        "Norm", list(NORMS), format_func=NORMS.__getitem__, required=True, width="stretch", **_bound("norm", eps=None)
    )
    st.caption(NORM_SUMMARIES[norm])
    st.selectbox("Method", list(METHODS), format_func=lambda name: METHODS[name].title, **_bound("method"))
    info = METHODS[state["method"]]
    st.caption(info.summary)

    if state["eps"] is None:
        state["eps"] = default_eps(state["model"], norm)
    eps = state["eps"]
    st.select_slider(
        "Budget ε", sorted({*eps_ladder(state["model"], norm), eps}), format_func=format_eps, **_bound("eps")
    )
    st.caption(f"ε = {eps:.4g} in pixel units (0 to 1), or {eps * 255:.5g} grey levels (0 to 255).")
    step_counts = sorted({1, 2, 3, 5, 10, 15, 20, 30, 50, 100, 200, 500, MAX_STEPS, state["steps"]})
    st.select_slider("Steps", step_counts, disabled=state["method"] == "fgsm", **_bound("steps"))

    has_rule = "step_rule" in info.options
    with st.expander("More settings"):
        st.selectbox("Loss", list(LOSS_TITLES), format_func=LOSS_TITLES.__getitem__, **_bound("loss"))
        classes = dataset.classes
        st.selectbox(
            "Target class",
            range(len(classes)),
            None,
            classes.__getitem__,
            placeholder="Any wrong class",
            **_bound("target"),
        )
        st.selectbox(
            "Step rule",
            list(STEP_RULE_TITLES),
            None,
            STEP_RULE_TITLES.__getitem__,
            placeholder="The method's default",
            disabled=not has_rule,
            **_bound("step_rule"),
        )
        st.number_input(
            "Runs", 1, MAX_RESTARTS, help="Each further run starts at a random point.", **_bound("restarts")
        )
        st.number_input("Seed", 0, 2**31, **_bound("seed"))
        st.toggle("Keep pixels in [0, 1]", help="Off gives the plain ball of the textbooks.", **_bound("box"))
        st.toggle("Stop at the first flip", **_bound("early_stop"))
        st.toggle("Ring the changed pixels", **state.bind("rings"))
    names = ("method", "norm", "eps", "steps", "loss", "restarts", "seed", "box", "early_stop")
    return Settings(
        **{name: state[name] for name in names}, step_rule=state["step_rule"] if has_rule else None
    ).resolved()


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
