"""Where the benchmarks leave their tables and plots."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fwcore.figures.style import ACCENT, FLIP, HELD
from fwcore.names import NORMS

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


def strength_chart(table: pd.DataFrame) -> Figure:
    figure = Figure((9, 3.2), layout="constrained")
    panels = figure.subplots(1, len(NORMS), sharey=True)
    for axes, (norm, title) in zip(panels, NORMS.items(), strict=True):
        rows = table[table.norm == norm]
        names = rows.model + rows["held out"].map({True: " (held out)", False: ""})
        for column, colour, shift in (("auto-50", ACCENT, -0.19), ("auto-100", HELD, 0.19)):
            axes.barh(np.arange(len(rows)) + shift, rows[column] - rows["APGD-100"], 0.38, color=colour, label=column)
        axes.axvline(0, color="black", lw=1)
        axes.set_yticks(range(len(rows)), names)
        axes.set_title(title)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=2, frameon=False)
    figure.supxlabel("Accuracy left, less APGD-100's, in points. Left of the line is stronger.", fontsize="medium")
    return figure
