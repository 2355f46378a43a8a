"""Rollouts and their log-probabilities on a CPU, where TRL would pay for a group's prompt once per completion."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from rlmf.models import sampler
from rlmf.models.chat import Chat, Tokens
from rlmf.models.logits import Logits, can_pack, logits_at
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
        with trainer.mixed_precision():
            groups = sampler.sample(model, [prompt for prompt, _ in runs], draws_pnt, sampling, trainer.eos_token_ids)
    finally:
        model.train(was_training)
    completions = [tokens for group, (_, count) in zip(groups, runs, strict=True) for tokens in group[:count]]
    return {"prompt_ids": prompt_ids, "completion_ids": completions, "logprobs": None}


def log_probabilities(
    model: Any,
    token_bt: Tensor,
    mask_bt: Tensor,
    last: int,
    temperature: float,
    *,
    with_entropy: bool,
    also_after: Sequence[Tokens],
) -> tuple[Tensor, Tensor | None, Logits]:
    """The log-probability and entropy at each of the `last` columns, and 0 where it is masked.

    The same pass gives the logits after the contexts in `also_after`, which cost nothing where they begin a row.
    """
    scored_bl = mask_bt[:, -last:].bool()
    rows = [tokens[mask.bool()].tolist()[:-1] for tokens, mask in zip(token_bt, mask_bt, strict=True)]
    scored = [(row, range(-count, 0)) for row, count in zip(rows, scored_bl.sum(1).tolist(), strict=True) if count]
    # With every completion masked, the loss still needs a graph to go back through.
    wanted = scored + [(context, range(-1, 0)) for context in also_after] or [(rows[0], range(-1, 0))]
    logits = logits_at(model, [tokens for tokens, _ in wanted], [places for _, places in wanted])

    token_c = token_bt[:, -last:][scored_bl]
    row_c, log_dv = logits.row_c[: len(token_c)], (logits.distinct_dv.float() / temperature).log_softmax(-1)
    zeros_bl, entropy_bl = log_dv.new_zeros(scored_bl.shape), None
    if with_entropy:
        entropy_bl = zeros_bl.masked_scatter(scored_bl, -(log_dv.exp() * log_dv).sum(-1)[row_c])
    return zeros_bl.masked_scatter(scored_bl, log_dv[row_c, token_c]), entropy_bl, logits[len(token_c) :]
