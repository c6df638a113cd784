"""The Sweep page's controls."""

import streamlit as st

from fwcore.errors import InputError
from fwcore.evaluation.budgets import default_eps, eps_ladder
from fwcore.evaluation.plan import Plan
from fwcore.evaluation.store import Store
from fwcore.models.catalogue import ModelSpec
from fwcore.models.pipelines import Pipeline
from fwcore.names import ALL_NORMS, METHODS, counted, format_eps
from fwcore.ui import background, resources, shell
from fwcore.ui.image_controls import counts_up_to
from fwcore.ui.method_controls import METHOD_FIELDS, method_options
from fwcore.ui.pipeline_controls import chosen_pipeline, pipeline_fields, pipeline_panel
from fwcore.ui.sweep_jobs import SweepRequest, sweep_folder
from fwcore.ui.url_state import EPS, Field, UrlState, choice, require, several, whole

_STEP_COUNTS = (1, 3, 5, 10, 20, 50, 100, 200, 500)
_MODELS = resources.labelled_models()
_HOSTED = {spec.dataset.name: spec for spec in _MODELS.values() if spec.arguments}
_USUAL = {"mnist": _MODELS["mnist-logreg"], "cifar10": _MODELS["cifar10-resnet20"]}
# By data set, with the model that the host named first.
_DEFAULT_MODELS = _HOSTED | {name: spec for name, spec in _USUAL.items() if name not in _HOSTED}

state = UrlState(
    "sweep",
    {
        "data": choice(_DEFAULT_MODELS, next(iter(_DEFAULT_MODELS))),
        "models": several(choice(_MODELS, None), None),
        "norm": choice(ALL_NORMS, "l1"),
        "methods": several(choice(METHODS, None), ["fw", "afw", "pgd"]),
        "steps": several(whole(1, 1000, None), [10]),
        "long_steps": several(whole(1, 1000, None), [200]),
        "eps": several(EPS, None),
        "images": whole(1, resources.MOST_IMAGES, resources.MOST_IMAGES),
        **METHOD_FIELDS,
        **pipeline_fields(),
        "sweep": Field(None, lambda text: require(text.isalnum() and len(text) <= 32, text)),
    },
)


def sweep_controls() -> SweepRequest | None:
    with st.sidebar:
        bound = state.bind("data", models=None, eps=None, target=None)
        titles = {
            name: "Your images" if name == "own" else spec.dataset.title for name, spec in _DEFAULT_MODELS.items()
        }
        st.segmented_control(
            "Test set",
            list(titles),
            format_func=titles.__getitem__,
            required=True,
            width="stretch",
            **bound,
        )
        default = _DEFAULT_MODELS[state["data"]]
        dataset = default.dataset
        models = [name for name, spec in _MODELS.items() if spec.dataset is dataset]
        chosen = [default.name] if state["models"] is None else state["models"]
        state["models"] = [name for name in chosen if name in models]
        st.multiselect("Models", models, format_func=lambda name: _MODELS[name].title, **state.bind("models"))
        bound = state.bind("norm", eps=None)
        st.segmented_control(
            "Norm", list(ALL_NORMS), format_func=ALL_NORMS.__getitem__, required=True, width="stretch", **bound
        )
        methods = [name for name, info in METHODS.items() if state["norm"] in info.norms]
        if state["methods"]:
            state["methods"] = [name for name in state["methods"] if name in methods] or methods[:1]
        st.multiselect("Methods", methods, format_func=lambda name: METHODS[name].short, **state.bind("methods"))
        steps = _steps()
        eps = _eps_range(default)
        state["images"] = min(state["images"], dataset.size)
        counts = counts_up_to(dataset.size, state["images"])
        st.select_slider("Images", counts, format_func="{:,}".format, **state.bind("images"))
        with st.expander("More settings"):
            options = method_options(state, state["methods"], dataset.classes)
        options |= pipeline_panel(state, dataset)
    if not (state["models"] and steps and all(steps.values())):
        return None
    plan = Plan.grid(state["methods"], eps, steps, state["target"], norm=state["norm"], **options)
    return SweepRequest(tuple(chosen_pipeline(state, model).name for model in state["models"]), state["images"], plan)


def _steps() -> dict[str, list[int]]:
    """By method. A minimum-norm run serves every ε and needs many more steps, so it has a control of its own."""
    fields = {method: "long_steps" if METHODS[method].minimises_norm else "steps" for method in state["methods"]}
    for name, label in (("steps", "Steps"), ("long_steps", "Steps of the minimum-norm methods")):
        if name in fields.values():
            st.multiselect(label, sorted({*_STEP_COUNTS, *state[name]}), **state.bind(name))
    return {method: state[name] for method, name in fields.items()}


def _eps_range(model: ModelSpec) -> tuple[float, ...]:
    ladder = sorted({*eps_ladder(model, state["norm"]), *(state["eps"] or ())})
    if not state["eps"]:
        top = ladder.index(default_eps(model, state["norm"]))
        state["eps"] = (ladder[max(1, top - 7)], ladder[top])
    ends = state["eps"] = (min(state["eps"]), max(state["eps"]))
    st.select_slider("Range of ε", ladder, (ladder[0], ladder[-1]), format_func=format_eps, **state.bind("eps"))
    eps = tuple(value for value in ladder if ends[0] <= value <= ends[1])
    st.caption(f"ε = {', '.join(map(format_eps, eps))}")
    return eps


def start_panel(request: SweepRequest | None) -> None:
    if request is None:
        st.info("Choose at least one model, one method and one step count.")
        return
    name = request.name()
    if name == state["sweep"] and (background.is_running(sweep_folder(name)) or sweep_folder(name).exists()):
        return
    dataset = _DEFAULT_MODELS[state["data"]].dataset
    specs = (spec for model in request.models for spec in Pipeline.parse(model).specs)
    downloads = sorted({spec.title for spec in specs if spec.needs_download})
    if request.images > dataset.at_hand:
        downloads.append(f"the {dataset.title} test set")

    def start() -> None:
        state.change(sweep=name)
        request.start(name)

    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        st.button("Start the sweep", type="primary", icon=":material/play_arrow:", on_click=start)
        calls = counted(request.most_steps() * len(request.models), "attack step")
        with st.spinner("Timing this machine…"):
            seconds = request.most_seconds()
        st.markdown(
            f"**Up to about {shell.duration(seconds)}** on this machine, for at most {calls}; "
            + "less as images flip or converge."
            + f" First it downloads {' and '.join(downloads)}." * bool(downloads),
            width="stretch",
        )


def earlier_sweeps() -> None:
    titles: dict[str, str] = {}
    for path in sorted(sweep_folder().glob("*/manifest.json"), key=lambda path: -path.stat().st_mtime):
        try:
            title = SweepRequest.from_manifest(Store(path.parent).manifest()).title()
        except InputError:
            continue
        titles[path.parent.name] = title + " (running)" * background.is_running(path.parent)
    if titles.keys() - {state["sweep"]}:
        st.session_state["earlier"] = None
        st.selectbox(
            "Earlier sweeps",
            list(titles),
            None,
            titles.__getitem__,
            key="earlier",
            placeholder="Open an earlier sweep",
            label_visibility="collapsed",
            on_change=lambda: state.change(sweep=st.session_state["earlier"]),
        )
