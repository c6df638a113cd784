"""Watch a defence look strong, see why that is an illusion, and break it."""

from fwcore.ui import shell
from fwcore.ui.defence_controls import defence_controls, state
from fwcore.ui.defence_study import run_study
from fwcore.ui.defence_view import study_view
from fwcore.ui.live import job_for

with shell.page("defences"):
    state.load()
    request = defence_controls()
    job = job_for("defences", request, run_study)
    state.store()
    study_view(request, job)
