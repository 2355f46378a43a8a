import json

import pytest

from rlmf.core.prompt import build_messages
from rlmf.core.records import Answer, Question
from rlmf.support.errors import UserError
from rlmf.support.files import read_records, write_records


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    def failing():
        yield Answer(text="new")
        raise OSError("disk full")

    write_records(tmp_path / "a.jsonl", [Answer(text="old")])
    with pytest.raises(OSError, match="disk full"):
        write_records(tmp_path / "a.jsonl", failing())
    assert [answer.text for answer in read_records(tmp_path / "a.jsonl", Answer)] == ["old"]
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


def test_unknown_keys_are_kept_and_a_missing_format_is_1(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"sentences": [{"text": "A.", "source": 3}], "mine": [1]}\n')
    write_records(tmp_path / "b.jsonl", read_records(tmp_path / "a.jsonl", Answer))
    stored = json.loads((tmp_path / "b.jsonl").read_text())
    assert (stored["format"], stored["mine"], stored["sentences"][0]["source"]) == (1, [1], 3)


@pytest.mark.parametrize(
    ("row", "message"), [('{"format": 2, "text": ""}', "format 2"), ("{}", "'text' or 'sentences'"), ("{", "JSON")]
)
def test_a_bad_answer_is_refused_by_its_line(tmp_path, row, message):
    (tmp_path / "a.jsonl").write_text(f'{{"text": ""}}\n{row}\n')
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        list(read_records(tmp_path / "a.jsonl", Answer))


def test_a_prompt_holds_system_instruction_history_passages_and_question_in_order():
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    question = Question(question="Q?", context=["P1", "P2"], messages=[{"role": "system", "content": "S"}, *history])
    assert [m["content"] for m in build_messages(question, "I")] == ["S\n\nI", "Hi", "Hello", "P1\n\nP2\n\nQ?"]
