"""What each command does."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from fwcore.attacks.api import attack
from fwcore.attacks.eight_bit import round_to_8bit
from fwcore.attacks.inner_step import inner_step
from fwcore.attacks.settings import check_choice
from fwcore.cli.main import OPTIONS
from fwcore.cli.own_models import pipelines_from
from fwcore.data.datasets import DATASETS
from fwcore.data.image_files import load_image
from fwcore.data.image_set import ImageSet
from fwcore.data.intake import Intake
from fwcore.errors import DownloadError, InputError
from fwcore.evaluation.budgets import default_eps
from fwcore.evaluation.paper.gallery import GALLERIES
from fwcore.evaluation.paper.reproduce import NAMES, reproduce
from fwcore.evaluation.plan import Plan, Subject
from fwcore.evaluation.sweep import Progress, sweep_subjects
from fwcore.evaluation.team import Team, torchrun_team
from fwcore.evaluation.verdict import NO_LABEL, threat_model_of, verdict_of
from fwcore.figures.attack_files import check_attack_folder, write_attack
from fwcore.figures.exports import record_exports, sweep_exports, write_exports
from fwcore.figures.paper_tables import as_text
from fwcore.figures.sweep_charts import all_curves
from fwcore.figures.tables import csv
from fwcore.models.catalogue import MODELS
from fwcore.models.classifier import prepare
from fwcore.models.training import train
from fwcore.models.zoos import ZOOS
from fwcore.names import METHODS, counted, format_eps
from fwcore.paths import data_folder


def _options(arguments: Namespace) -> dict[str, Any]:
    return {name: value for name in OPTIONS if (value := getattr(arguments, name)) is not None}


def _class_index(text: str | None, intake: Intake) -> int | None:
    index = None if text is None else intake.class_index(text)
    if text is not None and index is None:
        names = ", ".join(get_close_matches(text, intake.classes) or intake.classes[:10])
        raise InputError(f"Unknown class {text!r}; give its number, or a name such as {names}.")
    return index


@contextmanager
def _progress_bar(team: Team) -> Iterator[Callable[[Progress], None]]:
    with tqdm(unit=" images", disable=not team.leads, leave=False, delay=1, smoothing=0) as bar:

        def show(progress: Progress) -> None:
            if bar.total is None:
                bar.total, bar.n, bar.initial = progress.total, int(progress.done), int(progress.done)
            bar.update(int(progress.done) - bar.n)

        yield show


def run_attack(arguments: Namespace) -> None:
    if arguments.out:
        check_attack_folder(arguments.out, arguments.image)
    (pipeline,) = pipelines_from(arguments, [arguments.model], max(arguments.index or 0, 0) + 1)
    dataset, eps, info = pipeline.dataset, arguments.eps, METHODS[arguments.method]
    if eps is None and not info.minimises_norm:
        eps = default_eps(pipeline.specs[0], arguments.norm or info.norms[0])
    label: Any = _class_index(arguments.label, dataset.intake)
    if arguments.image:
        image = load_image(arguments.image, dataset)
    else:
        image, labels = dataset.read(1, dataset.showcase if arguments.index is None else arguments.index)
        label = labels if label is None else label
    classifier = prepare(pipeline.load(), image, arguments.device)
    result = attack(
        classifier,
        image,
        label,
        method=arguments.method,
        eps=eps,
        steps=arguments.steps,
        target=_class_index(arguments.target, dataset.intake),
        trace=True,
        **_options(arguments),
    )
    saved = round_to_8bit(classifier, result)
    verdict = verdict_of(result, saved, dataset.classes)
    print(verdict.headline, verdict.detail, *(f"  {name:<15}{fact}" for name, fact in verdict.facts.items()), sep="\n")
    print(threat_model_of(result) + f". {NO_LABEL}" * (label is None))
    if arguments.out:
        write_attack(arguments.out, pipeline.name, result, saved)
        print(f"Written to {arguments.out}")


def run_sweep(arguments: Namespace) -> None:
    grid = partial(Plan.grid, arguments.method, arguments.eps, arguments.steps, **_options(arguments))
    grid()  # a mistake should not wait for the data
    pipelines = pipelines_from(arguments, arguments.model, arguments.limit)
    plan = grid(target=_class_index(arguments.target, pipelines[0].dataset.intake))
    with torchrun_team() as team:
        subjects = [Subject.of(pipeline, arguments.limit, team.device(arguments.device)) for pipeline in pipelines]
        for subject in subjects if arguments.check_accuracy else ():
            subject.check()
        with _progress_bar(team) as show:
            result = sweep_subjects(subjects, plan, arguments.out, show, team)
    if not team.leads:
        return
    curves = all_curves(result)
    cells = curves.pivot_table("accuracy", ["model", "method", "steps"], "eps", sort=False).rename(columns=format_eps)
    print(f"Accuracy after attack, %, on {counted(curves.images.max(), 'image')}")
    print((100 * cells).to_string(float_format="{:.2f}".format))
    for row in result.table().query("eps == eps.max()").itertuples():
        print(f"{row.model}, {row.clean_accuracy:.2%} clean: {row.threat_model}")
    if arguments.out:
        exports, images = sweep_exports(result), subjects[0].images
        if isinstance(images, ImageSet):
            exports["images.csv"] = lambda: csv(pd.DataFrame({"source": images.origins}).reset_index())
        write_exports(exports, arguments.out)
        print(f"Written to {arguments.out}")


def run_reproduce(arguments: Namespace) -> None:
    everything = arguments.experiment == "all"
    check_choice("experiment", arguments.experiment, (*NAMES, "all"))
    out = arguments.out or Path("runs", arguments.experiment)
    with torchrun_team() as team:
        for name in NAMES if everything else [arguments.experiment]:
            folder = out / name if everything else out
            with _progress_bar(team) as show:
                record = reproduce(name, folder, arguments.limit, team.device(arguments.device), show, team)
            if record is None:
                continue
            write_exports(record_exports(record), folder)
            print(f"{name}: {counted(record['images'], 'image')} on {record['hardware']}; written to {folder}")
            if name in GALLERIES:
                print(f"Found {counted(len(record['rows']), 'flip')}.\n")
            else:
                print(as_text(record), end="\n\n")


def run_train(arguments: Namespace) -> None:
    given = {name: value for name in ("method", "eps", "steps") if (value := getattr(arguments, name)) is not None}
    adversary = given | _options(arguments)
    if adversary and not arguments.method:
        raise InputError("Those flags describe the attack of adversarial training; name it with --method.")
    (pipeline,) = pipelines_from(arguments, [arguments.model], arguments.limit)
    if len(pipeline.specs) > 1 or pipeline.defences:
        raise InputError("Train one model at a time, with no ensemble or defence.")
    path, accuracy = train(
        pipeline.specs[0],
        arguments.out,
        epochs=arguments.epochs,
        limit=arguments.limit,
        device=arguments.device,
        adversary=adversary,
        inner_step=inner_step,
    )
    print(f"Test accuracy {accuracy:.2%}; written to {path}")


def run_fetch(arguments: Namespace) -> None:
    wanted = {name: [spec.download] if spec.download else [] for name, spec in MODELS.items()}
    wanted |= {"cifar10": [DATASETS["cifar10"].remote("test")], "mnist": []}
    names = arguments.names or list(wanted)
    wanted |= {f"{name}-train": [dataset.remote("train")] for name, dataset in DATASETS.items()}
    for name in names:
        zoo, _, model = name.partition(":")
        if zoo in ZOOS and (download := ZOOS[zoo](model).download):
            wanted[name] = [download]
        check_choice("name", name, wanted)
    failures = []
    for name in names:
        try:
            print(f"{name}: {', '.join(str(file.fetch()) for file in wanted[name]) or 'bundled'}")
        except DownloadError as error:
            failures.append(str(error))
    if failures:
        raise DownloadError("\n".join(failures))


def run_models(arguments: Namespace) -> None:
    print(f"{'Name':<25}{'Network':<24}{'Accuracy':<10}Weights")
    for spec in MODELS.values():
        status = "downloads on first use" if spec.needs_download else "downloaded" if spec.download else "bundled"
        print(f"{spec.name:<25}{spec.title:<24}{spec.accuracy:<10.2%}{status}")
    print(f"Downloads are kept in {data_folder()}")
