"""`fwcore app`."""

import errno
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
    port = port or (_CLASSROOM_PORT if arguments.host else None)
    if port:
        _check_free(arguments.host or "localhost", port)
    if any(getattr(arguments, name) for name in ("model", "data", "weights", "mean", "std", "input_size", "classes")):
        _offer_own_model(arguments)
    if arguments.host and port:
        _open_the_room(arguments.host, port)
        # Streamlit's own welcome asks a server on the internet for this machine's address.
        flags = [f"--server.address={arguments.host}", "--logger.hideWelcomeMessage=true"]
    streamlit(["run", str(APP_ROOT / "app.py"), *flags, *([f"--server.port={port}"] if port else [])])


def _check_free(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use; stop what holds it, or choose another with --port.") from error
        raise InputError(
            f"This machine will not serve on {host}, port {port}; choose another --host or --port."
        ) from error


def _offer_own_model(arguments: Namespace) -> None:
    from fwcore.cli.own_models import pipelines_from
    from fwcore.ui.resources import MOST_IMAGES, offer

    (pipeline,) = pipelines_from(arguments, [arguments.model] if arguments.model else [], MOST_IMAGES)
    if len(pipeline.specs) > 1 or pipeline.defences:
        raise InputError("Name one model; ensembles and defences are chosen on the page.")
    offer(pipeline.specs[0], arguments.data, arguments.check_accuracy)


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
