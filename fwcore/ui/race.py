"""The Compare page: several attacks on one image."""

from dataclasses import replace
from html import escape
from itertools import product

import streamlit as st
import torch

from fwcore.attacks.settings import Settings
from fwcore.evaluation.budgets import default_eps, eps_ladder
from fwcore.evaluation.verdict import threat_model_of
from fwcore.figures.perturbation import magnified
from fwcore.figures.race_charts import atoms_chart, race_chart
from fwcore.models.catalogue import MODELS
from fwcore.models.pipelines import Pipeline
from fwcore.names import ALL_NORMS, METHODS, NORMS, STEP_RULE_TITLES, counted, format_eps
from fwcore.ui import shell
from fwcore.ui.image_controls import IMAGE_FIELDS, index_and_upload, model_picker, thumbnails
from fwcore.ui.jobs import Job
from fwcore.ui.live_attack import Finished, Request, run_attack
from fwcore.ui.pictures import ringed_picture
from fwcore.ui.url_state import EPS, UrlState, choice, several, whole

MOST_RUNS = 8
_AXES = {"gradient_calls": "Gradient calls", "seconds": "Time"}
Race = tuple[tuple[str, Request], ...]

state = UrlState(
    "compare",
    {
        **IMAGE_FIELDS,
        "methods": several(choice(METHODS, None), ["fw", "afw", "pfw", "pgd"]),
        "norms": several(choice(ALL_NORMS, None), ["l1"]),
        "rules": several(choice(STEP_RULE_TITLES, None), []),
        **{f"eps_{norm}": EPS for norm in NORMS},
        "steps": whole(1, 200, 30),
        "against": choice(_AXES, "gradient_calls"),
    },
)


def race_controls() -> Race:
    with st.sidebar:
        model_picker(state, lambda before, same_data: {} if same_data else {f"eps_{norm}": None for norm in NORMS})
        st.multiselect("Methods", list(METHODS), format_func=lambda name: METHODS[name].short, **state.bind("methods"))
        st.multiselect("Norms", list(ALL_NORMS), format_func=ALL_NORMS.__getitem__, **state.bind("norms"))
        titles = STEP_RULE_TITLES
        st.multiselect(
            "Step rules",
            list(titles),
            format_func=titles.__getitem__,
            placeholder="Each method's own",
            **state.bind("rules"),
        )
        for norm in filter(NORMS.__contains__, state["norms"]):
            name = f"eps_{norm}"
            state[name] = default_eps(MODELS[state["model"]], norm) if state[name] is None else state[name]
            ladder = sorted({*eps_ladder(MODELS[state["model"]], norm), state[name]})
            st.select_slider(f"Budget ε in {NORMS[norm]}", ladder, format_func=format_eps, **state.bind(name))
        st.select_slider("Steps", sorted({5, 10, 20, 30, 50, 100, 200, state["steps"]}), **state.bind("steps"))
        index_and_upload(state)
    source, runs = thumbnails(state), {}
    for method, norm, rule in product(state["methods"], state["norms"], state["rules"] or [None]):
        info = METHODS[method]
        if norm in info.norms:
            rule = rule if "step_rule" in info.options else None
            eps = None if info.minimises_norm else state[f"eps_{norm}"]
            # Every run reports the margin, or their curves could not share an axis.
            settings = Settings.of(method, norm, state["steps"], eps=eps, step_rule=rule, loss="margin")
            parts = (info.short, ALL_NORMS[norm] * (len(state["norms"]) > 1), rule and STEP_RULE_TITLES[rule])
            runs[", ".join(filter(None, parts))] = Request(Pipeline.parse(state["model"]), source, None, settings)
    for info in (METHODS[method] for method in state["methods"]):
        if not set(info.norms) & set(state["norms"]):
            st.info(f"{info.short} is left out: it works in {' or '.join(ALL_NORMS[norm] for norm in info.norms)}.")
    if len(runs) > MOST_RUNS:
        st.info(f"That makes {len(runs)} runs; the first {MOST_RUNS} are shown.")
    return tuple(runs.items())[:MOST_RUNS]


def run_race(race: Race, job: Job[dict[str, Finished]]) -> dict[str, Finished]:
    return {name: run_attack(request, job) for name, request in race}


def race_view(race: Race, runs: dict[str, Finished]) -> None:
    if next(iter(runs.values())).result.clean_error:
        shell.banner("not-attacked", "Nothing to flip: the model already gets this image wrong", "Pick another one.")
        return
    classes, figures = race[0][1].dataset.classes, ""
    for name, run in runs.items():
        result = run.result
        outcome = (
            f"{classes[int(result.prediction)]}, from step {int(result.flip_step)}" if result.success else "not flipped"
        )
        cost = f"{counted(int(result.nnz), 'value')} · {result.seconds:.2f} s"
        figures += (
            f"<figure><b>{escape(name)}</b>{ringed_picture(magnified(result.delta[0])[0], name, result.delta[0] != 0)}"
            f'<figcaption><div class="{"fw-changed" * bool(result.success)}">{escape(outcome)}</div>'
            f'<span class="fw-note">{cost}</span></figcaption></figure>'
        )
    st.html(f'<div class="fw-row">{figures}</div>')
    st.segmented_control(
        "Plot against", list(_AXES), format_func=_AXES.__getitem__, required=True, **state.bind("against")
    )

    traces = {
        name: run.trace
        if METHODS[run.result.settings.method].frank_wolfe
        else replace(run.trace, gap=run.trace.gap * torch.nan)
        for name, run in runs.items()
    }
    explores = any(run.result.settings.method == "auto" for run in runs.values())
    beyond = " Auto's early steps may lie beyond ε, and do not count." * explores
    notes = {
        "loss": ("Loss", f"The margin, in logits. Above zero the image has flipped.{beyond}"),
        "gap": ("Duality gap", "For the Frank-Wolfe methods. Zero means stationary."),
        "nnz": ("Changed values", "Fewer is sparser."),
    }
    cards = {title: (note, race_chart(traces, field, state["against"])) for field, (title, note) in notes.items()}
    for name, trace in traces.items():
        if trace.atom_weights.numel():
            cards[f"{name}: the atoms' weights"] = ("Each band is one past answer of the oracle.", atoms_chart(trace))
    shell.cards(cards)
    with st.expander("Threat models"):
        for run in runs.values():
            st.caption(threat_model_of(run.result))
    state.store()
