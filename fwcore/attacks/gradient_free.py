"""Searches that never take a gradient. They are weak, which is the point: no white-box attack should lose to them."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fwcore.attacks.objective import Objective
from fwcore.geometry import FEASIBLE_SETS

# Given a query's number, the generators and the best directions so far: the directions to try.
_Proposal = Callable[[int, list[np.random.Generator], Tensor], Tensor]


def random_noise(objective: Objective, queries: int, tick: Callable[[], None]) -> Tensor:
    """The best of `queries` random extreme points of the feasible set."""

    def propose(query: int, generators: list[np.random.Generator], best: Tensor) -> Tensor:
        return torch.from_numpy(np.stack([each.standard_normal(best.shape[1:]) for each in generators])).to(best)

    return _climb_by_queries(objective, queries, propose, tick)


def square_search(objective: Objective, queries: int, tick: Callable[[], None]) -> Tensor:
    """After the Square Attack: start from stripes, repaint one shrinking square at a time, keep what helps."""
    channels, height, width = objective.classifier.shape

    def propose(query: int, generators: list[np.random.Generator], best: Tensor) -> Tensor:
        side = max(1, round(min(height, width) * 0.5 * (1 - query / queries)))
        patterns = best.cpu().numpy().copy()
        for pattern, generator in zip(patterns, generators, strict=True):
            if query == 0:
                pattern[:] = generator.choice([-1, 1], (channels, 1, width))
                continue
            top, left = generator.integers(height - side + 1), generator.integers(width - side + 1)
            # A little brighter than all before it, so that on ℓ1 the newest square gets the budget.
            paint = generator.choice([-1, 1], (channels, 1, 1)) * (1 + query / queries)
            pattern[:, top : top + side, left : left + side] = paint
        return torch.from_numpy(patterns).to(best)

    return _climb_by_queries(objective, queries, propose, tick)


def _climb_by_queries(objective: Objective, queries: int, propose: _Proposal, tick: Callable[[], None]) -> Tensor:
    settings, generators = objective.settings, objective.generators(0)
    region = FEASIBLE_SETS[settings.norm](objective.originals, settings.eps or 0.0, settings.box)
    directions = objective.originals.new_zeros(len(objective), *objective.classifier.shape)
    scores = torch.full_like(objective.originals[:, 0], -torch.inf)
    rows = torch.arange(len(objective), device=scores.device)
    for query in range(queries):
        tick()
        part = objective.select(rows)
        part.step = query
        tried = propose(query, [generators[row] for row in rows.tolist()], directions[rows])
        seen = part.evaluate(region.select(rows).oracle(tried.flatten(1)), with_gradient=False)
        better = seen.met | (seen.score > scores[rows])
        directions[rows[better]], scores[rows[better]] = tried[better], seen.score[better]
        if not len(rows := rows[~seen.met]):
            break
    return region.oracle(directions.flatten(1))
