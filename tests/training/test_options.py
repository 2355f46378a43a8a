"""The options of RL that the paper's method lacks, on rollouts that are given."""

import shutil
from functools import partial

import numpy as np
import pytest
import torch
from peft import LoraConfig

from rlmf import RLMFConfig, score_group
from rlmf.core.records import Answer, Question, Sentence
from rlmf.core.rewards import RewardNotFiniteError
from rlmf.core.tags import tag, with_self_judgment
from rlmf.models.model import Model
from rlmf.models.profile import Profile, Sampling, saved_profile
from rlmf.readouts.table import read_out
from rlmf.readouts.teacher import Teacher
from rlmf.support.errors import UserError
from tests import tiny
from tests.runs import rows
from tests.training.toy import DATASET, SETTINGS, Watched, recorder

CITIES = ["Lima.", "Lima.", "Lima.", "Oslo."]
G = [[2 / 3], [2 / 3], [2 / 3], [0]]
TEXTS = list(map(tag, CITIES, ["0.7", "0.2", "0.9", "0.1"]))
JUDGED = [with_self_judgment(text, "0.5") for text in TEXTS]


def trainer_on(model, judge, folder, texts, reward=None, **changes):
    def roll_out(prompts, trainer):
        words = trainer.processing_class
        completions = [[*words.encode(text), words.eos_token_id] for text in texts] * (len(prompts) // 4)
        return {"prompt_ids": [words.encode("Q?")] * len(prompts), "completion_ids": completions, "logprobs": None}

    small = {"num_generations": 4, "per_device_train_batch_size": 4, "gradient_accumulation_steps": 1}
    config = RLMFConfig(output_dir=str(folder), judge=judge, **SETTINGS | small | changes)
    return Watched(model, reward, config, DATASET.select([0, 0]), peft_config=LoraConfig(r=2), rollout_func=roll_out)


@pytest.fixture
def make(tiny_model, judge_url, tmp_path):
    return partial(trainer_on, tiny_model, judge_url, tmp_path)


def twice_the_faithfulness(faithfulness, others, z):
    others += 2 * faithfulness
    return others - others.mean()


def test_z_as_a_reward_is_centred_and_added_to_any_advantage():
    score = partial(score_group, TEXTS, G, None, [0.9, 0.9, 0.1, 0.5], advantage="grpo")
    z = np.array([0.99, 0.19, 0.99, 0.75])
    assert score(z_weight=2).advantages - score().advantages == pytest.approx(2 * (z - z.mean()))


def test_an_inline_percentage_is_the_self_judgment_and_alone_gets_the_credit_for_z(make, tmp_path):
    numbers, judgments, seen = ["70%", "20%", "100%", "1%"], ["90%", "90%", "10%", "0.5"], []
    texts = list(map(with_self_judgment, map(tag, CITIES, numbers), judgments))
    options = {"percentages": True, "inline_self_judgment": True, "weights": (0, 0, 0, 12), "z_weight": 2}
    trainer = make(texts, recorder(seen), credit="confidence", confidence_loss=1, **options)
    trainer.train()
    assert [(g, judgment) for _, g, judgment in seen] == list(zip(G, [0.9, 0.9, 0.1, None], strict=True))
    scores, batch = score_group(texts, G, None, [0.9, 0.9, 0.1, None], **options), trainer.batches[0]
    for row, (tokens, credit) in enumerate(zip(batch["completion_ids"], batch["advantages"], strict=True)):
        for term, written in [(scores.faithfulness_term, numbers), (scores.z_term, judgments)]:
            credited = trainer.processing_class.decode(tokens[(credit - term[row]).abs() < 1e-5])
            assert credited == written[row] or term[row] == 0
    assert (scores.faithfulness_term != 0).tolist() == [True, True, True, False], "an unreadable F_pred erases a gain"
    assert scores.z_term.all()
    logs = trainer.state.log_history[0]
    assert (logs["rewards/strict/mean"], logs["rlmf/self_judgment_readable"], logs["rlmf/readable"]) == (0.5, 0.75, 1)
    assert (logs["rewards/z/mean"], logs["rlmf/expressed"]) == pytest.approx((scores.z.mean(), 0.4775))
    assert logs["rlmf/confidence_loss"] > 0
    trainer.save_model()
    assert (saved_profile(tmp_path).percentages, saved_profile(tmp_path).inline_self_judgment) == (True, True)


@pytest.mark.parametrize(
    ("changes", "control"),
    [
        ({}, False),
        ({"advantage": "grpo", "z_weight": 1}, False),
        ({"advantage": "grpo"}, True),
        ({"shuffle_self_judgments": True}, True),
    ],
)
def test_a_constant_self_judgment_raises_a_warning_unless_the_run_is_a_control(make, tmp_path, changes, control):
    options = {"inline_self_judgment": True, "max_steps": 8, "learning_rate": 1e-5, "max_completion_length": 64}
    make(JUDGED, save_strategy="steps", save_steps=6, **options, **changes).train()
    if not changes:
        # Two steps after the checkpoint would be too few groups to tell.
        make(JUDGED, **options).train(str(tmp_path / "checkpoint-6"))
    holding = [list(row.get("alarms", {})) for row in rows(tmp_path / "metrics.jsonl")]
    assert holding == [[]] * 7 + [[] if control else ["self_judgment"]]


@pytest.mark.parametrize("advantage", [f"{__name__}:twice_the_faithfulness", lambda **a: twice_the_faithfulness(**a)])
def test_an_own_advantage_is_the_one_in_the_loss(make, advantage):
    trainer = make(TEXTS, advantage=advantage)
    trainer.train()
    trainer.save_model()
    expected = score_group(TEXTS, G, [True, True, True, False], None, advantage="grpo", weights=(3, 3, 1, 24))
    assert trainer.batches[0]["advantages"].tolist() == pytest.approx(expected.advantages, abs=1e-5)


@pytest.mark.parametrize("given", [[0.0], [np.nan] * 4, None])
def test_one_that_gives_no_finite_number_for_each_completion_is_refused(given):
    with pytest.raises(RewardNotFiniteError, match="one finite number for each"):
        score_group(TEXTS, G, None, None, advantage=lambda **arrays: given)


def test_a_completion_can_count_among_its_own_samples(make):
    seen = []
    make(TEXTS, recorder(seen), counts_itself=True).train()
    assert [g for _, g, _ in seen] == [[0.75], [0.75], [0.75], [0.25]]


def test_the_teachers_estimate_counts_as_so_many_samples(tiny_model, judge_url, tmp_path):
    model, seen = str(shutil.copytree(tiny_model, tmp_path / "model")), []
    options = {"prior_samples": 2, "temperature": 0.5}
    with pytest.raises(UserError, match=r"has no teacher\.json"):
        trainer_on(model, judge_url, tmp_path, TEXTS, **options)
    teacher = Teacher.fit(
        [Answer(sentences=[Sentence("A.", None, p)], word_logprobs=[[np.log(p)]]) for p in np.linspace(0.01, 1, 50)]
    )
    teacher.save(tmp_path / "model")
    trainer_on(model, judge_url, tmp_path, TEXTS, recorder(seen), **options).train()

    question, profile = Question(question=tiny.QUESTIONS[0]), Profile(instruction=tiny.INSTRUCTION)
    scorer = Model(model, profile.model_copy(update={"sampling": Sampling(temperature=0.5)}))
    estimates = [teacher.predict(read_out(c, "tokens", tagged=True)) for c in scorer.score([question] * 4, TEXTS)]
    assert estimates[0][0] > 0.8 > 0.2 > estimates[3][0]
    torch.testing.assert_close(
        np.array([g for _, g, _ in seen]), (3 * np.array(G) + 2 * np.array(estimates)) / 5, atol=1e-4, rtol=0
    )
