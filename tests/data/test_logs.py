import json

import pytest

from rlmf.data.answers import is_an_answers_file
from rlmf.data.logs import read_log
from rlmf.data.settings import DataSettings
from rlmf.support.errors import UserError

ASKED, GOLD, REPLY = "When does the pool open?", "At seven", "At noon."
PASSAGE, ANOTHER = "The pool opens at seven.", "The sauna opens an hour later."
USER, BOT = {"role": "user", "content": ASKED}, {"role": "assistant", "content": REPLY}


@pytest.fixture
def log(tmp_path):
    def of(content, **options):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / "log.txt").write_text(text, encoding="utf-8")
        return read_log(str(tmp_path / "log.txt"), DataSettings(**options))

    return of


def labelled(name, values):
    return [{"question": ASKED, "response": REPLY, name: value} for value in values]


@pytest.mark.parametrize(
    ("row", "gold"),
    [
        ({"question": ASKED, "answer": REPLY, "contexts": [PASSAGE]}, []),
        ({"question": ASKED, "answer": REPLY, "contexts": [PASSAGE], "ground_truth": GOLD}, [GOLD]),
        ({"question": ASKED, "answer": REPLY, "passages": PASSAGE, "reference": GOLD}, [GOLD]),
        ({"question": ASKED, "answer": GOLD, "contexts": [PASSAGE], "Bot reply": REPLY}, [GOLD]),
        ({"user_input": ASKED, "response": REPLY, "retrieved_contexts": [PASSAGE], "reference": GOLD}, [GOLD]),
        ({"input": ASKED, "actual_output": REPLY, "expected_output": GOLD, "retrieval_context": [PASSAGE]}, [GOLD]),
        ({"User message": ASKED, "gpt4_answer": REPLY, "chunk": PASSAGE, "result": "fail"}, []),
        ({"messages": [USER, {"role": "tool", "content": PASSAGE}, BOT], "answer": GOLD}, [GOLD]),
        ({"user_input": [{"type": "human", "content": ASKED}, {"type": "ai", "content": REPLY}], "ctxs": PASSAGE}, []),
        ({"body": {"messages": [USER]}, "context": PASSAGE, "response": {"body": {"choices": [{"message": BOT}]}}}, []),
        ({"inputs": {"question": ASKED, "context": PASSAGE}, "outputs": {"answer": REPLY}}, []),
    ],
)
def test_the_response_is_told_from_the_gold(log, row, gold):
    [answer] = log([row])
    assert (answer.question, answer.text, answer.context, answer.gold) == (ASKED, REPLY, [PASSAGE], gold)


def test_deepevals_csv_has_bars_between_passages(log):
    header = "input,actual_output,expected_output,retrieval_context,context"
    [answer] = log(f"{header}\n{ASKED},{REPLY},,{PASSAGE}|{ANOTHER},| Mon | 7 |\n")
    assert set(answer.context) == {PASSAGE, ANOTHER, "| Mon | 7 |"}


def test_a_reply_to_an_earlier_question_is_not_the_response(log):
    rows = [{"messages": [USER, BOT]}, {"messages": [USER, BOT, USER]}, {"question": ASKED, "history": [USER, BOT]}]
    assert [answer.text for answer in log(rows)] == [REPLY, "", ""]


def test_every_reply_of_a_chat_is_taken_when_asked_for(log):
    later = [{"role": "user", "content": "And the sauna?"}, {"role": "assistant", "content": "At one."}]
    answers = log([{"messages": [USER, BOT, *later], "label": "wrong"}], turns="every")
    assert [(a.id, a.text, a.correct) for a in answers] == [("1:1", REPLY, None), ("1", "At one.", False)]


def test_json_that_a_model_wrote_stays_its_text(log):
    texts = ['{"answer": "Seven", "why": "It says so."}', '["a", "b"]', "[1] Seven"]
    assert [answer.text for answer in log([{"question": ASKED, "response": text} for text in texts])] == texts


def test_no_row_and_no_column_is_lost(log):
    rows = [
        {"id": "2", "question": ASKED, "response": REPLY, "topic": "pool", "ms": 1.5, "seed": "a", "system": "v2"},
        {"question": ASKED, "response": ""},
        {"id": "2", "question": "", "response": REPLY},
        {"id": "2#2", "question": ASKED, "response": None},
    ]
    answers = log(rows)
    assert [(a.id, a.text) for a in answers] == [("2", REPLY), ("2#3", ""), ("2#4", REPLY), ("2#2", "")]
    assert (answers[0].category, answers[0].model_extra) == (
        "pool",
        {"ms": 1.5, "column_seed": "a", "column_system": "v2"},
    )


def test_a_traces_id_and_its_samples_are_taken(log):
    [answer] = log(f"trace_id,question,response,Sample 1,Sample 2\n007,{ASKED},{REPLY},At six.,\n```\n")
    assert (answer.id, answer.samples) == ("007", ["At six."])


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("label", "Right", "WRONG "),
        ("is_correct", True, False),
        ("correct", "1.0", 0),
        ("User feedback", "👍🏽", "thumbs_down"),
        ("vote", "+1", "-1"),
        ("thumbs", "up", "👎"),
        ("verdict", "pass", "fail"),
        ("hallucination", "no", "yes"),
        ("is_hallucinated", "PASS", "FAIL"),
        ("thumbs_down", 0, 1),
    ],
)
def test_a_label_column_is_read_in_its_own_sense(log, name, right, wrong):
    answers = log(labelled(name, [right, wrong, "", None, "N/A"]))
    assert [answer.correct for answer in answers] == [True, False, None, None, None]


@pytest.mark.parametrize("values", [[1, 1, 1, 5], [-1, 0, 1], ["billing", "pool", "ok"]])
def test_a_scale_is_no_label_until_it_is_explained(log, values):
    rows = labelled("rating", values)
    assert {answer.correct for answer in log(rows)} == {None}
    with pytest.raises(UserError, match=r"data\.right_labels"):
        log(rows, label_column="rating")
    explained = log(rows, right_labels=values[-1:], wrong_labels=values[:1])
    assert (explained[0].correct, explained[-1].correct) == (False, True)


@pytest.mark.parametrize(
    ("cells", "says"),
    [
        ({"output": REPLY, "completion": GOLD}, "--response-column"),
        ({"said": REPLY}, "--response-column"),
        ({"response": REPLY, "label": "right", "hallucination": "yes"}, "--label-column"),
        ({"response": [REPLY, GOLD]}, "line 1.*several responses"),
    ],
)
def test_what_cannot_be_guessed_is_asked_for(log, cells, says):
    with pytest.raises(UserError, match=says):
        log([{"question": ASKED} | cells] * 2)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"text": REPLY}, True),
        ({"question": ASKED, "text": REPLY, "samples": [], "response": "mine"}, True),
        ({"answers": [REPLY], "raw_prompts": [ASKED]}, True),
        ({"question": ASKED, "answers": [GOLD], "response": REPLY}, False),
        ({"question": ASKED, "text": REPLY, "passages": [PASSAGE]}, False),
    ],
)
def test_an_answers_file_is_told_from_a_log(tmp_path, row, expected):
    (tmp_path / "a.jsonl").write_text(json.dumps(row), encoding="utf-16")
    assert is_an_answers_file(tmp_path / "a.jsonl") is expected
