"""Reading the command line. Nothing here imports torch, so help and mistakes answer at once."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from fwcore import __version__
from fwcore.errors import FwcoreError, InputError
from fwcore.names import (
    ALL_NORMS,
    EAD_RULES,
    LOSS_TITLES,
    METHODS,
    NORMS,
    PRECISIONS,
    STEP_RULE_TITLES,
    UNITS,
    MethodInfo,
    parse_eps,
)


def _defaults(of: Callable[[MethodInfo], object]) -> str:
    """Such as "default: 20; 50 for auto, deepfool"."""
    usual, *others = dict.fromkeys(map(of, METHODS.values()))
    exceptions = (f"{value} for {', '.join(n for n, info in METHODS.items() if of(info) == value)}" for value in others)
    return "; ".join((f"default: {usual}", *exceptions))


# Flags that go to Settings under the same name.
OPTIONS: dict[str, dict[str, Any]] = {
    "norm": {"choices": ALL_NORMS, "help": _defaults(lambda info: info.norms[0])},
    "loss": {"choices": LOSS_TITLES},
    "seed": {"type": int},
    "restarts": {"type": int, "help": "runs for each image; all but the first start at random"},
    "step_rule": {"choices": STEP_RULE_TITLES},
    "step_size": {"type": parse_eps, "help": "the first step: γ for Frank-Wolfe, pixel units for the others"},
    "momentum": {"type": float},
    "l1_share": {"type": float, "help": "share of the values that a projected ℓ1 step moves"},
    "gap_tolerance": {"type": float, "help": "stop when the relative duality gap falls to this"},
    "loss_tolerance": {"type": float, "help": "stop when five steps gain no more than this"},
    "keep": {"choices": ("best", "last"), "help": "which iterate is the result"},
    "confidence": {"type": float, "help": "κ: the margin that a minimum-norm flip must have"},
    "candidates": {"type": int, "help": "rival classes that a minimum-norm attack linearises first"},
    "searches": {"type": int, "help": "rounds of binary search over c"},
    "beta": {"type": float, "help": "the weight of EAD's ℓ1 penalty"},
    "rule": {"choices": EAD_RULES, "help": "EAD's decision rule"},
    "unit": {"choices": UNITS, "help": "what the pixels method counts"},
    "precision": {"choices": PRECISIONS, "help": "of the search; verdicts are always float32"},
    "eot": {"type": int, "help": "draws of a random defence behind each gradient"},
    "adaptive": {"action": argparse.BooleanOptionalAction, "help": "use BPDA and EOT against defences"},
    "box": {"action": argparse.BooleanOptionalAction, "help": "keep pixels in [0, 1]"},
    "random_start": {"action": argparse.BooleanOptionalAction},
    "early_stop": {"action": argparse.BooleanOptionalAction, "help": "stop at the first flip"},
}


EVERY_INTERFACE = "0.0.0.0"
_MODEL_HELP = (
    "see fwcore models; or timm:NAME, torchvision:NAME, FILE.py:FACTORY or MODULE:FACTORY. "
    "a@2+b is a weighted ensemble, and a/jpeg:75/bits:4 adds defences"
)
_MODULES = {"app": "serve", "diagnose": "studies", "transfer": "studies"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help.")


def _list_of(item: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def comma_separated(text: str) -> list[Any]:
        return [item(part.strip()) for part in text.split(",") if part.strip()]

    return comma_separated


def _numbers(text: str) -> list[float]:
    try:
        return _list_of(parse_eps)(text.strip("[]() "))
    except InputError:
        raise argparse.ArgumentTypeError(f"expected numbers such as 0.5 or 0.485,0.456,0.406, not {text!r}") from None


def _add_own_model(command: argparse.ArgumentParser) -> None:
    own = command.add_argument_group("your own model and data")
    own.add_argument("--weights", type=Path, help="safetensors or a state dict; for a bundled model, from fwcore train")
    own.add_argument("--mean", type=_numbers, help="one number or three, taken from pixels that run from 0 to 1")
    own.add_argument("--std", type=_numbers, help="one number or three, that they are then divided by")
    own.add_argument("--input-size", help="such as 224 or 1x28x28 (default: that of the data)")
    own.add_argument("--classes", help="names in the model's order, with commas or in a text file")
    own.add_argument(
        "--data", help="mnist, cifar10, a folder with a folder for each class, or an NPZ, Parquet or CSV file"
    )


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="fwcore", description="See, teach and measure white-box adversarial attacks.")
    parser.add_argument("--version", action="version", version=f"fwcore {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="command")

    def command(name: str, about: str, computes: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=about, description=about)
        if computes:
            added.add_argument("--device", help="auto (the default), cpu, cuda, cuda:1, mps")
        return added

    app = command("app", "open the app in a browser")
    app.add_argument("--port", type=int, help="default: 8501, or the next free one")
    app.add_argument(
        "--host", nargs="?", const=EVERY_INTERFACE, help="open it to the room, on every interface or this one"
    )

    app.add_argument("--model", help="a model of your own, or from timm or torchvision, to offer first")

    attack = command("attack", "attack one image")
    attack.add_argument("--model", default="cifar10-resnet20", help=_MODEL_HELP)
    source = attack.add_mutually_exclusive_group()
    source.add_argument("--index", type=int, help="of a test image (default: the one that the app opens on)")
    source.add_argument("--image", type=Path, help="a picture of your own")
    attack.add_argument("--label", help="the true class (default: the data set's, or the model's own answer)")
    attack.add_argument("--method", choices=METHODS, default="fw")
    attack.add_argument("--eps", type=parse_eps, help="in pixel units, such as 2 or 8/255 (default: suits the model)")
    attack.add_argument("--steps", type=int, help=_defaults(lambda info: info.steps))
    attack.add_argument("--out", type=Path, help="folder for the images, arrays and trace")

    sweep = command("sweep", "measure accuracy against ε over a test set")
    sweep.add_argument("--model", type=_list_of(str), default=["mnist-logreg"], help="one or more, with commas")
    sweep.add_argument("--method", "--methods", type=_list_of(str), default=["fw"], help=f"of {','.join(METHODS)}")
    sweep.add_argument("--eps", type=_list_of(parse_eps), required=True, help="such as 1,2,4 or 2/255,8/255")
    sweep.add_argument("--steps", type=_list_of(int), help="one or more (default: each method's own)")
    sweep.add_argument("--out", type=Path, help="folder for the results; the same command resumes there")

    diagnose = command("diagnose", "attack a defence naively and adaptively, and check for masked gradients")
    diagnose.add_argument("--model", required=True, help=_MODEL_HELP)
    diagnose.add_argument("--surrogate", help="the model to transfer from (default: the same, undefended)")
    transfer = command("transfer", "measure how attacks on each model fool the others")
    transfer.add_argument("--model", type=_list_of(str), required=True, help="two or more, with commas")
    transfer.add_argument("--method", choices=METHODS, default="mifgsm")
    for each in (diagnose, transfer):
        each.add_argument("--norm", choices=NORMS, default="linf")
        each.add_argument("--eps", type=parse_eps, help="default: the usual one for the data set")
        each.add_argument("--steps", type=int, default=20)
        each.add_argument("--seed", type=int, default=0)
        each.add_argument("--limit", type=int, default=100, help="test images (default: 100)")

    reproduce = command("reproduce", "rebuild the Frank-Wolfe paper's tables and figures")
    reproduce.add_argument(
        "experiment",
        nargs="?",
        default="all",
        help="all (the default), table3 to table6, figures or figures-vgg19; tables 4 to 6 take -defaults, -l2, -linf",
    )
    reproduce.add_argument("--out", type=Path, help="default: runs/EXPERIMENT; the same command resumes there")

    train = command("train", "train a bundled model again from its recipe, or fine-tune your own")
    train.add_argument("--model", required=True)
    train.add_argument("--epochs", type=int, help="default: the recipe's")
    train.add_argument("--out", type=Path, default=Path("runs/weights"), help="the same command resumes there")

    train.add_argument("--method", choices=METHODS, help="train adversarially, with this attack on every batch")
    train.add_argument("--eps", type=parse_eps)
    train.add_argument("--steps", type=int)

    for each in (app, attack, sweep, diagnose, transfer, train):
        _add_own_model(each)
    for each in (app, sweep):
        about = "go on with a model that is near chance, or passes no gradient"
        each.add_argument("--no-check-accuracy", dest="check_accuracy", action="store_false", help=about)
    for each in (attack, sweep):
        each.add_argument("--target", help="the class to reach, by name or number")
    for each in (attack, sweep, train):
        for name, keywords in OPTIONS.items():
            each.add_argument(f"--{name.replace('_', '-')}", **keywords)
    for each in (sweep, reproduce, train):
        each.add_argument("--limit", type=int, help="use only this many images")

    fetch = command("fetch", "download data sets and checkpoints ahead of time", computes=False)
    fetch.add_argument(
        "names", nargs="*", help="models, timm:NAME, cifar10, cifar10-train, mnist-train (default: all but -train)"
    )
    command("models", "list the models", computes=False)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = build_parser().parse_args(argv)
        module = _MODULES.get(arguments.command, "commands")
        getattr(import_module(f"fwcore.cli.{module}"), f"run_{arguments.command}")(arguments)
    except FwcoreError as error:
        print(f"fwcore: {error}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"fwcore: {error.filename or 'A file operation failed'}: {error.strerror or error}.", file=sys.stderr)
        return 2
    except Exception as error:
        from fwcore.models.user_code import described, place_of

        if not place_of(error):
            raise
        print(f"fwcore: Your model failed with {described(error)}; it must take any number of images.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0
