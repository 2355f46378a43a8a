"""The learning rate of a run that is given more steps."""

import math
from typing import Any

import torch
from torch.optim.lr_scheduler import LambdaLR
from transformers import Trainer, TrainerCallback, TrainerState, TrainingArguments, get_scheduler
from typing_extensions import override


class RatesOnResuming(TrainerCallback):
    """Steps after `finished_at` get the whole schedule anew, since its tail would leave them next to no rate.

    They have the same share of warm-up, peak and decay. So 200 steps and then 100 differ from 300 at once.
    With 0, the schedule is only stretched to the present number of steps.
    """

    def __init__(self, trainer: Trainer, finished_at: int) -> None:
        self._trainer, self._finished_at = trainer, finished_at

    @override
    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: Any, **kwargs: Any) -> None:
        scheduler = self._trainer.lr_scheduler
        if not isinstance(scheduler, LambdaLR):
            return
        if done := self._finished_at:
            new = state.max_steps - done
            warm_up = min(new, math.ceil(args.get_warmup_steps(state.max_steps) * new / state.max_steps))
            stand_in = torch.optim.SGD([torch.zeros(1)], lr=args.learning_rate)
            # A schedule begins and ends at zero, so the new steps lie between its ends.
            own: Any = get_scheduler(args.lr_scheduler_type, stand_in, warm_up, new + 1, args.lr_scheduler_kwargs)
            scheduler.lr_lambdas = [lambda step: own.lr_lambdas[0](step - done + 1)] * len(scheduler.lr_lambdas)
        # The checkpoint holds the rate that the earlier schedule gave the next step.
        rates = [
            base * of(scheduler.last_epoch) for base, of in zip(scheduler.base_lrs, scheduler.lr_lambdas, strict=True)
        ]
        scheduler._last_lr = list(rates)
        for group, rate in zip(scheduler.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
