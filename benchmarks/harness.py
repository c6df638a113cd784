"""A real server and a real browser, for the browser tests and the latency benchmark."""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def serving(command: Sequence[object], folder: Path, environment: Mapping[str, str] | None = None) -> Iterator[str]:
    """Run `command`, with a free port appended, in `folder`; yield the app's address."""
    port = free_port()
    variables = {**os.environ, "STREAMLIT_SERVER_HEADLESS": "true", "FWCORE_RUNS": str(folder), **(environment or {})}
    server = subprocess.Popen([*map(str, command), str(port)], cwd=folder, env=variables)
    try:
        deadline = time.monotonic() + 120
        while not _listens(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("The app did not start.")
            time.sleep(0.1)
        yield f"http://localhost:{port}"
    finally:
        server.kill()
        server.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
