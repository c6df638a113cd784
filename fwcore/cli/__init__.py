"""The `fwcore` command."""
