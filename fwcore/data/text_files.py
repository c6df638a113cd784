"""Text as editors and spreadsheets save it."""

from pathlib import Path

from charset_normalizer import from_bytes

from fwcore.errors import InputError

MAX_TEXT_MEGABYTES = 500


def read_text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"There is no file {path}; check the path.")
    if path.stat().st_size > MAX_TEXT_MEGABYTES << 20:
        raise InputError(f"{path} is over {MAX_TEXT_MEGABYTES} MB; split it.")
    text = from_bytes(path.read_bytes(), threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"])
    if not text:
        raise InputError(f"{path} is not text in a known encoding; save it as UTF-8.")
    return str(min(text, key=lambda match: (not match.bom, match.encoding != "utf_8", match.encoding != "cp1252")))
