"""Choosing and describing the device that does the arithmetic."""

import ctypes
import platform
from functools import cache

import torch

from fwcore.errors import InputError

DeviceLike = str | torch.device | None


def resolve_device(choice: DeviceLike = None) -> torch.device:
    """The named device, or for None and "auto": CUDA when present, else MPS, else the CPU."""
    if choice is None or choice == "auto":
        choice = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        probe = torch.zeros(1, device=choice)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Device {choice!r} is not available here; choose auto, cpu, or a GPU that exists.") from error
    return probe.device


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return "Apple GPU" if device.type == "mps" else "CPU"


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def describe_hardware(device: torch.device) -> str:
    """For the label on a stored result."""
    if device.type != "cpu":
        return describe_device(device)
    threads = torch.get_num_threads()
    return f"{torch.cpu.get_capabilities().get('cpu_name') or 'CPU'}, {threads} thread{'s' * (threads > 1)}"


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each batch's activations back to the kernel, only to fault them in again.

    That costs a ResNet a fifth of its speed and a ViT nearly half. At most 512 MB stays with the process.
    Its fast bins go too: oneDNN's many small blocks would be merged again at every convolution.
    """
    if platform.libc_ver()[0] == "glibc":
        fast_bins, trim_threshold, top_pad, mmap_threshold = 1, -1, -2, -3
        for parameter, megabytes in ((fast_bins, 0), (trim_threshold, 512), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(parameter, megabytes << 20)


def return_freed_memory() -> None:
    """The kernels compiled for each new batch size pin holes in the heap, which would add up over a long run."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
