"""Choices that follow from the machine."""

from typing import Any

import torch


def device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def has_fast_bf16() -> bool:
    """bf16 is about twice as fast on a CPU that has instructions for it, and slower on one that does not."""
    if torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def loading_arguments(*, training: bool) -> dict[str, Any]:
    arguments: dict[str, Any] = {"dtype": torch.bfloat16 if has_fast_bf16() else torch.float32}
    if training and device() == "cpu":
        # The fused kernel's backward pass is slow on a CPU.
        arguments["attn_implementation"] = "eager"
    return arguments
