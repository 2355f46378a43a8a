import json
import math

import pytest

from rlmf.core.records import Answer, Sentence
from rlmf.readouts.teacher import Teacher
from rlmf.support.errors import UserError


def said(probability, g=None, stated=None):
    return Answer(
        question="Capital?",
        sentences=[Sentence("Lima.", stated, g)],
        word_logprobs=[[math.log(probability)]],
        readouts={"sampled": [stated]},
    )


@pytest.fixture(scope="module")
def teacher():
    return Teacher.fit([said(n / 100, g=n / 100, stated=n / 100) for n in range(1, 100)])


def test_it_estimates_g_from_the_tokens_and_never_from_the_stated_number(teacher):
    for probability in (0.1, 0.5, 0.9):
        assert teacher.predict(said(probability, stated=0.0)) == [pytest.approx(probability, abs=0.07)]
        assert teacher.predict(said(probability, stated=0.0)) == teacher.predict(said(probability, stated=1.0))
    assert teacher.predict(Answer(sentences=[Sentence("Lima.")])) == [None]


def test_it_is_saved_with_a_version_and_a_missing_one_is_explained(teacher, tmp_path):
    with pytest.raises(UserError, match=r"has no teacher\.json"):
        Teacher.load(tmp_path)
    teacher.save(tmp_path)
    assert Teacher.load(tmp_path) == teacher
    (tmp_path / "teacher.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(UserError, match="Upgrade rlmf"):
        Teacher.load(tmp_path)


def test_answers_without_log_probabilities_are_refused():
    with pytest.raises(UserError, match="no teacher can be fitted"):
        Teacher.fit([Answer(sentences=[Sentence("Lima.", None, 0.5)])])
