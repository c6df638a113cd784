"""What a user waits for."""

import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

from benchmarks.harness import chromium, serving
from benchmarks.timing import timed

_FWCORE = [sys.executable, "-m", "fwcore"]
_MODELS = ("cifar10-resnet20", "mnist-cnn", "timm:resnet18.a1_in1k")
# True once the page has a new verdict, and has drawn all four charts.
_REDRAWN = """before => {
    const picture = document.querySelector('img[alt=Original]');
    return picture && picture.src !== before && !document.querySelector('.fw-running')
        && document.querySelectorAll('.js-plotly-plot').length === 4
        && document.querySelector('[data-testid=stApp]').dataset.testScriptState === 'notRunning';
}"""


def browser(device: torch.device) -> None:
    """From a click on a thumbnail to 20 finished FW steps, and from a pixel edit to its answer."""
    command = [*_FWCORE, "app", "--device", device, "--port"]
    with tempfile.TemporaryDirectory() as folder, serving(command, Path(folder)) as address, chromium() as program:
        page = program.new_page(viewport={"width": 1440, "height": 900})

        def load(model: str) -> None:
            page.goto(f"{address}/?model={model}")
            page.wait_for_function(_REDRAWN, arg="", timeout=120_000)

        def click(index: int) -> None:
            before = page.get_by_alt_text("Original").get_attribute("src")
            page.locator(f".st-key-thumb-{index} button").click()
            page.wait_for_function(_REDRAWN, arg=before)

        for model in _MODELS:
            first, later = (timed(partial(load, model))[0] for _ in range(2))
            print(f"  {model}: first page {first:.1f} s, a later one {later:.1f} s")
            thumbnails = page.locator("[class*=st-key-thumb-] button").count()
            waits = [timed(partial(click, index))[0] for index in range(1, thumbnails)]
            print(f"    change of control: median {statistics.median(waits):.2f} s, slowest {max(waits):.2f} s")

        page.goto(f"{address}/pixels?challenge=1&tool=paint")
        page.get_by_text("with 0 values changed").wait_for()

        def paint(place: int) -> None:
            before = page.locator(".fw-banner strong").inner_text()
            page.get_by_alt_text("Edited image").click(position={"x": 20 * place, "y": 100}, force=True)
            page.wait_for_function("old => document.querySelector('.fw-banner strong').innerText !== old", arg=before)

        waits = [timed(partial(paint, place))[0] for place in range(1, 13)]
        print(f"  pixel edit: median {statistics.median(waits):.2f} s, slowest {max(waits):.2f} s")


def commands(device: torch.device) -> None:
    """Whole commands, start-up included."""
    attacks = (["attack", "--device", str(device), "--model", model] for model in _MODELS)
    for arguments in (["--help"], ["models"], *attacks):
        seconds, _ = timed(partial(subprocess.run, [*_FWCORE, *arguments], check=True, capture_output=True))
        print(f"  fwcore {' '.join(arguments):<52}{seconds:5.2f} s")
