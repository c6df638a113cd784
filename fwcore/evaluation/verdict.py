"""One image's attack in plain words, for the page and the command line alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from fwcore.attacks.eight_bit import EightBit
from fwcore.attacks.result import AttackResult
from fwcore.attacks.search import StopReason
from fwcore.attacks.settings import Settings
from fwcore.names import LOSS_TITLES, METHODS, NORMS, STEP_RULE_TITLES, counted, format_eps

_STOPPED_BECAUSE = {
    StopReason.GAP: "It stopped early: the duality gap reached zero.",
    StopReason.SETTLED: "It stopped early: the loss had settled.",
    StopReason.ZERO_GRADIENT: "The gradient is zero here, so there is no direction to follow.",
}


@dataclass(frozen=True)
class Verdict:
    outcome: str  # "flipped", "held" or "not-attacked"
    headline: str
    detail: str
    facts: dict[str, str]


def verdict_of(result: AttackResult, saved: EightBit, classes: Sequence[str]) -> Verdict:
    label, before, after = (classes[int(t)] for t in (result.labels, result.clean_prediction, result.prediction))
    stop = StopReason(int(result.stop_reason))
    if stop == StopReason.NOT_ATTACKED:
        why = (
            f"the model already gets this {label} wrong"
            if result.target is None
            else "the target is already its answer"
        )
        return Verdict(
            "not-attacked", f"Nothing to flip: {why}", f"It says {before}. Pick another image or target.", {}
        )

    pixels = counted(int(result.changed_pixels), "pixel")
    facts = {
        "Changed": f"{counted(int(result.nnz), 'value')} in {pixels}",
        **{f"{title} norm": f"{float(result.norm(name)):.4g}" for name, title in NORMS.items()},
        "Gradient calls": str(int(result.gradient_calls)),
        "Time": f"{result.seconds:.2f} s on {result.device}",
    }
    if result.success:
        rounding = (
            "The flip survives 8-bit rounding."
            if saved.success
            else f"The flip does not survive 8-bit rounding: saved as a PNG it is {classes[int(saved.prediction)]}."
        )
        outcome, headline = "flipped", f"Flipped: {before} → {after}, by changing {pixels}"
        sentences = [f"It first flipped at step {int(result.flip_step)}.", rounding, _STOPPED_BECAUSE.get(stop)]
    else:
        outcome, headline = "held", f"Not flipped: still {after}"
        if result.target is not None:
            headline = f"Not flipped to {classes[int(result.target)]}: the model says {after}"
        advice = None if stop == StopReason.ZERO_GRADIENT else "Try a larger ε, more steps or another method."
        sentences = [_STOPPED_BECAUSE.get(stop), advice]
    return Verdict(outcome, headline, " ".join(filter(None, sentences)), facts)


def threat_model(settings: Settings) -> str:
    """Everything that a reader needs to judge the result."""
    parts = [
        METHODS[settings.method].title,
        f"{NORMS[settings.norm]} ≤ {format_eps(settings.eps)}",
        "pixels kept in [0, 1]" if settings.box else "plain ball, no clipping",
        f"{LOSS_TITLES[settings.loss].lower()} loss",
        counted(settings.steps, "step"),
        settings.step_rule
        and f"step rule {STEP_RULE_TITLES[settings.step_rule].lower()} from {settings.step_size:.3g}",
        settings.momentum is not None and f"momentum {settings.momentum:g}",
        settings.random_start and "random start",
        counted(settings.restarts, "run"),
        f"seed {settings.seed}",
    ]
    return " · ".join(str(part) for part in parts if part)
