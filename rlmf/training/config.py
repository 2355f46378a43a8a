"""RLMFConfig: TRL's GRPOConfig with the method's settings."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from trl import GRPOConfig

from rlmf.core.advantages import REWARDS, Advantage, resolve_advantage
from rlmf.core.rewards import Form, resolve_form
from rlmf.judge.settings import JudgeSettings
from rlmf.models import hardware
from rlmf.models.chat import NO_THINKING
from rlmf.models.profile import Profile, Sampling
from rlmf.support.errors import UserError
from rlmf.support.files import validated
from rlmf.training.settings import GROUP_SIZE
from rlmf.training.weights import deepspeed_config

PROMPT_FIELDS = ("instruction", "system_prompt", "passage_template", "examples", "percentages", "inline_self_judgment")
FUNCTION_FIELDS = ("reward_form", "z_form", "advantage")
CHOICES = {
    "self_judgment": ("sample", "expected"),
    "credit": ("all", "confidence"),
    "alarms": ("auto", "warn", "stop", "off"),
    # TRL checks this only at the first loss.
    "loss_type": ("bnpo", "cispo", "dapo", "dr_grpo", "grpo", "luspo", "sapo", "vespo"),
    # Our advantages take the place of TRL's, so any other value would be ignored in silence.
    "scale_rewards": ("none", False),
    "multi_objective_aggregation": ("sum_then_normalize",),
}


@dataclass
class RLMFConfig(GRPOConfig):
    """Takes every field of `GRPOConfig`. The defaults are the paper's method; docs/method.md has the formulas.

    The first sentence of each entry below is that key's meaning in docs/configuration.md.

    Args:
        judge: A URL, or a dict of the keys of a config's `judge`. Without one, a judge starts on loopback.
        instruction: The format instruction. This and the next five are by default those saved with the model, and an
            empty one takes that away.
        system_prompt: Yours, which comes before the instruction. One that every row brings is kept with the model too.
        passage_template: The last turn of a question with passages: `{passages}`, and perhaps `{question}`.
        examples: Turns shown before each question, as dicts of `question` and `answer`.
        percentages: Numbers in tags are written as `85%`.
        inline_self_judgment: F_pred is what the answer ends with, in `<metascore>` tags, and is not asked for apart.
        weights: Of the strict format, soft format, correctness and faithfulness rewards. `reward_weights` is for
            your own.
        reward_form: The faithfulness reward, or your `module:function` of (c, g). In Python it may be the function.
        z_form: The form of Z, if not `reward_form`. It is given (F_pred, F_gold).
        advantage: How Z scales the advantage, or your `module:function`. `mf` is the paper's, and `grpo` is standard
            RL. Your own may be the function itself, and is given a group's `faithfulness`, `others` and `z` by name.
        z_weight: The weight of Z as a reward of its own. Z also rises when an answer is predictably unfaithful, so
            keep it well under the weight of faithfulness.
        piecewise: Scale below-average completions too.
        k: The offset of Z in that scale.
        threshold: The largest gap between c and g that counts as faithful. F_gold is the share of such sentences.
        self_judgment: `sample` the self-judgment, or take its `expected` value. That is F_pred's mean under the token
            probabilities. An inline one is always the number that was written.
        shuffle_self_judgments: Shuffle self-judgments within each group, as a control. It shows whether Z's content
            matters.
        anchor: Measure g against samples drawn before RL. They are in the dataset's `anchor` column. Becoming
            deterministic then earns nothing.
        counts_itself: Count a completion among its own samples. The reference does so.
        prior_samples: Blend in the teacher's estimate of g, as this many samples. It is read from the model's
            `teacher.json`.
        soft: Use the judge's probability in place of its verdict.
        max_samples: The most samples to judge a sentence against. A group's cost then grows with G, not G².
        credit: Give the faithfulness advantage to `all` tokens, or only to each `confidence`. The reward for Z then
            goes to those too, or to an inline self-judgment's.
        confidence_loss: As in `sft`, on the rollouts. It is the weight of (E[c] - g)².
        confidence_balance: As in `sft`. Each sentence in that loss is weighed by how rare its g has been so far.
        alarms: On signs of failure, `warn`, `stop`, be silent (`off`), or stop only a run that learns nothing (`auto`).
            The signs are that it games its reward or learns nothing. A run that is stopped is saved first.
        alarm_window: The most logged steps that an alarm looks at.
        deepspeed: `zero2`, `zero3` or a DeepSpeed file.
    """

    judge: str | dict[str, Any] | None = None
    instruction: str | None = None
    system_prompt: str | None = None
    passage_template: str | None = None
    examples: list[dict[str, str]] | None = None
    percentages: bool | None = None
    inline_self_judgment: bool | None = None
    weights: tuple[float, float, float, float] = (3, 3, 1, 12)
    reward_form: Form = "quadratic"
    z_form: Form | None = None
    advantage: Advantage = "mf"
    z_weight: float = 0.0
    piecewise: bool = False
    k: float = 1.0
    threshold: float = 0.1
    self_judgment: str = "sample"
    shuffle_self_judgments: bool = False
    anchor: bool = False
    counts_itself: bool = False
    prior_samples: float | None = None
    soft: bool = False
    max_samples: int | None = None
    credit: str = "all"
    confidence_loss: float = 0.0
    confidence_balance: bool = False
    alarms: str = "auto"
    alarm_window: int = 25

    beta: float = 0.1
    loss_type: str = "grpo"
    scale_rewards: str = "none"
    learning_rate: float = 5e-6
    lr_scheduler_type: str = "cosine"
    warmup_steps: float = 0.1
    max_grad_norm: float = 0.1
    use_bias_correction_kl: bool = False
    save_steps: float = 100
    logging_steps: float = 1
    num_generations: int = GROUP_SIZE
    per_device_train_batch_size: int = 2
    gradient_accumulation_steps: int = 32
    chat_template_kwargs: dict[str, Any] | None = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._check_the_method()
        self.chat_template_kwargs = NO_THINKING | (self.chat_template_kwargs or {})
        self.use_cpu: bool = self.use_cpu or hardware.device() == "cpu"
        self.dataloader_pin_memory: bool = self.dataloader_pin_memory and not self.use_cpu
        on_a_bf16_gpu = not (self.fp16 or self.use_cpu) and hardware.has_fast_bf16()
        self.bf16: bool = on_a_bf16_gpu if self.bf16 is None else self.bf16
        self.deepspeed: Any = deepspeed_config(self.deepspeed)
        if self.generation_batch_size is None:
            check_whole_groups(vars(self), int(os.environ.get("WORLD_SIZE", 1)))
        super().__post_init__()

    def _check_the_method(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                allowed = " or ".join(repr(choice) for choice in choices if choice)
                raise UserError(f"{name} is {getattr(self, name)!r}, which RLMF does not take. Set it to {allowed}.")
        if len(self.weights) != len(REWARDS):
            raise UserError(f"weights has {len(self.weights)} values. Give one for each of {', '.join(REWARDS)}.")
        for name in (
            "weights",
            "reward_weights",
            "k",
            "z_weight",
            "prior_samples",
            "beta",
            "confidence_loss",
            "learning_rate",
        ):
            if not np.isfinite(getattr(self, name) or 0).all():
                raise UserError(f"{name} is {getattr(self, name)}. It must be finite.")
        for name in ("threshold", "confidence_loss", "z_weight", "prior_samples"):
            if not (getattr(self, name) or 0) >= 0:
                raise UserError(f"{name} is {getattr(self, name)}. Set it to 0 or more.")
        if self.credit == "confidence" and (self.loss_type == "vespo" or self.off_policy_mask_threshold is not None):
            raise UserError(
                "credit: confidence gives each token its own advantage, and loss_type: vespo and "
                "off_policy_mask_threshold need one per completion. Drop one or the other."
            )
        if self.anchor and self.counts_itself:
            raise UserError(
                "With anchor, g comes from samples drawn before RL, so counts_itself does nothing. Drop one."
            )
        self.applied_to(Profile())
        resolve_advantage(self.advantage)
        for form in filter(None, (self.reward_form, self.z_form)):
            resolve_form(form)
        if self.alarm_window < 2:
            raise UserError(f"alarm_window is {self.alarm_window}. Set it to 2 or more.")
        if self.max_samples is not None and self.max_samples < 1:
            raise UserError(f"max_samples is {self.max_samples}. Set it to 1 or more, or to None for the whole group.")

    def applied_to(self, profile: Profile) -> Profile:
        """The profile with the parts of the prompt that are set here. An empty one takes the profile's away."""
        given = {name: value for name in PROMPT_FIELDS if (value := getattr(self, name)) is not None}
        given |= {name: None for name in ("system_prompt", "passage_template") if given.get(name) == ""}
        given |= {name: None for name, value in given.items() if value is False}
        return validated(Profile, profile.model_dump() | given)

    @property
    def uses_z(self) -> bool:
        """Whether any part of the advantage rests on F_pred."""
        return self.advantage != "grpo" or bool(self.z_weight)

    @property
    def judge_settings(self) -> JudgeSettings:
        """`judge`, checked."""
        return validated(JudgeSettings, self.judge, "judge: ")

    @property
    def sampling(self) -> Sampling:
        """How the rollouts are drawn, from TRL's fields."""
        limit = {"max_tokens": self.max_completion_length} if self.max_completion_length else {}
        top_k = max(self.top_k or 0, 0)
        return Sampling(temperature=self.temperature, top_p=self.top_p, top_k=top_k, min_p=self.min_p or 0, **limit)

    def to_dict(self) -> dict[str, Any]:
        """Loggers need JSON, so a function is given by its name."""
        values: dict[str, Any] = super().to_dict()
        for name in FUNCTION_FIELDS:
            if callable(form := values[name]):
                values[name] = f"{form.__module__}:{getattr(form, '__qualname__', type(form).__name__)}"
        return values


def check_whole_groups(config: Mapping[str, Any], processes: int) -> None:
    """Refuse a step that ends in the middle of a group, and name the nearest settings that do not."""
    key = "steps_per_generation" if config["steps_per_generation"] else "gradient_accumulation_steps"
    batch, steps, group = config["per_device_train_batch_size"], config[key], config["num_generations"]
    if min(batch, steps) < 1 or group < 2:
        raise UserError(
            f"per_device_train_batch_size is {batch}, {key} is {steps} and num_generations is {group}. "
            "The first two must be at least 1, and a group needs at least 2 completions."
        )
    completions = processes * batch * steps
    if completions % group:
        unit = group // math.gcd(group, processes * batch)
        below = steps // unit * unit
        raise UserError(
            f"A step has {completions} completions ({processes} process{'es' * (processes > 1)} × {batch} × {steps}), "
            f"which is not a whole number of groups of {group}.\n"
            f"Set train.{key} to {f'{below} or ' if below else ''}{below + unit}."
        )
