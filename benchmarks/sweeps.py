"""Whole sweeps."""

import subprocess
import sys
import tempfile
from functools import partial

import torch

import fwcore
from benchmarks.timing import timed

_MNIST_EPS = {
    "l1": [0.5, 1, 2, 3, 4, 6, 8, 12],
    "l2": [0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3],
    "linf": [0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15],
}
_MEMORY_PROBE = """
import resource, sys, fwcore
images, labels = fwcore.load_dataset("cifar10", int(sys.argv[1]))
model = fwcore.load_model("cifar10-resnet20")
fwcore.sweep(model, images, labels, methods="afw", eps=[4, 8], steps=2, out=sys.argv[2], device="cpu").table()
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print((peak - images.nbytes) / 2**20)
"""


def mnist_sweep(device: torch.device) -> None:
    """mnist-logreg, all 10,000 images, four FW methods, eight ε, 10 steps, with the exact answer."""
    model, (images, labels) = fwcore.load_model("mnist-logreg"), fwcore.load_dataset("mnist")
    methods = ["fw", "fwm", "afw", "pfw"]
    for norm, eps in _MNIST_EPS.items():
        run = partial(fwcore.sweep, model, images, labels, methods=methods, norm=norm, eps=eps, steps=10, device=device)
        print(f"  {norm:<5} library {timed(lambda: run().table())[0]:6.1f} s")  # noqa: B023
    with tempfile.TemporaryDirectory() as folder:
        flags = (
            f"--method {','.join(methods)} --eps {','.join(map(str, _MNIST_EPS['l1']))} --steps 10 --device {device}"
        )
        command = [sys.executable, "-m", "fwcore", "sweep", *flags.split(), "--out", folder]
        seconds, _ = timed(partial(subprocess.run, command, check=True, capture_output=True))
    print(f"  l1    command {seconds:6.1f} s, with start-up and every export")


def sweep_memory(device: torch.device) -> None:
    """Peak resident memory of a CIFAR-10 sweep on the CPU, less the images."""
    peaks = []
    for count in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            peaks.append(float(subprocess.check_output([sys.executable, "-c", _MEMORY_PROBE, str(count), folder])))
        print(f"  {count:>6,} images {peaks[-1]:6.0f} MB")
    print(f"  ratio {peaks[1] / peaks[0]:.2f}")
