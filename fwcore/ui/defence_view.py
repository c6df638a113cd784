"""The Defences page's results."""

from functools import partial
from html import escape

import streamlit as st

from fwcore.attacks.result import AttackResult
from fwcore.evaluation.checklist import Diagnosis, Finding
from fwcore.evaluation.verdict import threat_model_of
from fwcore.figures.transfer_chart import transfer_chart
from fwcore.models.catalogue import MODELS
from fwcore.names import counted
from fwcore.ui import shell
from fwcore.ui.defence_study import Study, StudyRequest
from fwcore.ui.jobs import Job
from fwcore.ui.live import follow


def study_view(request: StudyRequest, job: Job[Study]) -> None:
    follow("defences", job, partial(_show, request, running=False), partial(_show, request, running=True))


def _show(request: StudyRequest, study: Study, running: bool) -> None:
    diagnosis = study.diagnosis
    if diagnosis is None:
        shell.banner("running", "Attacking…", "First naively, then adaptively.")
        return
    _headline(request, diagnosis, running)
    cards = [
        _card("No attack", 1 - float(diagnosis.naive.clean_error.float().mean()), _clean_note(request)),
        _card("Naive attack", diagnosis.naive.accuracy, threat_model_of(diagnosis.naive)),
        _card("Adaptive attack", diagnosis.adaptive.accuracy, threat_model_of(diagnosis.adaptive)),
    ]
    st.html(f'<div class="fw-cards">{"".join(cards)}</div>')

    st.subheader("Why: the checklist", anchor=False)
    st.caption(
        "Each check questions the naive attack's figure. A difference counts only when chance would not explain it."
    )
    st.html(f'<table class="fw-checks">{"".join(map(_check_row, diagnosis.findings))}</table>')

    if study.trained:
        st.subheader("What does help: adversarial training", anchor=False)
        st.caption(
            "The same network trained on clean images, and on attacked ones. Neither has a defence in front of it."
        )
        st.html(f'<div class="fw-cards">{"".join(map(_trained_card, study.trained, study.trained.values()))}</div>')
    if study.transfer is not None:
        st.subheader("Does an attack on one model fool another?", anchor=False)
        st.caption(
            "Success rate, on the images that both models get right. White-box cells used the target's own gradients."
        )
        shell.chart(transfer_chart(study.transfer), "transfer")
        st.caption(f"The first row's attack: {study.transfer.threat_model.iloc[0]}")


def _headline(request: StudyRequest, diagnosis: Diagnosis, running: bool) -> None:
    naive, adaptive, flags = diagnosis.naive.accuracy, diagnosis.adaptive.accuracy, len(diagnosis.flagged)
    figures = f"The naive attack leaves {naive:.0%} accuracy, and the adaptive one {adaptive:.0%}."
    if running:
        shell.banner("running", f"Checking: {counted(len(diagnosis.findings), 'check')} done…", figures)
    elif flags and naive - adaptive > 0.1:
        shell.banner("flipped", "This defence only looks strong", f"{figures} {counted(flags, 'check')} flagged.")
    elif flags:
        shell.banner("flipped", f"{counted(flags, 'check')} flagged: do not trust the naive figure", figures)
    else:
        shell.banner("held", "No sign of masked gradients", f"{figures} That makes the figure credible, not certain.")


def _check_row(finding: Finding) -> str:
    tone, mark = {True: ("fw-flipped", "Flagged"), False: ("fw-held", "Clear"), None: ("", "Not run")}[finding.flagged]
    meaning = (
        escape(finding.meaning) if finding.flagged else f'<span class="fw-note">If so: {escape(finding.meaning)}</span>'
    )
    return (
        f'<tr><td><span class="fw-badge {tone}">{mark}</span></td>'
        f"<td><b>{escape(finding.title)}?</b> {escape(finding.evidence)}<div>{meaning}</div></td></tr>"
    )


def _clean_note(request: StudyRequest) -> str:
    pipeline = request.pipeline
    return f"{pipeline.title}, on the first {counted(request.images, 'test image')} of {pipeline.dataset.title}."


def _trained_card(name: str, result: AttackResult) -> str:
    clean = 1 - float(result.clean_error.float().mean())
    return _card(MODELS[name].title, result.accuracy, threat_model_of(result), f"under attack, {clean:.0%} without")


def _card(title: str, accuracy: float, note: str, unit: str = "accuracy") -> str:
    return (
        f'<div class="fw-card"><b>{escape(title)}</b><div><strong>{accuracy:.0%}</strong> {unit}</div>'
        f'<div class="fw-bar"><div style="width:{accuracy:.1%}"></div></div>'
        f'<small class="fw-note">{escape(note)}</small></div>'
    )
