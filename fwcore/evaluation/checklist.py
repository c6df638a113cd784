"""Signs that a robustness figure is an illusion. Each check questions the naive attack: plain PGD through autograd."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from fwcore.attacks.api import attack
from fwcore.attacks.gradient_free import random_noise, square_search
from fwcore.attacks.objective import Objective
from fwcore.attacks.result import AttackResult
from fwcore.attacks.search import StopReason
from fwcore.devices import DeviceLike
from fwcore.geometry import FEASIBLE_SETS
from fwcore.models.classifier import Classifier, prepare
from fwcore.models.defences import Defended

_QUERIES_A_STEP = 5
_NEGLIGIBLE = 0.05


@dataclass(frozen=True)
class Finding:
    name: str
    title: str
    flagged: bool | None  # None where the check could not run
    evidence: str
    meaning: str  # of a flag


@dataclass(frozen=True)
class Diagnosis:
    naive: AttackResult
    adaptive: AttackResult
    findings: tuple[Finding, ...]

    @property
    def flagged(self) -> list[str]:
        return [finding.name for finding in self.findings if finding.flagged]


_CHECKS = {
    "zero_gradients": (
        "Gradients are zero",
        "A step such as rounding blocks the gradient, so the attack never moves. Skip it on the way back (BPDA).",
    ),
    "randomness": (
        "The model is random",
        "One draw's gradient is noise and one draw's answer is luck. Average gradients over draws (EOT).",
    ),
    "probabilities": (
        "It returns probabilities, not logits",
        "Most attacks then apply softmax twice and lose strength. fwcore undoes it; other tools may not.",
    ),
    "one_step": (
        "One step beats many",
        "More steps should never hurt. If they do, the gradients lead the attack astray.",
    ),
    "transfer": (
        "Transfer beats white-box",
        "An attack on another model knows less. If it does better, this model's gradients are hiding something.",
    ),
    "random_noise": (
        "Random noise beats white-box",
        "Guessing should not beat a gradient. If it does, the gradient carries no information.",
    ),
    "score_search": (
        "A search without gradients beats white-box",
        "It sees only the scores. If it does better, the flips are there and the gradient does not point to them.",
    ),
    "huge_eps": (
        "Accuracy survives a huge ε",
        "With a budget that can repaint the image, any working attack reaches zero.",
    ),
    "more_steps": (
        "Doubling the steps changes the result",
        "The attack has not converged, so the accuracy that it leaves is too high. Use more steps.",
    ),
}


def diagnose(
    model: nn.Module | Classifier,
    images: Tensor,
    labels: Any,
    *,
    norm: str = "linf",
    eps: float,
    steps: int = 20,
    seed: int = 0,
    surrogate: nn.Module | Classifier | None = None,
    device: DeviceLike = None,
    on_progress: Callable[[Diagnosis | None], None] = lambda diagnosis: None,
) -> Diagnosis:
    """Attack `model` naively and adaptively, and run the checklist for masked gradients.

    `surrogate` is the source of the transfer check; for a defended model it defaults to the bare one.
    `on_progress` gets what is known so far, often, and cancels by raising.
    """
    classifier = prepare(model, images, device)
    so_far: Diagnosis | None = None

    def tick() -> None:
        on_progress(so_far)

    def run(victim: nn.Module | Classifier = classifier, **changes: Any) -> AttackResult:
        settings = {"method": "pgd", "norm": norm, "eps": eps, "steps": steps, "seed": seed, "early_stop": True}
        options: dict[str, Any] = settings | {"adaptive": False} | changes
        return attack(victim, images, labels, device=classifier.device, heartbeat=tick, **options)

    so_far = Diagnosis(run(), run(adaptive=True), ())
    if surrogate is None and isinstance(classifier.original, Defended):
        surrogate = classifier.original.model
    for name, flagged, evidence in _checks(classifier, so_far.naive, run, surrogate, tick):
        title, meaning = _CHECKS[name]
        so_far = replace(so_far, findings=(*so_far.findings, Finding(name, title, flagged, evidence, meaning)))
    return so_far


def _checks(
    classifier: Classifier,
    naive: AttackResult,
    run: Callable[..., AttackResult],
    surrogate: nn.Module | Classifier | None,
    tick: Callable[[], None],
) -> Iterator[tuple[str, bool | None, str]]:
    settings, attacked = naive.settings, ~naive.clean_error
    objective = Objective(classifier, naive.original, naive.labels, settings)

    def survivors(adversarial: Tensor) -> Tensor:
        predictions = classifier.judge(adversarial.to(classifier.device)).argmax(1).to(attacked.device)
        return attacked & (predictions == naive.labels)

    def left(result: AttackResult) -> Tensor:
        return attacked & ~result.success

    def against(name: str, stronger: Tensor, other: str = "the naive attack") -> tuple[bool, str]:
        weaker = left(naive)
        return _clearly_fewer(stronger, weaker), f"{name} leaves {_share(stronger):.1%}; {other} {_share(weaker):.1%}."

    stuck = _share((naive.stop_reason == StopReason.ZERO_GRADIENT)[attacked])
    yield "zero_gradients", stuck > _NEGLIGIBLE, f"No gradient on {stuck:.0%} of the attacked images."
    same = "different outputs" if classifier.random else "the same output"
    yield "randomness", classifier.random, f"The same image gives {same} each time."
    sums = "are positive and sum to 1" if classifier.gives_probabilities else "are logits"
    yield "probabilities", classifier.gives_probabilities, f"Its outputs {sums}."
    yield "one_step", *against("FGSM", left(run(method="fgsm")))
    if surrogate is None:
        yield "transfer", None, "No second model was given to transfer from."
    else:
        crafted = run(surrogate, method="mifgsm", early_stop=False).adversarial
        yield "transfer", *against("An attack on another model", survivors(crafted))
    noise = objective.images(random_noise(objective, settings.steps, tick))
    yield "random_noise", *against(f"The best of {settings.steps} random guesses", survivors(noise))
    queries = _QUERIES_A_STEP * settings.steps
    searched = objective.images(square_search(objective, queries, tick))
    yield "score_search", *against(f"A search with {queries} queries", survivors(searched))
    huge = 0.5 * naive.original[0].numel() ** (1 / FEASIBLE_SETS[settings.norm].order)
    # On ℓ1 a step that moves few values could not spend such a budget.
    dense = {"l1_share": 0.5} if settings.norm == "l1" else {}
    remaining = _share(left(run(eps=huge, random_start=False, **dense)))
    yield (
        "huge_eps",
        remaining > _NEGLIGIBLE,
        f"At ε = {huge:.4g}, enough to turn any image grey, {remaining:.1%} is left.",
    )
    doubled = left(run(steps=2 * settings.steps))
    yield (
        "more_steps",
        *against(f"With {2 * settings.steps} steps the attack", doubled, other=f"with {settings.steps},"),
    )


def _share(mask: Tensor) -> float:
    return int(mask.sum()) / max(1, len(mask))


def _clearly_fewer(first: Tensor, second: Tensor) -> bool:
    """By over two points, and by more than chance in a sign test on the images where the two differ."""
    wins, losses = int((second & ~first).sum()), int((first & ~second).sum())
    return wins - losses > max(0.02 * len(first), 2 * (wins + losses) ** 0.5)
