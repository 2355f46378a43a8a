"""Choices that follow from the machine."""

import ctypes
import sys
import threading
from contextlib import ContextDecorator
from typing import Any

import torch

_OPENMP = ctypes.CDLL(torch._C.__file__) if sys.platform == "linux" else None
_SOFT_PAUSE = 1


def device() -> str:
    """`cuda` if a GPU is visible, and otherwise `cpu`."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def has_fast_bf16() -> bool:
    """bf16 is about twice as fast on a CPU that has instructions for it, and slower on one that does not."""
    if torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # ATEN_CPU_CAPABILITY may hold torch to older instructions.
    return torch.cpu._is_avx512_bf16_supported() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def release_cpu_threads() -> None:
    """End the helper threads that torch has started for this thread. It starts them again when it needs them.

    GNU OpenMP keeps a team for each thread that has computed. Once all teams together outnumber the cores, even idle
    ones, each sleeps between two operations and has to be woken, which slows decoding in any other thread.
    """
    if pause := getattr(_OPENMP, "omp_pause_resource_all", None):
        pause(_SOFT_PAUSE)


def loading_arguments(*, training: bool) -> dict[str, Any]:
    """For `from_pretrained`: the dtype, and the attention, that are fastest on this machine."""
    arguments: dict[str, Any] = {"dtype": torch.bfloat16 if has_fast_bf16() else torch.float32}
    if training and device() == "cpu":
        # The fused kernel's backward pass is slow on a CPU.
        arguments["attn_implementation"] = "eager"
    return arguments


class _WithoutCudnnAttention(ContextDecorator):
    """The switch is the whole process's, so the first thread to come turns it off, and the last to go puts it back."""

    def __init__(self) -> None:
        self._lock, self._inside, self._was_on = threading.Lock(), 0, True

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._was_on = torch.backends.cuda.cudnn_sdp_enabled()
                torch.backends.cuda.enable_cudnn_sdp(False)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                torch.backends.cuda.enable_cudnn_sdp(self._was_on)


without_cudnn_attention = _WithoutCudnnAttention()
"""A block or a decorator. On an H100 or B200 cuDNN plans anew for each shape, and in sampling no shape comes twice."""
