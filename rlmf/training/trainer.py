"""What the trainers of pre-SFT and RL share. Every process comes to the same verdicts, so all stop together."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.utils import gather_object
from peft import LoraConfig
from peft.helpers import disable_input_dtype_casting
from torch import Tensor
from transformers import Trainer, TrainerCallback, TrainerState

from rlmf.support.errors import RLMFError
from rlmf.training.resuming import OrderOnResuming
from rlmf.training.weights import prepare_for_training

_ADVICE = (
    "Training stopped with nothing saved of that step, and its earlier checkpoints are kept. "
    "Lower the learning rate, or train in bf16 or fp32."
)


class BaseTrainer(Trainer):
    """Checks that the gradient is finite before each update, and the weights after it. A subclass checks its loss."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        prepare_for_training(self.model, with_deepspeed=bool(self.args.deepspeed))
        self.add_callback(_FiniteWeights())
        self.add_callback(OrderOnResuming())

    def _send_telemetry(self) -> None:
        """TRL would report each run to the Hub."""

    @contextmanager
    def mixed_precision(self) -> Iterator[None]:
        """Autocast, in which PEFT need not widen a LoRA's input to fp32 only to have it narrowed again."""
        adapters = getattr(self.model, "peft_config", {}).values()
        # Dropout and DoRA would compute on the input before it is narrowed.
        is_plain = all(isinstance(each, LoraConfig) and not (each.lora_dropout or each.use_dora) for each in adapters)
        with self.accelerator.autocast():
            is_needless = is_plain and torch.is_autocast_enabled(self.args.device.type)
            with disable_input_dtype_casting(self.model, active=is_needless):
                yield

    def check_finite(self, what: str, value: Tensor) -> Tensor:
        """The value, if it is finite in every process. Otherwise all raise an error that calls it `what`."""
        for each in gather_object([value.item()]):
            if not math.isfinite(each):
                raise RLMFError(f"At step {self.state.global_step + 1}, {what} is {each}. {_ADVICE}")
        return value

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> Any:
        """The norm is over all processes. DeepSpeed has made its step by now, but nothing has been saved."""
        norm = super()._get_grad_norm(model, grad_norm)
        # DeepSpeed gives -1 for a norm that is not finite, or skips the step.
        was_skipped = self.is_deepspeed_enabled and self.accelerator.optimizer_step_was_skipped
        if (was_skipped or not 0 <= float(norm or 0) < math.inf) and not self._can_lower_the_loss_scale():
            raise RLMFError(f"At step {self.state.global_step + 1}, the gradient is not finite. {_ADVICE}")
        return norm

    def _can_lower_the_loss_scale(self) -> bool:
        """fp16 finds its scale by overflowing, and skips those steps. DeepSpeed stops by itself at its least scale."""
        if self.is_deepspeed_enabled:
            return bool(self.args.fp16)
        return self.accelerator.scaler is not None and self.accelerator.scaler.get_scale() > 1


class _FiniteWeights(TrainerCallback):
    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if name := _first_not_finite(kwargs["model"].named_parameters()):
            raise RLMFError(f"The weight {name} is not finite, before any training. Start from another model.")

    def on_optimizer_step(self, args: Any, state: TrainerState, control: Any, **kwargs: Any) -> None:
        if name := _first_not_finite(each for each in kwargs["model"].named_parameters() if each[1].requires_grad):
            raise RLMFError(f"The update of step {state.global_step + 1} made {name} not finite. {_ADVICE}")


def _first_not_finite(weights: Iterable[tuple[str, Tensor]]) -> str | None:
    # All are asked for before any is read, so that a GPU is waited for once.
    summed = [(name, weight, weight.detach().sum()) for name, weight in weights if weight.dtype.itemsize > 1]
    # A sum is quick, and is finite only if its terms are. But it may also overflow.
    faulty = [name for name, weight, total in summed if not (math.isfinite(total) or weight.isfinite().all())]
    names: list[str] = gather_object(faulty[:1])
    return next(iter(names), None)
