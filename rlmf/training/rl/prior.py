"""The teacher's estimate as a prior on g, which steadies it in small groups."""

from collections.abc import Sequence
from typing import Any

import torch

from rlmf.core.records import Answer, Question, Token
from rlmf.core.tags import parse
from rlmf.models.chat import Chat, Tokens
from rlmf.models.engine import Completion
from rlmf.models.logits import Logits, logits_at
from rlmf.readouts.teacher import Teacher
from rlmf.readouts.tokens import word_logprobs


@torch.no_grad()
def estimates(
    model: Any, chat: Chat, teacher: Teacher, drawn: Sequence[tuple[Question, Tokens, Tokens]], temperature: float
) -> list[list[float | None]]:
    """For each question, prompt and completion, the teacher's estimate of each sentence's g. It takes one pass."""
    sequences = [prompt + completion[:-1] for _, prompt, completion in drawn]
    logits = logits_at(model, sequences, [range(-len(completion), 0) for *_, completion in drawn])
    token_c = logits.row_c.new_tensor([token for *_, completion in drawn for token in completion])
    logs = iter(Logits(logits.distinct_dv.float() / temperature, logits.row_c).log_probability(token_c).tolist())
    found = []
    for question, _, completion in drawn:
        text, tokens = chat.decode(completion), [Token(piece, next(logs)) for piece in chat.pieces(completion)]
        answer = Answer(question=question.question, sentences=parse(text))
        answer.word_logprobs = word_logprobs(Completion(text, tokens=tokens), tagged=True)
        found.append(teacher.predict(answer))
    return found


def steadied(
    intrinsic: Sequence[float | None], estimated: Sequence[float | None], samples: int, prior_samples: float
) -> list[float | None]:
    """(n·g + m·ĝ) / (n + m) for each sentence. One with no g gets none, and one with no estimate keeps its g."""
    return [
        g if g is None or estimate is None else (samples * g + prior_samples * estimate) / (samples + prior_samples)
        for g, estimate in zip(intrinsic, estimated, strict=True)
    ]
