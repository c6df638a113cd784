"""Downloads, and the code that reproduces what is on screen."""

from functools import partial

import streamlit as st
from torch import Tensor

from fwcore.attacks.result import AttackResult
from fwcore.data.image_files import png, to_bytes
from fwcore.figures import takeaways
from fwcore.figures.exports import Exports
from fwcore.models.pipelines import Pipeline
from fwcore.ui import shell
from fwcore.ui.image_controls import Source


def take_away(model: str, source: Source, result: AttackResult, pixels: Tensor, prediction: int) -> None:
    """`prediction` is the model's answer for the bytes `pixels`."""
    before, after = (source.dataset.classes[index] for index in (int(result.clean_prediction), prediction))
    index = source.index if source.dataset.labelled else None
    drawer = st.expander("Take it away: images, arrays, a figure, a GIF and the code", key="drawer", on_change="rerun")
    if not drawer.open:  # even out of sight, code makes the browser load a highlighter of 1.5 MB
        return
    with drawer:
        exports: Exports = {
            "adversarial.png": partial(png, pixels),
            takeaways.UPLOAD_NAME: partial(png, to_bytes(result.original[0])),
            "arrays.npz": partial(takeaways.arrays, result),
            "figure.pdf": partial(takeaways.attack_figure, result, pixels, before, after),
            "attack.gif": partial(takeaways.animation, result),
        }
        shell.download_buttons(exports, "take-away")
        shell.note(f"Checked: the model calls adversarial.png “{after}”. The code runs the search again.")
        pipeline = Pipeline.parse(model)
        st.code(takeaways.python_snippet(pipeline, index, result), "python", wrap_lines=True)
        st.code(takeaways.command_line(pipeline, index, result), "bash", wrap_lines=True)
