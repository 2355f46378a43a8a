"""Rollouts and their log-probabilities on a CPU, where TRL would pay for a group's prompt once per completion."""

from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from rlmf.models import sampler
from rlmf.models.chat import Chat
from rlmf.models.logits import can_pack, next_token_logits
from rlmf.training.config import RLMFConfig


def suits(model: Any, config: RLMFConfig) -> bool:
    """False wherever a setting asks for something that only TRL's own code does."""
    special = (
        config.use_vllm,
        config.use_transformers_continuous_batching,
        config.generation_kwargs,
        config.repetition_penalty != 1,
        config.max_completion_length is None,
        config.cast_lm_head_to_fp32,
        config.use_liger_kernel,
    )
    return can_pack(model) and not any(special)


def roll_out(prompts: list[Any], trainer: Any) -> dict[str, Any]:
    """A `rollout_func` for TRL. It draws from torch's generator, which checkpoints save."""
    chat = Chat(trainer.processing_class, trainer.args.chat_template_kwargs)
    model, sampling = trainer.model, trainer.args.sampling
    prompt_ids = [chat.prompt(messages) for messages in prompts]
    runs = [(prompt, len(list(same))) for prompt, same in groupby(prompt_ids)]
    draws_pnt = torch.rand(len(runs), max(count for _, count in runs), sampling.max_tokens)
    was_training = model.training
    model.eval()
    try:
        groups = sampler.sample(model, [prompt for prompt, _ in runs], draws_pnt, sampling, trainer.eos_token_ids)
    finally:
        model.train(was_training)
    completions = [tokens for group, (_, count) in zip(groups, runs, strict=True) for tokens in group[:count]]
    return {"prompt_ids": prompt_ids, "completion_ids": completions, "logprobs": None}


def log_probabilities(
    model: Any, token_bt: Tensor, mask_bt: Tensor, last: int, temperature: float
) -> tuple[Tensor, Tensor]:
    """The log-probability and entropy at each of the `last` columns, and 0 where it is masked."""
    rows = [tokens[mask.bool()].tolist() for tokens, mask in zip(token_bt, mask_bt, strict=True)]
    before_bl, scored_bl = (mask_bt.cumsum(1) - 1)[:, -last:], mask_bt[:, -last:].bool()
    places = zip(scored_bl.nonzero()[:, 0].tolist(), before_bl[scored_bl].tolist(), strict=True)
    contexts = [rows[row][:length] for row, length in places]
    # With every completion masked, the loss still needs a graph to go back through.
    logits = next_token_logits(model, contexts or [rows[0]])[: len(contexts)]
    log_c, entropy_c = logits.log_probability_and_entropy(token_bt[:, -last:][scored_bl], temperature)
    zeros_bl = log_c.new_zeros(scored_bl.shape)
    return zeros_bl.masked_scatter(scored_bl, log_c), zeros_bl.masked_scatter(scored_bl, entropy_c)
