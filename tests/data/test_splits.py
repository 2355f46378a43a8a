import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlmf import load_questions
from rlmf.core.records import Question
from rlmf.data.settings import DataSettings
from rlmf.data.splits import normalised, question_key, split_questions
from tests.shared import REPOSITORY


def split(questions, seed=0):
    return split_questions(questions, DataSettings(), seed)


def numbered(numbers, **fields):
    return [Question(question=f"Q{number}?", **fields) for number in numbers]


def texts(splits):
    return {name: [question.question for question in questions] for name, questions in splits.items()}


@given(st.lists(st.tuples(st.integers(0, 20), st.sampled_from(["Is {}?", "is  {}", "IS {} ?"]), st.sampled_from("ab"))))
def test_every_row_is_kept_and_no_question_is_on_two_sides(rows):
    splits = split([Question(question=style.format(number), dataset=dataset) for number, style, dataset in rows])
    sides = Counter(text for side in texts(splits).values() for text in set(map(normalised, side)))
    assert (sum(map(len, splits.values())), set(sides.values()) - {1}) == (len(rows), set())


def test_splits_follow_the_seed_and_not_the_order_of_rows():
    forwards = texts(split(numbered(range(100))))
    assert [len(side) for side in forwards.values()] == [70, 10, 20]
    assert forwards == texts(split(numbered(reversed(range(100))))) != texts(split(numbered(range(100)), seed=1))


def test_scarce_labels_go_to_validation_and_test_and_come_first():
    splits = split(numbered(range(12), gold=["x"]) + numbered(range(12, 100)))
    labels = {name: [bool(question.gold) for question in side] for name, side in splits.items()}
    assert labels == {"train": [False] * 70, "validation": [True] * 4 + [False] * 6, "test": [True] * 8 + [False] * 12}


def test_own_splits_are_kept_a_leak_leaves_training_and_a_missing_one_is_cut():
    found = texts(split(numbered(range(22), split="Train") + numbered([20, 21, 22], split="test")))
    assert (len(found["train"]), len(found["validation"]), sorted(found["test"])) == (18, 2, ["Q20?", "Q21?", "Q22?"])


def test_the_head_of_a_split_takes_from_each_dataset_alike():
    train = split(numbered(range(100), dataset="a") + numbered(range(100, 120), dataset="b"))["train"]
    assert Counter(question.dataset for question in train[:10]) == {"a": 5, "b": 5}


def test_files_named_for_splits_are_one_dataset(tmp_path):
    (tmp_path / "train.csv").write_text("question\nA?\nB?\n")
    (tmp_path / "test.csv").write_text("question\nC?\n")
    [row] = load_questions([tmp_path / "train.csv", tmp_path / "test.csv"], split="test")
    assert (row["question"], row["dataset"]) == ("C?", tmp_path.name)


@pytest.mark.parametrize(
    ("one", "other"), [("2+2", "2-2"), ("Is 1.5 big", "Is 15 big"), ("C++?", "C#?"), ("दिल", "दाल")]
)
def test_signs_and_vowel_marks_tell_questions_apart(one, other):
    assert normalised(one) != normalised(other)


def after(asked, *turns):
    roles = ["user", "assistant"] * len(turns)
    return Question(question=asked, messages=[{"role": r, "content": t} for r, t in zip(roles, turns, strict=False)])


def test_chats_that_end_alike_are_split_by_the_conversation():
    chats = [after(["Thanks!", "ok"][n % 2], f"Where is order {n}?", "On its way.") for n in range(200)]
    assert [len(side) for side in split(chats).values()] == [140, 20, 40]
    assert question_key(chats[0]) == question_key(after("thanks", "where is order 0", "On its way"))


def test_plain_questions_keep_their_sides_with_or_without_a_system_prompt():
    for messages in (None, [{"role": "system", "content": "Be brief."}]):
        found = texts(split(numbered(range(10), messages=messages)))
        assert (found["validation"], found["test"]) == (["Q0?"], ["Q9?", "Q3?"])


def test_the_bundled_questions_are_graded_by_matching():
    assert set(load_questions("facts")["grading"]) == {"match"}


@pytest.mark.parametrize("name", ["facts", "topics"])
def test_the_bundled_questions_are_what_their_script_makes(name):
    made = subprocess.check_output([sys.executable, REPOSITORY / f"scripts/make_{name}.py"])
    assert made == (REPOSITORY / f"rlmf/data/{name}.jsonl").read_bytes()


def test_runs_with_different_seeds_can_share_their_splits():
    shared = split_questions(numbered(range(50)), DataSettings(seed=0), seed=1)
    assert texts(shared) == texts(split(numbered(range(50)))) != texts(split(numbered(range(50)), seed=1))
