"""Per-image records, summed into tables."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from fwcore.attacks.settings import Settings
from fwcore.errors import InputError
from fwcore.evaluation.chunk import EXACT
from fwcore.evaluation.store import Manifest, Store, read_part
from fwcore.evaluation.verdict import threat_model

WORST_CASE = "worst case"
CELL = ["model", "method", "steps", "eps"]
_Z = 1.959964  # 95%


def wilson_interval(share: "pd.Series[float]", count: "pd.Series[int]") -> tuple["pd.Series[float]", ...]:
    centre = share + _Z**2 / (2 * count)
    spread = _Z * (share * (1 - share) / count + _Z**2 / (4 * count**2)) ** 0.5
    scale = 1 + _Z**2 / count
    return ((centre - spread) / scale).clip(0, share), ((centre + spread) / scale).clip(share, 1)


class SweepResult:
    """Tables over the images that are finished so far. They read one part at a time, whatever the sweep's size."""

    def __init__(self, manifest: Manifest, parts: Sequence[Path | pa.Buffer]) -> None:
        self.manifest, self.parts = manifest, parts

    @property
    def norm(self) -> str:
        return str(self.manifest["plan"]["cells"][-1]["norm"])

    def table(self) -> pd.DataFrame:
        """One row for each model, method, step count and ε."""
        table, plan = self._summed(_attacks, CELL), self.manifest["plan"]
        cells = {(cell["method"], cell["steps"], cell["eps"]): Settings(**cell) for cell in plan["cells"]}
        defences = {model["name"]: model["defences"] for model in self.manifest["models"]}
        coarse = {model["name"]: bool(model.get("bfloat16")) for model in self.manifest["models"]}
        table["threat_model"] = [
            threat_model(
                cells[method, steps, eps].as_run(coarse[model]), calls, defences[model], plan["target"] is not None
            )
            for model, method, steps, eps, calls in table[[*CELL, "gradient_calls"]].to_numpy()
        ]
        return table

    def per_class(self) -> pd.DataFrame:
        return self._summed(_attacks, [*CELL, "label"]).sort_values("label", kind="stable", ignore_index=True)

    def worst_case(self) -> pd.DataFrame:
        """For each model and ε: an image counts as correct only if it survived every method."""
        return self._summed(_worst_of_each_image, CELL)

    def exact(self) -> pd.DataFrame:
        """The true robust accuracy of the models that are linear; empty for the others."""
        return self._summed(lambda part: part[part.method == EXACT], CELL)

    def records(self) -> pd.DataFrame:
        """One row for each image and cell."""
        return pd.concat([_attacks(part) for part in self._read()], ignore_index=True)

    def flipped(self, model: str, method: str, steps: int, eps: float) -> pd.DataFrame:
        """The records of the images that one cell flipped."""
        cell = pd.DataFrame([[model, method, steps, eps]], columns=CELL)
        return pd.concat([part[part.success].merge(cell) for part in self._read()], ignore_index=True)

    def _read(self) -> Iterator[pd.DataFrame]:
        if not self.parts:
            raise InputError("This sweep has finished no images yet; run it again to continue.")
        return map(read_part, self.parts)

    def _summed(self, rows_of: Callable[[pd.DataFrame], pd.DataFrame], keys: list[str]) -> pd.DataFrame:
        totals = pd.concat([_totals(rows_of(part), keys) for part in self._read()]).groupby(keys, sort=False).sum()
        accuracy = totals.correct / totals.images
        low, high = wilson_interval(accuracy, totals.images)
        columns = {
            "accuracy": accuracy,
            "accuracy_low": low,
            "accuracy_high": high,
            "clean_accuracy": totals.clean_correct / totals.images,
            "success_rate": totals.success / totals.at_risk,
            "mean_nnz": totals.nnz / totals.attacked,
            "gradient_calls": totals.gradient_calls / totals.images,
            "seconds_per_image": totals.seconds / totals.images,
            "images": totals.images,
        }
        return pd.DataFrame(columns).reset_index()


def load_sweep(folder: str | Path) -> SweepResult:
    """Open a stored sweep, finished or not."""
    store = Store(Path(folder))
    return SweepResult(store.manifest(), store.part_paths())


def _attacks(part: pd.DataFrame) -> pd.DataFrame:
    return part[part.method != EXACT]


def _worst_of_each_image(part: pd.DataFrame) -> pd.DataFrame:
    rows = part[part.method != EXACT].assign(correct=part.prediction == part.label)
    image = ["eps", "index"]
    costs = rows.groupby(image)[["gradient_calls", "seconds"]].transform("sum")
    rows = rows.assign(method=WORST_CASE, steps=rows.steps.max(), **costs)
    return rows.sort_values(["eps", "success", "correct", "nnz"], ascending=[True, False, True, True]).drop_duplicates(
        image
    )


def _totals(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    clean_correct = rows.clean_prediction == rows.label
    counted = rows[[*keys, "attacked", "gradient_calls", "seconds"]].assign(
        images=1,
        correct=rows.prediction == rows.label,
        clean_correct=clean_correct,
        at_risk=clean_correct & rows.attacked,
        success=rows.success,
        nnz=rows.nnz.astype("int64"),
    )
    return counted.groupby(keys, sort=False).sum().reset_index()
