"""The processes that share a sweep: this one alone, or all that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from fwcore.devices import DeviceLike


class Team:
    """Only the leader touches the disk, so the machines need no shared folder."""

    def __init__(self, group: Any = None) -> None:
        self._group = group
        self.rank = distributed.get_rank(group) if group else 0
        self.size = distributed.get_world_size(group) if group else 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def exchange(self, item: Any) -> list[Any]:
        """Everyone's item, the leader's first."""
        items = [item] * self.size
        if self._group:
            distributed.all_gather_object(items, item, self._group)
        return items

    def device(self, choice: DeviceLike) -> DeviceLike:
        """A GPU for each rank."""
        if self._group and choice in (None, "auto", "cuda") and torch.cuda.is_available():
            return f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
        return choice


@contextmanager
def torchrun_team(wanted: bool = True) -> Iterator[Team]:
    if not wanted or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team()
        return
    patience = timedelta(days=1)  # the others wait for the slowest chunk
    ours = not distributed.is_initialized()
    if ours:
        distributed.init_process_group("gloo", timeout=patience)
    group = distributed.new_group(backend="gloo", timeout=patience)
    try:
        yield Team(group)
    finally:
        distributed.destroy_process_group(None if ours else group)
