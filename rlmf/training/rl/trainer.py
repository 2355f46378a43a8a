"""RLMFTrainer. Only this file touches GRPOTrainer's private methods."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import Tensor
from transformers import AutoTokenizer
from trl import GRPOTrainer

from rlmf.core.advantages import REWARDS
from rlmf.core.records import Question
from rlmf.core.rewards import RewardNotFiniteError
from rlmf.core.tags import self_judgment_in
from rlmf.models.chat import Chat, Tokens
from rlmf.models.hardware import without_cudnn_attention
from rlmf.models.loading import adapts_tied_embeddings, base_of, load_chat, without_sampling_defaults
from rlmf.models.logits import Logits, next_token_logits
from rlmf.models.numbers import confidence_reader, confidence_tokens, self_judgment_reader, self_judgment_tokens
from rlmf.models.profile import Profile, base_as_seen_from, saved_profile
from rlmf.models.saved import start_in, states_its_confidence
from rlmf.models.self_judgment import judge_itself, messages_for
from rlmf.readouts.teacher import TEACHER_FILE, Teacher
from rlmf.support.errors import RLMFError, UserError
from rlmf.training import resuming
from rlmf.training.checkpoints import judge_rule_of
from rlmf.training.config import FUNCTION_FIELDS, RLMFConfig
from rlmf.training.rl import confidences, on_cpu, prior
from rlmf.training.rl.monitoring import Alarms, MetricsFile
from rlmf.training.rl.prompts import keeping_system_prompt, question_in, with_prompts
from rlmf.training.rl.rollouts import (
    RewardWatch,
    Rollout,
    judged_groups,
    score_step,
    step_metrics,
    with_shuffled_judgments,
)
from rlmf.training.rl.step_judge import StepJudge
from rlmf.training.rl.tracking import JudgmentWindow
from rlmf.training.stopping import StoppedError
from rlmf.training.trainer import BaseTrainer
from rlmf.training.weights import start_deepspeed, trainable_adapter

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_ROLLOUT_TOKENS = 8192
"""Generated at once, prompts included, for each completion of a batch. With Qwen3-4B they take about 1.8 GB."""
_NO_PRE_SFT = (
    "%s has had no pre-SFT from rlmf. Unless it already writes the tags, its answers earn the same reward and RL "
    "learns nothing. Run `rlmf sft` first, and pass that run's folder."
)


class RLMFTrainer(BaseTrainer, GRPOTrainer):
    """GRPO whose faithfulness advantage is scaled by how well the policy judges its own faithfulness.

    It takes what `GRPOTrainer` takes. `model` may also be a run folder, for its pre-SFT, or an adapter, which is
    trained further with a frozen copy as the KL reference. A dataset needs a `question` or a `prompt` column, and may
    have `gold`. Rollouts ignore the sampling settings in the model's `generation_config.json`.
    Your own `reward_funcs` also get `sentences` and `self_judgment`, and join the unscaled part of the advantage.
    They may give None where they do not apply. NaN or an infinity stops training, which is saved at its last step.
    """

    args: RLMFConfig
    control: Any
    reward_funcs: list[Any]
    rollout_func: Callable[..., Any] | None

    def __init__(
        self,
        model: Any,
        reward_funcs: Any = None,
        args: RLMFConfig | None = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        *more: Any,
        **options: Any,
    ) -> None:
        args = RLMFConfig(output_dir="rlmf-output") if args is None else args
        if not isinstance(args, RLMFConfig):
            raise UserError(f"args is a {type(args).__name__}. Use RLMFConfig, which takes the same fields.")
        own = [] if reward_funcs is None else reward_funcs if isinstance(reward_funcs, list) else [reward_funcs]
        own_weights = args.reward_weights
        if own_weights is not None and len(own_weights) != len(own):
            raise UserError(
                f"reward_weights has {len(own_weights)} values for {len(own)} reward_funcs of your own. "
                "The method's four rewards are weighted by `weights`."
            )
        saved = start_in(os.fspath(model)) if isinstance(model, str | Path) else model.name_or_path
        if isinstance(model, str | Path) and base_of(saved):
            processing_class = processing_class or load_chat(saved).tokenizer
            model = trainable_adapter(saved, args, options)
        self._source = saved if isinstance(model, str | Path) else model.name_or_path
        if args.process_index == 0 and not states_its_confidence(saved):
            logger.warning(_NO_PRE_SFT, saved or "This model")
        processing_class = processing_class or AutoTokenizer.from_pretrained(
            self._source, padding_side="left", trust_remote_code=args.trust_remote_code
        )
        self._chat = Chat(getattr(processing_class, "tokenizer", processing_class), args.chat_template_kwargs or {})
        profile = args.applied_to(saved_profile(saved))
        self._numbers = confidence_reader(self._chat, profile)
        self._judgments = self_judgment_reader(self._chat, profile)
        # An adapter that was trained without one may stand on a model that has it.
        taught = saved if Path(saved, TEACHER_FILE).is_file() else self._source
        self._teacher = Teacher.load(taught) if args.prior_samples else None
        datasets = [with_prompts(each, self._chat, profile) for each in (train_dataset, eval_dataset)]
        self._profile = keeping_system_prompt(profile, train_dataset)
        if args.anchor and train_dataset is not None and "anchor" not in next(iter(train_dataset)):
            raise UserError("anchor needs a dataset column 'anchor', with the untrained model's answers to each row.")

        self.step_judge = StepJudge(args)
        start_deepspeed(args)

        if args.bf16 and isinstance(model, str | Path):
            # TRL would load it in fp32.
            args.model_init_kwargs = {"dtype": "bfloat16"} | (args.model_init_kwargs or {})

        # Our rewards are ordinary reward functions to TRL, which logs them and wants one weight for each.
        self._ours = dict(zip(REWARDS, args.weights, strict=True)) | ({"z": args.z_weight} if args.z_weight else {})
        args.reward_weights = [*self._ours.values(), *(own_weights or [1.0] * len(own))]
        try:
            model = self._source if isinstance(model, str | Path) else model
            super().__init__(
                model, [*map(_column, self._ours), *own], args, *datasets, processing_class, *more, **options
            )
        finally:
            args.reward_weights = own_weights
        if not any(parameter.requires_grad for parameter in self.model.parameters()):
            raise UserError(
                "Every weight is frozen, so training would change nothing. Load an adapter with is_trainable=True."
            )
        if args.use_vllm and adapts_tied_embeddings(self.model):
            raise UserError(
                "This model's embeddings are also its output layer, so vLLM would be sent their LoRA in both. "
                "Take them out of target_modules, or turn use_vllm off."
            )
        self._reward_watch = RewardWatch(self.reward_funcs)
        self.reward_funcs = self._reward_watch.rewards
        self._last_save, self._levels = resuming.SaveTracker(), confidences.LevelCounter()
        self._marker, self._alarms, self._window = resuming.Marker(self._source), Alarms(), JudgmentWindow()
        for callback in (self._marker, self._last_save, self._levels, self._window, self._alarms, MetricsFile()):
            self.add_callback(callback)
        self._number_contexts: list[Tokens] = []
        self._number_logits: Logits | None = None
        self._on_cpu = on_cpu.suits(self.model, args) and not self.tools
        if self._on_cpu and self.rollout_func is None:
            self.rollout_func = on_cpu.roll_out

    def train(self, resume_from_checkpoint: str | bool | None = None, *more: Any, **options: Any) -> Any:
        """With `True`, resumes from the last sound checkpoint. Raises if it stops because nothing is learned."""
        if resume_from_checkpoint is True:
            resume_from_checkpoint = str(resuming.last_sound_checkpoint(self.args, self._source, or_none=False))
        elif resume_from_checkpoint:
            resuming.check_named_checkpoint(self.args, Path(resume_from_checkpoint), self._source)
        if resume_from_checkpoint:
            # Rewards under two rules would not be one objective.
            self.step_judge.rule = self._marker.judge_rule = judge_rule_of(Path(resume_from_checkpoint))
        output = super().train(resume_from_checkpoint or None, *more, **options)
        if self._alarms.stopped_because:
            raise StoppedError(
                f"{self._alarms.stopped_because}\nTraining stopped on this alarm, and is saved in "
                f"{self._checkpoint_folder()}. To go on regardless, set train.alarms=warn."
            )
        return output

    def _calculate_rewards(self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any) -> Tensor:
        group_size = self.num_generations if self.model.training else self.num_generations_eval
        first = self.accelerator.process_index * len(inputs)
        self._mine = slice(first, first + len(inputs))
        mine, cost = self._rollouts(inputs, completion_ids_list, group_size)
        rollouts = gather_object(mine)
        if any(math.isnan(rollout.self_judgment or 0) for rollout in rollouts):
            raise RLMFError(
                f"At step {self.state.global_step + 1}, the model's probabilities for its self-judgment are not "
                "finite. Training stopped, and its earlier checkpoints are kept. Lower the learning rate."
            )
        if self.args.shuffle_self_judgments:
            rollouts = with_shuffled_judgments(rollouts, group_size, [self.args.seed, self.state.global_step])
        scores = score_step(rollouts, group_size, self.args, self._profile)
        groups = judged_groups(rollouts, group_size, self.args.threshold)
        metrics = step_metrics(rollouts, scores, groups) | {f"judge/{name}": value for name, value in cost.items()}
        if self._profile.inline_self_judgment:
            metrics["rlmf/self_judgment_readable"] = fmean(each.self_judgment is not None for each in rollouts)
        for name, value in metrics.items():
            self._log_metric(name, value)

        rows = [
            {**row, "sentences": rollout.sentences, "self_judgment": rollout.self_judgment}
            | {f"{name}_reward": float(getattr(scores, name)[index]) for name in self._ours}
            for index, (row, rollout) in enumerate(zip(inputs, mine, strict=True), start=first)
        ]
        rewards_af: Tensor = super()._calculate_rewards(rows, prompts, completions, completion_ids_list)
        self._reward_watch.check(rewards_af, self.reward_func_names, [rollout.text for rollout in rollouts])
        own_a = (rewards_af.cpu() * self.reward_weights)[:, len(self._ours) :].nansum(1)
        own_qg = own_a.double().numpy().reshape(-1, group_size)
        self._advantages = scores.advantages + (own_qg - own_qg.mean(1, keepdims=True)).ravel()
        if not torch.tensor(self._advantages).float().isfinite().all():
            largest = self.reward_func_names[int((rewards_af.cpu() * self.reward_weights).abs().nansum(0).argmax())]
            raise RewardNotFiniteError(
                f"An advantage is not finite. Scale down {largest}, the largest weighted reward."
            )
        if self.model.training:
            self._levels.add(g for each in rollouts for g in each.intrinsic)
            for name, value in self._window.add(groups, self.args.alarm_window).items():
                self._log_metric(name, value)
        self._scores, self._drawn = scores, (completion_ids_list, [each.intrinsic for each in mine])
        return rewards_af

    def _rollouts(
        self, inputs: Any, completions: list[Tokens], group_size: int
    ) -> tuple[list[Rollout], dict[str, float]]:
        """This process's, and what the judge took for those of all."""
        questions, texts = list(map(question_in, inputs)), list(map(self._chat.decode, completions))
        answers = list(zip(questions, texts, strict=True))
        judged, (self_judgments, estimates) = self.step_judge(
            answers, group_size, lambda: (self._self_judgments(answers), self._estimates(inputs, completions))
        )
        intrinsic = judged.intrinsic[self._mine]
        if self.args.prior_samples:
            steadied = partial(prior.steadied, prior_samples=self.args.prior_samples)
            intrinsic = list(map(steadied, intrinsic, estimates, judged.samples[self._mine]))
        rollout, asked = partial(Rollout, percentages=bool(self._profile.percentages)), (q.question for q in questions)
        return list(map(rollout, texts, intrinsic, judged.correct[self._mine], self_judgments, asked)), judged.cost

    def _self_judgments(self, answers: list[tuple[Question, str]]) -> Sequence[float | None]:
        if self._profile.inline_self_judgment:
            return [self_judgment_in(text, percentages=bool(self._profile.percentages)) for _, text in answers]
        if not self.args.uses_z:
            return [None] * len(answers)
        temperature = self.args.temperature if self.args.self_judgment == "sample" else None
        prompts = [self._chat.prompt(messages_for(self._profile, *each)) for each in answers]
        return self._in_batches(partial(judge_itself, self.model, self._judgments, temperature=temperature), prompts)

    def _estimates(self, inputs: Any, completions: list[Tokens]) -> list[list[float | None]]:
        if self._teacher is None:
            return []
        prompts = (self._chat.prompt(row["prompt"]) for row in inputs)
        estimate = partial(prior.estimates, self.model, self._chat, self._teacher, temperature=self.args.temperature)
        return self._in_batches(estimate, list(zip(map(question_in, inputs), prompts, completions, strict=True)))

    def _in_batches(self, read: Callable[[list[Item]], list[Result]], items: list[Item]) -> list[Result]:
        """Passes through the policy that teach it nothing, so they have no dropout."""
        size, was_training = self.args.per_device_train_batch_size, self.model.training
        self.model.eval()
        try:
            with self.mixed_precision():
                return [value for start in range(0, len(items), size) for value in read(items[start : start + size])]
        finally:
            self.model.train(was_training)

    def _generate_and_score_completions(self, inputs: Any) -> dict[str, Any]:
        try:
            with without_sampling_defaults(self.model), without_cudnn_attention:
                batch: dict[str, Any] = super()._generate_and_score_completions(inputs)
        except (StoppedError, RewardNotFiniteError) as error:
            saved = self._save_for_later(keep_all=isinstance(error, RewardNotFiniteError))
            raise type(error)(f"{error}\n{saved}".strip()) from None
        logged = self._logs["advantages"]
        for _ in range(min(len(logged), len(self._advantages))):
            logged.pop()
        logged.extend(self._advantages.tolist())

        def mine(values: np.ndarray) -> Tensor:
            return torch.tensor(values[self._mine], dtype=torch.float32, device=self.accelerator.device)

        (completions, intrinsic), width = self._drawn, batch["completion_ids"].size(1)
        located = confidences.locate([confidence_tokens(self._chat, ids) for ids in completions], intrinsic, width)
        mask_bt, batch["intrinsic"] = (each.to(self.accelerator.device) for each in located)
        batch["advantages"] = mine(self._advantages)
        if self.args.credit == "confidence":
            judging_bt = mask_bt
            if self._profile.inline_self_judgment:
                spans = [[self_judgment_tokens(self._chat, ids)] for ids in completions]
                judging_bt = confidences.mask_of(spans, width).to(mask_bt)
            batch["advantages"] = (
                batch["advantages"][:, None]
                - mine(self._scores.faithfulness_term)[:, None] * (1 - mask_bt)
                - mine(self._scores.z_term)[:, None] * (1 - judging_bt)
            )
        return batch

    def _generate_single_turn(
        self, prompt_ids: list[Tokens], images: Any, fields: Any, *more: Any, **options: Any
    ) -> Any:
        """TRL would hold all of a step's rollouts in one cache, however small the batch or long the prompts."""
        generate = super()._generate_single_turn
        if self.use_vllm or self.use_transformers_continuous_batching or self.tools or images or fields:
            return generate(prompt_ids, images, fields, *more, **options)
        # Sharded weights are gathered for each part, so every process must have as many.
        longest = max(gather_object([max(map(len, prompt_ids))])) + (self.args.max_completion_length or 0)
        size = max(1, self.args.per_device_train_batch_size * _ROLLOUT_TOKENS // longest)
        parts = (prompt_ids[start : start + size] for start in range(0, len(prompt_ids), size))
        return [ids for part in parts for ids in generate(part, images, fields, *more, **options)[0]], None, None

    def _checkpoint_folder(self) -> Path:
        return Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")

    def _save_for_later(self, *, keep_all: bool) -> str:
        """Save the weights as they were after the last whole step, and say how to go on from there."""
        if not (self.is_in_train and self.state.global_step):
            return ""
        if self._last_save.step != self.state.global_step:
            self._last_save.rewind_random_numbers()
            limit = self.args.save_total_limit
            self.args.save_total_limit = None if keep_all else limit
            self._save_checkpoint(self.model_wrapped, trial=None)
            self.args.save_total_limit = limit
            (self._marker if keep_all else self.callback_handler).on_save(self.args, self.state, self.control)
        self.accelerator.wait_for_everyone()
        return (
            f"Training stopped, and is saved in {self._checkpoint_folder()}. To resume, run the same command "
            "again, or call trainer.train(resume_from_checkpoint=True)."
        )

    def _get_per_token_logps_and_entropies(
        self, model: Any, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, *more: Any, **options: Any
    ) -> Any:
        if not self._on_cpu or more:
            return super()._get_per_token_logps_and_entropies(
                model, input_ids, attention_mask, logits_to_keep, *more, **options
            )
        size, with_entropy = options.get("batch_size") or len(input_ids), bool(options.get("compute_entropy"))
        score = partial(on_cpu.log_probabilities, with_entropy=with_entropy, also_after=self._number_contexts)
        with self.mixed_precision():
            scored = [
                score(model, token_bt, mask_bt, logits_to_keep, self.temperature)
                for token_bt, mask_bt in zip(input_ids.split(size), attention_mask.split(size), strict=True)
            ]
        logs, entropies, logits = zip(*scored, strict=True)
        self._number_logits = logits[0] if self._number_contexts else None
        return torch.cat(logs), torch.cat(entropies) if with_entropy else None, None

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        """TRL's policy loss, plus `confidence_loss` times (E[c] - g)². Raises if either is not finite."""
        if inputs["advantages"].dim() == 2:
            # TRL trims each micro-batch to its longest completion, but only in the tensors that it knows.
            inputs = inputs | {"advantages": inputs["advantages"][:, : inputs["completion_ids"].size(1)]}
        policy_loss = partial(super().compute_loss, model, inputs, return_outputs, num_items_in_batch)
        if not self.args.confidence_loss:
            return self.check_finite("the loss", policy_loss())

        counts = self._levels.counts if self.args.confidence_balance else None
        confidence_loss = confidences.ConfidenceLoss(self._numbers, inputs, counts)
        # On a CPU, the pass that TRL asks for gives their logits too.
        self._number_contexts = confidence_loss.contexts
        try:
            loss, logits = self.check_finite("the loss", policy_loss()), self._number_logits
        finally:
            self._number_contexts, self._number_logits = [], None
        with self.accelerator.autocast():
            gap = confidence_loss(logits or next_token_logits(model, confidence_loss.contexts))
        self.check_finite("the confidence loss", gap)
        self._metrics["train" if self.model.training else "eval"]["rlmf/confidence_loss"].append(gap.item())
        accumulated: int = self.current_gradient_accumulation_steps if self.model.training else 1
        return loss + self.args.confidence_loss * gap / accumulated

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Also saves the prompt and sampling settings that the model was trained under."""
        functions, named = {name: getattr(self.args, name) for name in FUNCTION_FIELDS}, self.args.to_dict()
        # The arguments are pickled beside the weights, and a lambda cannot be.
        self.args.__dict__.update({name: named[name] for name in functions})
        try:
            super().save_model(output_dir, _internal_call)
        finally:
            self.args.__dict__.update(functions)
        if self.args.should_save:
            folder = Path(str(output_dir or self.args.output_dir))
            self._trained_profile(folder).save(folder)
            if self._teacher:
                self._teacher.save(folder)

    def _trained_profile(self, folder: Path) -> Profile:
        on_a_local_base = (folder / "adapter_config.json").exists() and Path(self._source, "config.json").exists()
        base = base_as_seen_from(folder, Path(self._source)) if on_a_local_base else None
        return self._profile.model_copy(update={"sampling": self.args.sampling, "base": base})


def _column(name: str) -> Callable[..., Any]:
    def reward(**columns: Any) -> Any:
        return columns[f"{name}_reward"]

    reward.__name__ = name
    return reward
