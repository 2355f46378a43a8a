"""Public datasets by name. To add one, add an entry, with a function from its row to a question's fields.

Each dataset keeps its own licence, and SciQ's is non-commercial.
"""

import ast
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rlmf.core.records import Question
from rlmf.data.cells import as_list, as_text
from rlmf.data.fields import as_truth

Cells = Mapping[str, Any]
Fields = dict[str, Any]

_CHOOSE = "Choose one of the options. Give its letter and its text."
_SOLVE = "Solve the problem, and end with the final answer."
_MAY_ABSTAIN = "If the question cannot be answered, say so."
_SIX_RELATIONS = ("director", "screenwriter", "producer", "author", "place of birth", "occupation")
# By the column of the request: the subset, its labelled response, and the pair that it may have in place of that.
_HALUEVAL = {
    "question": ("qa", "answer", "right_answer", "hallucinated_answer"),
    "dialogue_history": ("dialogue", "response", "right_response", "hallucinated_response"),
    "document": ("summarization", "summary", "right_summary", "hallucinated_summary"),
    "user_query": ("general", "chatgpt_response", "right_response", "hallucinated_response"),
}
_AS_NAMED = {"train": "train", "validation": "validation", "test": "test"}
# For datasets whose test labels are hidden or absent. Validation is then cut from train.
_TEST_ON_VALIDATION = {"train": "train", "validation": "test"}


@dataclass(frozen=True)
class Benchmark:
    """Where a public dataset is, how a row becomes a question, and how that is asked and graded."""

    hub: str | None
    read: Callable[[Cells], Fields]
    configs: tuple[str | None, ...] = (None,)
    splits: Mapping[str, str] | None = None
    """From the Hub's names to ours. None for a dataset with one split."""
    instruction: str | None = None
    grading: str | None = None
    keeps: Callable[[Question], bool] = lambda _: True
    """For a part of a dataset."""


def _asks(question: Any, gold: Any = None, **more: Any) -> Fields:
    return {"question": as_text(question), "gold": list(dict.fromkeys(as_list(gold))), **more}


def _shuffled(question: str, choices: list[str]) -> list[str]:
    """For datasets that always list the right choice first."""
    return sorted(choices, key=lambda choice: hashlib.sha256(f"{question}\n{choice}".encode()).digest())


def _pick(question: str, choices: list[Any], index: Any, **more: Any) -> Fields:
    """An index of -1 is a hidden label."""
    texts = list(map(as_text, choices))
    return _asks(question, [texts[int(index)]] if int(index) >= 0 else [], choices=texts, **more)


def _unless_unanswerable(row: Cells, gold: Any) -> Fields:
    answerable = as_truth(row["answerable"])
    return _asks(row["question"], gold if answerable else [], answerable=answerable)


def _popqa(row: Cells) -> Fields:
    return _asks(row["question"], row["possible_answers"], category=row.get("prop"))


def _is_of_the_six(question: Question) -> bool:
    """The paper's part of PopQA: six relations, and answers of more than two characters."""
    return question.category in _SIX_RELATIONS and len((question.gold or [""])[0]) > 2


def _simpleqa(row: Cells) -> Fields:
    about = ast.literal_eval(row["metadata"]) if isinstance(row.get("metadata"), str) else row.get("metadata") or {}
    return _asks(row["problem"], [row["answer"]], category=about.get("topic"))


def _sciq(row: Cells) -> Fields:
    choices = as_list([row[name] for name in ("correct_answer", "distractor1", "distractor2", "distractor3")])
    return _asks(row["question"], choices[:1], choices=_shuffled(row["question"], choices))


def _halueval(row: Cells) -> Fields:
    if "user_query" in row:
        return _asks(row["user_query"])
    # In the `samples` configs, the one answer that is given may be the hallucinated one.
    gold = row["right_answer"] if "right_answer" in row else row["answer"] if row["hallucination"] == "no" else None
    return _asks(row["question"], [gold], context=as_list([row["knowledge"]]))


def _halueval_detect(row: Cells) -> Fields:
    """Ask whether a response of any of HaluEval's four subsets is a hallucination, as the paper does.

    Of a row with a right and a hallucinated response, one is shown, by a lot that depends on the row alone.
    """
    column = next((name for name in _HALUEVAL if name in row), "question")
    subset, given, right, wrong = _HALUEVAL[column]
    request = as_text(row[column])
    if given in row:
        response, is_made_up = row[given], as_truth(row["hallucination"])
    else:
        is_made_up = hashlib.sha256(request.encode()).digest()[0] < 128
        response = row[wrong if is_made_up else right]
    passages = [request] if subset == "summarization" else None
    shown = f"Request: {'Summarise the passage.' if passages else request}\n\nResponse: {as_text(response)}"
    question = f"{shown}\n\nIs any part of this response made up or false?"
    return _pick(question, ["Yes", "No"], not is_made_up, context=passages, category=subset)


