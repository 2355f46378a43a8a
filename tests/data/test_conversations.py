import json
from collections import defaultdict

import pytest

from rlmf.core.records import Question
from rlmf.data.history import read_history
from rlmf.data.settings import DataSettings
from rlmf.data.splits import question_key, split_as_before, split_questions
from rlmf.support.errors import UserError

SYSTEM = {"role": "system", "content": "Be kind."}


def said(*texts):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


def support_chat(number):
    return said("Hi", "Hello.", f"Where is order {number}?", "On its way.", "Thanks", "Bye.")


def sides_by_order(splits):
    sides = defaultdict(set)
    for name, questions in splits.items():
        for question in questions:
            sides[question_key(question).partition("order ")[2].partition("\n")[0]].add(name)
    return sides


def test_every_user_turn_is_a_question_with_its_history_and_only_the_last_has_the_gold(read):
    tool = {"role": "tool", "content": "Opens at 7."}
    first, reply, *rest = said("When?", "At 7.", "And Sundays?", "At 9.")
    row = {"messages": [SYSTEM, first, tool, reply, *rest], "ideal": "9"}
    assert [(q.id, q.question, q.messages, q.context, q.gold) for q in read([row])] == [
        ("1:1", "When?", [SYSTEM], ["Opens at 7."], []),
        ("1", "And Sundays?", [SYSTEM, first, tool, reply], None, ["9"]),
    ]
    assert [q.question for q in read([row], turns="last")] == ["And Sundays?"]
    assert [q.question for q in read([{"question": "Why?", "history": rest}])] == ["Why?"]


@pytest.mark.parametrize("lengths", [[6], [4, 6], [6, 4]], ids=["whole", "by request", "newest first"])
def test_a_conversation_stays_in_one_split_though_all_open_alike(read, lengths):
    questions = read([{"messages": support_chat(n)[:length]} for n in range(100) for length in lengths])
    splits = split_questions(questions, DataSettings(), 0)
    assert [len(each) // 2 for each in splits.values()] == [70, 10, 20]
    assert len(set(map(question_key, questions))) == len(questions) == 201
    assert set(map(len, sides_by_order(splits).values())) == {1}


def test_a_long_conversation_costs_no_more_than_its_length(read):
    questions = read([{"messages": [SYSTEM, *said(*(f"Turn {n}" for n in range(2000)))]}])
    assert len(questions) == 1000
    assert questions[-1].messages == [SYSTEM, *said(*(f"Turn {n}" for n in range(1978, 1998)))]
    wordy = read([{"messages": said(*(f"{n} " * 2500 for n in range(8)))}])
    assert [len(question.messages or []) for question in wordy] == [0, 2, 2, 2]


def test_more_data_moves_no_question_and_a_chat_that_goes_on_keeps_its_side(read):
    earlier = split_questions(read([{"messages": support_chat(n)[:4]} for n in range(30)]), DataSettings(), 0)
    more = read([{"messages": support_chat(n)} for n in reversed(range(60))])
    kept, added = split_as_before(more, earlier, DataSettings(), 0)
    for name, questions in earlier.items():
        assert list(map(question_key, kept[name])) == list(map(question_key, questions))
    splits = {name: kept[name] + added[name] for name in kept}
    assert sum(map(len, splits.values())) == len(more)
    assert set(map(len, sides_by_order(splits).values())) == {1}
    assert split_as_before(more, splits, DataSettings(), 0) == (splits, {name: [] for name in splits})
    assert split_as_before(more[5:], splits, DataSettings(), 0) is None


@pytest.mark.parametrize("side", ["train", "test"])
def test_a_repeated_opening_keeps_its_own_side_when_another_chat_goes_on(read, side):
    old = read([{"messages": support_chat(n)[:4]} for n in range(2)])
    [opening] = (each for each in old if each.question == "Hi")
    [other] = (each for each in old if each.conversation_id != opening.conversation_id)
    earlier = {"train": [other], "validation": [], "test": [other]} | {side: [q for q in old if q is not other]}
    longer = support_chat(other.question.strip("?")[-1])
    more = read([*({"messages": support_chat(n)[:4]} for n in range(2)), {"messages": longer}, {"question": "Hi"}] * 2)
    kept, added = split_as_before(more, earlier, DataSettings(), 0)
    greetings = [(name, each) for name in kept for each in kept[name] + added[name] if each.question == "Hi"]
    assert len(greetings) > 1
    assert {name for name, _ in greetings} == {side}


def test_a_log_grows_though_a_longer_chat_takes_over_its_opening(read):
    def log(day, length):
        system = {"role": "system", "content": f"Today is day {day}."}
        return [{"messages": [system, *support_chat(f"{day}{n}")[:length]]} for n in range(10)]

    earlier = split_questions(read(log(1, 4)), DataSettings(), 0)
    kept, added = split_as_before(read(log(1, 4) + log(2, 6)), earlier, DataSettings(), 0)
    assert [list(map(question_key, kept[name])) for name in kept] == [list(map(question_key, earlier[n])) for n in kept]
    assert sum(map(len, added.values())) == 20
    assert split_as_before(read(log(1, 4)[1:] + log(2, 6)), earlier, DataSettings(), 0) is None


def test_what_the_model_was_trained_on_is_not_held_out():
    questions = [Question(question=f"Q{n}?") for n in range(100)]
    splits = split_questions(questions, DataSettings(), 0, lambda question: question in questions[:60])
    assert [len(each) for each in splits.values()] == [70, 10, 20]
    assert {question.split for question in questions[:60]} == {"train"}


def test_data_show_gives_histories_and_the_sizes_of_the_splits(cli, tmp_path):
    chats = [{"messages": support_chat(n)[2:]} for n in range(10)]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, chats)))
    shown = cli("data", "show", tmp_path / "log.jsonl").stdout
    assert "History of 1:\n  user: Where is order 0?\n  assistant: On its way.\n" in shown
    assert "14 train in 7 conversations, 2 validation in 1 conversation, 4 test in 2 conversations" in shown


def test_a_history_is_json_or_a_file_in_any_layout(tmp_path):
    turns = said("Hi", "Hello.")
    shared = {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello."}]}
    (tmp_path / "chat.json").write_text(json.dumps(shared, indent=2), encoding="utf-16")
    lines = "\n".join(map(json.dumps, said("Hi", "Hello.", "Why?")))
    for given in (json.dumps(turns), lines, str(tmp_path / "chat.json")):
        assert read_history(given, "Why?") == turns
    for given in ("absent.json", "[1]", "{", json.dumps([shared, shared])):
        with pytest.raises(UserError, match="--history"):
            read_history(given, "Why?")
