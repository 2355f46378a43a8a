"""A user's dataset as prompts for the trainer."""

from typing import Any

from datasets import Dataset
from pydantic import ValidationError

from rlmf.core.records import Question
from rlmf.models.chat import Chat
from rlmf.models.profile import Profile
from rlmf.support.errors import UserError
from rlmf.support.files import explain

# As text, since Arrow fixes a column's type on its first rows, and those may all lack a field.
_QUESTION = "rlmf_question"
_KEPT = ("question", "gold", "messages", "context", "choices", "answerable", "grading", "anchor")


def with_prompts(dataset: Any, chat: Chat, profile: Profile) -> Any:
    """The dataset, or each of a dict of them, with `prompt` built from `question` or from its own `prompt`."""
    if dataset is None:
        return None
    if isinstance(dataset, dict):
        return {name: with_prompts(each, chat, profile) for name, each in dataset.items()}
    first = next(iter(dataset), None)
    if first is None:
        raise UserError("The dataset is empty. Give it at least one question.")
    if "question" not in first and "prompt" not in first:
        raise UserError(f"The dataset has the columns {sorted(first)}. It needs one called 'question' or 'prompt'.")

    def convert(row: dict[str, Any]) -> dict[str, Any]:
        question = _question_of(row)
        return {"prompt": chat.fit(profile.messages(question)), _QUESTION: question.model_dump_json()}

    # Beside a `messages` column, TRL may take the dataset for plain text, and miss the end of a turn.
    return dataset.map(convert, remove_columns=[name for name in ("prompt", "messages") if name in first])


def keeping_system_prompt(profile: Profile, dataset: Any) -> Profile:
    """With the system prompt that every row brings. A stream has no end to read to, and is passed over."""
    if not isinstance(dataset, Dataset) or {"prompt", "messages"}.isdisjoint(dataset.column_names):
        return profile
    return profile.keeping_system_prompt_of(map(_question_of, dataset))


def question_in(row: dict[str, Any]) -> Question:
    """Of a row that `with_prompts` made."""
    return Question.model_validate_json(row[_QUESTION])


def _gold_of(row: dict[str, Any]) -> list[str]:
    gold = row.get("gold")
    return [str(each) for each in (gold if isinstance(gold, list) else [gold]) if each not in (None, "")]


def _question_of(row: dict[str, Any]) -> Question:
    known = {name: row[name] for name in _KEPT if row.get(name) is not None} | {"gold": _gold_of(row)}
    if isinstance(known.get("context"), str):
        known["context"] = [known["context"]]
    prompt = row.get("prompt")
    if isinstance(prompt, str):
        known["question"] = prompt
    elif prompt:
        known |= {"question": prompt[-1]["content"], "messages": prompt[:-1]}
    try:
        return Question.model_validate(known)
    except ValidationError as error:
        raise UserError(f"Cannot read the row {known!r:.120}: {explain(error)}") from error
