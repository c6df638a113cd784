"""What each command does."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fwcore.attacks.api import attack
from fwcore.attacks.eight_bit import round_to_8bit
from fwcore.attacks.inner_step import inner_step
from fwcore.attacks.settings import check_choice
from fwcore.cli.main import OPTIONS
from fwcore.data.datasets import DATASETS, load_pixels
from fwcore.data.image_files import read_picture
from fwcore.errors import DownloadError, InputError
from fwcore.evaluation.budgets import SHOWCASE_INDEX, default_eps
from fwcore.evaluation.paper.gallery import GALLERIES
from fwcore.evaluation.paper.reproduce import NAMES, reproduce
from fwcore.evaluation.plan import Plan, Subject
from fwcore.evaluation.sweep import Progress
from fwcore.evaluation.sweep import run_sweep as sweep_subjects
from fwcore.evaluation.team import Team, torchrun_team
from fwcore.evaluation.verdict import threat_model_of, verdict_of
from fwcore.figures.attack_files import check_attack_folder, write_attack
from fwcore.figures.exports import record_exports, sweep_exports, write_exports
from fwcore.figures.paper_tables import as_text
from fwcore.figures.sweep_charts import all_curves
from fwcore.models.catalogue import MODELS
from fwcore.models.classifier import prepare
from fwcore.models.pipelines import Pipeline, load_model
from fwcore.models.training import train
from fwcore.names import METHODS, counted, format_eps
from fwcore.paths import data_folder


def _options(arguments: Namespace) -> dict[str, Any]:
    return {name: value for name in OPTIONS if (value := getattr(arguments, name)) is not None}


def _class_index(text: str | None, classes: Sequence[str]) -> int | None:
    if text is None or text.isdecimal():
        return None if text is None else int(text)
    check_choice("class", text, classes)
    return classes.index(text)


@contextmanager
def _progress_bar(team: Team) -> Iterator[Callable[[Progress], None]]:
    with tqdm(unit=" images", disable=not team.leads, leave=False, delay=1, smoothing=0) as bar:

        def show(progress: Progress) -> None:
            if bar.total is None:
                bar.total, bar.n, bar.initial = progress.total, int(progress.done), int(progress.done)
            bar.update(int(progress.done) - bar.n)

        yield show


def run_attack(arguments: Namespace) -> None:
    pipeline, info = Pipeline.parse(arguments.model), METHODS[arguments.method]
    dataset, eps = pipeline.dataset, arguments.eps
    if eps is None and not info.minimises_norm:
        eps = default_eps(pipeline.members[0][0], arguments.norm or info.norms[0])
    if arguments.out:
        check_attack_folder(arguments.out, arguments.image)
    label = _class_index(arguments.label, dataset.classes)
    if arguments.image:
        try:
            pixels = read_picture(arguments.image.read_bytes(), dataset.shape)[None]
        except InputError as error:
            raise InputError(f"{arguments.image}: {error}") from error
    else:
        pixels, labels = load_pixels(
            dataset.name, 1, start=SHOWCASE_INDEX[dataset.name] if arguments.index is None else arguments.index
        )
        label = int(labels) if label is None else label
    image = pixels / 255
    classifier = prepare(load_model(arguments.model, weights=arguments.weights), image, arguments.device)
    result = attack(
        classifier,
        image,
        label,
        method=arguments.method,
        eps=eps,
        steps=arguments.steps,
        target=_class_index(arguments.target, dataset.classes),
        trace=True,
        **_options(arguments),
    )
    saved = round_to_8bit(classifier, result)
    verdict = verdict_of(result, saved, dataset.classes)
    print(verdict.headline, verdict.detail, *(f"  {name:<15}{fact}" for name, fact in verdict.facts.items()), sep="\n")
    print(threat_model_of(result))
    if arguments.out:
        write_attack(arguments.out, arguments.model, result, saved)
        print(f"Written to {arguments.out}")


def run_sweep(arguments: Namespace) -> None:
    pipelines = list(dict.fromkeys(map(Pipeline.parse, arguments.model)))
    if not pipelines:
        raise InputError("Name at least one model; see fwcore models.")
    target = _class_index(arguments.target, pipelines[0].dataset.classes)
    plan = Plan.grid(arguments.method, arguments.eps, arguments.steps, target, **_options(arguments))
    with torchrun_team() as team:
        subjects = [
            Subject.named(pipeline.name, arguments.limit, team.device(arguments.device)) for pipeline in pipelines
        ]
        with _progress_bar(team) as show:
            result = sweep_subjects(subjects, plan, arguments.out, show, team)
    if not team.leads:
        return
    curves = all_curves(result)
    grid = curves.pivot_table("accuracy", ["model", "method", "steps"], "eps", sort=False).rename(columns=format_eps)
    print(f"Accuracy after attack, %, on {counted(curves.images.max(), 'image')}")
    print((100 * grid).to_string(float_format="{:.2f}".format))
    for row in result.table().query("eps == eps.max()").itertuples():
        print(f"{row.model}: {row.threat_model}")
    if arguments.out:
        write_exports(sweep_exports(result), arguments.out)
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
    path, accuracy = train(
        arguments.model,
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
