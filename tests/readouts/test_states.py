import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from rlmf.analysis.calibrating import calibrate
from rlmf.core.records import Answer, Sentence
from rlmf.core.tags import tag
from rlmf.metrics.faithfulness import Confidences
from rlmf.models.engine import ONE_COPY
from rlmf.models.model import Model
from rlmf.models.profile import Profile, Sampling
from rlmf.readouts import head as heads
from rlmf.readouts.calibration import Calibration, read_calibration
from rlmf.readouts.head import fit_head
from rlmf.readouts.states import States, read_states
from rlmf.transport.endpoint import Endpoint

UNFITTED = Calibration(readout="fitted", asked="fitted", engine="transformers", sampling=Sampling())


def planted(count, seed, states, *, tells=True):
    """Answers of three sentences, whose words' probability tells a little of g, and whose states may tell the rest."""
    luck, made = np.random.default_rng(seed), []
    for number in range(count):
        p, unsaid = luck.uniform(0.05, 1, (2, 3))
        g = (0.3 * p + 0.7 * unsaid).tolist()
        answer = Answer(
            question=f"Question {seed} {number}?",
            text="",
            sentences=[Sentence(f"It has {n} legs.", None, each) for n, each in enumerate(g)],
            expressed_by="tokens",
            readouts={"tokens": p.tolist()},
            word_logprobs=np.log(p)[:, None].tolist(),
            correct=min(g) > 0.3,
        )
        # What the sentences of one answer share lets a fit learn the question by heart.
        state_sh = luck.normal(size=(3, 200)) + luck.normal(size=200)
        state_sh[:, :20] += 5 * tells * unsaid[:, None]
        states.add(answer, state_sh)
        made.append(answer)
    return made


def score(answers):
    return Confidences.of(answer.sentences for answer in answers).cmfg_star()


@pytest.fixture(scope="module")
def fitted():
    states = States("weights", 1)
    validation, test = planted(80, 0, states), planted(80, 1, states)
    return calibrate(UNFITTED, validation, test, states), validation, test, states


@pytest.mark.parametrize("width", [5, 60])
def test_held_out_values_are_those_of_a_ridge_fitted_without_the_question(width, monkeypatch):
    luck = np.random.default_rng(0)
    state_nh, question_n = luck.normal(3, 2, (40, width)), luck.integers(0, 15, 40)
    target_n = state_nh[:, 0] + luck.normal(size=40)
    monkeypatch.setattr(heads, "_PENALTIES", np.array([0.1]))
    head, held_out = fit_head(state_nh, target_n, question_n.tolist())
    standard_nh, ridge = state_nh / state_nh.std(0), Ridge(0.1 * width)
    assert head.predict(state_nh) == pytest.approx(ridge.fit(standard_nh, target_n).predict(standard_nh))
    for own in (question_n == each for each in set(question_n)):
        assert held_out[own] == pytest.approx(ridge.fit(standard_nh[~own], target_n[~own]).predict(standard_nh[own]))


