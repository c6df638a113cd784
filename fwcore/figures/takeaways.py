"""One attack to take away: pictures, and the code that makes it again."""

import io
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fwcore.attacks.eight_bit import rounded
from fwcore.attacks.result import AttackResult
from fwcore.attacks.settings import Settings
from fwcore.data.image_files import to_bytes
from fwcore.figures.perturbation import magnified
from fwcore.models.pipelines import Pipeline
from fwcore.names import format_eps

UPLOAD_NAME = "original.png"
_MOST_FRAMES, _FRAME_SIDE = 60, 256


def arrays(result: AttackResult) -> bytes:
    file = io.BytesIO()
    np.savez(file, original=result.original[0].numpy(), adversarial=result.adversarial[0].numpy())
    return file.getvalue()


def panels_figure(rows: Sequence[dict[str, Tensor]], file_type: str) -> bytes:
    """Rows of three titled 8-bit images, for print."""
    from matplotlib.figure import Figure  # slow to import, and only exports need it

    figure = Figure((6, 2.15 * len(rows)), layout="constrained")
    for row, panels in zip(figure.subplots(len(rows), 3, squeeze=False), rows, strict=True):
        for axes, (title, pixels) in zip(row, panels.items(), strict=True):
            axes.imshow(pixels.expand(3, -1, -1).permute(1, 2, 0).numpy(), interpolation="none")
            axes.set_title(title, fontsize="medium", parse_math=False)
            axes.set_axis_off()
    file = io.BytesIO()
    figure.savefig(file, format=file_type, dpi=300)
    return file.getvalue()


def attack_figure(result: AttackResult, pixels: Tensor, before: str, after: str) -> bytes:
    perturbation, factor = magnified(pixels / 255 - result.original[0])
    panels = {f"original: {before}": to_bytes(result.original[0]), f"adversarial: {after}": pixels}
    return panels_figure([panels | {f"perturbation ×{factor:.3g}": perturbation}], "pdf")


def animation(result: AttackResult) -> bytes:
    """The image and its perturbation side by side, from the start to the best step."""
    assert result.trace is not None
    best = int(result.best_step)
    frames, zoom = [], max(1, _FRAME_SIDE // result.original.shape[2])
    for step in torch.linspace(0, best, min(best + 1, _MOST_FRAMES)).round().long():
        iterate = result.trace.iterate[step]
        pair = [rounded(result.original, iterate, result.settings)[0], magnified((iterate - result.original)[0])[0]]
        frame = torch.cat(pair, 2).expand(3, -1, -1).repeat_interleave(zoom, 1).repeat_interleave(zoom, 2)
        picture = Image.fromarray(frame.permute(1, 2, 0).numpy())
        # The default, median cut, keeps a small image's few colours exactly, but is slow on a photograph's many.
        frames.append(picture if zoom > 1 else picture.quantize(method=Image.Quantize.FASTOCTREE))
    file = io.BytesIO()
    durations = [150] * (len(frames) - 1) + [1500]
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return file.getvalue()


def _chosen(result: AttackResult) -> dict[str, Any]:
    """The settings that say what the attack is, and any other that is not the default."""
    settings = asdict(result.settings)
    core = {name: settings[name] for name in ("method", "norm", "eps", "steps") if settings[name] is not None}
    defaults = asdict(Settings.of(**core, step_rule=settings["step_rule"])) | {
        "step_rule": Settings.of(**core).step_rule,
        "precision": settings["precision"],  # for each machine to choose
    }
    target = {} if result.target is None else {"target": int(result.target)}
    return core | {name: value for name, value in settings.items() if value != defaults[name]} | target


def _how_to_load(pipeline: Pipeline) -> tuple[str, dict[str, Any]]:
    """Its name and description as the host gave them, less the folders, which are no visitor's business."""
    name, described = pipeline.name, dict[str, Any]()
    for spec in pipeline.specs:
        described |= {key: value for key, value in spec.arguments.items() if value is not None}
        name = name.replace(spec.name, described.pop("model", spec.name))
    paths = {key: Path(described[key]).name for key in ("weights", "data", "classes") if key in described}
    return name, described | {
        key: path for key, path in paths.items() if "," not in str(described[key]) or key != "classes"
    }


def python_snippet(pipeline: Pipeline, index: int | None, result: AttackResult) -> str:
    """`index` is None for a picture that the user saves as original.png."""
    keywords = ", ".join(
        f"{name}={format_eps(value) if name == 'eps' else repr(value)}" for name, value in _chosen(result).items()
    )
    name, described = _how_to_load(pipeline)
    data = described.pop("data", None)
    source = (
        f"fwcore.load_dataset({data or pipeline.dataset.name!r}, limit=1, start={index}{', model=model' * bool(data)})"
    )
    return "\n".join(
        [
            "import fwcore",
            "",
            f"model = fwcore.load_model({name!r}{''.join(f', {key}={value!r}' for key, value in described.items())})",
            "images, labels = " + (f"fwcore.load_image({UPLOAD_NAME!r}), None" if index is None else source),
            f"result = fwcore.attack(model, images, labels, {keywords})",
            "print(result.success, result.prediction, result.nnz)",
        ]
    )


def command_line(pipeline: Pipeline, index: int | None, result: AttackResult) -> str:
    model, described = _how_to_load(pipeline)
    words = ["fwcore", "attack", "--model", model]
    for name, value in described.items():
        words += [f"--{name.replace('_', '-')}", ",".join(map(str, value)) if isinstance(value, list) else value]
    words += ["--image", UPLOAD_NAME] if index is None else ["--index", str(index)]
    for name, value in _chosen(result).items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", format_eps(value) if name == "eps" else str(value)]
    return shlex.join([*words, "--out", "attack"])
