"""The Attack page's pictures, verdict and charts, live and afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import streamlit as st
from torch import Tensor

from fwcore.attacks.eight_bit import rounded
from fwcore.attacks.method import StepKind
from fwcore.attacks.trace import Trace
from fwcore.evaluation.verdict import NO_LABEL, threat_model_of, verdict_of
from fwcore.figures import attack_charts
from fwcore.geometry.norms import sizes
from fwcore.names import ALL_NORMS, LOSS_TITLES, METHODS, counted
from fwcore.ui import shell
from fwcore.ui.attack_controls import state
from fwcore.ui.jobs import Job
from fwcore.ui.live import follow
from fwcore.ui.live_attack import Finished, Request
from fwcore.ui.pictures import triptych
from fwcore.ui.take_away import take_away


@dataclass(frozen=True)
class _Moment:
    """One step of an attack, as it is shown."""

    original: Tensor
    trace: Trace
    step: int
    before: Tensor  # class probabilities
    after: Tensor

    @property
    def delta(self) -> Tensor:
        return (self.trace.iterate[self.step] - self.original)[0]

    def facts(self) -> dict[str, str]:
        trace, step = self.trace, self.step
        facts = {"Loss": f"{float(trace.loss[step, 0]):.4g}", "Changed": counted(int(trace.nnz[step, 0]), "value")}
        if size := float(trace.step_size[step, 0]):
            facts["Step size"] = f"{size:.3g}"
        if atoms := int(trace.active_set_size[step, 0]):
            facts["Active set of"] = counted(atoms, "atom")
        return facts


def attack_view(request: Request, job: Job[Finished]) -> None:
    follow("attack", job, partial(_finished, request), partial(_running, request))


def _running(request: Request, progress: tuple[Tensor, Tensor, Trace]) -> None:
    original, before, trace = progress
    step, last = len(trace) - 1, request.settings.runs * (request.settings.steps + 1) - 1
    moment = _Moment(original, trace, step, before, trace.probabilities[step, 0])
    shell.banner("running", f"Attacking: step {step} of {last}", "Change any control to cancel.", moment.facts())
    _pictures(request, moment)
    with st.container(gap=None):
        st.progress(step / last)
    _charts(request, moment, -1, last)


def _finished(request: Request, finished: Finished) -> None:
    result, trace = finished.result, finished.trace
    verdict = verdict_of(result, finished.saved, request.dataset.classes)
    shell.banner(verdict.outcome, verdict.headline, verdict.detail, verdict.facts)
    last, best = len(trace) - 1, int(result.best_step)
    shown = best if state["step"] is None else min(state["step"], last)
    # The result is shown as it was judged and as it would be saved; other steps as the search saw them.
    after = result.logits[0].softmax(0) if shown == best else trace.probabilities[shown, 0]
    moment = _Moment(result.original, trace, shown, result.clean_logits[0].softmax(0), after)
    _pictures(request, moment, finished.saved.pixels if shown == best and result.success else None)
    with st.container(gap=None):
        if last:
            _scrubber(moment, last, best)
    _charts(request, moment, int(result.flip_step), max(last, 1))
    take_away(request.pipeline.name, request.source, result, finished.saved.pixels[0], int(finished.saved.prediction))
    own_label = f" {NO_LABEL}" * bool(request.source.upload or not request.dataset.labelled)
    st.caption(f"{threat_model_of(result)}.{own_label}")
    state.store()


def _scrubber(moment: _Moment, last: int, best: int) -> None:
    session = st.session_state
    session["scrubber"] = moment.step
    st.slider("Replay the steps", 0, last, key="scrubber", on_change=lambda: state.change(step=session["scrubber"]))
    kind = attack_charts.STEP_KINDS[StepKind(int(moment.trace.step_kind[moment.step, 0]))]
    facts = ", ".join(f"{name.lower()} {value}" for name, value in moment.facts().items())
    st.caption(f"Step {moment.step}{', the best one' * (moment.step == best)} ({kind}): {facts}.")


def _answer(probabilities: Tensor, classes: Sequence[str]) -> str:
    confidence, best = probabilities.max(0)
    return f"{classes[int(best)]} · {confidence:.1%}"


def _pictures(request: Request, moment: _Moment, saved: Tensor | None = None) -> None:
    pixels = rounded(moment.original, moment.trace.iterate[moment.step], request.settings) if saved is None else saved
    before, after = (_answer(side, request.dataset.classes) for side in (moment.before, moment.after))
    flipped = bool(moment.before.argmax() != moment.after.argmax())
    st.html(triptych(moment.original[0], pixels[0], moment.delta, before, after, flipped, state["rings"]))


def _charts(request: Request, moment: _Moment, flip_step: int, last_step: int) -> None:
    settings, trace = request.settings, moment.trace
    curve = partial(attack_charts.curve, trace=trace, shown=moment.step, flip_step=flip_step, last_step=last_step)
    loss_note = f"{LOSS_TITLES[settings.loss or 'ce']}. The attack pushes it up."
    if settings.loss == "margin":
        loss_note = "The margin, in logits. Above zero the attacker has the answer that it wants."
    elif request.target is not None:
        loss_note = "Minus the target's cross-entropy. The attack pushes it up to zero."
    bars = attack_charts.probability_bars(moment.before, moment.after, request.dataset.classes)
    heatmap = attack_charts.sparsity_heatmap(moment.delta)
    charts = {
        "Sparsity": ("Where the change went. Blank pixels are untouched.", heatmap),
        "Class probabilities": ("Before and after the attack.", bars),
        "Loss": (loss_note, curve(trace.loss[:, 0])),
    }
    if METHODS[settings.method].frank_wolfe:
        note = "What a full step would gain if the loss were linear. The loss is not concave, so a gap of zero "
        charts["Duality gap"] = (note + "means stationary and certifies nothing.", curve(trace.gap[:, 0]))
    else:
        size = sizes((trace.iterate - moment.original).flatten(1), settings.norm)
        aim = "The result is the smallest that flips." if settings.minimises_norm else "It may not pass ε."
        if settings.method == "auto":
            aim = "It explores beyond ε, but only steps within ε count."
        charts["Size of the change"] = (f"Its {ALL_NORMS[settings.norm]} norm. {aim}", curve(size))
    if "searches" in METHODS[settings.method].options:
        note = "The weight of the margin against the size. The attack searches for the least that flips."
        charts["The constant c"] = (note, curve(trace.constant[:, 0], logarithmic=True))
    shell.cards(charts)
