"""One image's attack in plain words, for the page and the command line alike."""

from collections.abc import Sequence
from dataclasses import dataclass

from fwcore.attacks.eight_bit import EightBit
from fwcore.attacks.result import AttackResult
from fwcore.attacks.search import StopReason
from fwcore.attacks.settings import Settings
from fwcore.models.defences import is_random
from fwcore.names import ALL_NORMS, LOSS_TITLES, METHODS, NORMS, STEP_RULE_TITLES, counted, format_eps

NO_LABEL = "The picture has no label, so the model's own answer stands in for one."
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
        stretched = f" once it is {float(saved.stretch):g} times as long" * bool(saved.stretch > 1)
        rounding = (
            f"The flip survives 8-bit rounding{stretched}."
            if saved.success
            else f"The flip does not survive 8-bit rounding: saved as a PNG it is {classes[int(saved.prediction)]}."
        )
        outcome, headline = "flipped", f"Flipped: {before} → {after}, by changing {pixels}"
        sentences = [f"It first flipped at step {int(result.flip_step)}.", rounding, _STOPPED_BECAUSE.get(stop)]
    else:
        outcome, headline = "held", f"Not flipped: still {after}"
        if result.target is not None:
            headline = f"Not flipped to {classes[int(result.target)]}: the model says {after}"
        larger = "a larger ε, " * (result.settings.eps is not None)
        advice = None if stop == StopReason.ZERO_GRADIENT else f"Try {larger}more steps or another method."
        sentences = [_STOPPED_BECAUSE.get(stop), advice]
    return Verdict(outcome, headline, " ".join(filter(None, sentences)), facts)


def threat_model(settings: Settings, gradient_calls: float, defences: Sequence[str], targeted: bool) -> str:
    """Everything that a reader needs to judge a result. `gradient_calls` is the mean for an image."""
    norm = ALL_NORMS[settings.norm]
    rule = settings.step_rule and STEP_RULE_TITLES[settings.step_rule].lower()
    counts_differently = settings.unit == "pixel" and settings.eps is not None
    parts = [
        METHODS[settings.method].title,
        f"smallest {norm}" if settings.eps is None else f"{norm} ≤ {format_eps(settings.eps)}",
        "targeted" if targeted else "untargeted",
        "pixels clipped to [0, 1]" if settings.box else "no clipping",
        f"{LOSS_TITLES[settings.loss or 'ce'].lower()} loss",
        counted(settings.steps, "step") + ", or to the first flip" * settings.early_stop,
        f"step size {settings.step_size:.3g}, {rule}" if rule else "step size set by the method",
        settings.momentum is not None and f"momentum {settings.momentum:g}",
        settings.confidence is not None and f"κ = {settings.confidence:g}",
        settings.searches is not None and f"{counted(settings.searches, 'round')} of search over c",
        settings.unit and f"fewest {settings.unit}s" + ", though ε counts values" * counts_differently,
        settings.beta is not None and f"β = {settings.beta:g}, {settings.rule} rule",
        counted(settings.runs, "run") + " from a random start" * bool(settings.random_start),
        f"gradient calls an image: {gradient_calls:.4g}",
        _gradient_route(settings, defences),
        settings.precision and f"steered in {settings.precision}",
        f"seed {settings.seed}",
    ]
    return " · ".join(str(part) for part in parts if part)


def threat_model_of(result: AttackResult) -> str:
    calls = float(result.gradient_calls.float().mean())
    return threat_model(result.settings, calls, result.defences, result.target is not None)


def _gradient_route(settings: Settings, defences: Sequence[str]) -> str:
    if not settings.adaptive:
        return "naive: plain autograd through the defence, one draw"
    routes = ["BPDA (a smooth likeness on the way back)"] * (not all(map(is_random, defences)))
    if settings.eot or any(map(is_random, defences)):
        routes.append(f"EOT over {counted(settings.draws(True), 'draw')}")
    return f"adaptive: {' and '.join(routes)}" if routes else "plain autograd"
