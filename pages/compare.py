"""Methods, norms and step rules racing on one image."""

from functools import partial

import streamlit as st

from fwcore.ui import shell
from fwcore.ui.live import follow, job_for
from fwcore.ui.race import race_controls, race_view, run_race, state

with shell.page("compare"):
    state.load()
    race = race_controls()
    state.store()
    if race:
        follow("compare", job_for("compare", race, run_race), partial(race_view, race))
    else:
        st.info("Choose at least one method, and a norm that it works in.")
