"""Choosing a model and an image, the same on every page."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import streamlit as st
from torch import Tensor

from fwcore.data.datasets import DATASETS, Dataset
from fwcore.data.image_files import png, read_picture
from fwcore.errors import InputError
from fwcore.evaluation.budgets import SHOWCASE_INDEX
from fwcore.models.catalogue import MODELS
from fwcore.ui import resources, shell
from fwcore.ui.pictures import data_uri
from fwcore.ui.url_state import Field, UrlState, choice, whole

_THUMBNAILS = 20


@dataclass(frozen=True)
class Source:
    dataset_name: str
    index: int | None  # None for an upload
    upload: bytes | None  # a PNG

    @property
    def dataset(self) -> Dataset:
        return DATASETS[self.dataset_name]

    def load(self) -> tuple[Tensor, Tensor | None]:
        """A batch of one image, and its label if it has one."""
        if self.upload:
            return read_picture(self.upload, self.dataset.shape)[None] / 255, None
        pixels, labels = resources.test_images(self.dataset_name, [self.index or 0])
        return pixels / 255, labels


def _picture_from_link(text: str) -> bytes:
    data = urlsafe_b64decode(text)
    read_picture(data, (3, 1, 1))  # raises unless it is a picture
    return data


IMAGE_FIELDS = {
    "model": choice(MODELS, "cifar10-resnet20"),
    "index": whole(0, 9_999, None),
    "upload": Field(None, _picture_from_link, lambda data: urlsafe_b64encode(data).decode()),
}


def _dataset(state: UrlState) -> Dataset:
    return DATASETS[MODELS[state["model"]].dataset]


def model_picker(state: UrlState, resets: Callable[[str, bool], dict[str, Any]]) -> Dataset:
    """`resets` is given the model before the change, and whether the data set stays the same."""
    before, dataset = MODELS[state["model"]], _dataset(state)
    if state["index"] is None:
        state["index"] = SHOWCASE_INDEX[dataset.name]

    def changed() -> None:
        same_data = _dataset(state) == dataset
        if not same_data and state["upload"] and st.session_state.get("file"):
            _take_upload(state)
        state.change(**resets(before.name, same_data), **({} if same_data else {"index": None}))

    about = f"{before.accuracy:.2%} test accuracy.{' Downloads on first use.' * before.needs_download}"
    bound: dict[str, Any] = state.bind("model") | {"on_change": changed}
    st.selectbox("Model", list(MODELS), format_func=resources.model_label, help=about, **bound)
    return dataset


def index_and_upload(state: UrlState, **resets: Any) -> None:
    def uploaded() -> None:
        state.change(**resets)
        _take_upload(state)

    last = _dataset(state).sizes["test"] - 1
    st.number_input("Test image number", 0, last, **state.bind("index", upload=None, **resets))
    about = "It is cropped to a square and shrunk to the model's size. The page's link then holds that small copy."
    st.file_uploader("Or your own picture", key="file", on_change=uploaded, help=about)


def _take_upload(state: UrlState) -> None:
    state["upload"] = None
    if file := st.session_state["file"]:
        try:
            state["upload"] = png(read_picture(file.getvalue(), _dataset(state).shape))
        except InputError as error:
            st.session_state["upload_problem"] = f"{file.name}: {error}"


def thumbnails(state: UrlState, **resets: Any) -> Source:
    if message := st.session_state.pop("upload_problem", None):
        shell.problem(message)
    dataset = _dataset(state).name
    css, names = _thumbnail_style(dataset)
    if not state["upload"]:
        css += f".st-key-thumb-{state['index']} button{{outline:3px solid #6366f1;outline-offset:1px}}"
    st.html(f"<style>{css}</style>")
    with st.container(horizontal=True, key="thumbnails"):
        for index, name in enumerate(names):
            chosen = {"index": index, "upload": None, **resets}
            st.button(f"Image {index}: {name}", f"thumb-{index}", on_click=state.change, kwargs=chosen, width="stretch")
    return Source(dataset, None if state["upload"] else state["index"], state["upload"])


@cache
def _thumbnail_style(dataset: str) -> tuple[str, list[str]]:
    images, labels = resources.test_images(dataset, list(range(_THUMBNAILS)))
    rules = (f".st-key-thumb-{i} button{{background-image:url({data_uri(image)})}}" for i, image in enumerate(images))
    return "".join(rules), [DATASETS[dataset].classes[label] for label in labels]
