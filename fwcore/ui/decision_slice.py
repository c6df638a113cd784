"""The Learn page's slice through a real model."""

import streamlit as st

from fwcore.attacks.settings import Settings
from fwcore.errors import InputError
from fwcore.evaluation.budgets import default_eps
from fwcore.evaluation.lessons import Slice, decision_slice
from fwcore.figures.lesson_charts import slice_chart
from fwcore.models.catalogue import MODELS
from fwcore.models.pipelines import Pipeline
from fwcore.names import format_eps
from fwcore.ui import resources, shell
from fwcore.ui.image_controls import index_and_upload, model_picker, thumbnails
from fwcore.ui.jobs import Job
from fwcore.ui.live import follow, job_for
from fwcore.ui.live_attack import Request, run_attack
from fwcore.ui.url_state import UrlState


def _run(request: Request, job: Job[Slice]) -> Slice:
    result = run_attack(request, job).result
    if not result.success:
        cause = "The model already gets this image wrong" if result.clean_error else "This image withstands the attack"
        raise InputError(f"{cause}, so there is no boundary to show; pick another.")
    return decision_slice(resources.classifier(request.pipeline.name), result, lambda: job.report(None))


def slice_lesson(state: UrlState) -> None:
    with st.sidebar:
        model_picker(state, lambda before, same_data: {})
        index_and_upload(state)
    eps = default_eps(MODELS[state["model"]], "l2")
    request = Request(Pipeline.parse(state["model"]), thumbnails(state), None, Settings.of("fw", "l2", eps=eps))
    note = (
        f"Each colour is the model's answer on a plane through the image. δ is a Frank-Wolfe attack with ℓ2 ≤ "
        f"{format_eps(eps)}. Compare how far you must go along it with how far in a random direction."
    )

    def show(plane: Slice) -> None:
        shell.card("The boundary is close, in one direction", note, slice_chart(plane, request.dataset.classes))

    follow("slice", job_for("slice", request, _run), show)
