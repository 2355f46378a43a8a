"""Answers files to one set of answers per system and dataset."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from rlmf.core.errors import UserError
from rlmf.core.records import Answer, Sentence
from rlmf.core.tags import is_valid, parse
from rlmf.data.answers import read_answers
from rlmf.metrics.arrays import Floats
from rlmf.metrics.floors import Confidences


@dataclass(frozen=True)
class AnswerSet:
    system: str
    dataset: str
    answers: list[Answer]

    @cached_property
    def scored(self) -> list[Answer]:
        """The answers that have a sentence with a g. The others have no place on the scale of g."""
        return [answer for answer in self.answers if any(is_valid(s.intrinsic) for s in sentences_of(answer))]

    @cached_property
    def confidences(self) -> Confidences:
        sentences = [sentence for answer in self.scored for sentence in sentences_of(answer)]
        lengths = np.array([len(sentences_of(answer)) for answer in self.scored], dtype=np.intp)
        return Confidences(
            _floats([s.expressed for s in sentences]), _floats([s.intrinsic for s in sentences]), lengths
        )

    def under_each_readout(self) -> dict[str, Confidences]:
        """The read-outs that every scored answer holds in full."""
        found = {}
        for name in sorted(self.scored[0].readouts or {}) if self.scored else []:
            values = [(answer.readouts or {}).get(name, []) for answer in self.scored]
            if list(map(len, values)) == self.confidences.lengths.tolist():
                found[name] = replace(self.confidences, c=_floats([c for each in values for c in each]))
        return found


def sentences_of(answer: Answer) -> list[Sentence]:
    return parse(answer.text or "") if answer.sentences is None else answer.sentences


def read_answer_sets(paths: Sequence[Path], split: str) -> list[AnswerSet]:
    """Read answers files, or the test answers of run folders. Systems come in the order in which they are trained."""
    grouped: dict[tuple[str, str], list[Answer]] = defaultdict(list)
    source: dict[tuple[str, str], Path] = {}
    for file in dict.fromkeys(file for path in paths for file in _files(path, split)):
        for answer in read_answers(file):
            key = answer.system or file.stem, answer.dataset or "unnamed"
            if source.setdefault(key, file) != file:
                raise UserError(f"{source[key]} and {file} both hold {key[0]} on {key[1]}. Report them one at a time.")
            grouped[key].append(answer)
    if not grouped:
        raise UserError(f"There are no answers in {', '.join(map(str, paths))}. Run `rlmf evaluate` first.")
    rank = {"base": 0, "sft": 1}
    return [
        # Sorted, so that the bootstrap does not depend on the order of the rows.
        AnswerSet(system, dataset, sorted(grouped[system, dataset], key=lambda a: (a.id or "", a.model_dump_json())))
        for system, dataset in sorted(grouped, key=lambda key: (key[1], rank.get(key[0], 2), key[0]))
    ]


def _files(path: Path, split: str) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path} does not exist. Name an answers file or a run folder.")
    pattern = "eval/*/[!.]*.jsonl" if split == "test" else "eval/*/validation/[!.]*.jsonl"
    return sorted(path.glob(pattern)) if path.is_dir() else [path]


def _floats(values: Sequence[float | None]) -> Floats:
    return np.array([value if is_valid(value) else np.nan for value in values], dtype=float)
