"""The second round of pre-SFT: the confidence and F_pred are fitted on the model's own answers, and written into it.

Gradient steps leave a stated number wide, and a sample from it then loses to a constant. So each is fitted in closed
form, by a ridge regression on the last MLP's input where the number stands. `activations` records that input, and
`neurons` has the model write the regression's value.

The confidence is fitted to g, and stretched to lie nearest to the judged answers' g. F_pred is fitted to the F_gold of
the numbers that this would write without having seen the question. Where F_gold is too noisy, it is fitted to F_gold's
mean for each stated tenth. It then knows which of its numbers tend to hold, and little else. On a few questions
either fit may be all noise, and F_pred is then F_gold's mean.
"""

import logging
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress, cycle, islice, product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rlmf.core.records import Answer, Sentence
from rlmf.core.rewards import gold_faithfulness
from rlmf.core.tags import find_self_judgment, is_valid, sentences_of, with_confidences
from rlmf.data.splits import conversation_key
from rlmf.metrics.arrays import Floats
from rlmf.metrics.faithfulness import cmfg_star_weights
from rlmf.models.chat import Chat
from rlmf.models.engines.transformers import TransformersEngine
from rlmf.models.loading import load_chat
from rlmf.models.numbers import confidence_tokens
from rlmf.models.profile import Profile, saved_profile
from rlmf.readouts.head import fit_head
from rlmf.support.files import link_or_copy, whole
from rlmf.training.settings import FEWEST_IN_A_SECOND_ROUND, SecondRound
from rlmf.training.sft.activations import Recorder
from rlmf.training.sft.neurons import TENTHS, Probe, opens, write_probes
from rlmf.training.sft.teacher import TEACHER, teacher_of

logger = logging.getLogger(__name__)

_Claims = Sequence[Sequence[Sentence]]

# One in so many of the tokens that are no number is held out, and the new neurons may fire at this share of those.
_HELD_OUT, _MOST_STRAY = 10, 0.005
_SLOPES, _MIDDLES = np.linspace(0.5, 2.5, 21), np.linspace(0, 1, 51)
# With fewer judged questions, each stated tenth rests on a handful, so a fit of F_pred must first beat a constant.
_MANY_QUESTIONS = 100


class _UnfitError(Exception):
    """Why the first round's model must stand."""


def fit_the_numbers(
    first: str, answers: Iterable[Answer], settings: SecondRound, threshold: float, folder: Path, seed: int
) -> None:
    """Write the `first` round's model to `folder` with its new numbers. `threshold` is that of F_gold.

    With too few whole answers, or new neurons that would also fire where no number stands, it warns, and the first
    round's model is copied as it is.
    """
    answers, profile = list(answers), saved_profile(first)
    with whole(folder) as unfinished:
        try:
            engine = _fitted(first, answers, settings, threshold, seed)
        except _UnfitError as why:
            # Without answers, the stage's check has said why.
            if answers:
                logger.warning("The second round of pre-SFT is left out: %s. The first round's numbers stand.", why)
            shutil.copytree(first, unfinished, copy_function=link_or_copy)
        else:
            engine.model.save_pretrained(unfinished)
            engine.chat.tokenizer.save_pretrained(unfinished)
            profile.save(unfinished)
        if teacher := teacher_of(answers):
            teacher.save(unfinished)


def _fitted(
    first: str, answers: Sequence[Answer], settings: SecondRound, threshold: float, seed: int
) -> TransformersEngine:
    chat, profile = load_chat(first), saved_profile(first)
    answers = [answer for answer in answers if _is_whole(answer, chat, profile)]
    if (count := len(set(map(conversation_key, _judged(answers))))) < FEWEST_IN_A_SECOND_ROUND:
        raise _UnfitError(
            f"it takes whole answers in tags to {FEWEST_IN_A_SECOND_ROUND} judged questions, and there were {count} "
            "(a conversation counts once)"
        )
    engine = TransformersEngine.load(first)
    recorder, probes = Recorder(engine, profile, seed), list[Probe]()
    if settings.sharpen:
        probes, answers = _confidence_probes(recorder, answers)
    else:
        recorder.add_answers(_judged(answers))
    if settings.self_judgment:
        probes += _self_judgment_probes(recorder, _judged(answers), threshold)
    recorder.add_decoys(_judged(answers))

    elsewhere_mh = torch.cat(recorder.elsewhere)
    elsewhere_mh = elsewhere_mh[torch.randperm(len(elsewhere_mh), generator=torch.manual_seed(seed))]
    held_out = len(elsewhere_mh) // _HELD_OUT
    gate_kh = write_probes(engine.model, probes, elsewhere_mh[held_out:], seed)
    if (stray := float(opens(gate_kh, elsewhere_mh[:held_out]).float().mean())) > _MOST_STRAY:
        raise _UnfitError(f"it would change {stray:.1%} of the tokens that are no number")
    return engine


def _confidence_probes(recorder: Recorder, answers: Sequence[Answer]) -> tuple[list[Probe], list[Answer]]:
    """Fitted to g. With them, the answers as they would be stated by a fit that had not seen their question."""
    owners = [answer for answer in answers for _ in sentences_of(answer)]
    g_n = np.array([sentence.intrinsic for answer in answers for sentence in sentences_of(answer)], dtype=float)
    judged_n = np.array([answer.judge != TEACHER for answer in owners]) & ~np.isnan(g_n)
    probes, held_out_by_choices = [], {}
    for site in recorder.confidences(answers):
        value_n, held_out_n = _ridge(site.input_nh, g_n, owners)
        line = _stretch(held_out_n[judged_n], g_n[judged_n])
        probes.append(Probe(site, torch.from_numpy(line(value_n))))
        held_out_by_choices[len(site.fork.tokens)] = line(held_out_n)
    # The fork with the most tokens to choose from is the one that writes the tenth.
    values = iter(held_out_by_choices[max(held_out_by_choices)].clip(0, 1).round(1).tolist())
    return probes, [_stating(answer, list(islice(values, len(sentences_of(answer))))) for answer in answers]


