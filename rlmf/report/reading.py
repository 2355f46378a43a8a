"""Answers files and run folders to the sets of answers that a report rests on."""

import gc
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from rlmf.core.errors import UserError
from rlmf.data.answers import read_answers
from rlmf.data.splits import SPLIT_NAMES
from rlmf.report.answer_sets import AnswerSet, Row, question_of
from rlmf.report.systems import comes_before_rl
from rlmf.report.training_log import TrainingLog, read_training_log

Name = tuple[str, str]
"""A system and a dataset."""
Part = str | int
"""`test`, `validation`, a checkpoint's step, or `file` for a row outside a run folder that names no split."""


@dataclass(frozen=True)
class Evidence:
    reported: list[AnswerSet]
    validation: dict[Name, AnswerSet]
    """Only for those that are reported on their test answers."""
    checkpoints: dict[Name, dict[int, AnswerSet]]
    unfinished: set[Name]
    """Those that are reported on their latest checkpoint."""
    training: list[TrainingLog]
    notes: list[str]


@dataclass
class _Gathered:
    """The rows of one system on one dataset."""

    parts: dict[Part, list[Row]] = field(default_factory=lambda: defaultdict(list))
    sources: dict[tuple[Part, str, str], Path] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)

    def add(self, name: Name, part: Part, row: Row, file: Path, *, may_repeat: bool) -> None:
        question = question_of(row.answer)
        if question and (first := self.sources.setdefault((part, row.seed, question), file)) != file:
            if may_repeat:
                self.notes.add(f"{first} and {file} both hold {name[0]}, with the same seed. The first is used.")
                return
            raise UserError(
                f"{first} and {file} both hold {name[0]} on {name[1]}, with the same questions and seed. To compare "
                "them, give their rows different 'system' names. To pool them, give them different 'seed' numbers."
            )
        self.parts[part].append(row)

    def of_split(self, split: str) -> list[Row]:
        if split == "validation":
            return self.parts["validation"] or self.parts["file"]
        return self.parts["test"] + self.parts["file"]

    @property
    def steps(self) -> list[int]:
        return sorted(part for part in self.parts if isinstance(part, int))


def read_evidence(paths: Sequence[Path], split: str) -> Evidence:
    paths = list({path.resolve(): path for path in paths}.values())
    with _without_garbage_collection():
        gathered = _gather(paths)
    chosen = {name: rows for name, each in gathered.items() if (rows := each.of_split(split))}
    notes = sorted(note for each in gathered.values() for note in each.notes)
    validation, unfinished = {}, set()
    if split == "test" and chosen:
        validation = {name: rows for name in chosen if (rows := gathered[name].parts["validation"])}
        if waiting := [" on ".join(name) for name in sorted(gathered.keys() - chosen.keys())]:
            notes.append(f"Left out of the tables, for lack of test answers: {', '.join(waiting)}.")
    else:
        for name, each in gathered.items():
            if rows := each.of_split("validation"):
                chosen[name] = rows
            elif each.steps:
                chosen[name] = each.parts[each.steps[-1]]
                unfinished.add(name)
                notes.append(f"The answers of {name[0]} are those of its latest checkpoint, step {each.steps[-1]}.")
        if split == "test":
            notes.insert(0, "There are no test answers yet. These are validation answers, and no final figure.")
    if not chosen:
        what = "validation answers" if gathered else "answers"
        advice = "Leave out --split." if gathered else "Name answers files, or run `rlmf evaluate` first."
        raise UserError(f"There are no {what} in {', '.join(map(str, paths))}. {advice}")
    rank = {"base": 0, "sft": 1}
    order = sorted(chosen, key=lambda name: (name[1], rank.get(name[0], 2), name[0]))
    return Evidence(
        reported=[AnswerSet.of(*name, chosen[name]) for name in order],
        validation={name: AnswerSet.of(*name, rows) for name, rows in validation.items()},
        checkpoints={
            name: {step: AnswerSet.of(*name, each.parts[step]) for step in each.steps}
            for name, each in sorted(gathered.items())
            if each.steps
        },
        unfinished=unfinished,
        training=[log for path in paths if path.is_dir() and (log := read_training_log(path))],
        notes=list(dict.fromkeys(notes)),
    )


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Every row is kept, so there is nothing to collect, and looking for it doubles the time to read."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _gather(paths: Sequence[Path]) -> dict[Name, _Gathered]:
    found, seen = [], set()
    # Run folders come first, so that a file which is also named by itself is read as a part of its run.
    for path in sorted(paths, key=lambda path: not path.is_dir()):
        for file, system, part in _files(path):
            if file.resolve() in seen:
                continue
            seen.add(file.resolve())
            dataset, seed = (file.stem, str(path)) if part is not None else ("unnamed", "")
            for answer in read_answers(file):
                row = Row(answer, seed if answer.seed is None else str(answer.seed))
                found.append((answer.system or system, answer.dataset or dataset, part, row, file))
    systems, datasets = _spellings(each[0] for each in found), _spellings(each[1] for each in found)
    gathered: dict[Name, _Gathered] = defaultdict(_Gathered)
    for system, dataset, part, row, file in found:
        name = systems[system], datasets[dataset]
        # Variants of a run each evaluate the pre-SFT and the baselines that they share.
        may_repeat = part is not None and comes_before_rl(name[0])
        gathered[name].add(
            name, _own_part(row.answer.split) if part is None else part, row, file, may_repeat=may_repeat
        )
    for name, each in gathered.items():
        if (trained_on := each.parts.pop("train", [])) and each.parts:
            each.notes.add(f"Left out {len(trained_on):,} answers of {' on '.join(name)}, whose split is train.")
        elif trained_on:
            each.parts["file"] = trained_on
    return gathered


def _spellings(names: Iterable[str]) -> dict[str, str]:
    """Names that differ only in case, outer spaces or Unicode form are one name, under its commonest spelling."""
    counts = Counter(names)
    folded = {name: unicodedata.normalize("NFKC", name).strip().casefold() for name in counts}
    commonest = {folded[name]: name.strip() for name in sorted(counts, key=lambda name: (counts[name], name))}
    return {name: commonest[folded[name]] for name in counts}


def _own_part(split: str | None) -> Part:
    known = SPLIT_NAMES.get((split or "").strip().casefold())
    return known if known in ("test", "validation", "train") else "file"


def _files(path: Path) -> Iterator[tuple[Path, str, Part | None]]:
    """Each answers file, with its system where its rows name none, and the part of a run that it holds."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Name an answers file or a run folder.")
    if not (path / "eval").is_dir():
        yield from ((file, file.stem, None) for file in (_listed(path) if path.is_dir() else [path]))
        return
    for system in sorted(path.glob("eval/[!.]*/")):
        yield from ((file, system.name, "test") for file in _listed(system))
        yield from ((file, system.name, "validation") for file in _listed(system / "validation"))
        for checkpoint in sorted(system.glob("checkpoint-*/")):
            if (step := checkpoint.name.removeprefix("checkpoint-")).isdecimal():
                yield from ((file, system.name, int(step)) for file in _listed(checkpoint))


def _listed(folder: Path) -> list[Path]:
    # A name that starts with a dot is a file that is still being written.
    return sorted(folder.glob("[!.]*.jsonl"))
