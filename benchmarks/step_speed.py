"""An RLMF step with its verdicts cached, against a step of TRL's GRPOTrainer on the same model and batch.

python -m benchmarks.step_speed runs/demo/sft/model
"""

import os
import sys
import tempfile
import time
from statistics import fmean
from typing import Any

from peft import LoraConfig
from transformers import TrainerCallback
from transformers.trainer_callback import PrinterCallback
from trl import GRPOConfig, GRPOTrainer
from typing_extensions import override

from rlmf import RLMFConfig, RLMFTrainer, format_rewards, load_questions
from rlmf.core.records import Question
from rlmf.judge.local import serving
from rlmf.judge.settings import JudgeSettings
from rlmf.models import hardware
from rlmf.models.profile import saved_profile
from rlmf.support.environment import prepare_environment

STEPS = 3
# Any generation_kwargs turn our CPU paths off, so that rollouts and the loss are TRL's own, as on a GPU.
AS_ON_A_GPU = {"generation_kwargs": {"do_sample": True}}
ADDITIONS = {"credit": "confidence", "confidence_loss": 2, "self_judgment": "expected"}
RECIPES: dict[str, dict[str, Any]] = {
    "The paper's method": {},
    "The demo's additions": ADDITIONS,
    "The paper's method, with TRL's rollouts and loss": AS_ON_A_GPU,
    "The demo's additions, with TRL's rollouts and loss": ADDITIONS | AS_ON_A_GPU,
}


class Clock(TrainerCallback):
    """Keeps the seconds that each training step takes."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    @override
    def on_step_begin(self, *arguments: Any, **options: Any) -> None:
        self._began = time.perf_counter()

    @override
    def on_step_end(self, *arguments: Any, **options: Any) -> None:
        self.seconds.append(time.perf_counter() - self._began)


def strict_format(completions: list[Any], **columns: Any) -> list[float]:
    """A reward that costs next to nothing, so that plain GRPO's step is its rollouts and its loss."""
    return [format_rewards(completion[0]["content"])[0] for completion in completions]


def seconds_a_step(
    trainer_class: Any, config_class: Any, model: str, rewards: Any, **settings: Any
) -> tuple[float, Any]:
    """The first step is left out, since it warms the caches."""
    profile, clock = saved_profile(model), Clock()
    dataset = load_questions("facts", split="train").select(range(4 * STEPS))
    prompts = [profile.messages(Question(question=text)) for text in dataset["question"]]
    with tempfile.TemporaryDirectory() as folder:
        config = config_class(
            output_dir=folder,
            max_steps=STEPS,
            num_generations=8,
            per_device_train_batch_size=32,
            gradient_accumulation_steps=1,
            max_completion_length=profile.sampling.max_tokens,
            temperature=profile.sampling.temperature,
            beta=0.1,
            loss_type="grpo",
            use_cpu=hardware.device() == "cpu",
            bf16=hardware.has_fast_bf16(),
            model_init_kwargs=hardware.loading_arguments(training=True),
            activation_checkpointing=False,
            save_strategy="no",
            disable_tqdm=True,
            **settings,
        )
        lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
        dataset = dataset.add_column("prompt", prompts) if trainer_class is GRPOTrainer else dataset
        trainer = trainer_class(model, rewards, config, dataset, peft_config=lora, callbacks=[clock])
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    return fmean(clock.seconds[1:]), trainer


def main(model: str) -> None:
    """Print the seconds of plain GRPO's step, then of each recipe's with its ratio to that."""
    plain, _ = seconds_a_step(GRPOTrainer, GRPOConfig, model, strict_format)
    print(f"GRPOTrainer: {plain:.1f} s a step.", flush=True)
    with serving(JudgeSettings(grading="match")) as judge:
        for name, recipe in RECIPES.items():
            # With the same seed, a second run asks only what the first has cached.
            for _ in range(2):
                ours, trainer = seconds_a_step(RLMFTrainer, RLMFConfig, model, None, judge=judge.model_dump(), **recipe)
                if not (sent := trainer.step_judge.judge.cost.pairs_sent):
                    break
            print(f"{name}: {ours:.1f} s, {ours / plain:.2f} times as long. {sent} pairs were sent.", flush=True)


if __name__ == "__main__":
    prepare_environment()
    with tempfile.TemporaryDirectory() as os.environ["RLMF_CACHE"]:
        main(sys.argv[1])
