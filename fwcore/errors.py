"""Errors whose message is written for the user."""


class FwcoreError(Exception):
    """The command line and the app show these as one sentence, with no traceback."""


class InputError(FwcoreError, ValueError):
    """A setting, image, label or file cannot be used as given."""


class DownloadError(FwcoreError, OSError):
    """A file is not on this machine and could not be fetched."""


class StorageError(FwcoreError, OSError):
    """Results could not be written."""
