"""Tables as text. Users' names stay text in every format."""

import re

import pandas as pd

from fwcore.names import format_eps, row_title

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"} | {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "\n": " ",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


def csv(table: pd.DataFrame) -> bytes:
    def defused(cell: object) -> object:
        # A spreadsheet would run a cell that starts like a formula.
        return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell

    return table.map(defused).to_csv(index=False, lineterminator="\n").encode(errors="replace")


def latex(table: pd.DataFrame) -> bytes:
    """Accuracy in %, a column for each ε. Needs booktabs. Comments give the threat models at the largest ε."""
    eps, escapes = sorted(set(table.eps)), str.maketrans(_LATEX)
    last = table[table.eps == eps[-1]]
    lines = [
        *(f"% {threat}" for threat in last.get("threat_model", pd.Series()).dropna()),
        rf"\begin{{tabular}}{{ll{'r' * len(eps)}}}",
        r"\toprule",
        rf" & & \multicolumn{{{len(eps)}}}{{c}}{{Accuracy (\%) at $\varepsilon$}} \\",
        rf"\cmidrule(l){{3-{2 + len(eps)}}}",
        " & ".join(["Model", "Attack (steps)", *map(format_eps, eps)]) + r" \\",
    ]
    for model, rows in table.groupby("model", sort=False):
        lines.append(r"\midrule")
        name = str(model).translate(escapes)
        for _, cells in rows.groupby(["method", "steps"], sort=False):
            title = row_title(cells.method.iloc[0], cells.steps.iloc[0]).translate(escapes)
            lines.append(" & ".join([name, title, *(f"{100 * value:.2f}" for value in cells.accuracy)]) + r" \\")
            name = ""
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]).encode()
