import json
import math
import random
from dataclasses import replace

import numpy as np
import pytest

from rlmf.analysis.answer_sets import in_first_half
from rlmf.analysis.calibrating import calibrate, with_p_correct
from rlmf.core.records import Answer, Sentence
from rlmf.core.tags import parse, tag
from rlmf.metrics import ece
from rlmf.metrics.faithfulness import Confidences
from rlmf.models.profile import Sampling
from rlmf.readouts.calibration import Calibration, read_calibration


def answers(count, seed=0, *, g_of=math.sqrt, stated=lambda g: 0.9, tokens=True):
    """Of a model whose words have the probability p, whose samples agree at `g_of(p)`, and which is right at p²."""
    luck, made = np.random.default_rng(seed), []
    for number, p in enumerate(luck.uniform(0.01, 1, count).tolist()):
        c = stated(g_of(p))
        made.append(
            Answer(
                question=f"Question {seed} {number}?",
                text=tag("Lima.", f"{c:.2f}"),
                sentences=[Sentence("Lima.", c, int(luck.binomial(10, g_of(p))) / 10)],
                expressed_by="tags",
                readout="sampled",
                readouts={"sampled": [c]} | ({"tokens": [p]} if tokens else {}),
                word_logprobs=[[math.log(p)]] if tokens else None,
                correct=bool(luck.random() < p * p),
            )
        )
    return made


def calibrated(validation, test=(), asked="best"):
    done = calibrate(Calibration(readout=asked, asked=asked, engine="hosted", sampling=Sampling()), validation, test)
    json.dumps([each.model_dump() for each in (done.calibration, *done.validation, *done.test)], allow_nan=False)
    return done


def gain(some):
    confidences = Confidences.of(answer.sentences for answer in some)
    return confidences.cmfg_star() - confidences.constant_floor()


def with_g(answer, g, **others):
    return answer.model_copy(update={"sentences": [replace(answer.sentences[0], intrinsic=g)], **others})


def inverted(answer):
    return with_g(answer, 1 - answer.sentences[0].intrinsic, correct=not answer.correct)


def values(some):
    return [(answer.readout, answer.readouts, answer.p_correct) for answer in some]


def test_the_fits_recover_g_and_the_chance_of_being_right(tmp_path):
    test = answers(2000, seed=1, g_of=lambda p: p**0.4)
    done = calibrated(answers(300, g_of=lambda p: p**0.4), test)
    assert (done.calibration.readout, done.calibration.questions, done.calibration.notes) == ("fitted", 300, [])
    p = np.array([answer.readouts["tokens"][0] for answer in test])
    assert np.mean(np.abs([answer.sentences[0].expressed for answer in done.test] - p**0.4)) < 0.06
    assert ece([answer.p_correct for answer in done.test], [answer.correct for answer in test]) < 0.06
    assert parse(done.test[0].text)[0].expressed == pytest.approx(done.test[0].readouts["fitted"][0], abs=0.005)
    done.calibration.save(tmp_path / "calibration.json")
    assert list(map(read_calibration(tmp_path / "calibration.json").apply, test)) == done.test


@pytest.mark.parametrize(("stated", "best"), [(lambda g: 0.9, "tokens"), (lambda g: g, "sampled")])
def test_the_simplest_read_out_wins_a_tie(stated, best):
    calibration = calibrated(answers(300, g_of=lambda p: p, stated=stated)).calibration
    assert calibration.scores["fitted"] == pytest.approx(calibration.scores["tokens"], abs=0.02)
    assert calibration.readout == best


@pytest.mark.parametrize("asked", ["sampled", "tokens", "fitted", "best"])
@pytest.mark.parametrize("by_halves", [False, True])
def test_with_g_shuffled_no_read_out_beats_the_constant(asked, by_halves):
    real = answers(600)
    shuffled = random.Random(0).sample([answer.sentences[0].intrinsic for answer in real], len(real))
    blind = list(map(with_g, real, shuffled))
    cut = 0 if by_halves else 300
    done = calibrated(blind[:cut], blind[cut:], asked)
    # Chance alone moves the gain by about half of this.
    assert max(map(gain, filter(None, (done.validation, done.test)))) < 0.01
    assert asked == "sampled" or gain(calibrated(real[:cut], real[cut:], asked).test) > 0.03


