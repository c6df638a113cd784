"""Attack one image and watch every step."""

from fwcore.ui import shell
from fwcore.ui.attack_controls import attack_controls, state
from fwcore.ui.attack_view import attack_view
from fwcore.ui.live_attack import job_for

with shell.page("attack"):
    state.load()
    request = attack_controls()
    job = job_for(request)
    state.store()
    attack_view(request, job)
