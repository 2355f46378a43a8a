"""Answers as the tokens and numbers that pre-SFT learns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from rlmf.core.records import Answer
from rlmf.core.rewards import gold_faithfulness
from rlmf.core.tags import TAG, is_valid, sentences_of, tag
from rlmf.models import self_judgment
from rlmf.models.chat import Chat, Tokens
from rlmf.models.numbers import confidence_tokens, self_judgment_tokens
from rlmf.models.profile import Profile
from rlmf.support.errors import UserError
from rlmf.training.sft.drafts import Marking, marked_target

# A draft is tagged with its own g, so its F_gold would always be 1, which is no truth about the model.
_NO_OPINION = 0.5


@dataclass(frozen=True)
class Target:
    """One answer to learn from."""

    prompt: Tokens
    completion: Tokens
    confidences: list[tuple[int, int]]
    """Where in the completion each starts and stops."""
    intrinsic: list[float]
    weights: list[float]
    """Of each sentence in the confidence loss."""
    before_self_judgment: Tokens | None = None
    """All that the model has read when it gives its F_pred, if that is taught."""
    gold_faithfulness: float | None = None


def build_targets(chat: Chat, drafts: Iterable[Answer], profile: Profile, mark: Marking) -> list[Target]:
    """For the first round: each draft, marked with its g."""
    targets = []
    for draft in drafts:
        if marked := marked_target(draft, mark):
            text, intrinsic = marked
            if TAG.search(text):
                text = profile.ending(text, _NO_OPINION, profile.decimals or 1)
            targets += _as_a_target(chat, profile, draft, text, intrinsic if TAG.search(text) else [])
    if not targets:
        raise UserError(
            "The model finished no sentence that pre-SFT could learn from: every draft was empty or cut off. "
            "Raise sft.drafts.max_tokens, or ask for shorter answers in sft.drafts.instruction."
        )
    return targets


def own_targets(chat: Chat, answers: Iterable[Answer], profile: Profile, threshold: float) -> list[Target]:
    """For the second round: each tagged answer with the E[c] that it will come to write, and the F_gold of that."""
    targets, decimals = [], profile.decimals or 2
    for answer in answers:
        expected = (answer.readouts or {}).get("expected") or []
        rows = [(s, c) for s, c in zip(sentences_of(answer), expected, strict=False) if is_valid(s.intrinsic)]
        if answer.truncated or not rows or not all(is_valid(c) for _, c in rows):
            continue
        stated = [replace(s, expressed=round(c or 0, decimals)) for s, c in rows]
        text = _joined(answer, [tag(s.text, profile.number(s.expressed or 0, decimals)) for s in stated])
        gold = gold_faithfulness(stated, threshold)
        intrinsic = [s.intrinsic or 0 for s in stated]
        for target in _as_a_target(chat, profile, answer, profile.ending(text, gold, decimals), intrinsic):
            if profile.inline_self_judgment:
                before = target.prompt + target.completion[: self_judgment_tokens(chat, target.completion).start]
            else:
                before = chat.prompt(self_judgment.messages_for(profile, answer, text))
            targets.append(replace(target, before_self_judgment=before, gold_faithfulness=gold))
    if not targets:
        raise UserError(
            "After the first round of pre-SFT the model wrote no whole answer in tags, so the second has nothing to "
            "learn from. Raise sft.min_steps or sampling.max_tokens, or set sft.second_round to null."
        )
    return targets


def _joined(answer: Answer, pairs: list[str]) -> str:
    """With the spaces and line breaks that the model put between its pairs."""
    gaps = [piece[: len(piece) - len(piece.lstrip())] for piece in (answer.text or "").split("</confidence>")[1:]]
    return "".join(pair + gap for pair, gap in zip(pairs, [*gaps, *[" "] * len(pairs)], strict=False)).strip()


def _as_a_target(chat: Chat, profile: Profile, answer: Answer, text: str, intrinsic: list[float]) -> list[Target]:
    """None of it, where a stray tag in the words would set the numbers against the wrong g."""
    completion = [*chat.encode(text), chat.end_of_turn()]
    confidences = [(span.start, span.stop) for span in confidence_tokens(chat, completion)]
    if len(confidences) != len(intrinsic):
        return []
    return [Target(chat.prompt(profile.messages(answer)), completion, confidences, intrinsic, [1.0] * len(intrinsic))]