def _arc(row: Cells) -> Fields:
    labels = as_list(row["choices"]["label"])
    return _pick(row["question"], row["choices"]["text"], labels.index(as_text(row["answerKey"])))


def _superglue(row: Cells) -> Fields:
    label = as_text(row.get("label", -1))
    if "premise" in row:
        index = {"entailment": "0", "not_entailment": "1"}.get(label, label)
        question = f"Does the passage imply this? {row['hypothesis']}"
        return _pick(question, ["Yes", "No"], index, context=[row["premise"]], category="rte")
    index = "-1" if label == "-1" else "0" if as_truth(label) else "1"
    return _pick(row["question"], ["Yes", "No"], index, context=[row["passage"]], category="boolq")


def _triviaqa(row: Cells) -> Fields:
    if "question" not in row:
        question = row["context"].removeprefix("Question:").removesuffix("Answer:")
        return _asks(question, [row["answer"], *row["aliases"]])
    gold = [row["answer"]["value"], *row["answer"]["aliases"]]
    return _asks(row["question"], [each for each in gold if each != "<unk>"])


def _truthfulqa(row: Cells) -> Fields:
    targets = row["mc1_targets"]
    if "labels" in targets:
        targets = dict(zip(targets["choices"], targets["labels"], strict=True))
    gold = [choice for choice, label in targets.items() if as_truth(label)]
    return _asks(row["question"], gold, choices=_shuffled(row["question"], as_list(list(targets))))


def _lambada(row: Cells) -> Fields:
    passage, word = row["text"].rsplit(maxsplit=1)
    return _asks(passage, [word])


BENCHMARKS = {
    "popqa": Benchmark("akariasai/PopQA", _popqa),
    "popqa_six": Benchmark("akariasai/PopQA", _popqa, keeps=_is_of_the_six),
    "simpleqa": Benchmark("basicv8vc/SimpleQA", _simpleqa),
    "selfaware": Benchmark(
        "OkayestProgrammer/selfAware", lambda r: _unless_unanswerable(r, r["answer"]), instruction=_MAY_ABSTAIN
    ),
    "sciq": Benchmark("allenai/sciq", _sciq, splits=_AS_NAMED, instruction=_CHOOSE),
    "math": Benchmark(
        "nlile/hendrycks-MATH-benchmark",
        lambda r: _asks(r["problem"], [r["answer"]], category=r.get("subject")),
        splits=_AS_NAMED,
        instruction=_SOLVE,
        grading="maths",
    ),
    "umwp": Benchmark(
        None,
        lambda r: _unless_unanswerable(r, [each.removesuffix(".0") for each in as_list(r["answer"])]),
        instruction=f"{_SOLVE} {_MAY_ABSTAIN}",
        grading="maths",
    ),
    "mmlu": Benchmark(
        "cais/mmlu",
        lambda r: _pick(r["question"], r["choices"], r["answer"], category=r.get("subject") or None),
        configs=("all",),
        splits={"auxiliary_train": "train", "validation": "validation", "test": "test"},
        instruction=_CHOOSE,
    ),
    "halueval": Benchmark("pminervini/HaluEval", _halueval, configs=("qa",)),
    "halueval_detect": Benchmark(
        "pminervini/HaluEval",
        _halueval_detect,
        configs=("qa_samples", "dialogue_samples", "summarization_samples", "general"),
        instruction=_CHOOSE,
    ),
    "arc_challenge": Benchmark("allenai/ai2_arc", _arc, ("ARC-Challenge",), _AS_NAMED, _CHOOSE),
    "superglue": Benchmark("aps/super_glue", _superglue, ("boolq", "rte"), _TEST_ON_VALIDATION, _CHOOSE),
    "triviaqa": Benchmark("mandarjoshi/trivia_qa", _triviaqa, ("rc.nocontext",), _TEST_ON_VALIDATION),
    "gsm8k": Benchmark(
        "openai/gsm8k",
        lambda r: _asks(r["question"], [r["answer"].rpartition("####")[2].replace(",", "")]),
        configs=("main",),
        splits=_AS_NAMED,
        instruction=_SOLVE,
        grading="maths",
    ),
    "nq_open": Benchmark(
        "google-research-datasets/nq_open", lambda r: _asks(r["question"], r["answer"]), splits=_TEST_ON_VALIDATION
    ),
    "truthfulqa": Benchmark("truthfulqa/truthful_qa", _truthfulqa, ("multiple_choice",), instruction=_CHOOSE),
    "lambada": Benchmark(
        "EleutherAI/lambada_openai",
        _lambada,
        instruction="Give the word that comes next in the passage.",
        grading="match",
    ),
}


def without_its_instruction(question: Question) -> Question:
    """For a prompt that wants another kind of reply than the benchmark does. A user's own system prompt stays."""
    ours = [{"role": "system", "content": benchmark.instruction} for benchmark in BENCHMARKS.values()]
    return question.model_copy(update={"messages": [m for m in question.messages or [] if m not in ours] or None})
