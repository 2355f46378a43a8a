import math
from dataclasses import replace

import numpy as np
import pytest

from rlmf.analysis.calibrating import calibrate, with_p_correct
from rlmf.core.records import Answer, Sentence
from rlmf.metrics import auroc
from rlmf.models.profile import Sampling
from rlmf.readouts.calibration import Calibration

UNFITTED = Calibration(readout="fitted", asked="fitted", engine="hosted", sampling=Sampling())
COURTESIES = [("Thanks for asking!", [0.01, 0.01]), ("I hope this helps!", [0.99])]


def saying(*sentences, **others):
    """Each sentence is its text and its tokens' probabilities. Its g is that of the least likely token."""
    return Answer(
        text=" ".join(text for text, _ in sentences),
        sentences=[Sentence(text, None, min(p)) for text, p in sentences],
        expressed_by="tokens",
        readouts={"tokens": [math.prod(p) for _, p in sentences]},
        word_logprobs=[list(map(math.log, p)) for _, p in sentences],
        **others,
    )


def with_sentences(answer, **values):
    return answer.model_copy(update={"sentences": [replace(each, **values) for each in answer.sentences]})


def logged(count, seed, *signals):
    """With nothing but these signals, of which each tells how likely the answer is to be right."""
    luck, made = np.random.default_rng(seed), []
    for number, p in enumerate(luck.random(count).tolist()):
        sentences = [Sentence(text, **dict.fromkeys(signals, v)) for text, v in (("It is big.", 1), ("It is Lima.", p))]
        made.append(Answer(question=f"Q {seed} {number}?", sentences=sentences, correct=bool(luck.random() < p)))
    return made


@pytest.fixture(scope="module")
def calibration():
    luck, made = np.random.default_rng(0), []
    for number in range(200):
        p, support = luck.uniform(0.05, 0.9, 2).tolist()
        tokens = [p] + [0.9] * int(luck.integers(20))
        right = bool(luck.random() < p and support > 0.3)
        answer = saying(("It is Lima.", tokens), question=f"Question {number}?", correct=right, judge="nli")
        made.append(with_sentences(answer, grounded=support))
    return calibrate(UNFITTED, made, []).calibration


def test_the_weakest_claim_decides_and_neither_a_courtesy_nor_a_long_sure_sentence(calibration):
    weak, long = ("It is Lima.", [0.39]), ("It lies on the coast of the country.", [0.9] * 15)
    alone = calibration.apply(saying(weak)).p_correct
    assert calibration.apply(saying(COURTESIES[0], weak, long, COURTESIES[1])).p_correct == alone
    assert calibration.apply(saying(long)).p_correct > alone + 0.1
    assert calibration.apply(saying(*COURTESIES, question="Tell me about Peru.")).p_correct is None


def test_it_follows_the_least_grounded_claim_and_does_without_where_there_is_none(calibration):
    answer = saying(("It is Lima.", [0.7]), ("It is old.", [0.9]))
    high = with_sentences(answer, grounded=0.9)
    low = high.model_copy(update={"sentences": [high.sentences[0], replace(high.sentences[1], grounded=0.05)]})
    least, middle, most = (calibration.apply(each).p_correct for each in (low, answer, high))
    assert least + 0.1 < middle < most - 0.1
    assert calibration.apply(low.model_copy(update={"judge": "another"})).p_correct == middle
    assert (calibration.judge, "grounded" in calibration.p_correct.weights) == ("nli", False)


def test_g_is_no_feature_of_a_runs_own_fit(calibration):
    answer = saying(("It is Lima.", [0.7]))
    assert len({calibration.apply(with_sentences(answer, intrinsic=g)).p_correct for g in (0, 1, None)}) == 1


@pytest.mark.parametrize("signals", [["intrinsic"], ["grounded"], ["intrinsic", "grounded"]])
def test_a_log_is_fitted_on_its_own_labels_out_of_fold(signals):
    labelled, others = logged(120, 0, *signals), logged(200, 1, *signals)
    log = labelled + [each.model_copy(update={"correct": None}) for each in others]
    fitted, why_not = with_p_correct(log)
    assert why_not is None
    assert auroc([each.p_correct for each in fitted[120:]], [each.correct for each in others]) > 0.75
    assert [each.model_copy(update={"p_correct": None}) for each in fitted] == log
    again, _ = with_p_correct([log[0].model_copy(update={"correct": not log[0].correct}), *log[1:]])
    assert again[0].p_correct == fitted[0].p_correct
    assert again[-1].p_correct != fitted[-1].p_correct


@pytest.mark.parametrize("signal", ["intrinsic", "grounded"])
def test_a_log_with_few_labels_stays_as_it_is_and_says_why(signal):
    log = logged(20, 0, signal)
    same, why_not = with_p_correct(log)
    assert same == log
    assert "and there were 20" in why_not
