import json
import logging

import pytest

from rlmf.data.columns import ROWS_LOOKED_AT
from rlmf.support.errors import UserError

ASKED, GOLD, REPLY = "When does the pool open?", "At seven", "At noon"
PASSAGE, ANOTHER = "The pool opens at seven.", "The sauna opens an hour later."
USER = {"role": "user", "content": ASKED}


@pytest.fixture
def said(caplog):
    logger = logging.getLogger("rlmf.data")
    logger.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, logger.name):
        yield lambda: list(dict.fromkeys(caplog.messages))
    logger.removeHandler(caplog.handler)


@pytest.mark.parametrize(
    "name",
    [
        *(
            "ground_truths",
            "ground_truth_list",
            "GT",
            "gt_answer",
            "Ideal answer",
            "Answer (expected)",
            "correct_answer",
        ),
        *("expected_response", "referenceResponse", "golden_reply", "true_answers", "ground_truth_answer", "expected"),
    ],
)
def test_an_answer_beside_one_that_is_called_right_is_not_the_gold(read, name):
    assert read([{"question": ASKED, "answer": REPLY, name: [GOLD]}])[0].gold == [GOLD]


@pytest.mark.parametrize("unlabelled", [{}, {"ground_truths": []}, {"ground_truths": None}])
def test_a_row_that_lacks_its_gold_does_not_get_the_models_answer(read, unlabelled):
    rows = [{"question": "Q?", "answer": REPLY} | more for more in (unlabelled, {"ground_truths": [GOLD]})]
    assert [each.gold for each in read(rows)] == [[], [GOLD]]


def test_a_gold_column_that_begins_late_is_a_choice_for_the_user(read):
    rows = [{"question": "Q?", "answer": REPLY}] * (ROWS_LOOKED_AT + 1)
    with pytest.raises(UserError, match=r"data\.answer_column"):
        read([*rows, rows[0] | {"ground_truths": [GOLD]}])


def test_an_empty_gold_column_beside_an_answer_is_warned_of(read, said):
    assert read(f"question,answer,ground_truth\n{ASKED},{REPLY},\n")[0].gold == []
    assert "'ground_truth' is empty, and 'answer' beside it" in said()[0]


def test_an_answer_that_ragas_has_scored_is_not_the_gold(read, said):
    assert read([{"question": ASKED, "answer": REPLY, "contexts": [PASSAGE], "faithfulness": 0.5}])[0].gold == []
    assert "'faithfulness' is a score, and 'answer' beside it" in said()[0]


def test_the_answer_of_an_old_ragas_file_is_not_the_gold_unless_it_is_named(read, said):
    rows = [{"question": ASKED, "answer": REPLY, "contexts": [PASSAGE]}]
    assert [read(rows)[0].gold, read(rows, answer_column="answer")[0].gold] == [[], [REPLY]]
    assert "ragas" in said()[0]


@pytest.mark.parametrize("name", ["response", "model_answer", "actual_output", "predicted_answer", "correct", "label"])
def test_a_models_answer_or_its_grade_is_no_gold(read, name):
    assert read([{"question": ASKED, name: REPLY}])[0].gold == []


@pytest.mark.parametrize(
    ("cells", "gold"),
    [
        ({"gold": "[]", "ideal": GOLD}, [GOLD]),
        ({"Expected 1": GOLD, "Expected 2": "7 am"}, [GOLD, "7 am"]),
        ({"__expected": f"icontains: {GOLD}", "__expected2": "llm-rubric: Is polite"}, [GOLD]),
        ({"answer": GOLD, "references": "https://example.org/pool"}, [GOLD]),
        ({"answer": GOLD, "correct_option": "B"}, [GOLD]),
        ({"Final answer": GOLD}, [GOLD]),
        ({"expected_output": {"answer": GOLD}}, [GOLD]),
    ],
)
def test_the_gold_comes_from_the_columns_that_hold_it(read, cells, gold):
    assert read([{"question": ASKED} | cells])[0].gold == gold


@pytest.mark.parametrize(
    "cells",
    [
        {"Snippet #1": PASSAGE, "Snippet #2": "", "Snippet #10": ANOTHER},
        {"context": PASSAGE, "context_2": ANOTHER},
        {"context": PASSAGE, "documents": [ANOTHER], "evidence": PASSAGE},
        {"passageA": PASSAGE, "passageB": ANOTHER},
        {"context": "[]", "retrievedChunks": [PASSAGE, ANOTHER]},
        {"source_documents": [{"page_content": PASSAGE}, {"page_content": ANOTHER}], "doc_ids": ["a", "b"]},
        {"Model excerpt": PASSAGE, "Handbook passage": ANOTHER},
        {"evidence": [PASSAGE, ANOTHER], "negative_passages": ["Cats purr when they are calm."]},
        {"reference_contexts": [PASSAGE, ANOTHER]},
        {"Source 1": PASSAGE, "Source 2": ANOTHER},
        {"passages": {"is_selected": [1, 0], "passage_text": [PASSAGE, ANOTHER]}},
        {"paragraphs": [{"paragraph_text": PASSAGE}, {"paragraph_text": ANOTHER}]},
    ],
)
def test_passages_are_found_by_the_words_of_their_columns(read, cells):
    assert read([{"question": ASKED} | cells])[0].context == [PASSAGE, ANOTHER]


