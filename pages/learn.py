"""How the attacks work, small enough to see."""

import streamlit as st

from fwcore.ui import shell
from fwcore.ui.decision_slice import slice_lesson
from fwcore.ui.image_controls import IMAGE_FIELDS
from fwcore.ui.playground import PLAYGROUND_FIELDS, playground
from fwcore.ui.url_state import UrlState, choice
from fwcore.ui.worked_examples import EXAMPLE_FIELDS, worked_examples

LESSONS = {
    "playground": ("Two-pixel playground", PLAYGROUND_FIELDS, playground),
    "examples": ("Worked examples", EXAMPLE_FIELDS, worked_examples),
    "slice": ("A slice through a real model", IMAGE_FIELDS, slice_lesson),
}
state = UrlState(
    "learn", {"lesson": choice(LESSONS, "playground"), **PLAYGROUND_FIELDS, **EXAMPLE_FIELDS, **IMAGE_FIELDS}
)

with shell.page("learn"):
    state.load()
    st.segmented_control(
        "Lesson",
        list(LESSONS),
        format_func=lambda name: LESSONS[name][0],
        required=True,
        label_visibility="collapsed",
        **state.bind("lesson"),
    )
    _, fields, show = LESSONS[state["lesson"]]
    show(state)
    state.store(only=("lesson", *fields))
