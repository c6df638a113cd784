"""`fwcore app`."""

import os
from argparse import Namespace

from streamlit.web.cli import main as streamlit

from fwcore.errors import InputError
from fwcore.paths import APP_ROOT


def run_app(arguments: Namespace) -> None:
    if arguments.device:
        from fwcore.devices import resolve_device

        os.environ["FWCORE_DEVICE"] = str(resolve_device(arguments.device))
    if arguments.port is not None and not 0 < arguments.port < 65536:
        raise InputError(f"The port must be from 1 to 65535, not {arguments.port}.")
    streamlit(["run", str(APP_ROOT / "app.py"), *([f"--server.port={arguments.port}"] if arguments.port else [])])
