"""Our results against the paper's: which cells agree, and which conclusions hold."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from fwcore.evaluation.paper import published
from fwcore.evaluation.paper.protocol import EXPERIMENTS
from fwcore.evaluation.paper.reproduce import Record
from fwcore.names import format_eps

# In points. Table 4's weights are not the paper's, so there the drops from clean accuracy are compared.
TOLERANCES = {"table5": {"fw": 0.15, "fwm": 0.15, "afw": 0.3, "fgsm": 0.6}, "table4": {"fw": 0.7}}
_WHOLE_TEST_SET = 10_000


def difference_in_points(record: Record, row: dict[str, Any]) -> float:
    difference = 100 * (row["accuracy"] - row["paper_accuracy"])
    if record["name"] == "table4":
        difference -= 100 * record["clean_accuracy"] - published.MODELS[record["model"]][3]
    return float(round(difference, 2))


def misses(record: Record, row: dict[str, Any]) -> bool:
    """Whether a cell is further from the paper than we hold ourselves to."""
    tolerance = TOLERANCES.get(record["name"], {}).get(row["method"])
    if tolerance is None or "paper_accuracy" not in row or record["images"] < _WHOLE_TEST_SET:
        return False
    return abs(difference_in_points(record, row)) > tolerance


def _hardest_cells(record: Record) -> pd.DataFrame:
    """By method: the row with the most steps, at the largest ε."""
    rows = pd.DataFrame(record["rows"])
    hardest: pd.DataFrame = rows[rows.eps == rows.eps.max()]
    return hardest.sort_values("steps").groupby("method").last()


def _ahead(record: Record, leader: float, other: float) -> bool:
    """By more than a point and more than three images; a smaller lead is not called one."""
    return bool(other - leader > max(0.01, 3 / record["images"]))


def conclusions(paper: Record, defaults: Record, l2: Record, linf: Record) -> Iterator[tuple[str, str]]:
    """(the paper's claim, what these results say about it)."""
    theirs, ours = _hardest_cells(paper), _hardest_cells(defaults)
    accuracy, nnz, runtime = theirs.accuracy, theirs.mean_nnz, theirs.ms_per_image
    where = f"{EXPERIMENTS[paper['name']].steps[-1]} steps at ε = {format_eps(float(theirs.eps.max()))}"

    fw, pgd = ours.accuracy["fw"], ours.accuracy["pgd"]
    if _ahead(defaults, fw, pgd):
        verdict = "Holds."
    else:
        verdict = (
            "The large lead needs a weak PGD." if _ahead(paper, accuracy["fw"], accuracy["pgd"]) else "Not seen here."
        )
    yield (
        "Frank-Wolfe beats PGD on ℓ1.",
        f"{verdict} With {where}, FW leaves {accuracy['fw']:.2%} "
        f"and a dense PGD like the paper's {accuracy['pgd']:.2%}. "
        f"Under our defaults FW leaves {fw:.2%} and a sparse PGD {pgd:.2%}.",
    )
    variants = accuracy[["fwm", "afw", "pfw"]]
    yield (
        "Momentum and away steps add no strength.",
        f"{'Does not hold' if _ahead(paper, variants.min(), accuracy['fw']) else 'Holds'}. "
        f"FWm, AFW and PFW leave {variants.min():.2%} to {variants.max():.2%}.",
    )
    yield (
        "Frank-Wolfe's ℓ1 perturbations are very sparse.",
        f"{'Holds' if nnz['fw'] < 10 else 'Does not hold'}. On average FW changes {nnz['fw']:.1f} values, "
        f"FWm {nnz['fwm']:.1f}, AFW {nnz['afw']:.1f} and PFW {nnz['pfw']:.1f}.",
    )
    afw_cost, pgd_cost = runtime["afw"] / runtime["fw"], runtime["pgd"] / runtime["fw"]
    yield (
        "AFW does not batch, and PGD is slow.",
        f"{'Holds' if min(afw_cost, pgd_cost) > 10 else 'Does not hold'}. "
        f"In batches AFW takes {afw_cost:.1f}× FW's time and PGD {pgd_cost:.1f}×, against 100× or more in Table 5.",
    )
    dense = [_hardest_cells(record).accuracy["fw"] for record in (l2, linf)]
    stronger = [left < accuracy["fw"] for left in dense]
    yield (
        "The other norms make stronger attacks at the same ε.",
        f"{'Holds' if all(stronger) else 'Seen for ℓ∞ only' if stronger[1] else 'Does not hold'}. "
        f"FW leaves {dense[0]:.2%} on ℓ2 and {dense[1]:.2%} on ℓ∞; those balls contain the ℓ1 ball.",
    )
