"""The second round of pre-SFT: the confidence and F_pred are fitted on the model's own answers, and written into it.

Each is a ridge regression on what the last MLP is given where the number stands. It takes one forward pass.
"""

import logging
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice, product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlmf.core.records import Answer
from rlmf.core.rewards import gold_faithfulness
from rlmf.core.tags import is_valid, sentences_of, tag, with_confidences
from rlmf.data.splits import conversation_key, question_key
from rlmf.metrics.arrays import Floats
from rlmf.metrics.faithfulness import cmfg_star_weights
from rlmf.models import self_judgment
from rlmf.models.chat import Chat, Tokens
from rlmf.models.engines.transformers import TransformersEngine
from rlmf.models.logits import batches, inputs_at
from rlmf.models.numbers import confidence_tokens, self_judgment_tokens
from rlmf.models.profile import Profile, saved_profile
from rlmf.readouts.head import fit_head
from rlmf.support.files import whole
from rlmf.support.progress import progress_bar
from rlmf.training.settings import SecondRound
from rlmf.training.sft.neurons import TENTHS, Fork, Site, forks_of, last_mlp, opens, write_probes
from rlmf.training.sft.teacher import TEACHER, teacher_of

logger = logging.getLogger(__name__)

FEWEST_QUESTIONS = 10
_MOST_ELSEWHERE, _HELD_OUT, _MOST_STRAY = 30_000, 10, 0.005
_SLOPES, _MIDDLES = np.linspace(0.5, 2.5, 21), np.linspace(0, 1, 51)
# Words that look most like a confidence. Without them, a gate would open at a "0." in an answer, and change its digit.
_DECOYS = (
    *("0.{0}", "{0}0%", "1.0", "About 0.{0}{1} litres, or {1}0% of it.", "It rose from 0.{0} to 0.{1} in 20{0}{1}."),
    *(
        "I have a confidence of 0.{0} that p > 0.0{1}, and 1 in 10 agree.",
        "x = {0}/10 = 0.{0}, so <b>0.{1}</b> is 100.",
    ),
)
_DECOYS_EACH = 12


@dataclass(frozen=True)
class _Text:
    """Tokens in which some numbers are to be fitted."""

    prompt: Tokens
    completion: Tokens
    starts: list[int]
    """Where in the completion each of them begins."""
    left_alone: Sequence[int] = ()
    """Where others begin, which belong to another fit."""


def fit_the_numbers(
    first: str, answers: Iterable[Answer], settings: SecondRound, threshold: float, folder: Path, seed: int
) -> None:
    """Write the `first` round's model to `folder` with its new numbers. `threshold` is that of F_gold."""
    answers, profile, engine = list(answers), saved_profile(first), TransformersEngine.load(first)
    whole_ones = [answer for answer in answers if _is_whole(engine.chat, answer)]
    judged = {question_key(answer) for answer in whole_ones if answer.judge != TEACHER}
    why_not = f"it takes whole answers in tags to {FEWEST_QUESTIONS} judged questions, and there were {len(judged)}"
    if len(judged) < FEWEST_QUESTIONS or (why_not := _Fit(engine, profile, seed).run(whole_ones, settings, threshold)):
        if answers:
            logger.warning("The second round of pre-SFT is left out: %s. The first round's numbers stand.", why_not)
        engine = TransformersEngine.load(first)
    with whole(folder) as unfinished:
        engine.model.save_pretrained(unfinished)
        engine.chat.tokenizer.save_pretrained(unfinished)
        profile.save(unfinished)
        if teacher := teacher_of(answers):
            teacher.save(unfinished)