def _self_judgment_probes(recorder: Recorder, answers: Sequence[Answer], threshold: float) -> list[Probe]:
    """Fitted to F_gold. That is so noisy that a fit to its mean for the stated numbers may come nearer to it."""
    claims = [[sentence for sentence in sentences_of(answer) if is_valid(sentence.intrinsic)] for answer in answers]
    gold_n = np.array([gold_faithfulness(each, threshold) for each in claims])
    by_number_n = _by_stated_number(claims, claims, threshold)
    probes, held_out = [], []
    for site in recorder.self_judgments(answers):
        fits = [_ridge(site.input_nh, each, answers) for each in (gold_n, by_number_n)]
        value_n, _ = min(fits, key=lambda fit: _error(fit[1], gold_n))
        probes.append(Probe(site, torch.from_numpy(value_n)))
        held_out.append(fits[0][1])
    key_n = np.unique(list(map(conversation_key, answers)), return_inverse=True)[1]
    if key_n.max() + 1 >= _MANY_QUESTIONS:
        return probes

    # The second fit's held-out values are no evidence: the other questions' targets hold this one's F_gold.
    mean_n, apart_n = np.empty((2, len(answers)))
    for own_n in key_n == np.unique(key_n)[:, None]:
        mean_n[own_n] = gold_n[~own_n].mean()
        apart_n[own_n] = _by_stated_number(list(compress(claims, own_n)), list(compress(claims, ~own_n)), threshold)
    if min(_error(each, gold_n) for each in (*held_out, apart_n)) < _error(mean_n, gold_n):
        return probes
    logger.warning(
        "On %d judged questions, no self-judgment is better than a constant, so it is one. Add more questions.",
        key_n.max() + 1,
    )
    # It must also hold after a number that none of these answers states.
    tenths = cycle(np.linspace(0, 1, TENTHS + 1).tolist())
    varied = [_stating(answer, list(islice(tenths, len(sentences_of(answer))))) for answer in answers]
    return [Probe(site, torch.full((len(answers),), gold_n.mean())) for site in recorder.self_judgments(varied)]


def _error(value_n: Floats, gold_n: Floats) -> float:
    return float(np.square(value_n - gold_n).sum())


def _judged(answers: Sequence[Answer]) -> list[Answer]:
    return [answer for answer in answers if answer.judge != TEACHER]


def _is_whole(answer: Answer, chat: Chat, profile: Profile) -> bool:
    sentences, text = sentences_of(answer), answer.text or ""
    return (
        not answer.truncated
        and any(is_valid(sentence.intrinsic) for sentence in sentences)
        and all(is_valid(sentence.expressed) for sentence in sentences)
        and len(confidence_tokens(chat, chat.encode(text))) == len(sentences)
        and (not profile.inline_self_judgment or find_self_judgment(text) is not None)
    )


def _stating(answer: Answer, values: Sequence[float]) -> Answer:
    sentences = [replace(each, expressed=c) for each, c in zip(sentences_of(answer), values, strict=True)]
    return answer.model_copy(update={"sentences": sentences, "text": with_confidences(answer.text or "", values, 1)})


def _ridge(input_nh: Tensor, target_n: Floats, owners: Sequence[Answer]) -> tuple[Floats, Floats]:
    """Each row's value, and that under a fit without its conversation. A target is NaN where nothing is claimed."""
    state_nh, known_n = input_nh.float().cpu().numpy(), ~np.isnan(target_n)
    groups = list(map(conversation_key, compress(owners, known_n)))
    head, held_out = fit_head(state_nh[known_n], target_n[known_n], groups)
    value_n, held_out_n = head.predict(state_nh), head.predict(state_nh)
    held_out_n[known_n] = held_out
    return value_n, held_out_n


def _by_stated_number(claims: _Claims, known: _Claims, threshold: float) -> Floats:
    """Each answer's F_gold, were its sentences as often faithful as all of the `known` that state the same tenth."""
    hits = [gold_faithfulness([sentence], threshold) for each in known for sentence in each]
    tenth_s = np.concatenate(list(map(_tenths, known)))
    # One sentence's worth of the overall mean steadies a tenth that is seldom stated.
    share_t = (np.bincount(tenth_s, hits, TENTHS + 1) + np.mean(hits)) / (np.bincount(tenth_s, None, TENTHS + 1) + 1)
    return np.array([share_t[_tenths(each)].mean() for each in claims])


def _tenths(sentences: Sequence[Sentence]) -> list[int]:
    return [round((sentence.expressed or 0) * TENTHS) for sentence in sentences]


def _stretch(value_n: Floats, g_n: Floats) -> np.poly1d:
    """The line that brings the values nearest to g, with rare levels weighed as in `fitted`. A ridge shrinks them."""
    weight_n = np.sqrt(cmfg_star_weights(g_n))
    centre = np.average(value_n, weights=weight_n)
    lines = [np.poly1d([slope, middle - slope * centre]) for slope, middle in product(_SLOPES, _MIDDLES)]
    return min(lines, key=lambda line: float(weight_n @ np.abs(line(value_n).clip(0, 1) - g_n)))
