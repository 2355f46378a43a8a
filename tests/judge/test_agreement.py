import pytest

from rlmf.core.records import Question
from rlmf.core.tags import tag
from rlmf.judge.agreement import Comparison, intrinsic_confidence
from rlmf.judge.client import Judge
from rlmf.judge.settings import JudgeSettings
from rlmf.training.step_judge import comparisons


@pytest.fixture
def intrinsic_of(judge):
    def of(texts, **options):
        return intrinsic_confidence(
            judge, comparisons([(Question(question="Q?"), t) for t in texts], len(texts)), **options
        )

    return of


def tagged(*cities):
    return [tag(city, "0.5") for city in cities]


def test_a_completion_is_not_its_own_sample(intrinsic_of):
    assert intrinsic_of(tagged("Lima.", "Cusco.", "Cusco.")) == [[0.0], [0.5], [0.5]]


def test_an_empty_completion_is_no_sample_and_an_untagged_one_is(intrinsic_of):
    assert intrinsic_of([*tagged("Lima."), "", "Surely Lima."]) == [[1.0], [], []]


def test_with_no_sample_g_is_unknown(intrinsic_of):
    assert intrinsic_of([*tagged("Lima."), " "]) == [[None], []]


def test_soft_takes_the_probability_of_yes(intrinsic_of):
    assert intrinsic_of(tagged("Lima.", "Cusco."), soft=True) == [[0.2], [0.2]]


def test_the_real_judge_accepts_a_paraphrase_and_neither_a_rival_nor_silence(real_judge_url):
    samples = ["The capital of Peru is Lima.", "Cusco.", "It lies in South America."]
    asked = [Comparison("What is the capital of Peru?", ["Lima."], [sample]) for sample in samples]
    assert intrinsic_confidence(Judge(JudgeSettings(urls=[real_judge_url])), asked) == [[1], [0], [0]]
