"""One image's attack, off the page's thread."""

from dataclasses import asdict, dataclass
from typing import Any

from fwcore.attacks.api import attack
from fwcore.attacks.eight_bit import EightBit, round_to_8bit
from fwcore.attacks.result import AttackResult
from fwcore.attacks.settings import Settings
from fwcore.attacks.trace import Trace
from fwcore.data.datasets import Dataset
from fwcore.errors import InputError
from fwcore.models.pipelines import Pipeline
from fwcore.ui import resources
from fwcore.ui.image_controls import Source
from fwcore.ui.jobs import Job

_MOST_TRACE_VALUES = 1 << 25  # 128 MB


@dataclass(frozen=True)
class Request:
    pipeline: Pipeline
    source: Source
    target: int | None
    settings: Settings

    @property
    def dataset(self) -> Dataset:
        return self.source.dataset


@dataclass(frozen=True)
class Finished:
    result: AttackResult
    saved: EightBit
    trace: Trace


def run_attack(request: Request, job: Job[Any]) -> Finished:
    classifier, (image, label) = resources.classifier(request.pipeline.name), request.source.load()
    settings = request.settings
    if settings.runs * (settings.steps + 1) * image.numel() > _MOST_TRACE_VALUES:
        most = _MOST_TRACE_VALUES // image.numel() - 1
        raise InputError(f"The page keeps every step, so a picture of this size may have {most} in all; choose fewer.")
    job.report(None)
    before = classifier.judge(image.to(classifier.device))[0].softmax(0).cpu()
    result = attack(
        classifier,
        image,
        label,
        target=request.target,
        on_step=lambda trace: job.report((image, before, trace)),
        **asdict(request.settings),
    )
    assert result.trace is not None
    job.result_bytes += result.trace.iterate.nbytes
    return Finished(result, round_to_8bit(classifier, result), result.trace)
