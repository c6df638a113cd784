"""The Pixels page's clickable image, and what the model makes of each edit."""

from pathlib import Path

import streamlit as st
import torch
from torch import Tensor

from fwcore.attacks.losses import LOSSES
from fwcore.data.image_files import to_bytes
from fwcore.evaluation.pixels import FewestPixels, changed_values
from fwcore.models.classifier import Classifier, finite_gradient
from fwcore.names import UNITS, counted
from fwcore.ui import resources, shell
from fwcore.ui.image_controls import IMAGE_FIELDS, Source
from fwcore.ui.pictures import ringed_picture
from fwcore.ui.take_away import take_away
from fwcore.ui.url_state import Field, UrlState, choice, flag, require, several, whole

Edit = tuple[int, int, str]  # row, column and colour
_TOOLS = {"undo": "Undo or restore", "paint": "Paint"}
_MOST_EDITS = 200
_SCRIPT = Path(__file__).with_name("pixel_grid.js").read_text(encoding="utf-8")


def _colour(text: str) -> str:
    return str(require(len(bytes.fromhex(text)) == 3 and len(text) == 6, text))


def _edit(text: str) -> Edit:
    row, column, colour = text.split("-")
    return int(row), int(column), _colour(colour)


state = UrlState(
    "pixels",
    {
        **IMAGE_FIELDS,
        "unit": choice(UNITS, "value"),
        "steps": whole(5, 300, 60),
        "challenge": flag(False),
        "gradient": flag(False),
        "tool": choice(_TOOLS, "undo"),
        "colour": Field("#00ff00", lambda text: "#" + _colour(text), lambda colour: colour[1:]),
        "edits": several(Field(None, _edit, lambda edit: "{}-{}-{}".format(*edit)), []),
        "survey": whole(1, 1000, None),
    },
)


def _edited(start: Tensor) -> Tensor:
    pixels = start.clone()
    for row, column, colour in state["edits"][:_MOST_EDITS]:
        if row < pixels.shape[1] and column < pixels.shape[2]:
            levels = torch.tensor(list(bytes.fromhex(colour)), dtype=torch.uint8)
            pixels[:, row, column] = levels if len(pixels) == 3 else levels.float().mean().round().byte()
    return pixels


def _click(original: Tensor, start: Tensor) -> None:
    row, column = st.session_state["grid"].clicked
    others = [edit for edit in state["edits"] if edit[:2] != (row, column)]
    colour = state["colour"][1:]
    if state["tool"] == "undo":
        unchanged = len(others) < len(state["edits"]) or torch.equal(start[:, row, column], original[:, row, column])
        colour = "" if unchanged else bytes(original[:, row, column].expand(3).tolist()).hex()
    state.change(edits=(others + [(row, column, colour)] * bool(colour))[-_MOST_EDITS:])


def _promise(classifier: Classifier, pixels: Tensor, label: Tensor) -> Tensor:
    """What each pixel would gain, were the model linear, if its best value went to black or white."""
    image = (pixels[None] / 255).to(classifier.device).requires_grad_()
    margin = LOSSES["margin"].score(classifier.logits(image), label.to(classifier.device), targeted=False)
    gradient = finite_gradient(margin.sum(), image)
    return (gradient * ((gradient > 0).float() - image.detach()))[0].amax(0).cpu()


def pixel_editor(model: str, source: Source, result: FewestPixels) -> None:
    classifier, classes, unit = resources.classifier(model), source.dataset.classes, state["unit"]
    original, found = to_bytes(result.original[0]), to_bytes(result.adversarial[0])
    start = original if state["challenge"] else found
    pixels = _edited(start)
    confidence, answer = classifier.judge((pixels[None] / 255).to(classifier.device))[0].softmax(0).max(0)
    flipped, label = int(answer) != int(result.labels), classes[int(result.labels)]
    changed = pixels != original
    used, record = (int((mask if unit == "value" else mask.any(0)).sum()) for mask in (changed, found != original))

    headline = f"The model says {classes[int(answer)]} ({confidence:.1%}), with {counted(used, unit)} changed"
    detail = (
        f"The search flips this {label} with {counted(record, unit)}."
        if result.success
        else "The search found no flip."
    )
    if result.clean_error:
        detail = f"It already gets this {label} wrong, so there is nothing to flip."
    elif state["challenge"] and flipped:
        detail += (
            " You beat it!"
            if used < record or not result.success
            else " You match it."
            if used == record
            else " Can you use fewer?"
        )
    facts = {
        "Smallest ℓ1 radius found": f"{float(result.l1_radius):.3g}",
        "Gradient calls": str(int(result.gradient_calls)),
        "Forward calls": str(int(result.forward_calls)),
        "Time": f"{result.seconds:.2f} s on {result.device}",
    }
    shell.banner("flipped" if flipped else "held", headline, detail, facts if result.success else {})

    left, right = st.columns([5, 6], gap="medium")
    with left:
        heat = _promise(classifier, pixels, result.labels) if state["gradient"] else None
        grid = st.components.v2.component(
            "pixel_grid", html='<div class="fw-grid"></div>', js=_SCRIPT, isolate_styles=False
        )
        data = {
            "html": ringed_picture(pixels, "Edited image", changed, _MOST_EDITS, heat),
            "rows": pixels.shape[1],
            "columns": pixels.shape[2],
        }
        grid(key="grid", data=data, on_clicked_change=lambda: _click(original, start))
    with right:
        with st.container(horizontal=True, vertical_alignment="bottom"):
            st.segmented_control(
                "A click will", list(_TOOLS), format_func=_TOOLS.__getitem__, required=True, **state.bind("tool")
            )
            st.color_picker("Paint", **state.bind("colour", tool="paint"))
            st.button("Start again", on_click=state.change, kwargs={"edits": []}, disabled=not state["edits"])
        st.toggle("Overlay the gradient", **state.bind("gradient"))
        if state["gradient"]:
            st.caption(
                "Red is where one value, sent to black or white, promises most. The search tries the reddest first: "
                "undo a pixel to see why it was chosen."
            )
        _table(classifier, result, pixels)
    if not state["challenge"]:
        take_away(model, source, result, pixels, int(answer))
    state.store()


def _table(classifier: Classifier, result: FewestPixels, pixels: Tensor) -> None:
    channels = ("red", "green", "blue") if len(pixels) == 3 else ("grey",)
    header = ("Row", "Col.", "Channel", "Before", "After", "Step", "Worth")
    rows = [
        (
            *(row["row"], row["column"], channels[row["channel"]], row["before"], row["after"]),
            "by hand" if row["step"] != row["step"] else int(row["step"]),
            f"{'<mark>needed</mark> ' * row['needed']}{row['margin_lost']:.2f}",
        )
        for row in changed_values(classifier, result, pixels).to_dict("records")
    ]
    if rows:
        shell.table(header, rows, tall=False)
        st.caption("Worth is the wrong answer's lead, in logits, lost by undoing it. A needed value holds the flip.")
    else:
        st.caption("Nothing is changed. Choose Paint and click the image.")
