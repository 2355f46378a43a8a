"""Texts in which no confidence stands, to teach the gates of `neurons` where they must stay shut.

A run's own answers are of one kind. Gates that had seen only those would open in other prose, and put digits into it.
"""

import random
from typing import Any

import torch

from rlmf.models.chat import Chat
from rlmf.models.profile import Sampling
from rlmf.models.sampler import sample

_LOOKALIKES = (
    *("0.{0}", "{0}0%", "1.0", "About 0.{0}{1} litres, or {1}0% of it.", "It rose from 0.{0} to 0.{1} in 20{0}{1}."),
    *(
        "I have a confidence of 0.{0} that p > 0.0{1}, and 1 in 10 agree.",
        "x = {0}/10 = 0.{0}, so <b>0.{1}</b> is 1.",
    ),
)
_EACH, _LENGTH, _ROWS_AT_ONCE = 12, 48, 128
# A gate has a weight for each dimension, so a wider model needs more.
_TOKENS_PER_DIMENSION = 8


def decoys(model: Any, chat: Chat, seed: int) -> list[str]:
    """Words that look like a confidence, the model's free prose from random starts, and tokens drawn by lot."""
    draw, rows = random.Random(seed), 1 + _TOKENS_PER_DIMENSION * model.config.hidden_size // _LENGTH
    lookalikes = [each.format(draw.randrange(10), draw.randrange(10)) for each in _LOOKALIKES * _EACH]
    by_lot = [[draw.randrange(len(chat.tokenizer)) for _ in range(_LENGTH)] for _ in range(rows)]
    luck_pnt = torch.rand(rows, 1, _LENGTH, generator=torch.Generator().manual_seed(seed))
    starts, sampling = [each[:1] for each in by_lot], Sampling(max_tokens=_LENGTH)
    parts = (slice(row, row + _ROWS_AT_ONCE) for row in range(0, rows, _ROWS_AT_ONCE))
    prose = [own for part in parts for [own] in sample(model, starts[part], luck_pnt[part], sampling, stop=[-1])]
    drawn = prose + by_lot[: rows // 3]
    return lookalikes + [chat.decode(each).partition("<confidence")[0] for each in drawn]
