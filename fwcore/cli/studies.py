"""`fwcore diagnose` and `fwcore transfer`."""

from argparse import Namespace
from typing import Any

from torch import Tensor, nn

from fwcore.cli.own_models import pipelines_from
from fwcore.errors import InputError
from fwcore.evaluation.budgets import benchmark_eps
from fwcore.evaluation.checklist import diagnose
from fwcore.evaluation.transfer import transfer_matrix
from fwcore.evaluation.verdict import threat_model_of


def _setting(names: list[str], arguments: Namespace) -> tuple[dict[str, nn.Module], Tensor, Tensor, dict[str, Any]]:
    pipelines = pipelines_from(arguments, names, arguments.limit)
    if not all(pipeline.dataset.intake.matches(pipelines[0].dataset.intake) for pipeline in pipelines):
        raise InputError("Name models that share one data set; see fwcore models.")
    dataset = pipelines[0].dataset
    eps = benchmark_eps(dataset, arguments.norm) if arguments.eps is None else arguments.eps
    threat = {"eps": eps} | {name: getattr(arguments, name) for name in ("norm", "steps", "seed", "device")}
    images, labels = dataset.test_set(arguments.limit)
    return {pipeline.name: pipeline.load() for pipeline in pipelines}, images[:], labels, threat


def run_diagnose(arguments: Namespace) -> None:
    models, images, labels, threat = _setting([arguments.model, *filter(None, [arguments.surrogate])], arguments)
    model, *_ = named = list(models.values())
    diagnosis = diagnose(model, images, labels, surrogate=named[-1] if arguments.surrogate else None, **threat)
    print(f"No attack: {1 - diagnosis.naive.clean_error.float().mean():.1%} accuracy on {len(images)} images")
    for title, result in (("Naive", diagnosis.naive), ("Adaptive", diagnosis.adaptive)):
        print(f"{title} attack: {result.accuracy:.1%}\n  {threat_model_of(result)}")
    for finding in diagnosis.findings:
        mark = {True: "FLAGGED", False: "clear", None: "not run"}[finding.flagged]
        print(f"{mark:<9}{finding.title}? {finding.evidence}" + f"\n{'':<9}{finding.meaning}" * bool(finding.flagged))


def run_transfer(arguments: Namespace) -> None:
    models, images, labels, threat = _setting(arguments.model, arguments)
    table = transfer_matrix(models, images, labels, method=arguments.method, **threat)
    table["cell"] = table.success_rate.map("{:.1%}".format) + table.white_box.map({True: " white-box", False: ""})
    print(f"Success rate on the images that both get right, of {len(images)}")
    print(table.pivot_table("cell", "source", "target", aggfunc="first", sort=False).to_string())
    for source, threat in table.groupby("source", sort=False).threat_model.first().items():
        print(f"{source}: {threat}")
