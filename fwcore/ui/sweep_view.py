"""A sweep's curves, tables and flipped images, while it runs and afterwards."""

from dataclasses import asdict
from html import escape
from urllib.parse import urlencode

import pandas as pd
import streamlit as st

from fwcore.evaluation.results import SweepResult, load_sweep
from fwcore.figures.exports import sweep_exports
from fwcore.figures.sweep_charts import MOST_CLASSES, accuracy_chart, all_curves, per_class_chart
from fwcore.models.pipelines import Pipeline
from fwcore.names import METHODS, counted, format_eps, row_title
from fwcore.ui import background, resources, shell
from fwcore.ui.method_controls import METHOD_FIELDS
from fwcore.ui.pictures import thumbnail
from fwcore.ui.pipeline_controls import pipeline_query
from fwcore.ui.sweep_jobs import SweepRequest, sweep_folder

_THUMBNAILS_A_PAGE = 20


def sweep_view(name: str) -> None:
    background.watch(sweep_folder(name), lambda: _results(name))


def _results(name: str) -> None:
    folder = sweep_folder(name)
    running = background.is_running(folder)
    if not (folder / "manifest.json").exists():
        return
    result = load_sweep(folder)
    request = SweepRequest.from_manifest(result.manifest)
    curves, per_class = _tables(name, len(result.parts)) if result.parts else (None, None)
    done = 0 if curves is None else int(curves.groupby("model").images.max().sum())
    total = request.images * len(request.models)
    with st.container(horizontal=True, vertical_alignment="center"):
        if not running and done < total:
            st.button("Resume", type="primary", icon=":material/play_arrow:", on_click=request.start, args=(name,))
        status = "So far" if running else "Finished" if done == total else f"Stopped after {done:,} of {total:,} images"
        st.html(f'<div role="status"><b>{status}:</b> {escape(request.title())}</div>')
    if curves is None or per_class is None:
        return

    by_model = list(curves.groupby("model", sort=False))
    for first in range(0, len(by_model), 2):
        for column, (model, rows) in zip(st.columns(min(2, len(by_model))), by_model[first:], strict=False):
            with column, st.container(border=True, gap="xsmall"):
                st.html(f'<h3 class="fw-heading">{escape(resources.model_label(str(model)))}</h3>')
                clean = f"{rows.clean_accuracy.iloc[0]:.2%} on {counted(rows.images.max(), 'clean image')}"
                exact = " Exact is a linear model's true robust accuracy." * bool((rows.method == "exact").any())
                st.caption(f"{clean}. Lower is a stronger attack; bands are 95% intervals.{exact}")
                shell.chart(accuracy_chart(rows, request.plan.norm), f"curves:{model}")

    st.subheader("Every cell", anchor=False)
    st.caption(
        "Tick a row to see its classes and the images that it flipped. The worst case counts a flip by any method."
    )
    cells = curves[curves.method.isin(METHODS)]
    picked = st.dataframe(
        _readable(curves),
        hide_index=True,
        on_select="rerun",
        selection_mode="single-row",
        key=f"cells:{name}",
        height=320,
    ).selection.rows
    cell = curves.iloc[picked[0]] if picked else cells.iloc[len(request.plan.eps) // 2]
    if cell.method in METHODS:
        _cell_view(name, result, request, cell, per_class)
    else:
        st.info("That row is no single attack; tick a method's row to see its images.")
    st.subheader("Export", anchor=False)
    shell.download_buttons(sweep_exports(result), name)


@st.cache_data(max_entries=8, show_spinner=False)
def _tables(name: str, finished_parts: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    result = load_sweep(sweep_folder(name))
    return all_curves(result), result.per_class()


@st.cache_data(max_entries=8, show_spinner=False)
def _flipped(name: str, finished_parts: int, model: str, method: str, steps: int, eps: float) -> pd.DataFrame:
    return load_sweep(sweep_folder(name)).flipped(model, method, steps, eps)


def _readable(curves: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Model": curves.model,
            "Attack (steps)": list(map(row_title, curves.method, curves.steps)),
            "ε": curves.eps.map(format_eps),
            "Accuracy, %": (100 * curves.accuracy).round(2),
            "95% interval": list(map("{:.1%} to {:.1%}".format, curves.accuracy_low, curves.accuracy_high)),
            "Success rate, %": (100 * curves.success_rate).round(2),
            "Mean nnz": curves.mean_nnz.round(1),
            "Gradient calls": curves.gradient_calls.round(1),
            "ms an image": (1000 * curves.seconds_per_image).round(3),
        }
    )


def _cell_view(name: str, result: SweepResult, request: SweepRequest, cell: pd.Series, per_class: pd.DataFrame) -> None:
    model, method, steps, eps = cell.model, cell.method, int(cell.steps), float(cell.eps)
    classes = next(entry["class_names"] for entry in result.manifest["models"] if entry["name"] == model)
    pipeline = Pipeline.parse(model)
    title = f"{row_title(method, steps)} on {pipeline.title}"
    st.caption(cell.threat_model)
    left, right = st.columns(2, border=True)
    with left:
        st.subheader("Accuracy by class" if len(classes) <= MOST_CLASSES else "The weakest classes", anchor=False)
        shell.note(title)
        rows = per_class[(per_class.model == model) & (per_class.method == method) & (per_class.steps == steps)]
        shell.chart(per_class_chart(rows, classes), "per-class")
    with right:
        flips = _flipped(name, len(result.parts), model, method, steps, eps)
        st.subheader(counted(len(flips), "flipped image"), anchor=False)
        shell.note(f"{title}, ε = {format_eps(eps)}. Click one to open it on the Attack page.")
        if flips.empty:
            return
        pages = -(-len(flips) // _THUMBNAILS_A_PAGE)
        holder = st.container()
        page = min(pages, st.number_input("Page", 1, None, key="flips-page", width=140))
        shown = flips[(page - 1) * _THUMBNAILS_A_PAGE :][:_THUMBNAILS_A_PAGE].to_dict("records")
        images, _ = resources.test_images(pipeline.dataset, [flip["index"] for flip in shown])
        settings = next(c for c in request.plan.cells() if (c.method, c.steps, c.eps) == (method, steps, eps))
        stated = asdict(settings) | {"target": request.plan.target, "adaptive": int(settings.adaptive)}
        names = ("method", "norm", "steps", "adaptive", "eot", *METHOD_FIELDS)
        shared = pipeline_query(pipeline) | {name: stated[name] for name in names if stated[name] is not None}
        links = ""
        for flip, image in zip(shown, images, strict=True):
            query = urlencode(shared | {"index": flip["index"], "eps": format_eps(flip["found_at_eps"])})
            change = escape(f"{classes[flip['label']]} → {classes[flip['prediction']]}")
            links += (
                f'<a href="./?{escape(query)}"><img alt="Image {flip["index"]}" src="{thumbnail(image)}">{change}</a>'
            )
        holder.html(f'<div class="fw-links">{links}</div>')
