"""`fwcore diagnose` and `fwcore transfer`."""

from argparse import Namespace
from typing import Any

from torch import Tensor

from fwcore.data.datasets import load_dataset
from fwcore.errors import InputError
from fwcore.evaluation.budgets import benchmark_eps
from fwcore.evaluation.checklist import diagnose
from fwcore.evaluation.transfer import transfer_matrix
from fwcore.evaluation.verdict import threat_model_of
from fwcore.models.pipelines import Pipeline, load_model


def _setting(names: list[str], arguments: Namespace) -> tuple[Tensor, Tensor, dict[str, Any]]:
    datasets = {Pipeline.parse(name).dataset.name for name in names}
    if len(datasets) != 1:
        raise InputError("Name models that share one data set; see fwcore models.")
    dataset = datasets.pop()
    eps = benchmark_eps(dataset, arguments.norm) if arguments.eps is None else arguments.eps
    threat = {"eps": eps} | {name: getattr(arguments, name) for name in ("norm", "steps", "seed", "device")}
    return *load_dataset(dataset, arguments.limit), threat


def run_diagnose(arguments: Namespace) -> None:
    images, labels, threat = _setting([arguments.model, *filter(None, [arguments.surrogate])], arguments)
    surrogate = load_model(arguments.surrogate) if arguments.surrogate else None
    diagnosis = diagnose(load_model(arguments.model), images, labels, surrogate=surrogate, **threat)
    print(f"No attack: {1 - diagnosis.naive.clean_error.float().mean():.1%} accuracy on {len(images)} images")
    for title, result in (("Naive", diagnosis.naive), ("Adaptive", diagnosis.adaptive)):
        print(f"{title} attack: {result.accuracy:.1%}\n  {threat_model_of(result)}")
    for finding in diagnosis.findings:
        mark = {True: "FLAGGED", False: "clear", None: "not run"}[finding.flagged]
        print(f"{mark:<9}{finding.title}? {finding.evidence}" + f"\n{'':<9}{finding.meaning}" * bool(finding.flagged))


def run_transfer(arguments: Namespace) -> None:
    images, labels, threat = _setting(arguments.model, arguments)
    table = transfer_matrix(
        {name: load_model(name) for name in arguments.model}, images, labels, method=arguments.method, **threat
    )
    table["cell"] = table.success_rate.map("{:.1%}".format) + table.white_box.map({True: " white-box", False: ""})
    print(f"Success rate on the images that both get right, of {len(images)}")
    print(table.pivot_table("cell", "source", "target", aggfunc="first", sort=False).to_string())
    for source, threat in table.groupby("source", sort=False).threat_model.first().items():
        print(f"{source}: {threat}")