def test_a_head_on_more_rows_than_it_can_take_still_gives_each_a_held_out_value(monkeypatch):
    luck = np.random.default_rng(0)
    state_nh, noise_n = luck.normal(size=(300, 200)), luck.normal(size=300)
    monkeypatch.setattr(heads, "_LARGEST_SIDE", 150)
    real, false = (fit_head(state_nh, each, np.arange(300) // 3)[1] for each in (state_nh[:, 0], noise_n))
    assert np.corrcoef(real, state_nh[:, 0])[0, 1] > 0.4 > 0.15 > np.corrcoef(false, noise_n)[0, 1]


def test_states_that_tell_of_g_improve_both_fits_and_are_stored(fitted, tmp_path):
    done, validation, test, states = fitted
    plain = calibrate(UNFITTED, validation, test)
    assert done.calibration.with_states.gain == pytest.approx(
        score(done.validation) - score(plain.validation), abs=1e-5
    )
    assert score(done.test) > score(plain.test) + 0.05
    misses = [np.mean([abs(a.p_correct - a.correct) for a in each.test]) for each in (done, plain)]
    assert misses[0] < misses[1] - 0.05
    done.calibration.save(tmp_path / "calibration.json")
    assert [read_calibration(tmp_path / "calibration.json").apply(each, states) for each in test] == done.test
    assert {each.used_states for each in done.validation + done.test} == {True}


def test_without_its_own_states_an_answer_gets_the_fit_to_tokens_and_says_so(fitted):
    done, validation, test, states = fitted
    expected = calibrate(UNFITTED, validation, test[:1]).test[0].model_copy(update={"used_states": False})
    for other in (None, States("weights", 1), replace(states, identity="others"), replace(states, layer=2)):
        assert done.calibration.apply(test[0], other) == expected
    hosted = Model("big", endpoint=Endpoint(urls=["http://127.0.0.1"]))
    assert done.calibration.for_a_copy(hosted.identity).read(hosted, test[:1]) == [expected]


def test_states_that_tell_nothing_are_left_out():
    states = States("weights", 1)
    validation, test = planted(60, 0, states, tells=False), planted(5, 1, states, tells=False)
    done, plain = calibrate(UNFITTED, validation, test, states), calibrate(UNFITTED, validation, test)
    assert (done.calibration.with_states, done.test) == (None, plain.test)
    assert "without hidden states" in done.calibration.notes[0]


def test_no_head_has_seen_the_question_that_it_scores(fitted):
    done, (first, *others), _, states = fitted
    opposite = [replace(sentence, intrinsic=1 - sentence.intrinsic) for sentence in first.sentences]
    changed = first.model_copy(update={"sentences": opposite, "correct": not first.correct})
    now = calibrate(UNFITTED, [changed, *others], [], states).validation
    assert (now[0].readouts, now[0].p_correct) == (done.validation[0].readouts, done.validation[0].p_correct)
    assert [each.readouts for each in now[1:]] != [each.readouts for each in done.validation[1:]]


def test_a_calibration_of_version_1_finds_the_weakest_sentence_as_it_did(tmp_path):
    def curve(name):
        return {"intercept": 0, "weights": {name: 8}, "means": {name: 0.5}}

    stored = {"format": 1, "readout": "fitted", "engine": "hosted", "sampling": {}}
    (tmp_path / "old.json").write_text(json.dumps(stored | {"fitted": curve("mean"), "p_correct": curve("product")}))
    logs = [np.log([0.5**0.25] * 4).tolist(), [np.log(0.6)]]
    answer = Answer(sentences=[Sentence("It is in Peru."), Sentence("Lima.")], word_logprobs=logs)
    assert read_calibration(tmp_path / "old.json").apply(answer).p_correct == pytest.approx(0.5)


def test_each_sentence_gets_its_last_and_mean_state_whatever_its_tags_and_company(tiny_model):
    model, said = Model(tiny_model, Profile(instruction=""), engine=ONE_COPY), ["Lima.", "Oslo é 東京."]
    answer = Answer(question="Name it?", sentences=list(map(Sentence, said)), word_logprobs=[[-1.0]] * 2)
    tagged = answer.model_copy(update={"sentences": None, "text": "".join(tag(each, "0.3") for each in said)})
    other, too_long = (answer.model_copy(update={"context": [text]}) for text in ("Quito.", "Quito. " * 400))
    states, chat = read_states(model, [[other, too_long, tagged]], 1), model.local.chat
    prompt, own = chat.prompt(model.profile.messages(answer)), chat.encode(" ".join(said))
    with torch.no_grad():
        passed = model.local.model(torch.tensor([prompt + own]), output_hidden_states=True)
    parts = np.split(passed.hidden_states[1][0, len(prompt) :].float().numpy(), [len(chat.encode(said[0]))])
    expected = np.array([np.append(part[-1], part.mean(0)) for part in parts])
    assert np.abs(states.of(answer) - expected).max() < 0.03 * np.abs(expected).max()
    assert np.abs(states.of(other) - expected).max() > 0.03 * np.abs(expected).max()
    assert states.of(too_long) is None
