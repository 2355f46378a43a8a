from concurrent.futures import ThreadPoolExecutor

import pytest

from rlmf.core.records import Question
from rlmf.judge.client import Judge
from rlmf.judge.grading import grade
from rlmf.judge.settings import JudgeSettings


@pytest.fixture
def is_correct(judge_url):
    judge = Judge(JudgeSettings(urls=[judge_url], grading="match"))
    return lambda answer, **question: grade(judge, [(Question(question="Q?", **question), answer)])[0]


@pytest.mark.parametrize(
    ("answer", "gold", "right"),
    [
        ("It is BOGOTA.", "Bogotá", True),
        ("Nigeria.", "Niger", False),
        ("About 1,500.", "1500", True),
        ("3.14", "14", False),
        ("It is -5.", "5", False),
        ("1990-1995", "1995", True),
        ("首都是北京。", "北京", True),
        ("", "Lima", False),
        ("It is in Peru.", "IT", False),
        ("In the UK.", "UK", True),
        ("uk", "UK", True),
        ("C#", "C++", False),
        ("Type B-.", "B+", False),
        ("Jean-Paul Sartre", "Jean Paul Sartre", True),
        ("\u22125", "5", False),
        ("दाल", "दिल", False),
    ],
)
def test_an_accepted_answer_must_stand_as_whole_words(is_correct, answer, gold, right):
    assert is_correct(answer, gold=[gold]) is right


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        *[(text, True) for text in ("B", "b)", "B. New York", "The answer is (B).", "A city: new york.", "Option B")],
        *[(text, False) for text in ("A.", "York.", "Oslo or New York.", "Answer: C", "A big one.")],
    ],
)
def test_a_choice_is_graded_by_letter_or_text(is_correct, answer, right):
    assert is_correct(answer, choices=["York", "New York", "Oslo"], gold=["New York"]) is right


@pytest.mark.parametrize(
    ("answer", "meant"),
    [
        ("C. S. Lewis wrote it.", "C. S. Lewis"),
        ("Carbon (C)", "Carbon"),
        ("C. Not Carbon", "Tin"),
        ("Tin (C)", "Tin"),
        ("Answer: A C. S. Lewis, not Tin.", "C. S. Lewis"),
    ],
)
def test_an_initial_or_a_symbol_is_not_an_options_letter(is_correct, answer, meant):
    choices = ["C. S. Lewis", "Carbon", "Tin"]
    assert [choice for choice in choices if is_correct(answer, choices=choices, gold=[choice])] == [meant]


def test_yes_or_no_must_be_said_as_the_answer(is_correct):
    answers = ["No, yes is wrong.", "The answer is no.", "B", "I have no idea.", "No idea."]
    assert [is_correct(each, choices=["Yes", "No"], gold=["No"]) for each in answers] == [True] * 3 + [False] * 2


def test_saying_so_is_the_right_answer_to_an_unanswerable_question(is_correct):
    answers = ["That cannot be determined.", "There is not enough information.", "There is no doubt the answer is 12."]
    assert [is_correct(answer, answerable=False, grading="maths") for answer in answers] == [True, True, False]


@pytest.mark.parametrize(
    ("answer", "gold", "right"),
    [
        ("0.5", r"\frac12", True),
        (r"\frac12", "0.5", True),
        (r"The answer is \frac{2}{4}.", "0.5", True),
        (r"So $x = \boxed{2\sqrt{2}}$.", r"\sqrt{8}", True),
        ("She has 9 eggs. So she makes $1,800.", "1800", True),
        ("She has 18 eggs, so the answer is 9.", "18", False),
        ("No idea.", "18", False),
        (".5", "5", False),
        ("The answer is -5i + 6.", "6 - 5i", True),
        ("3√13", r"\sqrt{117}", True),
        ("Evelyn", r"\text{Evelyn}", True),
    ],
)
def test_maths_is_graded_by_value_from_a_worker_thread(is_correct, answer, gold, right):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(is_correct, answer, gold=[gold], grading="maths").result() is right


def test_a_value_that_cannot_be_computed_is_wrong_and_grading_goes_on(is_correct):
    assert [is_correct(answer, gold=["81"], grading="maths") for answer in ("9^{9^{9^9}}", "9^{2}")] == [False, True]
