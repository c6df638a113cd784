"""Everything that defines an attack, checked in one place."""

import math
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Self

from fwcore.errors import InputError
from fwcore.names import ALL_NORMS, EAD_RULES, LOSS_TITLES, METHODS, PRECISIONS, STEP_RULE_TITLES, UNITS

MAX_STEPS = 100_000
MAX_RESTARTS = 1_000
MAX_EPS = 1e6
EOT_DRAWS = 8
EXACT_LAST_STEPS = 12  # of cw and ead, which bfloat16 never steers
METHOD_OPTIONS = frozenset(option for info in METHODS.values() for option in info.options)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """docs/library.md explains each field. None means the method's own default."""

    method: str
    norm: str
    eps: float | None = None
    steps: int
    seed: int = 0
    box: bool = True
    adaptive: bool = True
    eot: int | None = None
    early_stop: bool = False
    precision: str | None = None
    loss: str | None = None
    random_start: bool | None = None
    restarts: int | None = None
    loss_tolerance: float | None = None
    keep: str | None = None
    step_rule: str | None = None
    step_size: float | None = None
    momentum: float | None = None
    gap_tolerance: float | None = None
    l1_share: float | None = None
    confidence: float | None = None
    candidates: int | None = None
    searches: int | None = None
    beta: float | None = None
    rule: str | None = None
    unit: str | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("norm", self.norm, ALL_NORMS)
        info = METHODS[self.method]
        if self.norm not in info.norms:
            raise InputError(f"{self.method} works in {' or '.join(info.norms)}, not in {self.norm}.")
        defaults = self._defaults()
        for option in sorted(METHOD_OPTIONS - set(info.options)):
            if getattr(self, option) not in (None, _FIXED.get(option) if info.is_fixed else None):
                raise InputError(f"{option} does not apply to {self.method}; leave it out.")
        choices = {
            "loss": LOSS_TITLES,
            "keep": ("best", "last"),
            "step_rule": STEP_RULE_TITLES,
            "rule": EAD_RULES,
            "unit": UNITS,
            "precision": PRECISIONS,
        }
        for name, allowed in choices.items():
            if getattr(self, name) is not None:
                check_choice(name, getattr(self, name), allowed)
        if self.keep == "last" and (self.restarts or defaults["restarts"]) > 1:
            raise InputError("Restarts need keep='best', or all but the last would be thrown away.")
        if self.searches is not None and self.norm == "l0":
            raise InputError(
                "searches does not apply to cw in l0, which raises c for each set of values; leave it out."
            )
        if self.eot is not None and self.eot != 1 and not self.adaptive:
            raise InputError("eot belongs to the adaptive attack; the naive one takes a single draw.")

    def _defaults(self) -> dict[str, Any]:
        """Checks the numbers too, since the defaults are made from them."""
        info = METHODS[self.method]
        if self.eps is not None or not info.minimises_norm:
            self._check_number("eps", 0, MAX_EPS)
        self._check_number("steps", 1, MAX_STEPS, whole=True)
        self._check_number("seed", 0, 2**63 - 1, whole=True)
        optional: dict[str, tuple[Any, ...]] = {
            "restarts": (1, MAX_RESTARTS, True),
            "eot": (1, 1000, True),
            "candidates": (1, 1000, True),
            "searches": (1, 100, True),
            "step_size": (1e-12, 1 if info.frank_wolfe else MAX_EPS),
            "momentum": (0, 0.9999 if info.frank_wolfe else 1),
            "gap_tolerance": (0, 1),
            "loss_tolerance": (0, math.inf),
            "l1_share": (1e-9, 1),
            "confidence": (0, 1e6),
            "beta": (0, 1e6),
        }
        for name, limits in optional.items():
            if getattr(self, name) is not None:
                self._check_number(name, *limits)

        if info.minimises_norm:
            return _FIXED | {
                "confidence": 0.0,
                "candidates": 9,
                "searches": None if self.norm == "l0" else 6,
                "beta": 1.0,
                "rule": "l1",
                "unit": "value",
            }
        if info.is_fixed:
            return _FIXED
        eps = max(self.eps or 0, 1e-9)
        common = {"loss": "ce", "restarts": 1, "keep": "best", "random_start": self.method == "pgd"}
        if info.frank_wolfe:
            rule = self.step_rule or "classic"
            size = {"constant": 0.2, "adaptive": 0.5}.get(rule, 1.0)
            return common | {"step_rule": rule, "step_size": size, "momentum": 0.9, "gap_tolerance": 1e-5}
        if self.norm == "l1":
            # Projection undoes much of each ℓ1 step, so steps start long, and shrink whatever their number.
            return common | {"step_rule": "sqrt", "step_size": eps, "momentum": 0.5, "l1_share": 0.01}
        size = min(max(2.5 * eps / self.steps, 1e-12), MAX_EPS)
        return common | {"step_rule": "constant", "step_size": size, "momentum": 1.0}

    def _check_number(self, name: str, lowest: float, highest: float, whole: bool = False) -> None:
        value: Any = getattr(self, name)
        value = value.item() if getattr(value, "ndim", None) == 0 else value
        numeric = isinstance(value, Integral if whole else Real)
        if not (numeric and lowest <= value <= highest):
            kind = "a whole number" if whole else "a number"
            raise InputError(f"{name} must be {kind} from {lowest:g} to {highest:g}, not {value!r}.")
        object.__setattr__(self, name, int(value) if whole else float(value))

    @classmethod
    def of(cls, method: str = "fw", norm: str | None = None, steps: int | None = None, **options: Any) -> Self:
        """With the method's defaults filled in, so that a result can state all that was used."""
        check_choice("method", method, METHODS)
        for name in options:
            check_choice("option", name, [field.name for field in fields(cls)])
        info = METHODS[method]
        steps = info.steps if steps is None else steps
        given = cls(method=method, norm=info.norms[0] if norm is None else norm, steps=steps, **options)
        chosen = {
            name: value
            for name, value in given._defaults().items()
            if getattr(given, name) is None and (name in info.options or (info.is_fixed and name in _FIXED))
        }
        return replace(given, steps=1 if method == "fgsm" else given.steps, **chosen)

    @property
    def minimises_norm(self) -> bool:
        return METHODS[self.method].minimises_norm

    @property
    def runs(self) -> int:
        return self.restarts or 1

    def allows_bfloat16(self, by_default: bool) -> bool:
        # It blurs the boundary, which rules it out where any iterate beside the boundary may be the result.
        too_short = self.steps <= EXACT_LAST_STEPS + 1  # one more call goes to choosing a rival
        all_exact = self.early_stop or self.norm == "l0" or too_short
        blurred = self.method == "deepfool" or (self.method in ("cw", "ead") and all_exact)
        return not blurred and (self.precision == "bfloat16" or (self.precision is None and by_default))

    def as_run(self, bfloat16_at_hand: bool) -> Self:
        """With the precision that steered it."""
        clean_gradient_only = self.steps == self.runs == 1 and not self.random_start
        coarse = bfloat16_at_hand and self.allows_bfloat16(True) and not clean_gradient_only
        return replace(self, precision="bfloat16" if coarse else "float32")

    def draws(self, random_model: bool) -> int:
        """Forward passes behind each gradient: EOT averages several, where the model is random."""
        return (self.eot or EOT_DRAWS) if random_model and self.adaptive else 1


# What auto and the minimum-norm attacks always use.
_FIXED: dict[str, Any] = {"loss": "margin", "restarts": 1, "keep": "best", "random_start": False}


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {what} {value!r}; choose from {', '.join(choices)}.")
