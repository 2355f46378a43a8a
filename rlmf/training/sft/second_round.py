"""The second round of pre-SFT: the confidence and F_pred are fitted on the model's own answers, and written into it.

Each is a ridge regression on what the last MLP is given where the number stands. It takes one forward pass.
"""

import logging
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice, product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlmf.core.records import Answer, Sentence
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
from rlmf.training.sft.decoys import decoys
from rlmf.training.sft.neurons import TENTHS, Fork, Site, forks_of, last_mlp, opens, write_probes
from rlmf.training.sft.teacher import TEACHER, teacher_of

logger = logging.getLogger(__name__)

FEWEST_QUESTIONS = 10
_MOST_ELSEWHERE, _HELD_OUT, _MOST_STRAY = 30_000, 10, 0.005
_SLOPES, _MIDDLES = np.linspace(0.5, 2.5, 21), np.linspace(0, 1, 51)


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
        judged_n = np.array([answer.judge != TEACHER for answer, _ in rows]) & ~np.isnan(g_n)
        forks, by_tenths_parted = self._forks(self._profile), {}
        read = self._read("Reading the answers", list(map(self._in_an_answer, answers)), forks)
        for fork, (input_nh, output_nh) in zip(forks, read, strict=True):
            value_n, held_out_n = _ridge(input_nh, g_n, [answer for answer, _ in rows])
            line = _stretch(held_out_n[judged_n], g_n[judged_n])
            self._sites.append(Site(fork, input_nh, output_nh, torch.from_numpy(line(value_n))))
            by_tenths_parted[len(set(fork.following.values()))] = line(held_out_n)
        held_out = by_tenths_parted[max(by_tenths_parted)]
        values = iter(held_out.clip(0, 1).round(1).tolist())
        return [_stating(answer, list(islice(values, len(sentences_of(answer))))) for answer in answers]

    def _self_judgments(self, answers: Sequence[Answer], threshold: float) -> None:
        claims = [[s for s in sentences_of(answer) if is_valid(s.intrinsic)] for answer in answers]
        gold_n = np.array([gold_faithfulness(each, threshold) for each in claims])
        forks = self._forks(self._profile if self._profile.inline_self_judgment else Profile())
        read = self._read("Reading self-judgments", list(map(self._in_a_self_judgment, answers)), forks)
        for fork, (input_nh, output_nh) in zip(forks, read, strict=True):
            # F_gold is so noisy that with few answers a fit to its mean for the stated numbers comes nearer to it.
            fits = [_ridge(input_nh, each, answers) for each in (gold_n, _by_stated_number(claims, threshold))]
            value_n, _ = min(fits, key=lambda fit: float(np.square(fit[1] - gold_n).sum()))
            self._sites.append(Site(fork, input_nh, output_nh, torch.from_numpy(value_n)))

    @torch.no_grad()
    def _read(self, label: str, texts: Sequence[_Text], forks: Sequence[Fork]) -> list[tuple[Tensor, Tensor]]:
        """The last MLP's input and the last layer's output at each fork. Its input at other tokens is put by."""
        modules, own_forks = (last_mlp(self._model), self._model.get_decoder().norm), self._forks(self._profile)
        share = min(1, _MOST_ELSEWHERE / 2 / sum(len(text.completion) for text in texts))
        draw, at_forks = random.Random(self._seed), dict[int, Tensor]()
        with progress_bar(label, len(texts), "answers") as progress:
            for numbers in batches(self._model, [text.prompt + text.completion for text in texts]):
                batch = [texts[number] for number in numbers]
                read_whole = [text for text in batch if draw.random() < share] or batch[:1]
                starts = [text.prompt + text.completion[:start] for text in batch for start in text.starts]
                contexts = [start + fork.begun for start in starts for fork in forks]
                sequences = contexts + [text.prompt + text.completion for text in read_whole]
                places = [[-1]] * len(contexts) + [_other_places(text, forks, own_forks) for text in read_whole]
                input_nh, output_nh = inputs_at(self._model, modules, sequences, places)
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
        """Each follows a prompt of the run's, in a sentence's tags or bare."""
        draw = random.Random(self._seed)
        prompts = [self._chat.prompt(self._profile.messages(answer)) for answer in answers[:: len(answers) // 4]]
        return [
            _Text(draw.choice(prompts), self._chat.encode(draw.choice(("<sentence>", "")) + words), [])
            for words in decoys(self._model, self._chat, self._seed)
        ]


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


def _ridge(input_nh: Tensor, target_n: Floats, owners: Sequence[Answer]) -> tuple[Floats, Floats]:
    """Each row's value, and that under a fit without its conversation. A target is NaN where nothing is claimed."""
    state_nh, known_n = input_nh.float().cpu().numpy(), ~np.isnan(target_n)
    groups = [conversation_key(each) or question_key(each) for each in compress(owners, known_n)]
    head, held_out = fit_head(state_nh[known_n], target_n[known_n], groups)
    value_n, held_out_n = head.predict(state_nh), head.predict(state_nh)
    held_out_n[known_n] = held_out
    return value_n, held_out_n


def _by_stated_number(claims: Sequence[Sequence[Sentence]], threshold: float) -> Floats:
    """Each answer's F_gold, were its sentences as often faithful as all that state the same tenth."""
    tenths = [[round((sentence.expressed or 0) * TENTHS) for sentence in each] for each in claims]
    hits = [gold_faithfulness([sentence], threshold) for each in claims for sentence in each]
    tenth_s = np.concatenate(tenths)
    # One sentence's worth of the overall mean steadies a tenth that is seldom stated.
    share_t = (np.bincount(tenth_s, hits) + np.mean(hits)) / (np.bincount(tenth_s) + 1)
    return np.array([share_t[each].mean() for each in tenths])


def _stretch(value_n: Floats, g_n: Floats) -> np.poly1d:
    """The line under which the values score the highest cMFG*. A ridge shrinks them to the commonest g."""
    weight_n = cmfg_star_weights(g_n)
    centre = weight_n @ value_n
    lines = [np.poly1d([slope, middle - slope * centre]) for slope, middle in product(_SLOPES, _MIDDLES)]
    return min(lines, key=lambda line: float(weight_n @ np.abs(line(value_n).clip(0, 1) - g_n)))
