"""Where the benchmarks leave their tables and plots."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from fwcore.figures.style import ACCENT, FLIP

OUT = Path("runs/benchmarks")


def publish(name: str, table: pd.DataFrame, figure: Figure | None = None) -> None:
    print(table.to_string(index=False, float_format="{:.2f}".format))
    OUT.mkdir(parents=True, exist_ok=True)
    table.to_csv(OUT / f"{name}.csv", index=False)
    if figure:
        figure.savefig(OUT / f"{name}.png", dpi=110)


def bar_chart(ratios: "pd.Series[float]", targets: "pd.Series[float]", title: str) -> Figure:
    figure = Figure((7, 0.8 + 0.36 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = [ACCENT if ratio >= target else FLIP for ratio, target in zip(ratios, targets, strict=True)]
    axes.bar_label(axes.barh(ratios.index, ratios, color=colours), fmt="{:.1f}×", label_type="center", color="white")
    axes.plot(targets, range(len(ratios)), "k|", markersize=20, label="target")
    axes.set(title=title)
    axes.invert_yaxis()
    axes.legend(loc="lower right", markerscale=0.5)
    return figure
