"""Accuracy against ε over a whole test set."""

import streamlit as st

from fwcore.ui import shell
from fwcore.ui.sweep_controls import earlier_sweeps, start_panel, state, sweep_controls
from fwcore.ui.sweep_view import sweep_view

with shell.page("sweep"):
    state.load()
    request = sweep_controls()
    state.store()
    st.title("How much accuracy is left?", anchor=False)
    st.caption(
        "A sweep attacks every test image at each budget ε. It runs on the server and is saved as it goes, "
        "so you can reload this page or close it."
    )
    with st.container():
        start_panel(request)
        earlier_sweeps()
    if state["sweep"]:
        sweep_view(state["sweep"])
