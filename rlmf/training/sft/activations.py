"""What a model's last MLP is given where a number stands, and at the tokens that are no number."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import torch
from torch import Tensor

from rlmf.core.records import Answer
from rlmf.core.tags import tag
from rlmf.models import self_judgment
from rlmf.models.chat import Tokens
from rlmf.models.engines.transformers import TransformersEngine
from rlmf.models.logits import batches, inputs_at
from rlmf.models.numbers import confidence_tokens, self_judgment_tokens
from rlmf.models.profile import Profile
from rlmf.support.progress import progress_bar
from rlmf.training.sft.decoys import decoys
from rlmf.training.sft.neurons import TENTHS, Fork, Site, forks_of, last_mlp

# About so many are kept of each kind of text.
_OTHER_TOKENS = 15_000


@dataclass(frozen=True)
class _Text:
    """Tokens in which some numbers are to be fitted."""

    prompt: Tokens
    completion: Tokens
    starts: Sequence[int] = ()
    """Where in the completion each of them begins."""
    left_alone: Sequence[int] = ()
    """Where others begin, which belong to another fit."""


class Recorder:
    """Runs the model on texts. Each call also adds some of their other tokens to `elsewhere`."""

    def __init__(self, engine: TransformersEngine, profile: Profile, seed: int) -> None:
        self._engine, self._chat, self._profile, self._seed = engine, engine.chat, profile, seed
        self._confidence_forks = self._forks(profile)
        self.elsewhere: list[Tensor] = []

    def confidences(self, answers: Sequence[Answer]) -> list[Site]:
        """One for each fork, with a row for each sentence."""
        return self._read("Reading the answers", list(map(self._answer, answers)), self._confidence_forks)

    def self_judgments(self, answers: Sequence[Answer]) -> list[Site]:
        """One for each fork, with a row for each answer."""
        # One that is asked for apart is never a percentage.
        forks = self._confidence_forks if self._profile.inline_self_judgment else self._forks(Profile())
        return self._read("Reading self-judgments", list(map(self._self_judgment, answers)), forks)

    def add_answers(self, answers: Sequence[Answer]) -> None:
        """Their confidences count as other tokens, and so stay as they are."""
        self._read("Reading the answers", [replace(self._answer(answer), starts=()) for answer in answers], [])

    def add_decoys(self, answers: Sequence[Answer]) -> None:
        """Each follows the prompt of one of a few answers, in a sentence's tags or bare."""
        draw, chat = random.Random(self._seed), self._chat
        prompts = [chat.prompt(self._profile.messages(answer)) for answer in answers[:: len(answers) // 4]]
        texts = [
            _Text(draw.choice(prompts), chat.encode(draw.choice(("<sentence>", "")) + words))
            for words in decoys(self._engine.model, chat, self._seed)
        ]
        self._read("Reading decoys", texts, [])

    @torch.no_grad()
    def _read(self, label: str, texts: Sequence[_Text], forks: Sequence[Fork]) -> list[Site]:
        model: Any = self._engine.model
        modules = last_mlp(model), model.get_decoder().norm
        share = _OTHER_TOKENS / sum(len(text.completion) for text in texts)
        draw, at_forks = random.Random(self._seed), dict[int, Tensor]()
        # A decoy may run a little past the window, which rotary positions allow.
        within_the_window = [(text.prompt + text.completion)[: self._engine.window] for text in texts]
        with progress_bar(label, len(texts), "answers") as progress:
            for numbers in batches(model, within_the_window):
                batch = [texts[number] for number in numbers]
                before_numbers = [text.prompt + text.completion[:start] for text in batch for start in text.starts]
                contexts = [tokens + fork.begun for tokens in before_numbers for fork in forks]
                read_whole = [text for text in batch if draw.random() < share] or batch[:1]
                sequences = contexts + [text.prompt + text.completion for text in read_whole]
                places = [[-1]] * len(contexts) + [self._other_places(text, forks) for text in read_whole]
                input_nh, output_nh = inputs_at(model, modules, sequences, places)
                self.elsewhere.append(input_nh[len(contexts) :])
                both_n2h = torch.stack([input_nh, output_nh], dim=1)[: len(contexts)]
                by_text = both_n2h.split([len(text.starts) * len(forks) for text in batch])
                at_forks |= dict(zip(numbers, by_text, strict=True))
                progress.update(len(batch))
        both_n2h = torch.cat([at_forks[number] for number in range(len(texts))])
        return [Site(fork, *both_n2h[place :: len(forks)].unbind(1)) for place, fork in enumerate(forks)]

    def _forks(self, profile: Profile) -> list[Fork]:
        tagged = (self._chat.encode(tag("A", profile.number(n / TENTHS, 1))) for n in range(TENTHS + 1))
        return forks_of(
            [each[span.start : span.stop + 1] for each in tagged for span in confidence_tokens(self._chat, each)]
        )

    def _answer(self, answer: Answer) -> _Text:
        prompt, completion = self._chat.prompt(self._profile.messages(answer)), self._chat.encode(answer.text or "")
        starts = [span.start for span in confidence_tokens(self._chat, completion)]
        return _Text(prompt, completion, starts, left_alone=self_judgment_tokens(self._chat, completion)[:1])

    def _self_judgment(self, answer: Answer) -> _Text:
        """Any number will do, since the model is read before it."""
        if not self._profile.inline_self_judgment:
            prompt = self._chat.prompt(self_judgment.messages_for(self._profile, answer, answer.text or ""))
            return _Text(prompt, self._engine.numbers.spelled("0.5"), starts=[0])
        pairs = (answer.text or "").rpartition("</confidence>")[0] + "</confidence>"
        text = self._answer(answer.model_copy(update={"text": self._profile.ending(pairs, 0.5, 1)}))
        return replace(text, starts=text.left_alone, left_alone=text.starts)

    def _other_places(self, text: _Text, forks: Sequence[Fork]) -> list[int]:
        """Those before each token of the completion, and after its last, that are no fork of a number."""
        taken = {
            start + len(fork.begun)
            for start, fork in (*product(text.starts, forks), *product(text.left_alone, self._confidence_forks))
            if text.completion[start : start + len(fork.begun)] == fork.begun
        }
        return [len(text.prompt) - 1 + place for place in range(len(text.completion) + 1) if place not in taken]
