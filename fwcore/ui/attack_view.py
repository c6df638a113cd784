"""The Attack page's pictures, verdict and charts, live and afterwards."""

from collections.abc import Callable, Sequence
from html import escape

import streamlit as st
from torch import Tensor

from fwcore.attacks.eight_bit import rounded
from fwcore.attacks.method import StepKind
from fwcore.attacks.trace import Trace
from fwcore.evaluation.verdict import Verdict, threat_model, verdict_of
from fwcore.figures import attack_charts
from fwcore.names import LOSS_TITLES, counted
from fwcore.ui import shell
from fwcore.ui.attack_controls import state
from fwcore.ui.jobs import Job
from fwcore.ui.live_attack import Finished, Request, forget_job
from fwcore.ui.pictures import triptych

_QUICK = 0.6  # seconds; an attack that ends within this is drawn once, finished
_REFRESH = 0.4


def attack_view(request: Request, job: Job[Finished]) -> None:
    running = not job.finished(within=_QUICK)

    @st.fragment(run_every=_REFRESH if running else None)
    def view() -> None:
        if running and job.finished():
            st.rerun()
        if running:
            _running(request, job)
        elif job.result:
            _finished(request, job.result)
        elif job.error:
            shell.problem(job.error)
            if st.button("Try again"):
                forget_job()
                st.rerun()

    view()


def _running(request: Request, job: Job[Finished]) -> None:
    if job.download or job.progress is None:
        title, fraction = job.download or ("Getting the model ready", 0.0)
        _banner(Verdict("running", f"{title}…", "The attack starts by itself.", {}))
        st.progress(fraction)
        return
    original, before, trace = job.progress
    step, last = len(trace) - 1, _last_step(request)
    _banner(
        Verdict("running", f"Attacking: step {step} of {last}", "Change any control to cancel.", _facts(trace, step))
    )
    _show(request, original, before, trace, step, -1, last, lambda: st.progress(step / last))


def _finished(request: Request, finished: Finished) -> None:
    result, trace = finished.result, finished.trace
    verdict = verdict_of(result, finished.saved, request.dataset.classes)
    _banner(verdict)
    last, best = len(trace) - 1, int(result.best_step)
    shown = best if state["step"] is None else min(state["step"], last)

    def scrubber() -> None:
        if not last:
            return
        st.session_state["scrubber"] = shown
        kind = attack_charts.STEP_KINDS[StepKind(int(trace.step_kind[shown, 0]))]
        facts = ", ".join(f"{name.lower()} {value}" for name, value in _facts(trace, shown).items())
        st.slider(
            "Replay the steps",
            0,
            last,
            key="scrubber",
            on_change=lambda: state.change(step=st.session_state["scrubber"]),
        )
        st.caption(f"Step {shown}{', the best one' * (shown == best)} ({kind}): {facts}.")

    before = result.clean_logits[0].softmax(0)
    _show(request, result.original, before, trace, shown, int(result.flip_step), max(last, 1), scrubber)
    own_label = " The picture has no label, so the model's own answer stands in for one." * bool(request.upload)
    st.caption(f"{threat_model(result.settings)}.{own_label}")
    state.store()


def _last_step(request: Request) -> int:
    return request.settings.restarts * (request.settings.steps + 1) - 1


def _facts(trace: Trace, step: int) -> dict[str, str]:
    facts = {"Loss": f"{float(trace.loss[step, 0]):.4g}", "Changed": counted(int(trace.nnz[step, 0]), "value")}
    if size := float(trace.step_size[step, 0]):
        facts["Step size"] = f"{size:.3g}"
    if atoms := int(trace.active_set_size[step, 0]):
        facts["Active set of"] = counted(atoms, "atom")
    return facts


def _banner(verdict: Verdict) -> None:
    facts = "".join(
        f"<span><span>{escape(name)}</span> {escape(value)}</span>" for name, value in verdict.facts.items()
    )
    st.html(
        f'<div class="fw-banner fw-{verdict.outcome}" role="status"><strong>{escape(verdict.headline)}</strong>'
        f'{escape(verdict.detail)}<div class="fw-facts">{facts}</div></div>'
    )


def _answer(probabilities: Tensor, classes: Sequence[str]) -> str:
    confidence, best = probabilities.max(0)
    return f"{classes[int(best)]} · {confidence:.1%}"


def _show(
    request: Request,
    original: Tensor,
    before: Tensor,
    trace: Trace,
    step: int,
    flip_step: int,
    last_step: int,
    under_pictures: Callable[[], object],
) -> None:
    classes, perturbed, after = request.dataset.classes, trace.iterate[step], trace.probabilities[step, 0]
    delta = (perturbed - original)[0]
    pixels = rounded(original, perturbed, request.settings)[0]
    flipped = bool(before.argmax() != after.argmax())
    st.html(
        triptych(original[0], pixels, delta, _answer(before, classes), _answer(after, classes), flipped, state["rings"])
    )
    with st.container(gap=None):
        under_pictures()

    loss_title = LOSS_TITLES[request.settings.loss]
    if request.target is not None and request.settings.loss == "ce":
        loss_title = "Minus the target's cross-entropy"
    charts = {
        "Sparsity": (attack_charts.sparsity_heatmap(delta), "Where the budget went. Blank pixels are untouched."),
        "Class probabilities": (attack_charts.probability_bars(before, after, classes), "Before and after the attack."),
        "Loss": (
            attack_charts.loss_curve(trace, step, flip_step, last_step),
            f"{loss_title}. The attack pushes it up.",
        ),
        "Duality gap": (
            attack_charts.gap_curve(trace, step, flip_step, last_step),
            "What a full step would gain if the loss were linear. Zero means stationary; "
            "the loss is not concave, so it certifies nothing.",
        ),
    }
    for column, (title, (figure, caption)) in zip([*st.columns(2), *st.columns(2)], charts.items(), strict=True):
        with column, st.container(border=True, height="stretch", gap="xsmall"):
            st.subheader(title, anchor=False)
            st.caption(caption)
            shell.chart(figure, title)