class _Fit:
    def __init__(self, engine: TransformersEngine, profile: Profile, seed: int) -> None:
        self._model: Any = engine.model
        self._chat, self._profile, self._seed = engine.chat, profile, seed
        self._sites: list[Site] = []
        self._elsewhere: list[Tensor] = []

    def run(self, answers: Sequence[Answer], settings: SecondRound, threshold: float) -> str:
        """Why the model is not fit to keep, if so."""
        stated = self._confidences(answers) if settings.sharpen else answers
        judged = [answer for answer in stated if answer.judge != TEACHER]
        if not settings.sharpen:
            self._read("Reading the answers", [self._in_an_answer(each, fitted=False) for each in judged], [])
        if settings.self_judgment:
            self._self_judgments(judged, threshold)
        self._read("Reading decoys", self._decoys(judged), [])
        if not self._sites:
            return ""
        elsewhere_mh = torch.cat(self._elsewhere)
        elsewhere_mh = elsewhere_mh[torch.randperm(len(elsewhere_mh), generator=torch.manual_seed(self._seed))]
        held_out = len(elsewhere_mh) // _HELD_OUT
        gate_kh = write_probes(self._model, self._sites, elsewhere_mh[held_out:], self._seed)
        stray = float(opens(gate_kh, elsewhere_mh[:held_out]).float().mean())
        return f"it would change {stray:.1%} of the tokens that are no number" if stray > _MOST_STRAY else ""

    def _confidences(self, answers: Sequence[Answer]) -> list[Answer]:
        """Gives the answers with the numbers that a fit without their question would write."""
        rows = [(answer, sentence) for answer in answers for sentence in sentences_of(answer)]
        g_n = np.array([sentence.intrinsic for _, sentence in rows], dtype=float)
        is_judged_n = np.array([answer.judge != TEACHER for answer, _ in rows])
        texts, forks = list(map(self._in_an_answer, answers)), self._forks(self._profile)
        held_out = self._fit("Reading the answers", texts, forks, g_n, [answer for answer, _ in rows], is_judged_n)
        values = iter(held_out.clip(0, 1).round(1).tolist())
        return [_stating(answer, list(islice(values, len(sentences_of(answer))))) for answer in answers]

    def _self_judgments(self, answers: Sequence[Answer], threshold: float) -> None:
        claims = ([s for s in sentences_of(answer) if is_valid(s.intrinsic)] for answer in answers)
        gold_n = np.array([gold_faithfulness(each, threshold) for each in claims])
        forks = self._forks(self._profile if self._profile.inline_self_judgment else Profile())
        self._fit("Reading self-judgments", list(map(self._in_a_self_judgment, answers)), forks, gold_n, answers, None)

    def _fit(
        self,
        label: str,
        texts: Sequence[_Text],
        forks: Sequence[Fork],
        target_n: Floats,
        owners: Sequence[Answer],
        to_scale_n: Any,
    ) -> Floats:
        """Adds a site for each fork, and gives the held-out values at the one where most tenths part.

        A target is NaN for a sentence that claims nothing. With `to_scale_n`, the line is stretched to those rows.
        """
        known_n, found = ~np.isnan(target_n), {}
        groups = [
            conversation_key(each) or question_key(each) for each, known in zip(owners, known_n, strict=True) if known
        ]
        for fork, (input_nh, output_nh) in zip(forks, self._read(label, texts, forks), strict=True):
            state_nh = input_nh.float().cpu().numpy()
            head, held_out = fit_head(state_nh[known_n], target_n[known_n], groups)
            value_n = head.predict(state_nh)
            held_out_n = value_n.copy()
            held_out_n[known_n] = held_out
            if to_scale_n is not None:
                line = _stretch(held_out_n[known_n & to_scale_n], target_n[known_n & to_scale_n])
                value_n, held_out_n = line(value_n), line(held_out_n)
            self._sites.append(Site(fork, input_nh, output_nh, torch.from_numpy(value_n)))
            found[len(set(fork.following.values()))] = held_out_n
        return found[max(found)]

    @torch.no_grad()
    def _read(self, label: str, texts: Sequence[_Text], forks: Sequence[Fork]) -> list[tuple[Tensor, Tensor]]:
        """The last MLP's input and the last layer's output at each fork. Its input at other tokens is put by."""
        modules, own_forks = (last_mlp(self._model), self._model.get_decoder().norm), self._forks(self._profile)
        share = min(1, _MOST_ELSEWHERE / 2 / sum(len(text.completion) for text in texts))
        draw, at_forks = random.Random(self._seed), {}
        with progress_bar(label, len(texts), "answers") as progress:
            for numbers in batches(self._model, [text.prompt + text.completion for text in texts]):
                batch = [texts[number] for number in numbers]
                others = [[n for n in _other_places(text, forks, own_forks) if draw.random() < share] for text in batch]
                starts = [text.prompt + text.completion[:start] for text in batch for start in text.starts]
                contexts = [start + fork.begun for start in starts for fork in forks]
                sequences = contexts + [text.prompt + text.completion for text in batch]
                input_nh, output_nh = inputs_at(self._model, modules, sequences, [[-1]] * len(contexts) + others)
                self._elsewhere.append(input_nh[len(contexts) :])
                both_n2h = torch.stack([input_nh, output_nh], dim=1)[: len(contexts)]
                at_forks |= dict(zip(numbers, both_n2h.split([len(t.starts) * len(forks) for t in batch]), strict=True))
                progress.update(len(batch))
        both_n2h = torch.cat([at_forks[number] for number in range(len(texts))])
        return [(both_n2h[place :: len(forks), 0], both_n2h[place :: len(forks), 1]) for place in range(len(forks))]

    def _forks(self, profile: Profile) -> list[Fork]:
        tagged = (self._chat.encode(tag("A", profile.number(n / TENTHS, 1))) for n in range(TENTHS + 1))
        return forks_of(
            [each[span.start : span.stop + 1] for each in tagged for span in confidence_tokens(self._chat, each)]
        )

    def _in_an_answer(self, answer: Answer, *, fitted: bool = True) -> _Text:
        prompt, completion = self._chat.prompt(self._profile.messages(answer)), self._chat.encode(answer.text or "")
        starts = [span.start for span in confidence_tokens(self._chat, completion)]
        inline = list(self_judgment_tokens(self._chat, completion)[:1])
        return _Text(prompt, completion, starts, inline) if fitted else _Text(prompt, completion, [], inline)

    def _in_a_self_judgment(self, answer: Answer) -> _Text:
        if not self._profile.inline_self_judgment:
            prompt = self._chat.prompt(self_judgment.messages_for(self._profile, answer, answer.text or ""))
            return _Text(prompt, self._chat.encode("0.5"), [0])
        pairs = (answer.text or "").rpartition("</confidence>")[0] + "</confidence>"
        text = self._in_an_answer(answer.model_copy(update={"text": self._profile.ending(pairs, 0.5, 1)}))
        return replace(text, starts=list(text.left_alone), left_alone=text.starts)

    def _decoys(self, answers: Sequence[Answer]) -> list[_Text]:
        """Each follows a prompt of the run's, in a sentence's tags or bare, and runs on into some other words."""
        draw, texts = random.Random(self._seed), []
        questions = [next(same) for _, same in groupby(answers, key=question_key)]
        for decoy, opening, _ in product(_DECOYS, ("<sentence>", ""), range(_DECOYS_EACH)):
            answer, other = draw.choice(questions), draw.choice(questions)
            words = f"{opening}{decoy.format(draw.randrange(10), draw.randrange(10))} {other.question[:200]}"
            texts.append(_Text(self._chat.prompt(self._profile.messages(answer)), self._chat.encode(words), []))
        return texts


