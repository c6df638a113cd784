"""Exactly which pixels flip a prediction."""

from functools import partial

import streamlit as st

from fwcore.names import UNITS
from fwcore.ui import shell
from fwcore.ui.image_controls import index_and_upload, model_picker, thumbnails
from fwcore.ui.live import follow, job_for
from fwcore.ui.pixel_editor import pixel_editor, state
from fwcore.ui.pixel_survey import PixelRequest, run_search, survey_view

with shell.page("pixels"):
    state.load()
    with st.sidebar:
        dataset = model_picker(state, lambda before, same_data: {"edits": [], "survey": None})
        bound = state.bind("unit", edits=[])
        st.segmented_control(
            "Count", list(UNITS), format_func=UNITS.__getitem__, required=True, width="stretch", **bound
        )
        st.caption("A colour pixel has three values: red, green and blue.")
        st.select_slider("Gradient calls", sorted({20, 60, 100, 200, state["steps"]}), **state.bind("steps", edits=[]))
        tool = "undo" if state["challenge"] else "paint"
        st.toggle("Challenge: beat the search by hand", **state.bind("challenge", edits=[], tool=tool))
        index_and_upload(state, edits=[])
    source = thumbnails(state, edits=[])
    request = partial(PixelRequest, state["model"], state["unit"], state["steps"])
    job = job_for("pixels", request(source), run_search)
    state.store()
    follow("pixels", job, partial(pixel_editor, state["model"], source))

    if not dataset.labelled:
        st.stop()
    st.subheader("Over the test set", anchor=False)
    sizes = sorted({20, 50, 100, 200, 1000, state["survey"] or 20})
    st.segmented_control("Search the first", sizes, format_func="{} images".format, **state.bind("survey"))
    if state["survey"]:
        survey = request(state["survey"])
        follow("survey", job_for("survey", survey, run_search), partial(survey_view, survey))
