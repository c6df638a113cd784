"""Each way of getting the app serves it from outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from benchmarks.harness import serving

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git", "streamlit"])
def test_the_app_is_served(source, page, tmp_path):
    site, environment = tmp_path / "site", {"FWCORE_DATA": str(tmp_path / "data")}
    command = [sys.executable, "-m", "streamlit", "run", ROOT / "app.py", "--server.port"]
    if source != "streamlit":
        package = f"git+{ROOT.as_uri()}"
        if source == "wheel":
            subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
            (package,) = tmp_path.glob("*.whl")
        subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, package], check=True)
        command, environment = [site / "bin/fwcore", "app", "--port"], environment | {"PYTHONPATH": str(site)}
        where = [sys.executable, "-c", "from fwcore.paths import APP_ROOT; print(APP_ROOT)"]
        assert str(site) in subprocess.check_output(where, cwd=tmp_path, env=os.environ | environment, text=True)
    with serving(command, tmp_path, environment) as address:
        page.goto(address)
        expect(page.locator(".fw-flipped")).to_be_visible()
        if sys.platform == "linux":
            port = f":{int(address.rpartition(':')[2]):04X}"
            sockets = [
                line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()
            ]
            listening = {
                fields[1].removesuffix(port) for fields in sockets if fields[1].endswith(port) and fields[3] == "0A"
            }
            assert listening
            assert listening <= {"0100007F", "00000000000000000000000001000000"}  # 127.0.0.1 and ::1
