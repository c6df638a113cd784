"""The names that users choose from. Free of torch, so that `fwcore --help` answers at once."""

from dataclasses import dataclass

from fwcore.errors import InputError

NORMS = {"l1": "ℓ1", "l2": "ℓ2", "linf": "ℓ∞"}
LOSS_TITLES = {"ce": "Cross-entropy", "margin": "Margin"}
STEP_RULE_TITLES = {"classic": "2/(k+2)", "constant": "Constant", "sqrt": "1/√k", "adaptive": "Adaptive"}


@dataclass(frozen=True)
class MethodInfo:
    title: str
    short: str
    summary: str
    options: tuple[str, ...]  # the settings that mean something to this method alone
    frank_wolfe: bool = False


_STEPPING = ("step_rule", "step_size")
_FW = (*_STEPPING, "gap_tolerance")
_PROJECTED = (*_STEPPING, "l1_share")

METHODS = {
    "fw": MethodInfo(
        "Frank-Wolfe", "FW", "Moves towards the allowed change that the gradient likes best. Never projects.", _FW, True
    ),
    "fwm": MethodInfo(
        "Momentum Frank-Wolfe",
        "FWm",
        "Follows an average of past gradients, which calms Frank-Wolfe's zig-zag.",
        (*_FW, "momentum"),
        True,
    ),
    "afw": MethodInfo(
        "Away-step Frank-Wolfe",
        "AFW",
        "May also step away from an earlier choice that has turned out badly.",
        _FW,
        True,
    ),
    "pfw": MethodInfo(
        "Pairwise Frank-Wolfe",
        "PFW",
        "Moves weight straight from the worst earlier choice to the best new one.",
        _FW,
        True,
    ),
    "fgsm": MethodInfo("Fast gradient (FGSM)", "FGSM", "Spends the whole budget in one step, on one gradient.", ()),
    "bim": MethodInfo(
        "Basic iterative (BIM)", "BIM", "Takes small uphill steps, each projected back into the budget.", _PROJECTED
    ),
    "pgd": MethodInfo(
        "Projected gradient (PGD)", "PGD", "The standard baseline: projected steps from a random start.", _PROJECTED
    ),
    "mifgsm": MethodInfo(
        "Momentum iterative (MI-FGSM)",
        "MI-FGSM",
        "Takes projected steps along a running sum of normalised gradients.",
        (*_PROJECTED, "momentum"),
    ),
}


def parse_eps(text: str) -> float:
    """A decimal, or a fraction such as 8/255."""
    top, slash, bottom = text.partition("/")
    try:
        return float(top) / (float(bottom) if slash else 1)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"eps must be a number such as 0.5 or 8/255, not {text!r}.") from None


def format_eps(eps: float) -> str:
    """The shortest text that `parse_eps` turns back into the same number."""
    spellings = (f"{eps:g}", f"{eps * 255:g}/255", repr(eps))
    return next(text for text in spellings if parse_eps(text) == eps)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def row_title(method: str, steps: int) -> str:
    """As the paper labels its rows: FW (10)."""
    if method not in METHODS:
        return method.capitalize()
    return METHODS[method].short + f" ({steps})" * (method != "fgsm")
