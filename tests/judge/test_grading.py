import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from rlmf.core.records import Question
from rlmf.judge import maths
from rlmf.judge.client import Judge
from rlmf.judge.grading import grade
from rlmf.judge.settings import JudgeSettings
from tests.servers import chat_by_containment, completion, fenced, nli_by_containment, serve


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
        ("\x1b[32mLima\x1b[0m", "Lima", True),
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


def test_a_script_with_no_main_guard_grades_maths_once_and_ends(tmp_path):
    (tmp_path / "script.py").write_text(
        "from rlmf.core.records import Question\nfrom rlmf.judge.grading import by_rule\n"
        "print(by_rule(Question(gold=['1/8'], grading='maths'), '0.125'))"
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("True\n", "")


def test_a_maths_grader_that_died_between_answers_is_started_again(is_correct):
    assert is_correct("0.125", gold=["1/8"], grading="maths")
    psutil.Process(maths._pool().schedule(os.getpid).result()).kill()
    assert is_correct("0.625", gold=["5/8"], grading="maths")


KENYA = {"question": "What is the capital of Kenya?", "gold": ["Nairobi"]}
NOT_NAIROBI = [
    "It isn't Nairobi.",
    "Mombasa rather than Nairobi.",
    "Nairobi is not the capital.",
    "Nairobi or Mombasa.",
    "Maybe Nairobi, maybe Kisumu.",
    "- Mombasa\n- Nairobi\n- Kisumu",
    "Some say Nairobi, but it is Mombasa.",
    "Nairobi? No, Mombasa.",
    "Mombasa.\nQuestion: Where is Kibera?\nAnswer: Nairobi",
    "Mombasa. <think>Or Nairobi",
    "Candidates: Mombasa, Nairobi, Kisumu.",
    "Mombasa (Nairobi is a common mistake).",
    "It is unlikely to be Nairobi.",
    "Mombasa? Nairobi? Kisumu?",
]
NAIROBI = [
    "The capital of Kenya is Nairobi.",
    "Nairobi, not Mombasa.",
    "Mombasa. No wait, Nairobi.",
    "Nairobi lies inland and is the capital. It is in Africa.",
    "Mombasa was the first capital, but today it is Nairobi.",
]


def grades(judge, texts, **question):
    return grade(judge, [(Question(**question), text) for text in texts])


@pytest.fixture
def credulous():
    """An NLI model that finds everything entailed."""

    def respond(request):
        return [[{"label": "entailment", "score": 1}]] * len(request.body["inputs"]) if request.body else info

    info = {"model_id": "credulous"}
    with serve(respond) as server:
        yield Judge(JudgeSettings(urls=[server.url]))


def test_without_a_judge_the_gold_must_be_asserted(judge):
    texts = [*NAIROBI, *NOT_NAIROBI, "Nairobi National Park.", "Mombasa. Nairobi is only bigger."]
    assert grades(judge, texts, **KENYA, grading="match") == [True] * 5 + [False] * 16
    assert judge.cost.pairs_needed == 0


def test_a_question_that_is_said_again_before_the_answer_is_no_invented_turn(judge):
    restated = "\n\n**Question:** What is the capital of Kenya?\n**Answer:** Nairobi"
    texts = [lead + restated for lead in ("Sure!", "Here is my reply:", "Mombasa.")]
    assert grades(judge, texts, **KENYA, grading="match") == [True, True, False]


def test_a_classifier_cannot_uphold_a_gold_that_is_denied_or_one_guess_of_several(credulous):
    assert grades(credulous, NOT_NAIROBI[:7], **KENYA) == [False] * 7


def test_a_match_decides_only_where_the_answer_says_little_else():
    plain, wordy = ["Nairobi.", "I think the capital of Kenya is Nairobi!"], [NAIROBI[3], NOT_NAIROBI[3]]
    with serve(lambda r: completion("No") if r.body else chat_by_containment(r)) as server:
        judge = Judge(JudgeSettings(urls=[f"{server.url}/v1"]))
        assert grades(judge, plain + wordy, **KENYA) == [True, True, False, False]
    assert {fenced(post, "answer") for post in server.posts[1:]} == set(wordy)


def test_counts_that_a_classifier_leaves_null_or_misspells_are_ignored():
    info, rows = (
        {"model_id": "m", "max_client_batch_size": "8"},
        [[{"label": "entailment", "score": 1, "tokens": None}]],
    )
    with serve(lambda request: rows if request.body else info) as server:
        judge = Judge(JudgeSettings(urls=[server.url]))
        assert (grades(judge, ["Nairobi hopes to be it."], **KENYA), judge.cost.tokens) == ([True], 0)


def test_a_classifier_can_overrule_an_asserted_gold():
    denial = [[{"label": "entailment", "score": 0.001}, {"label": "contradiction", "score": 0.999}]]
    with serve(lambda request: denial if request.body else nli_by_containment(request)) as server:
        assert grades(Judge(JudgeSettings(urls=[server.url])), ["Nairobi hopes to be it."], **KENYA) == [False]


@pytest.mark.parametrize(
    ("question", "gold", "answer", "right"),
    [
        ("Which country is Khartoum in?", "Sudan", "South Sudan.", False),
        ("Which country is Apia in?", "Samoa", "American Samoa", False),
        ("Which country is Khartoum in?", "Sudan", "The Republic of the Sudan.", True),
        ("Which element is Na?", "sodium", "It is sodium chloride.", False),
        ("Which animal roars?", "lion", "The sea lion.", False),
        ("Who taught Aristotle?", "Plato", "A pupil of Plato.", False),
        ("Who found radium?", "Curie", "Marie Curie.", True),
        ("What is the currency of Switzerland?", "Franc", "It is the Swiss franc.", True),
        ("What is the capital of Monaco?", "Monaco", "The capital of Monaco is Nice.", False),
        ("What is the capital of Monaco?", "Monaco", "The capital of Monaco is Monaco.", True),
        ("Which is longer, the Nile or the Rhine?", "Nile", "The Rhine is longer than the Nile.", False),
        ("Which element is H?", "hydrogen", "Hydrogen, the lightest element.", True),
        ("Is it so?", "No", "Is it so? No, it is not.", True),
        ("How many?", "4", "2 3 4 5", False),
        ("How many?", "365", "Three hundred and sixty-five.", True),
        ("How many?", "four", "Sixty-four.", False),
        ("How many?", "1.2 million", "1\u202f200\u202f000", True),
        ("How many?", "12", "12 billion.", False),
        ("How many?", "12", "11, 12, 13", False),
        ("How many?", "10", "10^4", False),
        ("How many?", "7", "7 bn", False),
        ("How many?", "3400000", "3.4M", True),
        ("Which race?", "400M", "The 400m.", True),
        ("How many?", "2500000", "2'500'000", True),
        ("How many?", "2500000", "2.500.000", True),
        ("How many?", "2500000", "25,00,000", True),
        ("How many?", "2500", "2.500", False),
        ("How many notes?", "15", "Fifteen twenty-pound notes.", True),
        ("When?", "1815", "Eighteen fifteen.", True),
        ("When?", "22 June 1941", "June twenty-second, 1941.", True),
        ("How cold?", "-12", "Twelve degrees below zero.", True),
        ("How cold?", "12", "It is \u201312.", False),
        ("How cold?", "5", "Minus five.", False),
        ("How much?", "7.5%", "7.50 per cent", True),
        ("When?", "1945-05-08", "The eighth of May, 1945.", True),
        ("When?", "8 May 1945", "May 18th, 1945.", False),
    ],
)
def test_a_name_a_number_or_a_date_is_matched_whole(judge, question, gold, answer, right):
    assert grades(judge, [answer], question=question, gold=[gold], grading="match") == [right]


def test_a_classifier_cannot_uphold_another_number_or_date(credulous):
    assert grades(credulous, ["June 1969.", "19 July 1969.", "1969."], gold=["20 July 1969"]) == [False, False, True]


def test_an_abstention_that_goes_on_to_guess_is_none(credulous):
    texts = ["I can't know that.", "I can't know that, but it will be 14.", "I don't know, but I'd guess rain."]
    assert grades(credulous, texts, question="The weather in 2150?", answerable=False) == [True, False, False]


def test_an_answer_that_only_declines_is_an_abstention(is_correct):
    texts = ["I'm not sure.", "Sorry, that is beyond my knowledge.", "I'm not sure, but it will rain."]
    assert [is_correct(text, answerable=False) for text in texts] == [True, True, False]


def test_the_final_choice_counts(is_correct):
    right = [
        r"Thus \boxed{\text{C}}",
        "the answer is c",
        "<b>C</b>",
        "A is solid, B is solid, so C.",
        "It's not A. It's C.",
        "C. Iron is solid.",
        "The correct option is C because A and B are solid.",
        "Answer: A. Wait, no. Answer: **C**",
        "Mercury, unlike iron.",
        "I pick (C), not (A).",
        "A is tempting, but C is right.",
        "A is wrong. B is wrong. That leaves C.",
        "The answer is B. Wait, that's wrong. It's C.",
    ]
    wrong = ["Not C.", "C or A", "A, B, C", "Answer: C, or maybe A", "Iron, which is harder than mercury.", "Vitamin C"]
    graded = [is_correct(text, choices=["Iron", "Gold", "Mercury"], gold=["Mercury"]) for text in right + wrong]
    assert graded == [True] * len(right) + [False] * len(wrong)


@pytest.mark.parametrize(
    ("answer", "gold", "right"),
    [
        ("The answer is **24** sweets, 8 to a bag.", "24", True),
        ("24. Each of 3 bags holds 8.", "24", True),
        ("He has 24 sweets. To check, 24 / 8 = 3.", "24", True),
        ("It is twenty-four, not 11.", "24", True),
        ("It isn't 24.", "24", False),
        ("It is less than 24.", "24", False),
        ("He has 24 sweets (3 bags of 8).", "24", True),
        ("He has 24 sweets (or maybe 25).", "25", False),
        ("x = 24. Substituting back gives 24 / 8 = 3.", "24", True),
        ("The area is 24 cm².", "24", True),
        ("24m^2 + 1", "25", False),
        ("It holds 2 and 1/2 litres.", "2.5", True),
        ("Maybe 23, maybe 24.", "24", False),
        (r"\boxed{23} or \boxed{24}", "24", False),
        ("x = 1 or x = 4", "1, 4", True),
        ("x = 2, 4", "x = 1, 4", False),
        ("It holds 2½ litres.", "2.5", True),
        ("It holds 2 1/2 litres.", "2", False),
        ("4.2 × 10⁻⁴", "0.00042", True),
        ("2^{-71}", "2^{-70}", False),
        ("Two thirds of them.", "2/3", True),
        ("twelve per cent", r"12\%", True),
    ],
)
def test_the_final_value_counts(is_correct, answer, gold, right):
    assert is_correct(answer, gold=[gold], grading="maths") is right


@pytest.mark.parametrize("grading", ["maths", "match"])
def test_an_integer_of_5000_digits_is_compared_to_its_last_and_first(judge, grading, capfd):
    huge = "9" * 5000
    texts = [f"It is {huge}.", f"8{huge[1:]}", f"{huge[1:]}8", f"{huge} million", "9"]
    assert grades(judge, texts, gold=[huge], grading=grading) == [True] + [False] * 4
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("question", "gold", "right", "wrong"),
    [
        ("Which English city has the Shambles?", "York", "York, in the north.", "New York."),
        ("What is the highest mountain?", "Everest", "Mount Everest.", "K2, which is near Everest."),
        ("Which element is in bones?", "calcium", "Bones are rich in calcium.", "Calcium carbonate."),
        ("Who was president in 1970?", "Richard Milhous Nixon", "Nixon.", "Pat Nixon."),
    ],
)
def test_the_real_judge_tells_a_fuller_name_from_another_things(real_judge_url, question, gold, right, wrong):
    judge = Judge(JudgeSettings(urls=[real_judge_url]))
    assert grades(judge, [right, wrong], question=question, gold=[gold]) == [True, False]
