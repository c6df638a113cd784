"""Timing our own work, without the caller's hooks, in which the app lets other visitors go first."""

import time
from collections.abc import Callable


class Stopwatch:
    def __init__(self) -> None:
        self._started = time.perf_counter()

    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def aside(self, hook: Callable[..., None], *arguments: object) -> None:
        paused = time.perf_counter()
        hook(*arguments)
        self._started += time.perf_counter() - paused
