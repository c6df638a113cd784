"""A class of thirty on one server, on loopback. The visitors speak Streamlit's own protocol, without a browser."""

import asyncio
import random
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import psutil
import torch
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.asyncio.client import connect

from benchmarks.harness import serving
from fwcore.data.datasets import load_pixels
from fwcore.ui.pictures import data_uri

VISITORS, INTERVAL, DURATION = 30, 10, 300
_METHODS = ("fw", "fwm", "afw", "pfw", "pgd", "mifgsm")


class Visitor:
    """Asks for a page, and reruns its fragment for as long as the server says to, as a browser does."""

    def __init__(self, socket: Any) -> None:
        self.socket = socket

    async def _run(self, request: BackMsg) -> tuple[list[Any], Any]:
        await self.socket.send(request.SerializeToString())
        elements, rerun = [], None
        while True:
            message = ForwardMsg.FromString(await self.socket.recv())
            if message.HasField("auto_rerun"):
                rerun = message.auto_rerun
            elif message.delta.HasField("new_element"):
                elements.append(message.delta.new_element)
            elif message.HasField("script_finished") and message.script_finished != ForwardMsg.FINISHED_EARLY_FOR_RERUN:
                return elements, rerun

    async def visit(self, page: str, query: dict[str, Any], click: str = "", until: str = "") -> list[Any]:
        request = BackMsg()
        request.rerun_script.page_name, request.rerun_script.query_string = page, urlencode(query)
        if click:
            request.rerun_script.widget_states.widgets.add(id=click, trigger_value=True)
        elements, rerun = await self._run(request)
        while rerun and until not in "".join(element.markdown.body for element in elements):
            await asyncio.sleep(rerun.interval)
            request.rerun_script.fragment_id, request.rerun_script.is_auto_rerun = rerun.fragment_id, True
            elements, _ = await self._run(request)
            if any(element.HasField("exception") or "fw-problem" in element.html.body[:40] for element in elements):
                break
        return elements


async def _student(url: str, number: int, thumbnails: list[str], waits: list[float], faults: list[str]) -> None:
    chance, started = random.Random(number), time.monotonic() + INTERVAL * number / VISITORS
    async with connect(url, max_size=None) as socket:
        for turn in range(DURATION // INTERVAL):
            await asyncio.sleep(started + turn * INTERVAL - time.monotonic())
            index, seed = chance.randrange(len(thumbnails)), 1000 * number + turn
            query = {"index": index, "method": chance.choice(_METHODS), "norm": chance.choice(["l1", "l2", "linf"])}
            asked, ending = time.monotonic(), f"seed {seed}."
            elements = await asyncio.wait_for(Visitor(socket).visit("", query | {"seed": seed}, until=ending), 60)
            waits.append(time.monotonic() - asked)
            shown = "".join(element.html.body + element.markdown.body for element in elements)
            if ending not in shown or f'alt="Original" src="{thumbnails[index]}"' not in shown:
                faults.append(f"visitor {number}, turn {turn}")


async def _lesson(address: str, folder: Path) -> None:
    url = f"{address.replace('http', 'ws')}/_stcore/stream"
    sweep = {"data": "cifar10", "methods": "fw,fwm,afw,pfw,pgd", "steps": 20, "images": 10_000}
    async with connect(url, max_size=None) as socket:
        page = await Visitor(socket).visit("sweep", sweep)
        start = next(element.button.id for element in page if element.button.label == "Start the sweep")
        await Visitor(socket).visit("sweep", sweep, click=start)

    (server,) = psutil.Process().children()
    thumbnails = [data_uri(image) for image in load_pixels("cifar10", 20)[0]]
    waits: list[float] = []
    faults: list[str] = []
    memory = []
    students = asyncio.gather(*(_student(url, number, thumbnails, waits, faults) for number in range(VISITORS)))
    while not students.done():
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(students), DURATION / 5)
        memory.append(f"{server.memory_info().rss / 2**30:.2f}")
    students.result()
    slow, quick = statistics.quantiles(waits, n=20)[-1], sum(wait <= 2 for wait in waits) / len(waits)
    print(f"  {len(waits)} attacks, {len(faults)} with an error or a crossed result {faults[:3] or ''}")
    print(f"  median {statistics.median(waits):.2f} s, 95th percentile {slow:.2f} s, {quick:.1%} within 2 s")
    print(f"  server memory each minute, GB: {', '.join(memory)}")
    print(f"  the sweep finished {len(list(folder.rglob('*.parquet')))} chunks meanwhile")


def classroom(device: torch.device) -> None:
    """30 visitors, each with a new 20-step attack on cifar10-resnet20 every 10 s for 5 minutes, beside a sweep."""
    command = [sys.executable, "-m", "fwcore", "app", "--host", "127.0.0.1", "--device", device, "--port"]
    with tempfile.TemporaryDirectory() as folder, serving(command, Path(folder)) as address:
        asyncio.run(_lesson(address, Path(folder)))
