"""The names that users choose from. Free of torch, so that `fwcore --help` answers at once."""

from dataclasses import dataclass

from fwcore.errors import InputError

NORMS = {"l1": "ℓ1", "l2": "ℓ2", "linf": "ℓ∞"}
ALL_NORMS = {"l0": "ℓ0", **NORMS}  # ℓ0 counts changed values
EAD_RULES = {"l1": "Least ℓ1 norm", "en": "Least elastic-net distance"}
UNITS = {"value": "Values", "pixel": "Whole pixels"}
PRECISIONS = ("float32", "bfloat16")
LOSS_TITLES = {"ce": "Cross-entropy", "margin": "Margin"}
STEP_RULE_TITLES = {"classic": "2/(k+2)", "constant": "Constant", "sqrt": "1/√k", "adaptive": "Adaptive"}


@dataclass(frozen=True)
class MethodInfo:
    title: str
    short: str
    summary: str
    options: tuple[str, ...]  # the settings that mean something to this method alone
    frank_wolfe: bool = False
    keeps_atoms: bool = False
    minimises_norm: bool = False
    norms: tuple[str, ...] = tuple(NORMS)  # the first is the default
    steps: int = 20

    @property
    def is_fixed(self) -> bool:
        """Whether it always starts from the image and climbs the margin."""
        return "loss" not in self.options


_BOUNDED = ("loss", "random_start", "restarts", "keep", "loss_tolerance")
_MINIMUM_NORM = ("confidence", "candidates")
_STEPPING = (*_BOUNDED, "step_rule", "step_size")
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
        keeps_atoms=True,
    ),
    "pfw": MethodInfo(
        "Pairwise Frank-Wolfe",
        "PFW",
        "Moves weight straight from the worst earlier choice to the best new one.",
        _FW,
        True,
        keeps_atoms=True,
    ),
    "auto": MethodInfo(
        "Auto",
        "Auto",
        "The strongest here, with nothing to tune: it adapts its steps, radius and rival class to each image.",
        (),
        steps=50,
    ),
    "fgsm": MethodInfo(
        "Fast gradient (FGSM)", "FGSM", "Spends the whole budget in one step, on one gradient.", _BOUNDED
    ),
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
    "cw": MethodInfo(
        "Carlini-Wagner",
        "C&W",
        "Finds the smallest flip, by trading its size against the margin.",
        (*_MINIMUM_NORM, "searches"),
        minimises_norm=True,
        norms=("l2", "linf", "l0"),
        steps=200,
    ),
    "deepfool": MethodInfo(
        "DeepFool",
        "DeepFool",
        "Jumps to the nearest decision boundary as if it were flat, until it is across.",
        _MINIMUM_NORM,
        minimises_norm=True,
        norms=("l2", "linf", "l1"),
        steps=50,
    ),
    "ead": MethodInfo(
        "Elastic net (EAD)",
        "EAD",
        "Carlini-Wagner with an ℓ1 penalty, which shrinks needless changes to zero.",
        (*_MINIMUM_NORM, "searches", "beta", "rule"),
        minimises_norm=True,
        norms=("l1",),
        steps=200,
    ),
    "pixels": MethodInfo(
        "Fewest pixels",
        "Pixels",
        "Turns the most telling values black or white, then swaps and prunes them.",
        ("confidence", "unit"),
        minimises_norm=True,
        norms=("l0",),
        steps=80,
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
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def row_title(method: str, steps: int) -> str:
    """As the paper labels its rows: FW (10)."""
    if method not in METHODS:
        return method.capitalize()
    return METHODS[method].short + f" ({steps})" * (method != "fgsm")
