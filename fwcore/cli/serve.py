"""`fwcore app`."""

import os
import socket
from argparse import Namespace

from streamlit.web.cli import main as streamlit

from fwcore.cli.main import EVERY_INTERFACE
from fwcore.errors import InputError
from fwcore.paths import APP_ROOT

_CLASSROOM_PORT = 8501


def run_app(arguments: Namespace) -> None:
    if arguments.device:
        from fwcore.devices import resolve_device

        os.environ["FWCORE_DEVICE"] = str(resolve_device(arguments.device))
    port, flags = arguments.port, []
    if port is not None and not 0 < port < 65536:
        raise InputError(f"The port must be from 1 to 65535, not {port}.")
    if arguments.host:
        port = port or _CLASSROOM_PORT
        _open_the_room(arguments.host, port)
        # Streamlit's own welcome asks a server on the internet for this machine's address.
        flags = [f"--server.address={arguments.host}", "--logger.hideWelcomeMessage=true"]
    streamlit(["run", str(APP_ROOT / "app.py"), *flags, *([f"--server.port={port}"] if port else [])])


def _open_the_room(host: str, port: int) -> None:
    import psutil

    from fwcore.ui.resources import warm_up

    print("Warming up the models…", flush=True)
    warm_up()
    addresses = [host]
    if host == EVERY_INTERFACE:
        known = (address for interface in psutil.net_if_addrs().values() for address in interface)
        addresses = [a.address for a in known if a.family == socket.AF_INET and not a.address.startswith("127.")]
    print(
        "Open to anyone who can reach:", *(f"  http://{address}:{port}" for address in addresses), sep="\n", flush=True
    )
