"""Choosing a model and an image, the same on every page."""

import hashlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import streamlit as st
from torch import Tensor

from fwcore.data.datasets import Dataset
from fwcore.data.image_files import png, read_picture
from fwcore.data.intake import Intake
from fwcore.errors import InputError
from fwcore.models.catalogue import MODELS, ModelSpec
from fwcore.ui import resources, shell
from fwcore.ui.pictures import thumbnail
from fwcore.ui.url_state import Field, LinkError, UrlState, choice, whole

_THUMBNAILS = 20
_MOST_BYTES_IN_LINK, _UPLOADS_KEPT, _PRIVATE = 5000, 5, "kept."


@dataclass(frozen=True)
class Source:
    dataset: Dataset
    index: int | None  # None for an upload
    upload: bytes | None  # a PNG

    def load(self) -> tuple[Tensor, Tensor | None]:
        """A batch of one image, and its label if it has one."""
        if self.upload:
            return read_picture(self.upload, self.dataset.intake)[None] / 255, None
        pixels, labels = resources.test_images(self.dataset, [self.index or 0])
        return pixels / 255, labels


def _picture_in_link(data: bytes) -> str:
    """A large one stays with its visitor, and the link only names it."""
    if len(data) <= _MOST_BYTES_IN_LINK:
        return urlsafe_b64encode(data).decode()
    name, kept = _PRIVATE + hashlib.sha256(data).hexdigest()[:12], st.session_state.get("uploads", {})
    st.session_state["uploads"] = dict(list((kept | {name: data}).items())[-_UPLOADS_KEPT:])
    return name


def _picture_from_link(text: str) -> bytes:
    if text.startswith(_PRIVATE):
        if text not in st.session_state.get("uploads", {}):
            raise LinkError("That picture was too large to travel in a link; upload it again.")
        return bytes(st.session_state["uploads"][text])
    data = urlsafe_b64decode(text)
    read_picture(data, Intake((3, 1, 1)), most_megapixels=1)  # raises unless it is a picture
    return data


IMAGE_FIELDS = {
    "model": choice(MODELS, resources.first_model()),
    "index": whole(0, resources.MOST_IMAGES - 1, None),
    "upload": Field(None, _picture_from_link, _picture_in_link),
}


def _dataset(state: UrlState) -> Dataset:
    return MODELS[state["model"]].dataset


def model_picker(state: UrlState, resets: Callable[[ModelSpec, bool], dict[str, Any]]) -> Dataset:
    """`resets` is given the model before the change, and whether the data set stays the same."""
    before, dataset = MODELS[state["model"]], _dataset(state)
    if state["index"] is not None and state["index"] >= dataset.size:
        st.warning(f"There are only {dataset.size:,} images, so the link's index is not used.")
    if state["index"] is None or state["index"] >= dataset.size:
        state["index"] = dataset.showcase

    def changed() -> None:
        same_data = _dataset(state) == dataset
        if not same_data and state["upload"] and st.session_state.get("file"):
            _take_upload(state)
        state.change(**resets(before, same_data), **({} if same_data else {"index": None}))

    about = "Named by whoever started the server." if before.arguments else f"{before.accuracy:.2%} test accuracy."
    about += " Downloads on first use." * before.needs_download
    bound: dict[str, Any] = state.bind("model") | {"on_change": changed}
    st.selectbox("Model", list(MODELS), format_func=resources.model_label, help=about, **bound)
    return dataset


def counts_up_to(most: int, chosen: int) -> list[int]:
    """For a slider over the number of images."""
    return sorted({most, chosen, *(count for count in (1, 20, 50, 100, 200, 500, 1000, 2000, 5000) if count < most)})


def index_and_upload(state: UrlState, **resets: Any) -> None:
    def uploaded() -> None:
        state.change(**resets)
        _take_upload(state)

    last = _dataset(state).size - 1
    st.number_input("Test image number", 0, last, **state.bind("index", upload=None, **resets))
    about = (
        "The page shows it as the model sees it: cropped and shrunk. A tiny copy, such as 32×32, goes into the link."
    )
    st.file_uploader("Or your own picture", key="file", on_change=uploaded, help=about)


def _take_upload(state: UrlState) -> None:
    state["upload"] = None
    if file := st.session_state["file"]:
        try:
            state["upload"] = png(read_picture(file.getvalue(), _dataset(state).intake))
        except InputError as error:
            st.session_state["upload_problem"] = f"{file.name}: {error}"


def thumbnails(state: UrlState, **resets: Any) -> Source:
    if message := st.session_state.pop("upload_problem", None):
        shell.problem(message)
    dataset = _dataset(state)
    css = _thumbnail_style(dataset)
    if not state["upload"]:
        css += f".st-key-thumb-{state['index']} button{{outline:3px solid #6366f1;outline-offset:1px}}"
    st.html(f"<style>{css}</style>")
    with st.container(horizontal=True, key="thumbnails"):
        for index in range(min(_THUMBNAILS, dataset.size)):
            chosen = {"index": index, "upload": None, **resets}
            st.button(f"Image {index}", f"thumb-{index}", on_click=state.change, kwargs=chosen, width="stretch")
    return Source(dataset, None if state["upload"] else state["index"], state["upload"])


@cache
def _thumbnail_style(dataset: Dataset) -> str:
    images, _ = resources.test_images(dataset, list(range(min(_THUMBNAILS, dataset.size))))
    return "".join(f".st-key-thumb-{i} button{{background-image:url({thumbnail(x)})}}" for i, x in enumerate(images))
