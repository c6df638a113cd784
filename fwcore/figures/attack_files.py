"""One image's attack as a folder of files."""

import json
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from fwcore.attacks.eight_bit import EightBit
from fwcore.attacks.method import StepKind
from fwcore.attacks.result import AttackResult
from fwcore.data.image_files import png, to_bytes
from fwcore.errors import InputError
from fwcore.evaluation.store import saving
from fwcore.figures.perturbation import magnified
from fwcore.figures.takeaways import arrays

FORMAT_VERSION = 1
_FILES = ("result.json", "original.png", "adversarial.png", "perturbation.png", "arrays.npz", "trace.csv")


def check_attack_folder(folder: Path, source: Path | None) -> None:
    """An earlier attack's output may be replaced; nothing else may."""
    existing = [path for name in _FILES if (path := folder / name).exists()]
    ours = folder / _FILES[0] in existing and b'"fwcore_attack"' in existing[0].read_bytes()
    for path in existing:
        if not ours or (source and path.samefile(source)):
            raise InputError(f"Writing to {folder} would replace {path.name}; choose another --out.")


def write_attack(folder: Path, model: str, result: AttackResult, saved: EightBit) -> None:
    trace = result.trace
    assert trace is not None
    perturbation, factor = magnified(result.delta[0])
    scalars = ("success", "clean_prediction", "prediction", "flip_step", "nnz", "changed_pixels", "gradient_calls")
    summary = {
        "format": "fwcore_attack",
        "format_version": FORMAT_VERSION,
        "model": model,
        "settings": asdict(result.settings),
        "label": int(result.labels),
        "target": None if result.target is None else int(result.target),
        **{name: getattr(result, name).item() for name in scalars},
        "png_prediction": int(saved.prediction),
        "png_success": bool(saved.success),
        "png_stretch": float(saved.stretch),
        "magnification": factor,
        "seconds": result.seconds,
        "device": result.device,
    }
    columns = ("loss", "gap", "step_size", "active_set_size", "constant", "nnz")
    steps = pd.DataFrame({name: getattr(trace, name)[:, 0].numpy() for name in columns})
    steps["step_kind"] = [StepKind(kind).name.lower() for kind in trace.step_kind[:, 0].tolist()]
    with saving(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "result.json").write_text(json.dumps(summary, indent=1), encoding="utf-8")
        (folder / "original.png").write_bytes(png(to_bytes(result.original[0])))
        (folder / "adversarial.png").write_bytes(png(saved.pixels[0]))
        (folder / "perturbation.png").write_bytes(png(perturbation))
        (folder / "arrays.npz").write_bytes(arrays(result))
        steps.to_csv(folder / "trace.csv", index_label="step")