@pytest.mark.parametrize(
    "cells",
    [
        {"document": "Staff handbook 2024.pdf", "chunk": 3, "has_context": "yes", "support": "Tier 2"},
        {"sources": ["Lee, A. (2019). When pools open. Leisure Press."], "source": "Asked by a guest at the desk."},
        {"context_precision": 0.5, "passage_source": PASSAGE, "history_notes": PASSAGE},
        {"article": "https://example.org/a", "answer_with_context": PASSAGE, "docs": [{"id": 1}]},
    ],
)
def test_a_column_about_passages_is_none(read, cells):
    assert read([{"question": ASKED} | cells])[0].context is None


def test_several_columns_may_be_named_as_passages(read):
    rows = [{"question": ASKED, "top": PASSAGE, "next": ANOTHER, "context": "Unwanted."}]
    assert read(rows, context_column=["top", "next"])[0].context == [PASSAGE, ANOTHER]
    with pytest.raises(UserError, match="no 'third' column"):
        read(rows, context_column=["top", "third"])


def test_a_short_passage_stays_in_a_column_of_long_ones(read):
    rows = [{"question": ASKED, "evidence": text} for text in ("Seven", PASSAGE, ANOTHER)]
    assert [each.context for each in read(rows)] == [["Seven"], [PASSAGE], [ANOTHER]]


def test_passages_that_give_way_to_others_are_named(read, said):
    [question] = read([{"question": ASKED, "retrieved_contexts": [ANOTHER], "reference_contexts": [PASSAGE]}])
    assert question.context == [ANOTHER]
    assert "the passages in ['reference_contexts'] are left out, for those in ['retrieved_contexts']" in said()[0]


def test_reading_says_in_one_line_which_columns_it_took(read, said, tmp_path):
    read([{"Query": ASKED, "answer": REPLY, "ground_truths": [GOLD], "Doc 1": PASSAGE, "Doc 2": ANOTHER, "by": "Ann"}])
    taken = "question from 'Query', answer from 'ground_truths', context from 'Doc 1, Doc 2'"
    assert said() == [f"{tmp_path / 'q.txt'}: {taken}. Not used: 'answer', 'by'."]


def test_an_instruction_is_asked_with_its_input(read):
    rows = [{"instruction": "Translate.", "input": text, "output": REPLY} for text in ("Hola", "")]
    assert [(each.question, each.gold) for each in read(rows)] == [("Translate.\n\nHola", []), ("Translate.", [])]


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize(
    ("row", "gold"),
    [
        ({"custom_id": "1", "params": {"max_tokens": 9, "messages": [USER]}}, []),
        ({"custom_id": "1", "body": {"input": ASKED}, "response": {"choices": [REPLY], "answer": REPLY}}, []),
        ({"key": "1", "request": {"contents": [{"parts": [{"text": ASKED}]}]}}, []),
        ({"chosen": [USER, {"role": "assistant", "content": REPLY}], "rejected": [USER]}, []),
        ({"dialog": [{"speaker": "Customer", "text": ASKED}, {"speaker": "Agent", "text": REPLY}]}, []),
        ({"turns": [{"user": ASKED, "bot": REPLY}]}, []),
        ({"messages": [{"type": "human", "content": ASKED}, {"type": "ai", "content": REPLY}]}, []),
        ({"chat": [[ASKED, REPLY]]}, []),
        ({"inputs": {"question": ASKED}, "outputs": {"answer": GOLD}}, [GOLD]),
        ({"inputs": {"query": ASKED}, "outputs": {"answer": REPLY}, "expectations": {"expected_reply": GOLD}}, [GOLD]),
        ({"item": {"input": [USER], "ideal": GOLD}}, [GOLD]),
        ({"input": json.dumps({"question": ASKED}), "expected_output": GOLD}, [GOLD]),
        ({"prompt": json.dumps([USER])}, []),
        ({"question": {"stem": ASKED, "choices": [{"label": "A", "text": GOLD}]}, "answerKey": "A"}, [GOLD]),
    ],
)
def test_a_question_is_found_inside_a_request_or_a_chat(read, row, gold, copies):
    assert [(each.question, each.gold, each.messages) for each in read([row] * copies)] == [
        (ASKED, gold, None)
    ] * copies


@pytest.mark.parametrize(
    "result",
    [
        {"from": "observation", "value": PASSAGE},
        {"from": "function-response", "value": PASSAGE},
        {"role": "ipython", "content": PASSAGE},
        {"type": "function_call_output", "output": PASSAGE},
        {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": PASSAGE}]}]},
        {"role": "user", "content": [{"toolResult": {"content": [{"text": PASSAGE}]}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "look", "response": PASSAGE}}]},
    ],
)
def test_what_a_tool_returned_is_a_passage(read, result):
    [question] = read([{"messages": [USER, {"from": "function_call", "value": "look()"}, result]}])
    assert (question.question, question.context, question.messages) == (ASKED, [PASSAGE], None)


def test_an_object_that_a_tool_returned_is_a_passage_as_json(read):
    [question] = read([{"messages": [USER, {"role": "tool", "content": {"opens": "seven"}}]}])
    assert question.context == ['{"opens": "seven"}']


def test_rows_that_name_a_user_and_a_model_are_no_chat(read):
    rows = [{"question": asked, "user": "ann", "model": "small", "type": "user", "text": REPLY} for asked in "AB"]
    assert [each.question for each in read(json.dumps(rows))] == ["A", "B"]


def test_a_column_of_chats_as_pandas_writes_it_is_a_row_for_each(read):
    assert [each.question for each in read(json.dumps({"messages": {"0": [USER], "1": [USER]}}))] == [ASKED] * 2


def test_a_plain_question_takes_nothing_from_the_objects_beside_it(read):
    [question] = read([{"question": "{1, 2} has how many subsets?", "metadata": {"id": "x", "answer": "4"}}])
    assert (question.id, question.gold) == ("1", [])
