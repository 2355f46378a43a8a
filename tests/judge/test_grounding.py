import pytest

from rlmf.core.records import Answer, Question
from rlmf.evaluation.answering import answer_questions
from rlmf.evaluation.scoring import score_answers
from rlmf.judge.client import Judge
from rlmf.judge.grounding import Sourced, groundedness
from rlmf.judge.settings import JudgeSettings
from rlmf.models.model import Model
from rlmf.text.statements import bare_answer, statement_of
from rlmf.transport.endpoint import Endpoint
from tests.servers import chat_by_containment, hosting, nli_by_containment, serve

PEOPLE = "Tom Reed was born in Leeds in 1961. He lives in York. Ann Lee was born in Bath. She wrote Blue River."
SHOP = "# Returns\nYou may return any item within 30 days. Refunds take 5 days. Gift cards cannot be returned."
FACT = "Zanzibar exports cloves."


def filler(sentences):
    return [f"Shelf {number} of the library holds a few old maps." for number in range(sentences)]


def test_the_default_judge_tells_what_a_passage_says_from_what_it_only_mentions(real_judge_url):
    cases = {
        "Where was Tom Reed born?": (
            ["Leeds.", "It is Leeds.", "Tom Reed was born in Leeds and lives in York."],
            ["York."],
        ),
        "Who wrote Blue River?": (["Ann Lee", "Ann Lee wrote it."], ["Tom Reed", "Bananas are yellow."]),
        "Tell me about Tom Reed.": (["He lives in York."], ["He was born in Bath.", "He does not live in York."]),
        "How long do refunds take?": (["Five days."], ["30 days.", "Refunds take 30 days."]),
        "Can I return a gift card?": (["No.", "No, gift cards cannot be returned."], ["Yes, you can."]),
    }
    rows = [(asked, text, text in held) for asked, (held, others) in cases.items() for text in held + others]
    answers = [Sourced(asked, [text], [PEOPLE, SHOP]) for asked, text, _ in rows]
    values = groundedness(Judge(JudgeSettings(urls=[real_judge_url])), answers)
    wrong = [(text, value) for (_, text, holds), [value] in zip(rows, values, strict=True) if abs(value - holds) > 0.3]
    assert wrong == []


@pytest.mark.parametrize(("respond", "path"), [(nli_by_containment, ""), (chat_by_containment, "/v1")])
@pytest.mark.parametrize(
    "passages",
    [[" ".join([*filler(2000), FACT])], [*filler(200), FACT], [" ".join([*filler(300), FACT]).replace(".", "", 300)]],
    ids=["20,000 words", "many", "no stops"],
)
def test_a_fact_at_the_very_end_is_found_with_a_few_short_requests(respond, path, passages):
    answer = Sourced("Tell me more.", ["Zanzibar mostly exports cloves.", "Pemba is known for its tea."], passages)
    with serve(respond) as server:
        [[held, other]] = groundedness(Judge(JudgeSettings(urls=[server.url + path])), [answer])
    assert (held > 0.8, other < 0.3) == (True, True)
    assert sum(len(str(request.body)) for request in server.posts) < 12_000


def test_only_claims_with_passages_get_a_value_and_no_samples_are_needed(judge):
    text = "Sure, happy to help! Tom Reed now lives in York. He keeps some bees. Let me know if you need more."
    answers = [
        Answer(question="Tell me about Tom Reed.", text=text, context=context) for context in ([PEOPLE], None, [" "])
    ]
    refusal = Answer(question="Who?", text="I don't know.", context=[PEOPLE])
    scored = score_answers(judge, [*answers, refusal])
    stored = [Answer.model_validate_json(each.model_dump_json()) for each in scored]
    expected = [[None, 0.9, 0.2, None], [None] * 4, [None] * 4, [None]]
    assert [[sentence.grounded for sentence in each.sentences] for each in stored] == expected
    assert [each.judge for each in stored[:2]] == ["containment", None]


def test_a_choices_letter_is_read_as_its_text(judge):
    asked = {"question": "Where does Tom Reed live?", "choices": ["Hull", "York"], "context": [PEOPLE]}
    hull, york = score_answers(judge, [Answer(text=letter, **asked) for letter in ("A.", "B")])
    assert (hull.sentences[0].grounded, york.sentences[0].grounded) == pytest.approx((0.2, 0.9))


@pytest.mark.parametrize(("options", "expected"), [({}, None), ({"ground": True}, 0.9)])
def test_drawn_answers_are_grounded_only_when_that_is_asked_for(judge, options, expected):
    with serve(hosting(lambda _: "Tom Reed now lives in York.")) as server:
        model, question = Model("big", endpoint=Endpoint(urls=[server.url])), Question(question="Q?", context=[PEOPLE])
        [answer] = answer_questions(model, judge, [question], system="s", samples=1, seed=0, form="unscored", **options)
    assert answer.sentences[0].grounded == expected


@pytest.mark.parametrize(
    ("question", "sentence", "statement"),
    [
        ("What's the capital of Peru?", "It is Lima.", "the capital of Peru is Lima."),
        ("Hello there. Where was Ann born?", "Lima", "Ann was born in Lima."),
        ("Who wrote Emma?", "Jane Austen.", "Jane Austen wrote Emma."),
        ("How many legs does a spider have?", "Eight", "a spider have Eight legs."),
        ("The man who sang it was born in which city?", "Lima", "The man who sang it was born in Lima city."),
        ("Is New York in Peru?", "No, it isn't.", "New York is not in Peru."),
        ("¿Cuál es la capital?", "Lima.", None),
    ],
)
def test_a_bare_answer_and_its_question_make_a_statement(question, sentence, statement):
    assert statement_of(question, bare_answer(question, sentence, is_first=True)) == statement


@pytest.mark.parametrize("sentence", ["Refunds take 5 days.", "No, they take a week.", "It is quick.", "We are slow."])
def test_a_short_sentence_is_no_bare_answer(sentence):
    assert bare_answer("How long do refunds take?", sentence, is_first=False) is None
