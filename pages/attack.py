"""Attack one image and watch every step."""

from fwcore.ui import shell
from fwcore.ui.attack_controls import attack_controls, state
from fwcore.ui.attack_view import attack_view
from fwcore.ui.live import job_for
from fwcore.ui.live_attack import run_attack

with shell.page("attack"):
    state.load()
    request = attack_controls()
    job = job_for("attack", request, run_attack)
    state.store()
    attack_view(request, job)
