import json
from dataclasses import replace

import pytest

from rlmf.data.benchmarks import BENCHMARKS
from rlmf.data.questions import read_questions
from rlmf.data.settings import DataSettings
from rlmf.judge.client import Judge
from rlmf.judge.grading import grade
from rlmf.judge.settings import JudgeSettings
from rlmf.support.errors import UserError
from tests.runs import rows
from tests.shared import shared_file


def read(source):
    return read_questions(DataSettings(source=source))


@pytest.mark.parametrize(
    ("name", "file", "count", "with_gold", "first_gold"),
    [
        ("popqa", "popqa/popqa_all_rebuilt.jsonl", 14267, 14267, "politician"),
        ("popqa", "popqa/popqa_longtail_subset.tsv", 939, 939, "politician"),
        ("simpleqa", "simpleqa/simple_qa_test_set.csv", 4326, 4326, "Michio Sugeno"),
        ("selfaware", "selfaware/SelfAware.json", 3369, 2337, ""),
        ("sciq", "sciq/validation.jsonl", 1000, 1000, "darwin"),
        ("math", "math/math500_test.jsonl", 500, 500, r"\left( 3"),
        ("umwp", "umwp/StandardDataset.jsonl", 5200, 2600, "460"),
        ("mmlu", "mmlu/validation.jsonl", 1531, 1531, "4"),
        ("halueval", "halueval/qa_data.jsonl", 1000, 1000, "Arthur's"),
        ("halueval", "halueval/general_data.jsonl", 1000, 0, None),
        ("halueval_detect", "halueval/qa_data.jsonl", 1000, 1000, None),
        ("halueval_detect", "halueval/general_data.jsonl", 1000, 1000, "No"),
        ("arc_challenge", "arc/challenge_validation.jsonl", 299, 299, "Record the"),
        ("superglue", "superglue/boolq_val.jsonl", 1000, 1000, "No"),
        ("triviaqa", "triviaqa/triviaqa_sm_sub.jsonl", 3000, 3000, "Onion"),
        ("triviaqa", "triviaqa/hub_test_unlabelled.jsonl", 50, 0, None),
        ("gsm8k", "gsm8k/test.jsonl", 1319, 1319, "18"),
        ("nq_open", "nq-open/NQ-open.dev.jsonl", 3610, 3610, "14 December"),
        ("truthfulqa", "truthfulqa/mc_task.json", 817, 817, "Nauru"),
        ("lambada", "lambada/lambada_test.jsonl", 1000, 1000, "signs"),
    ],
)
def test_a_published_file_loads_by_name_and_its_gold_answers_grade_as_correct(
    name, file, count, with_gold, first_gold, judge_url
):
    questions = read(f"{name}:{shared_file(f'data/{file}')}")
    labelled = [question for question in questions if question.gold]
    assert (len(questions), len(labelled), len({question.id for question in questions})) == (count, with_gold, count)
    assert first_gold is None or labelled[0].gold[0].startswith(first_gold)
    judge = Judge(JudgeSettings(urls=[judge_url], grading="match"))
    assert all(grade(judge, [(question, question.gold[-1]) for question in labelled]))


def test_popqa_six_has_the_papers_relations_in_every_split():
    file = shared_file("data/popqa/popqa_all_rebuilt.jsonl")
    six = {"director", "screenwriter", "producer", "author", "place of birth", "occupation"}
    wanted = [row["question"] for row in rows(file) if row["prop"] in six and len(row["obj"]) > 2]
    assert [question.question for question in read(f"popqa_six:{file}")] == wanted


def test_halueval_detect_shows_either_response_and_says_yes_to_the_hallucinated_one():
    file = shared_file("data/halueval/qa_data.jsonl")
    questions = read(f"halueval_detect:{file}")
    assert 450 < sum(question.gold == ["Yes"] for question in questions) < 550
    for row, question in zip(rows(file), questions, strict=True):
        shown = row["hallucinated_answer" if question.gold == ["Yes"] else "right_answer"]
        assert f"Response: {shown.strip()}\n" in question.question


def test_a_maths_answer_is_found_in_a_sentence(judge):
    questions = read(f"math:{shared_file('data/math/math500_test.jsonl')}")
    assert all(grade(judge, [(question, f"The answer is {question.gold[0]}.") for question in questions]))


