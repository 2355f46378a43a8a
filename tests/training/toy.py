"""The trainer on the tiny model. As a script, steps under torchrun that saves what each process saw."""

import json
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from peft import LoraConfig

from rlmf import RLMFConfig, RLMFTrainer
from rlmf.pipeline.processes import in_ranks
from rlmf.support.errors import RLMFError
from tests import tiny

DATASET = Dataset.from_dict({"question": tiny.QUESTIONS, "gold": [["Lima"]] * len(tiny.QUESTIONS)})
SETTINGS = {
    "instruction": tiny.INSTRUCTION,
    "max_completion_length": 20,
    "num_generations": 8,
    "per_device_train_batch_size": 8,
    "gradient_accumulation_steps": 2,
    "max_steps": 1,
    "learning_rate": 1e-2,
    "max_grad_norm": 1.0,
    "warmup_steps": 0,
    "logging_steps": 1,
    "save_strategy": "no",
    "disable_tqdm": True,
    "activation_checkpointing": False,
    "use_cpu": True,
}


class Watched(RLMFTrainer):
    """Keeps each step's batch, and each micro-batch as TRL's loss got it."""

    def _generate_and_score_completions(self, inputs):
        self.batches = [*getattr(self, "batches", []), super()._generate_and_score_completions(inputs)]
        return self.batches[-1]

    def _compute_loss(self, model, inputs):
        self.in_the_loss = [*getattr(self, "in_the_loss", []), inputs]
        return super()._compute_loss(model, inputs)


def trainer_for(model, judge, folder, reward_funcs=None, dataset=DATASET, eval_dataset=None, **changes):
    config = RLMFConfig(output_dir=str(folder), judge=judge, **SETTINGS | changes)
    lora = LoraConfig(r=8, lora_alpha=16, target_modules="all-linear")
    return Watched(model, reward_funcs, config, dataset, eval_dataset, peft_config=lora)


def recorder(seen):
    """A reward function that gives nothing and notes what it was shown."""

    def record(completions, sentences, self_judgment, **columns):
        for completion, scored, judgment in zip(completions, sentences, self_judgment, strict=True):
            seen.append((completion[0]["content"], [sentence.intrinsic for sentence in scored], judgment))
        return [0.0] * len(completions)

    return record


def spoil(trainer, what, step=2, only_in=0):
    """From the step after `step`, make the output or the gradient of one process NaN."""

    def spoiled(values):
        is_due = trainer.state.global_step >= int(step) and trainer.accelerator.process_index == only_in
        return values * torch.nan if is_due and values.requires_grad else values

    def in_the_forward_pass(_layer, _inputs, output):
        if what == "gradient" and output.requires_grad:
            output.register_hook(lambda gradient: spoiled(gradient.detach().requires_grad_()).detach())
        return spoiled(output) if what == "loss" else output

    trainer.model.get_base_model().model.norm.register_forward_hook(in_the_forward_pass)


def _as_a_rank(model, judge, folder, steps, reward_funcs=None):
    options = {"per_device_train_batch_size": 2, "confidence_loss": 1.0, "ddp_backend": "gloo", "ddp_timeout": 240}
    return trainer_for(model, judge, folder, reward_funcs, max_steps=steps, **options)


def _error_of_a_rank(model, judge, folder, steps, fault):
    trainer = _as_a_rank(model, judge, folder, steps)
    if fault:
        spoil(trainer, fault, only_in=1)
    with pytest.raises(RLMFError) as stopped:
        trainer.train()
    return str(stopped.value)


def error_of_two_processes(model, judge, folder, steps, fault=None):
    """Both must stop with an error, and it gives the first one's. The `fault` is in the second."""
    return in_ranks("toy", partial(_error_of_a_rank, model, judge, folder, steps, fault), 2)


if __name__ == "__main__":
    model, judge, folder, steps = sys.argv[1:]
    seen = []
    trainer = _as_a_rank(model, judge, folder, int(steps), recorder(seen))
    trainer.train()
    result = {"seen": seen, "advantages": trainer.batches[0]["advantages"].tolist()}
    Path(folder, f"{trainer.accelerator.process_index}.json").write_text(json.dumps(result))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
