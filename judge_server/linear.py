"""A CPU's matrix products, which are most of an NLI model's work, in each precision. All take and give fp32.

On x86 they are oneDNN's, with the weights laid out once. Plain torch takes fp32 to MKL, which uses no AVX-512 on AMD.
"""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

Linear = Callable[[Tensor], Tensor]

# Without VNNI, a CPU adds two products in 16 bits, which weights of 8 bits can overflow.
_LARGEST_WEIGHT = 63
_BYTES_OF_A_SCALE = 8
# Its products have a spread of 8, and rounding moves them by about 0.1.
_ROUNDING_IN_THE_TRIAL = 0.6


def has_bf16() -> bool:
    """Whether the CPU has instructions for it. Elsewhere it is slower than fp32."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()


def has_int8() -> bool:
    """Whether the CPU and this torch have what it takes. Torch means to drop its operators for quantizing."""
    return _works(_in_int8)


def linear(weight_oi: Tensor, bias_o: Tensor, precision: str) -> Linear:
    """A dense layer, for one row a token."""
    if precision == "int8":
        return _in_int8(weight_oi, bias_o)
    if not _works(_in_floats):
        return partial(torch.nn.functional.linear, weight=weight_oi, bias=bias_o)
    return _in_floats(weight_oi, bias_o, torch.bfloat16 if precision == "bf16" else torch.float32)


@cache
def _works(make: Callable[[Tensor, Tensor], Linear]) -> bool:
    """The operators are private, so any torch may drop or change them. They must get a small product right."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    weight_oi, x_ti = torch.randn(2, 16, 64, generator=torch.Generator().manual_seed(0))
    bias_o = torch.arange(16.0)
    try:
        found_to = make(weight_oi, bias_o)(x_ti)
        return torch.allclose(found_to, x_ti @ weight_oi.T + bias_o, atol=_ROUNDING_IN_THE_TRIAL)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _in_floats(weight_oi: Tensor, bias_o: Tensor, dtype: torch.dtype = torch.float32) -> Linear:
    packed, bias_o = torch.ops.mkldnn._reorder_linear_weight(weight_oi.to(dtype)), bias_o.to(dtype)
    return lambda x_ti: torch.ops.mkldnn._linear_pointwise(x_ti.to(dtype), packed, bias_o, "none", [], "").float()


def _in_int8(weight_oi: Tensor, bias_o: Tensor) -> Linear:
    """Each token is rounded on a scale of its own. With one for the batch, a verdict would depend on its neighbours."""
    step_o = weight_oi.abs().amax(1).clamp(min=1e-12) / _LARGEST_WEIGHT
    whole_oi = (weight_oi / step_o[:, None]).round()
    total_o, zero_o = whole_oi.sum(1) * step_o, torch.zeros(len(step_o), dtype=torch.long)
    # A rounded row ends in its step and its lowest value, which these weights of zero pass over.
    packed = torch.ops.onednn.qlinear_prepack(torch.nn.functional.pad(whole_oi, (0, _BYTES_OF_A_SCALE)).char(), None)

    def product(x_ti: Tensor) -> Tensor:
        rounded = torch.ops.quantized.embedding_bag_byte_prepack(x_ti)
        step_t, lowest_t = rounded[:, -_BYTES_OF_A_SCALE:].flatten().clone().view(torch.float32).view(-1, 2).T
        y_to = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, 0, packed, step_o, zero_o, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return torch.addcmul(bias_o, y_to, step_t[:, None], out=y_to).addcmul_(lowest_t[:, None], total_o)

    return product
