"""Which weights are trained and how they are held: LoRA, 4 bits, and DeepSpeed's sharding."""

from typing import Any

import torch
from peft import get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig, TrainingArguments

from rlmf.models import hardware
from rlmf.models.loading import base_of, load_weights, with_adapter
from rlmf.models.lora import Lora
from rlmf.support.errors import UserError, first_line
from rlmf.training.settings import TrainerSettings

_ZERO = {
    "zero2": {"stage": 2},
    "zero3": {"stage": 3, "stage3_gather_16bit_weights_on_model_save": True},
}
_FROM_THE_TRAINER = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")


def loading_arguments(settings: TrainerSettings, *, with_deepspeed: bool) -> dict[str, Any]:
    """For `from_pretrained`: 4 bits for QLoRA, fp32 where all weights train without DeepSpeed, or else as suits here.

    Only training is in 4 bits. Evaluation and serving put the adapter on the unrounded weights, so the figures are
    those of what ships.
    """
    arguments = hardware.loading_arguments(training=True)
    if settings.quantize:
        arguments["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=True,
            bnb_4bit_compute_dtype=arguments["dtype"],
        )
        arguments["device_map"] = {"": torch.cuda.current_device() if hardware.device() == "cuda" else "cpu"}
    elif settings.lora is None and not with_deepspeed:
        # bf16 would round most of each update away. DeepSpeed keeps a precise copy of its own.
        arguments["dtype"] = torch.float32
    return arguments


def trainable_adapter(name: str, arguments: Any, options: dict[str, Any]) -> Any:
    """On its base. It takes what says how to load that out of a trainer's `arguments` and `options`."""
    if options.get("peft_config"):
        raise UserError(f"{name} is an adapter, and is itself trained further. Leave out peft_config.")
    loading = {"dtype": "bfloat16" if arguments.bf16 else "float32"} | (arguments.model_init_kwargs or {})
    if quantization := options.pop("quantization_config", None):
        loading["quantization_config"] = quantization
    return with_adapter(load_weights(str(base_of(name)), **loading), name, is_trainable=True)


def prepare_for_training(model: Any, *, with_deepspeed: bool) -> None:
    """Undo, in place, two defaults of the libraries that would spoil training on 4-bit weights."""
    if getattr(model, "is_quantized", False) and not with_deepspeed:
        # TRL puts such an adapter in bf16, which rounds most small updates away.
        for parameter in filter(lambda each: each.requires_grad, model.parameters()):
            parameter.data = parameter.data.float()
    for module in model.modules():
        # On a CPU with bf16, bitsandbytes would repack the weights at the first rollout, in a form made for inference.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


def deepspeed_config(given: Any) -> Any:
    """`zero2` and `zero3` stand for configs that take their batch and precision from the trainer's."""
    if not (isinstance(given, str) and given in _ZERO):
        return given
    return dict.fromkeys([*_FROM_THE_TRAINER, "gradient_clipping"], "auto") | {
        "zero_optimization": dict(_ZERO[given]),
        "bf16": {"enabled": "auto"},
        "fp16": {"enabled": "auto"},
        "zero_allow_untested_optimizer": True,
    }


def start_deepspeed(arguments: TrainingArguments) -> None:
    """On a CPU, Accelerate leaves this undone, and ZeRO-3 would take itself to be the only process."""
    if arguments.deepspeed and arguments.device.type == "cpu":
        import deepspeed

        # Only inference uses this operation, and it would be compiled now.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        deepspeed.init_distributed("gloo")


def shape_of(model: str) -> Any:
    """The model with no weights."""
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(base_of(model) or model))


def check_lora(model: str, lora: Lora, section: str) -> None:
    """Refuse now `target_modules` that the model does not have. It loads no weights."""
    try:
        with torch.device("meta"):
            get_peft_model(shape_of(model), lora.for_peft())
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"{section}.lora.target_modules: {first_line(error)}") from error
