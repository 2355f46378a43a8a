"""Answers as the tokens and numbers that pre-SFT learns."""

from collections.abc import Iterable
from dataclasses import dataclass

from rlmf.core.records import Answer
from rlmf.core.tags import TAG
from rlmf.models.chat import Chat, Tokens
from rlmf.models.numbers import confidence_tokens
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


def build_targets(chat: Chat, drafts: Iterable[Answer], profile: Profile, mark: Marking) -> list[Target]:
    """Each draft, marked with its g."""
    end_of_turn = chat.end_of_turn()
    targets = []
    for draft in drafts:
        if marked := marked_target(draft, mark):
            text, intrinsic = marked
            if is_tagged := TAG.search(text):
                text = profile.ending(text, _NO_OPINION, profile.decimals or 1)
            completion = [*chat.encode(text), end_of_turn]
            confidences = [(span.start, span.stop) for span in confidence_tokens(chat, completion)]
            intrinsic = intrinsic if is_tagged else []
            if len(confidences) == len(intrinsic):
                prompt = chat.prompt(profile.messages(draft))
                targets.append(Target(prompt, completion, confidences, intrinsic, [1.0] * len(intrinsic)))
    if not targets:
        raise UserError(
            "The model finished no sentence that pre-SFT could learn from: every draft was empty or cut off. "
            "Raise sft.drafts.max_tokens, or ask for shorter answers in sft.drafts.instruction."
        )
    return targets
