"""Rows to audit a judge on: the user's own, an answers file, or WikiBio, EVOUNA and NQ301 as they are published."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from rlmf.core.records import Answer, Question
from rlmf.core.tags import plain_text
from rlmf.data.cells import as_list, column_key
from rlmf.data.choices import resolve_choices
from rlmf.data.fields import fields_of
from rlmf.data.formats.rows import HeaderKeys, Reading
from rlmf.data.questions import read_questions
from rlmf.data.settings import DataSettings
from rlmf.data.splits import normalised
from rlmf.data.table import read_table
from rlmf.evaluation.scoring import sentences_to_judge
from rlmf.support.errors import UserError

Half = Literal["tune", "report"]

_TEXT_COLUMNS = ("sentence", "modelanswer", "answer", "text")
_LABEL_COLUMNS = ("label", "acceptable", "correct", "supported", "consistent")
_LABELS = dict.fromkeys(("yes", "true", "1", "1.0", "accurate"), True)
_LABELS |= dict.fromkeys(("no", "false", "0", "0.0", "minor_inaccurate", "major_inaccurate"), False)
_NO_LABEL = ("", "none", "nan")


@dataclass(frozen=True)
class AuditRow:
    """With samples, it asks whether they support the text. Without, whether the text gives a gold answer."""

    question: Question
    text: str
    samples: list[str]
    label: bool | None
    topic: str = ""
    """Rows on one question or passage are not independent. They share a half, and are resampled together."""
    answer: tuple[str, ...] = ()
    """All the sentences that the text is one of, where they are known, since its subject may be in another."""
    place: int = 0


def gold_by_question(source: str) -> dict[str, list[str]]:
    """A source's accepted answers, in the form that `read_audit_rows` takes."""
    return {normalised(question.question): question.gold for question in read_questions(DataSettings(source=source))}


def read_audit_rows(path: Path, gold: Mapping[str, list[str]]) -> list[AuditRow]:
    """`gold` gives accepted answers by normalised question, for rows that have none."""
    rows, reading = [], Reading(str(path))
    for place, cells in read_table(path, HeaderKeys(_TEXT_COLUMNS, _LABEL_COLUMNS), reading):
        try:
            for row in _rows({column_key(name): value for name, value in cells.items()}, gold):
                rows.append(replace(row, topic=row.topic or normalised(row.question.question or row.text)))
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            reason = f"it has no {error}" if isinstance(error, KeyError) else str(error).splitlines()[0]
            raise UserError(f"{path}, {place}: {reason}. docs/judge.md lists the layouts.") from error
    if not rows:
        raise UserError(f"{path} holds no rows to audit.")
    resolve_choices([row.question for row in rows], reading)
    return rows


def choose(rows: list[AuditRow], half: Half | None, limit: int | None) -> list[AuditRow]:
    """One half by topic, in an order that is shuffled and always the same, so that a limit takes a fair sample."""

    def lot(row: AuditRow) -> bytes:
        return hashlib.sha256(row.topic.encode()).digest()

    kept = [row for row in rows if half is None or lot(row)[-1] % 2 == (half == "report")]
    return sorted(kept, key=lot)[:limit]


def _rows(cells: dict[str, Any], gold: Mapping[str, list[str]]) -> Iterator[AuditRow]:
    asked = str(cells.get("question") or "").strip()
    samples = [plain_text(str(each)) for each in as_list(cells.get("samples") or cells.get("sample"))]
    if "gpt3sentences" in cells:
        answer, samples = tuple(cells["gpt3sentences"]), cells["gpt3textsamples"]
        for place, (sentence, label) in enumerate(zip(answer, cells["annotation"], strict=True)):
            yield AuditRow(Question(), sentence, samples, _label(label), cells["gpt3text"], answer, place)
    elif "goldenanswer" in cells:
        question = Question(question=asked, gold=as_list(str(cells["goldenanswer"]).split("/")))
        for system in (name.removeprefix("judge") for name in cells if name.startswith("judge")):
            if not cells.get("improper") and cells[f"answer{system}"] is not None:
                yield AuditRow(question, str(cells[f"answer{system}"]), [], _label(cells[f"judge{system}"]))
    elif samples and "sentence" not in cells and cells.keys() & {"text", "sentences"}:
        # An answers file. Its `correct` may be a judge's own work, so it is no label.
        label = _label(next((cells[name] for name in _LABEL_COLUMNS if name in cells and name != "correct"), None))
        stored = Answer(text=cells.get("text"), sentences=cells.get("sentences"))
        answer = tuple(sentence.text for sentence in sentences_to_judge(stored))
        for place, sentence in enumerate(answer):
            yield AuditRow(Question(question=asked), sentence, samples, label, answer=answer, place=place)
    else:
        text = next((cells[name] for name in _TEXT_COLUMNS if name in cells), None)
        accepted = as_list(cells.get("gold")) or gold.get(normalised(asked), [])
        if text is None:
            raise ValueError("it has no column called sentence, answer or text")
        how = fields_of({name: cells[name] for name in ("choices", "grading", "answerable") if name in cells}, None)
        question = Question.model_validate(how | {"question": asked, "gold": accepted})
        if not (samples or question.is_labelled):
            raise ValueError("it has neither 'samples' nor 'gold'. Add one, or name a file of questions with --gold")
        label = _label(next((cells[name] for name in _LABEL_COLUMNS if name in cells), None))
        yield AuditRow(question, plain_text(str(text).strip()), samples, label)


def _label(value: Any) -> bool | None:
    word = str(value).strip().casefold()
    if word not in _LABELS and word not in _NO_LABEL:
        raise ValueError(f"the label {value!r:.40} is neither yes nor no")
    return _LABELS.get(word)