def test_the_labels_of_the_test_answers_change_no_fit():
    validation, test = answers(100), answers(100, seed=1)
    was, now = calibrated(validation, test), calibrated(validation, list(map(inverted, test)))
    assert was.calibration.fitted
    assert (now.calibration, now.validation, values(now.test)) == (was.calibration, was.validation, values(was.test))


def test_a_validation_answer_is_scored_by_a_fit_that_saw_neither_it_nor_its_duplicate():
    first, *others = answers(100)
    pair = [first, first.model_copy(update={"question": first.question.upper()})]
    was, now = (calibrated([*each, *others], asked="fitted").validation for each in (pair, map(inverted, pair)))
    assert values(now[:2]) == values(was[:2])
    assert values(now[2:]) != values(was[2:])


@pytest.mark.parametrize("is_also_validation", [False, True])
def test_each_half_is_scored_by_the_other_with_its_duplicates(is_also_validation):
    originals = answers(150)
    both = originals + [each.model_copy(update={"question": f" {each.question.upper()}?"}) for each in originals]
    in_first = list(map(in_first_half, originals)) * 2
    changed = [inverted(each) if is_first else each for each, is_first in zip(both, in_first, strict=True)]
    was, now = (calibrated(each * is_also_validation, each) for each in (both, changed))
    assert [a == b for a, b in zip(values(was.test), values(now.test), strict=True)] == in_first
    assert was.calibration.questions == 150
    assert was.calibration.fitted_on == ("validation" if is_also_validation else "halves")


@pytest.mark.parametrize("use", ["validation", "halves", "other data", "log"])
def test_a_question_that_several_conversations_ask_is_scored_by_no_fit_that_saw_it(use):
    first, *others = answers(150)

    def scored(answer):
        own = [answer.model_copy(update={"conversation_id": each}) for each in (None, *"abcdefg")]
        found = {
            "validation": lambda: calibrated([*own, *others], asked="fitted").validation,
            "halves": lambda: calibrated([], [*own, *others], "fitted").test,
            "other data": lambda: calibrated([own[0], *others], own, "fitted").test,
            "log": lambda: with_p_correct([*own, *others])[0],
        }[use]()[: len(own)]
        assert [each.conversation_id for each in found] == [each.conversation_id for each in own]
        assert all(each.p_correct for each in found)
        return values(found)

    assert scored(first) == scored(first.model_copy(update={"correct": not first.correct}))


def test_nothing_is_fitted_on_a_question_that_chose_a_checkpoint():
    spent = [each.model_copy(update={"used_to_choose": True}) for each in answers(50, seed=1)]
    assert calibrated(answers(100) + spent).calibration == calibrated(answers(100)).calibration


def test_another_read_out_can_be_put_in_place_again_and_again():
    original = answers(100)
    fitted = calibrated(original, asked="fitted").validation
    assert calibrated(fitted, asked="fitted").validation == fitted
    back = calibrated(fitted, asked="sampled").validation
    assert [(each.text, each.sentences) for each in back] == [(each.text, each.sentences) for each in original]


def test_an_answer_that_only_repeats_its_question_is_learned_to_be_wrong():
    def echoing(answer):
        return answer.model_copy(update={"question": f"Where is LIMA, {answer.question}", "correct": False})

    done = calibrated([*answers(200), *map(echoing, answers(100, seed=1))])
    sure = max(answers(200, seed=2), key=lambda answer: answer.readouts["tokens"])
    assert done.calibration.apply(sure).p_correct > 0.7
    assert done.calibration.apply(echoing(sure)).p_correct < 0.4


