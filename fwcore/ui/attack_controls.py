"""The Attack page's controls."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import streamlit as st

from fwcore.attacks.settings import Settings
from fwcore.data.datasets import DATASETS, Dataset
from fwcore.data.image_files import png, read_picture
from fwcore.errors import InputError
from fwcore.evaluation.budgets import SHOWCASE_INDEX, default_eps, eps_ladder
from fwcore.models.catalogue import MODELS
from fwcore.names import ALL_NORMS, EAD_RULES, LOSS_TITLES, METHODS, STEP_RULE_TITLES, format_eps
from fwcore.ui import resources, shell
from fwcore.ui.live_attack import Request
from fwcore.ui.pictures import MOST_RINGS, data_uri
from fwcore.ui.pipeline_controls import chosen_pipeline, is_adaptive, pipeline_fields, pipeline_panel
from fwcore.ui.url_state import EPS, Field, UrlState, choice, flag, whole

MAX_STEPS, MAX_RESTARTS = 1000, 10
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
        "loss": choice(LOSS_TITLES, "ce"),
        "target": whole(0, 9, None),
        "step_rule": choice(STEP_RULE_TITLES, None),
        "restarts": whole(1, MAX_RESTARTS, 1),
        "seed": whole(0, 2**31, 0),
        "box": flag(True),
        "early_stop": flag(False),
        "confidence": whole(0, 100, 0),
        "rule": choice(EAD_RULES, "l1"),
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
        pipeline_panel(state, dataset.name, step=None)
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
    info, classes = METHODS[state["method"]], dataset.classes
    own_controls: dict[str, Callable[..., object]] = {
        "loss": partial(st.selectbox, "Loss", list(LOSS_TITLES), format_func=LOSS_TITLES.__getitem__),
        "step_rule": partial(
            st.selectbox,
            "Step rule",
            list(STEP_RULE_TITLES),
            None,
            STEP_RULE_TITLES.__getitem__,
            placeholder="The method's default",
        ),
        "restarts": partial(
            st.number_input, "Runs", 1, MAX_RESTARTS, help="Each further run starts at a random point."
        ),
        "confidence": partial(
            st.number_input, "Confidence κ", 0, 100, help="The margin, in logits, that a flip must have."
        ),
        "rule": partial(st.selectbox, "Decision rule", list(EAD_RULES), format_func=EAD_RULES.__getitem__),
    }
    own = [name for name in own_controls if name in info.options]
    with st.expander("More settings"):
        bound = _bound("target")
        st.selectbox(
            "Target class", range(len(classes)), None, classes.__getitem__, placeholder="Any wrong class", **bound
        )
        for name in own:
            own_controls[name](**_bound(name))
        st.number_input("Seed", 0, 2**31, **_bound("seed"))
        st.toggle("Keep pixels in [0, 1]", help="Off gives the plain ball of the textbooks.", **_bound("box"))
        st.toggle("Stop at the first flip", **_bound("early_stop"))
        st.toggle("Ring the changed pixels", help=f"When there are at most {MOST_RINGS}.", **state.bind("rings"))
    chosen = {name: state[name] for name in ("method", "norm", "steps", "seed", "box", "early_stop", *own)}
    return Settings.of(**chosen, eps=None if info.minimises_norm else state["eps"], adaptive=is_adaptive(state))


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
