"""The Pixels page's searches: one image, or the first of a test set."""

from dataclasses import dataclass
from html import escape
from typing import Any
from urllib.parse import urlencode

import streamlit as st

from fwcore.data.image_files import to_bytes
from fwcore.evaluation.pixels import FewestPixels, fewest_pixels
from fwcore.figures.pixel_charts import count_histogram, landing_heatmap
from fwcore.models.catalogue import MODELS
from fwcore.names import counted
from fwcore.ui import resources, shell
from fwcore.ui.image_controls import Source
from fwcore.ui.jobs import Job
from fwcore.ui.pictures import ringed_picture


@dataclass(frozen=True)
class PixelRequest:
    model: str
    unit: str
    steps: int
    images: Source | int  # one image, or how many test images


def run_search(request: PixelRequest, job: Job[FewestPixels]) -> FewestPixels:
    classifier = resources.classifier(request.model)
    if isinstance(request.images, Source):
        images, labels = request.images.load()
    else:
        images, labels = resources.first_images(MODELS[request.model].dataset, request.images)
    options: dict[str, Any] = {"steps": request.steps, "unit": request.unit, "trace": len(images) == 1}
    job.report(None)
    result = fewest_pixels(classifier, images, labels, heartbeat=lambda: job.report(None), **options)
    job.result_bytes = result.trace.iterate.nbytes if result.trace else 2 * images.nbytes
    return result


def survey_view(request: PixelRequest, result: FewestPixels) -> None:
    counts = (result.nnz if request.unit == "value" else result.changed_pixels)[result.success]
    if not len(counts):
        st.info("No image was flipped; try more steps.")
        return
    summary = f"{len(counts)} of {int((~result.clean_error).sum())} correctly classified images flipped"
    left, right = st.columns(2)
    with left:
        shell.card(
            f"How many {request.unit}s it takes",
            f"{summary}; the median is {int(counts.median())}.",
            count_histogram(counts, request.unit),
        )
    with right:
        shell.card("Where the flips land", "How many of them change each pixel.", landing_heatmap(result.delta))
    singles = (result.success & (result.changed_pixels == 1)).nonzero()[:, 0].tolist()
    st.subheader(counted(len(singles), "one-pixel flip"), anchor=False)
    classes, links = MODELS[request.model].dataset.classes, ""
    for index in singles[:60]:
        query = urlencode({"model": request.model, "index": index, "unit": request.unit, "steps": request.steps})
        picture = ringed_picture(to_bytes(result.adversarial[index]), f"Image {index}", result.delta[index] != 0)
        change = f"{classes[int(result.labels[index])]} → {classes[int(result.prediction[index])]}"
        links += f'<a href="./pixels?{escape(query)}">{picture}{escape(change)}</a>'
    st.html(f'<div class="fw-links fw-wide">{links}</div>')