def test_a_refusal_in_likely_words_is_not_likely_to_be_right():
    done = calibrated(answers(200))
    sure = max(answers(200), key=lambda answer: answer.readouts["tokens"])
    refusal = sure.model_copy(update={"text": tag("I don't know.", "0.9"), "sentences": None})
    assert done.calibration.apply(sure).p_correct > 0.6
    assert done.calibration.apply(refusal).p_correct == 0


@pytest.mark.parametrize(
    ("validation", "test", "asked", "readout", "note"),
    [
        (answers(1), [], "best", "sampled", "10 questions with a g to choose one, and there were 1"),
        ([], answers(1), "best", "sampled", "10 questions with a g to choose one, and there were 1"),
        (answers(20), [], "best", "tokens", "30 questions with log-probabilities and a g, and there were 20"),
        (answers(20) * 5, [], "fitted", "tokens", "and there were 20"),
        ([], answers(55), "fitted", "tokens", "each half of the questions"),
        ([with_g(each, 1.0) for each in answers(40)], [], "fitted", "tokens", "every sentence had 1"),
        ([with_g(each, None) for each in answers(40)], [], "fitted", "tokens", "and there were 0"),
        (answers(40, tokens=False), [], "best", "sampled", "no usable log-probabilities"),
        (answers(40, tokens=False), [], "fitted", "sampled", "no usable log-probabilities"),
    ],
)
def test_with_too_little_to_fit_a_simpler_read_out_is_used_and_a_note_says_why(validation, test, asked, readout, note):
    done = calibrated(validation, test, asked)
    assert (done.calibration.readout, done.calibration.fitted, done.calibration.p_correct) == (readout, None, None)
    assert note in " ".join(done.calibration.notes)
    assert {(each.readout, each.p_correct) for each in done.validation + done.test} == {(readout, None)}


@pytest.mark.parametrize(("label", "note"), [(True, "and 0 wrong"), (False, "0 were right"), (None, "there were 0")])
def test_labels_of_one_kind_give_no_chance_of_being_right(label, note):
    done = calibrated([each.model_copy(update={"correct": label}) for each in answers(100)], answers(5, seed=1))
    assert {each.p_correct for each in done.validation + done.test} == {None}
    assert done.calibration.fitted
    assert note in done.calibration.notes[0]


def test_the_stated_number_alone_gives_a_chance_of_being_right():
    done = calibrated(
        answers(300, stated=lambda g: g, tokens=False), answers(2000, 1, stated=lambda g: g, tokens=False)
    )
    assert ece([each.p_correct for each in done.test], [each.correct for each in done.test]) < 0.07


def test_a_sentence_without_log_probabilities_keeps_its_stated_number():
    mixed = Answer(
        text=tag("Lima.", "0.9") + tag("In Peru.", "0.8"),
        sentences=[Sentence("Lima.", 0.9, 1.0), Sentence("In Peru.", 0.8, 0.5)],
        readouts={"sampled": [0.9, 0.8], "tokens": [0.0, None]},
        word_logprobs=[[-1e308, -1e308], None],
    )
    odd = [mixed, *answers(2, seed=1, tokens=False), Answer(text="", sentences=[]), Answer(text="", failure="Refused")]
    done = calibrated(odd + answers(100), odd, "fitted")
    assert [[s.expressed for s in each.sentences or []] for each in done.test] == [
        [pytest.approx(0.2, abs=0.2), 0.8],
        *([0.9], [0.9], [], []),
    ]
    assert done.calibration.notes[0].startswith("6 of 108 sentences have no word token")


def test_a_fit_holds_only_for_its_engine_and_sampling():
    calibration = calibrated(answers(5)).calibration
    assert calibration.mismatch("hosted", Sampling(max_tokens=9)) is None
    assert "engine hosted, not vllm and temperature 1.0, not 0.7" in calibration.mismatch(
        "vllm", Sampling(temperature=0.7)
    )
