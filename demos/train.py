"""RLMFTrainer, used directly. Run it from the repository's root, after `make demo`: python demos/train.py"""

import sys

from peft import LoraConfig

from rlmf import RLMFConfig, RLMFTrainer, load_questions


def brevity(sentences: list[list[object]], **columns: object) -> list[float]:
    """A reward of your own. It sees each completion's scored sentences."""
    return [-0.1 * len(each) for each in sentences]


trainer = RLMFTrainer(
    model=sys.argv[1] if len(sys.argv) > 1 else "runs/demo",  # Its pre-SFT model, which knows the tag format.
    reward_funcs=brevity,
    args=RLMFConfig(
        output_dir="runs/by-hand",
        max_steps=2,
        num_generations=8,
        per_device_train_batch_size=16,
        gradient_accumulation_steps=1,
        max_completion_length=32,
        learning_rate=2e-4,
        credit="confidence",
    ),  # With no judge=URL, a small NLI judge starts on loopback.
    train_dataset=load_questions("facts", split="train"),
    peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"),
)
trainer.train()
trainer.save_model()
