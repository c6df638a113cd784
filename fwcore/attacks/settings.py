"""Everything that defines an attack, checked in one place."""

import math
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any, Self

from fwcore.errors import InputError
from fwcore.names import LOSS_TITLES, METHODS, NORMS, STEP_RULE_TITLES

MAX_STEPS = 100_000
MAX_RESTARTS = 1_000
MAX_EPS = 1e6
METHOD_OPTIONS = frozenset(option for info in METHODS.values() for option in info.options)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """docs/library.md explains each field. None means the method's own default."""

    method: str = "fw"
    norm: str = "l1"
    eps: float
    steps: int = 20
    loss: str = "ce"
    seed: int = 0
    box: bool = True
    random_start: bool | None = None
    restarts: int = 1
    early_stop: bool = False
    loss_tolerance: float | None = None
    keep: str = "best"
    step_rule: str | None = None
    step_size: float | None = None
    momentum: float | None = None
    gap_tolerance: float | None = None
    l1_share: float | None = None

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("norm", self.norm, NORMS)
        check_choice("loss", self.loss, LOSS_TITLES)
        check_choice("keep", self.keep, ("best", "last"))
        if self.step_rule is not None:
            check_choice("step rule", self.step_rule, STEP_RULE_TITLES)
        info = METHODS[self.method]
        for option in sorted(METHOD_OPTIONS - set(info.options)):
            if getattr(self, option) is not None:
                raise InputError(f"{option} does not apply to {self.method}; leave it out.")
        self._check_number("eps", 0, MAX_EPS)
        self._check_number("steps", 1, MAX_STEPS, whole=True)
        self._check_number("restarts", 1, MAX_RESTARTS, whole=True)
        self._check_number("seed", 0, 2**63 - 1, whole=True)
        optional = {
            "step_size": (1e-12, 1 if info.frank_wolfe else MAX_EPS),
            "momentum": (0, 0.9999 if info.frank_wolfe else 1),
            "gap_tolerance": (0, 1),
            "loss_tolerance": (0, math.inf),
            "l1_share": (1e-9, 1),
        }
        for name, (lowest, highest) in optional.items():
            if getattr(self, name) is not None:
                self._check_number(name, lowest, highest)
        if self.keep == "last" and self.restarts > 1:
            raise InputError("Restarts need keep='best', or all but the last would be thrown away.")

    def _check_number(self, name: str, lowest: float, highest: float, whole: bool = False) -> None:
        value: Any = getattr(self, name)
        value = value.item() if getattr(value, "ndim", None) == 0 else value
        numeric = isinstance(value, Integral if whole else Real)
        if not (numeric and lowest <= value <= highest):
            kind = "a whole number" if whole else "a number"
            raise InputError(f"{name} must be {kind} from {lowest:g} to {highest:g}, not {value!r}.")
        object.__setattr__(self, name, int(value) if whole else float(value))

    @classmethod
    def of(cls, **options: Any) -> Self:
        """Like the constructor, with a readable error for a misspelt option."""
        for name in options:
            check_choice("option", name, [field.name for field in fields(cls)])
        return cls(**options)

    def resolved(self) -> Self:
        """With the method's defaults filled in, so that a result can state all that was used."""
        info = METHODS[self.method]
        defaults: dict[str, Any] = {"random_start": self.method == "pgd"}
        if info.frank_wolfe:
            rule = self.step_rule or "classic"
            size = {"constant": 0.2, "adaptive": 0.5}.get(rule, 1.0)
            defaults |= {"step_rule": rule, "step_size": size, "momentum": 0.9, "gap_tolerance": 1e-5}
        elif self.norm == "l1":
            # Projection undoes much of each ℓ1 step, so steps start long, and shrink whatever their number.
            defaults |= {"step_rule": "sqrt", "step_size": max(self.eps, 1e-12), "momentum": 0.5, "l1_share": 0.01}
        else:
            defaults |= {"step_rule": "constant", "step_size": max(2.5 * self.eps / self.steps, 1e-12), "momentum": 1.0}
        chosen = {
            name: value
            for name, value in defaults.items()
            if getattr(self, name) is None and (name in info.options or name not in METHOD_OPTIONS)
        }
        return replace(self, steps=1 if self.method == "fgsm" else self.steps, **chosen)


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"Unknown {what} {value!r}; choose from {', '.join(choices)}.")
