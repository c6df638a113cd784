"""The paper's tables and figures: recorded results, or this machine's own rerun."""

from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import streamlit as st

from fwcore.data.datasets import DATASETS
from fwcore.evaluation.paper import gallery
from fwcore.evaluation.paper.comparison import TOLERANCES, conclusions
from fwcore.evaluation.paper.protocol import EXPERIMENTS
from fwcore.evaluation.paper.reproduce import Record, default_images, read_record, recorded, reproduce
from fwcore.figures.exports import record_exports
from fwcore.figures.paper_tables import Cell, laid_out
from fwcore.names import METHODS, counted, format_eps
from fwcore.paths import runs_folder
from fwcore.ui import background, resources, shell
from fwcore.ui.jobs import Job, background_jobs
from fwcore.ui.pictures import triptych

_ENOUGH_IMAGES = 100
_NOTES = {
    "table4": "The paper's weights are not published, so compare drops from clean accuracy. Its model is more "
    "sensitive than ours to every attack, as its FGSM row shows; "
    "a marked cell's drop differs by over {fw:g} points.".format(**TOLERANCES["table4"]),
    "table5": "ε is in normalised units and nothing is clipped. A marked cell is further from the paper than "
    "{fw:g} points for FW, {fwm:g} for FWm, {afw:g} for AFW or {fgsm:g} for FGSM.".format(**TOLERANCES["table5"]),
    "table6": "This attacks the 224×224 input, and our ViT's head is not the paper's. A few images give rough figures. "
    "† The paper's row repeats Table 5's figure for figure, and is a misprint.",
}


def conclusions_view(table: str) -> None:
    records = [recorded(table + suffix) for suffix in ("", "-defaults", "-l2", "-linf")]
    with st.container(border=True):
        st.subheader("Which conclusions hold?", anchor=False)
        if min(record["images"] for record in filter(None, records)) < _ENOUGH_IMAGES:
            st.markdown("Too few images are recorded for this model to tell. See Tables 4 and 5, or rerun on a GPU.")
            return
        st.markdown("\n".join(f"- **{claim}** {answer}" for claim, answer in conclusions(*filter(None, records))))


def experiment_view(name: str) -> None:
    if name in EXPERIMENTS:
        st.subheader(EXPERIMENTS[name].title, anchor=False)
    key = f"rerun:{name}"
    if key not in st.session_state:
        st.session_state[key] = default_images(name, resources.device_choice())
    images = st.session_state[key]
    started = [Path(folder) for folder in list(background_jobs) if Path(folder).parent == _reruns(name)]
    finished = sorted(_reruns(name).glob("*/record.json"), key=lambda path: path.stat().st_mtime)
    folder = started[-1] if started else finished[-1].parent if finished else _reruns(name) / "none"

    def start() -> None:
        target = _reruns(name) / str(st.session_state[key])

        def work(job: Job[Any]) -> None:
            reproduce(name, target, int(target.name), resources.device_choice(), job.report)

        background.start(target, work)

    def show() -> None:
        own, shipped = read_record(folder / "record.json"), recorded(name)
        if own and shipped and not st.toggle("Show this machine's rerun", True, key=f"own:{name}"):
            own = None
        if record := own or shipped:
            _record_view(record, "Rerun" if own else "Recorded")
        else:
            st.caption("No result is recorded for this one; run it to see it.")

    background.watch(folder, show)
    with st.expander("Run it here", icon=":material/replay:", key=f"drawer:{name}", width=340):
        st.number_input("Test images", 1, 10_000, key=key, help="The cost grows in step with the number of images.")
        st.button(f"Start on {counted(images, 'image')}", key=f"start:{name}", type="primary", on_click=start)


def _reruns(name: str) -> Path:
    return runs_folder() / "paper" / name


def _record_view(record: Record, origin: str) -> None:
    clean = f"; clean accuracy {record['clean_accuracy']:.2%}" if "clean_accuracy" in record else ""
    st.caption(f"{origin}: `{record['command']}` on {counted(record['images'], 'image')}, {record['hardware']}{clean}.")
    if record["name"] in gallery.GALLERIES:
        _gallery(record)
        return
    header, body = laid_out(record)
    compared = any(cell.theirs for cells in body.values() for cell in cells)

    def shown(cell: Cell) -> str:
        ours = f"<mark>{cell.ours}</mark>" if cell.misses else cell.ours
        return ours + f"<small>{escape(cell.theirs)}</small>" * compared

    shell.table(header, ([title, *map(shown, cells)] for title, cells in body.items()))
    legend = "Accuracy after attack, in %. " * (record["name"] != "table3")
    st.caption(
        f"{legend}{'Ours first, the printed figure beside it in grey. ' * compared}{_NOTES.get(record['name'], '')}"
    )
    shell.download_buttons(record_exports(record), record["name"])


def _gallery(record: Record) -> None:
    dataset = DATASETS["cifar10"]
    flips = [flip for flip in record["rows"] if flip["index"] < dataset.at_hand]
    if hidden := len(record["rows"]) - len(flips):
        st.info(f"{hidden} more appear once the CIFAR-10 test set is here: run `fwcore fetch cifar10`.")
    for column, series in zip(st.columns(3, border=True), gallery.PLAN.series, strict=True):
        column.subheader(METHODS[series.method].title, anchor=False)
        for flip in (flip for flip in flips if flip["method"] == series.method):
            original = resources.test_images(dataset, [flip["index"]])[0][0]
            levels = gallery.levels_of(flip, original)
            names = dataset.classes[flip["label"]], dataset.classes[flip["prediction"]]
            pictures = triptych(
                original / 255, (original + levels).byte(), levels / 255, *names, flipped=True, rings=True
            )
            column.html(f'<div class="fw-small">{pictures}</div>')
            eps = format_eps(flip["eps"])
            link = {"model": record["model"], "index": flip["index"], "method": flip["method"], "eps": eps}
            query = urlencode(link | {"steps": gallery.STEPS, "early_stop": 1})
            changed = counted(int(levels.any(0).sum()), "pixel")
            column.html(
                f'<span class="fw-note">{changed}, ε = {eps}.</span> <a href="./?{escape(query)}">Open it live</a>'
            )