def _is_whole(chat: Chat, answer: Answer) -> bool:
    sentences = sentences_of(answer)
    if answer.truncated or not any(is_valid(sentence.intrinsic) for sentence in sentences):
        return False
    is_readable = all(is_valid(sentence.expressed) for sentence in sentences)
    return is_readable and len(confidence_tokens(chat, chat.encode(answer.text or ""))) == len(sentences)


def _stating(answer: Answer, values: Sequence[float]) -> Answer:
    sentences = [replace(each, expressed=c) for each, c in zip(sentences_of(answer), values, strict=True)]
    return answer.model_copy(update={"sentences": sentences, "text": with_confidences(answer.text or "", values, 1)})


def _other_places(text: _Text, forks: Sequence[Fork], of_confidences: Sequence[Fork]) -> list[int]:
    """Those before each token of the completion, and after its last, that are no fork of a number."""
    taken = {
        start + len(fork.begun)
        for starts, own in ((text.starts, forks), (text.left_alone, of_confidences))
        for start, fork in product(starts, own)
        if text.completion[start : start + len(fork.begun)] == fork.begun
    }
    return [len(text.prompt) - 1 + place for place in range(len(text.completion) + 1) if place not in taken]


def _stretch(value_n: Floats, g_n: Floats) -> np.poly1d:
    """The line under which the values score the highest cMFG*. A ridge shrinks them to the commonest g."""
    weight_n = cmfg_star_weights(g_n)
    centre = weight_n @ value_n
    lines = [np.poly1d([slope, middle - slope * centre]) for slope, middle in product(_SLOPES, _MIDDLES)]
    return min(lines, key=lambda line: float(weight_n @ np.abs(line(value_n).clip(0, 1) - g_n)))
