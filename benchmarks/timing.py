"""Timing rivals fairly on a machine whose speed drifts."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import torch


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    outcome = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started, outcome


def race(rivals: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, tuple[float, Any]]:
    """Each rival's best time and its outcome. They take turns, so that drift hits all alike."""
    runs = [{name: timed(work) for name, work in rivals.items()} for _ in range(rounds)]
    return {name: min((run[name] for run in runs), key=lambda pair: pair[0]) for name in rivals}