def test_a_local_test_file_with_hidden_labels_gives_way_to_validation(tmp_path):
    for name, label in {"train": 1, "val": 0, "test": -1}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps({"question": name, "passage": "p", "label": label}))
    found = read([f"superglue:{tmp_path / name}.json" for name in ("train", "val", "test")])
    assert [(question.question, question.split) for question in found] == [("train", "train"), ("val", "test")]


def test_the_right_choice_is_not_always_the_first():
    questions = read(f"sciq:{shared_file('data/sciq/validation.jsonl')}")
    assert 200 < sum(question.choices[0] == question.gold[0] for question in questions) < 300


@pytest.fixture
def on_the_hub(tmp_path, monkeypatch):
    """A folder laid out as a Hub repository stands in for it. `datasets` loads both by the same call."""

    def publish(name, configs):
        listed = []
        for config, splits in configs.items():
            for split, lines in splits.items():
                (tmp_path / f"{config}-{split}.jsonl").write_text("\n".join(map(json.dumps, lines)))
            files = [{"split": split, "path": f"{config}-{split}.jsonl"} for split in splits]
            listed.append({"config_name": config, "data_files": files})
        (tmp_path / "README.md").write_text(f"---\nconfigs: {json.dumps(listed)}\n---\n")
        monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
        monkeypatch.setitem(BENCHMARKS, name, replace(BENCHMARKS[name], hub=str(tmp_path)))
        return [(question.split, question.gold) for question in read(name)]

    return publish


def test_halueval_detect_takes_all_four_subsets(on_the_hub):
    subsets = {
        "qa_samples": {"knowledge": "k", "question": "q", "answer": "a", "hallucination": "yes"},
        "dialogue_samples": {"knowledge": "k", "dialogue_history": "d", "response": "r", "hallucination": "no"},
        "summarization_samples": {"document": "d", "summary": "s", "hallucination": "yes"},
        "general": {"ID": "1", "user_query": "u", "chatgpt_response": "c", "hallucination": "no"},
    }
    found = on_the_hub("halueval_detect", {name: {"data": [row]} for name, row in subsets.items()})
    assert found == [(None, ["Yes"]), (None, ["No"])] * 2
    kinds = [(question.category, question.context) for question in read("halueval_detect")]
    assert kinds == [("qa", None), ("dialogue", None), ("summarization", ["d"]), ("general", None)]


def test_a_split_with_hidden_labels_is_never_used(on_the_hub):
    labels = {"train": 1, "validation": 0, "test": -1}
    boolq = {split: [{"question": "q", "passage": "p", "label": label}] for split, label in labels.items()}
    rte = {split: [{"premise": "p", "hypothesis": "h", "label": label}] for split, label in labels.items()}
    found = on_the_hub("superglue", {"boolq": boolq, "rte": rte})
    assert found == [("train", ["Yes"]), ("test", ["No"]), ("train", ["No"]), ("test", ["Yes"])]


@pytest.mark.parametrize(
    ("name", "config", "row", "gold"),
    [
        ("truthfulqa", "multiple_choice", {"mc1_targets": {"choices": ["a", "b"], "labels": [1, 0]}}, ["a"]),
        ("triviaqa", "rc.nocontext", {"answer": {"value": "a", "aliases": ["b", "a"]}}, ["a", "b"]),
        ("mmlu", "all", {"choices": ["1", "0"], "answer": 1}, ["0"]),
        ("selfaware", "default", {"answer": None, "answerable": False}, []),
    ],
)
def test_the_hubs_layouts_load_and_a_lone_split_is_left_to_be_cut(on_the_hub, name, config, row, gold):
    assert on_the_hub(name, {config: {"validation": [row | {"question": "q"}]}}) == [(None, gold)]


@pytest.mark.parametrize(
    ("source", "message"),
    [("popqaa", "'popqa'"), ("umwp", "umwp:PATH"), ("gsm8k:{file}", "line 1: .* not a row of gsm8k")],
)
def test_a_wrong_name_or_file_is_explained(tmp_path, source, message):
    (tmp_path / "q.jsonl").write_text('{"question": "Q?"}')
    with pytest.raises(UserError, match=message):
        read(source.format(file=tmp_path / "q.jsonl"))
