"""Run the named benchmarks, or all of them."""

import argparse
import subprocess
import sys
from importlib import import_module

import torch

from fwcore.devices import describe_hardware, resolve_device

HOMES = {
    "strength": "strength",
    "ablation": "strength",
    "precision": "strength",
    "speed": "speed",
    "paper_times": "speed",
    "breadth": "breadth",
    "active_set": "attacks",
    "l1_strength": "attacks",
    "minimum_norm": "minimum_norm",
    "fewest_pixels": "minimum_norm",
    "classroom": "classroom",
    "defences": "defences",
    "mnist_sweep": "sweeps",
    "sweep_memory": "sweeps",
    "browser": "latency",
    "commands": "latency",
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", help=", ".join(HOMES))
parser.add_argument("--device")
arguments = parser.parse_args()
device = resolve_device(arguments.device)
if len(arguments.names) == 1:
    (name,) = arguments.names
    benchmark = getattr(import_module(f"benchmarks.{HOMES[name]}"), name)
    print(f"{name} on {describe_hardware(device)}, torch {torch.__version__}: {benchmark.__doc__}", flush=True)
    benchmark(device)
else:
    # A process each, so that none inherits another's warm allocator.
    for name in arguments.names or HOMES:
        subprocess.run([sys.executable, "-m", "benchmarks", name, "--device", str(device)], check=True)
