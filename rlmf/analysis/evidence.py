"""Answers files and run folders to the sets of answers that a report rests on."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rlmf.analysis.answer_files import AnswersFile, GivenPath, Part, files_in
from rlmf.analysis.answer_sets import AnswerSet, SeededAnswer, question_of, question_text
from rlmf.analysis.lineup import Entrant, Lineup
from rlmf.analysis.training_log import TrainingLog, read_training_log
from rlmf.analysis.typed_labels import TypedLabels
from rlmf.analysis.variants import SystemFolder, variants_of
from rlmf.core.records import Answer
from rlmf.core.systems import BASE, RLMF, SFT, SYSTEMS
from rlmf.data.answers import read_answers
from rlmf.data.splits import SPLIT_NAMES
from rlmf.readouts.best_signal import signal_named
from rlmf.support.errors import UserError

Name = tuple[str, str]
"""A system and a dataset."""
_Found = Sequence[tuple[AnswersFile, list[Answer]]]
_Names = Mapping[tuple[AnswersFile, str | None], Entrant]
"""By a file and the `system` that a row in it names."""
_LEAST_OVERLAP = 0.1


@dataclass(frozen=True)
class Evidence:
    """All that was read for one report, sorted into systems, datasets and splits. It holds no figure yet.

    Rows of one system and dataset are pooled if their `seed` differs, or they have none and come from different runs. A
    row with no `system` takes its file's name. Rows of the train split are reported only where there are no others.
    """

    reported: list[AnswerSet]
    is_of_test: bool
    """They are test answers, and not validation answers in their place."""
    validation: dict[Name, AnswerSet]
    """Only for those that are reported on their test answers."""
    checkpoints: dict[Name, dict[int, AnswerSet]]
    unfinished: set[Name]
    """Those that are reported on their latest checkpoint."""
    training: list[TrainingLog]
    notes: list[str]
    systems: dict[str, Entrant]
    files: dict[Name, AnswersFile]
    """The first that holds each one's answers, and so leads to its calibration."""
    baseline: str | None
    """The system that the user named as such."""
    typed: TypedLabels | None
    """What people typed into the review sheet. The answers have those labels already."""

    def lineup(self, dataset: str) -> Lineup:
        """Which system is compared with which, among those that answered this dataset."""
        sets = (of for of in self.reported if of.dataset == dataset)
        return Lineup.of((replace(self.systems[of.system], plain=of.plain) for of in sets), self.baseline)


@dataclass
class _Gathered:
    """The rows of one system on one dataset."""

    parts: dict[Part, list[SeededAnswer]] = field(default_factory=lambda: defaultdict(list))
    sources: dict[tuple[Part, str, str], AnswersFile] = field(default_factory=dict)
    notes: set[str] = field(default_factory=set)
    files: list[AnswersFile] = field(default_factory=list)

    def add(self, name: Name, part: Part, row: SeededAnswer, file: AnswersFile, *, may_repeat: bool) -> None:
        question = question_of(row.answer)
        if question and (first := self.sources.setdefault((part, row.seed, question), file)) is not file:
            if may_repeat:
                both = f"{first.given.path} and {file.given.path}"
                self.notes.add(f"Where {both} hold a system with the same seed, the first is used.")
                return
            raise UserError(
                f"{first.path} and {file.path} both hold {name[0]} on {name[1]}, with the same questions and seed. To "
                "compare them, name them: old=PATH new=PATH. To pool them, give them different 'seed' numbers."
            )
        self.parts[part].append(row)
        if not self.files or self.files[-1] is not file:
            self.files.append(file)

    def of_split(self, split: str) -> list[SeededAnswer]:
        if split == "validation":
            return self.parts["validation"] or self.parts["file"]
        return self.parts["test"] + self.parts["file"]

    @property
    def steps(self) -> list[int]:
        return sorted(part for part in self.parts if isinstance(part, int))


def read_evidence(
    paths: Sequence[Path | GivenPath],
    split: str,
    baseline: str | None = None,
    signal: str | None = None,
    labels: Callable[[Sequence[Answer]], TypedLabels] | None = None,
) -> Evidence:
    """`baseline` is a system's name, or one of the paths. `signal` is preferred where no confidence is stated."""
    every = (each if isinstance(each, GivenPath) else GivenPath(each) for each in paths)
    given = list({(each.path.resolve(), each.name): each for each in every}.values())
    folders = list({each.path.resolve(): each.path for each in given}.values())
    found = [(file, answers) for file in files_in(given) if (answers := _asked_for(file))]
    if typed := labels and labels([answer for _, answers in found for answer in answers]):
        found = [(file, typed.apply(answers)) for file, answers in found]
    systems, names, notes = _systems(found)
    gathered = _gather(found, names)
    notes += [f"{each.name} is {each.only}, the best system in {each.path}." for each in given if each.only]
    chosen = {name: rows for name, each in gathered.items() if (rows := each.of_split(split))}
    notes += sorted(note for each in gathered.values() for note in each.notes)
    validation, unfinished = {}, set()
    # The untrained model's answers are no reason to leave out a run that is still training.
    only_base = all(AnswerSet(*name, rows).plain for name, rows in chosen.items()) or (
        all(systems[name].role == BASE for name, _ in chosen) and any(each.steps for each in gathered.values())
    )
    is_of_test = split == "test" and bool(chosen) and not (only_base and gathered.keys() - chosen.keys())
    if is_of_test:
        validation = {name: rows for name in chosen if (rows := gathered[name].parts["validation"])}
        if waiting := [" on ".join(name) for name in sorted(gathered.keys() - chosen.keys())]:
            notes.append(f"Left out of the tables, for lack of test answers: {', '.join(waiting)}.")
    else:
        chosen = {}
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
        raise UserError(f"There are no {what} in {', '.join(map(str, folders))}. {advice}")
    rank = {BASE: 0, SFT: 1}

    def place(name: Name) -> tuple[str, int, str, int]:
        system = systems[name[0]]
        return name[1], rank.get(system.role or "", 2), system.role or "", system.order

    order = sorted(chosen, key=place)
    reported = {name: systems[name] for name, _ in order}
    prefer = signal_named(signal, [row.answer for rows in chosen.values() for row in rows])

    def as_a_set(name: Name, rows: Sequence[SeededAnswer]) -> AnswerSet:
        is_for_accuracy = len(reported) > 1 and systems[name[0]].role == BASE
        return replace(AnswerSet.of(*name, rows), prefer=prefer, is_for_accuracy=is_for_accuracy)

    return Evidence(
        reported=[as_a_set(name, chosen[name]) for name in order],
        is_of_test=is_of_test,
        validation={name: as_a_set(name, rows) for name, rows in validation.items()},
        checkpoints={
            name: {step: AnswerSet.of(*name, each.parts[step]) for step in each.steps}
            for name, each in sorted(gathered.items())
            if each.steps
        },
        unfinished=unfinished,
        training=[log for path in folders if path.is_dir() and (log := read_training_log(path))],
        notes=list(dict.fromkeys(notes)),
        systems=reported,
        files={name: gathered[name].files[0] for name in order},
        baseline=None if baseline is None else _named(baseline, reported, names),
        typed=typed,
    )


def _asked_for(file: AnswersFile) -> list[Answer]:
    answers, only = read_answers(file.path), file.given.only
    return [each for each in answers if _folded(file.system_of(each.system)) == _folded(only)] if only else answers


def _systems(found: _Found) -> tuple[dict[str, Entrant], _Names, list[str]]:
    """The systems by name, the one that each row belongs to, and notes on the runs that are not alike."""

    def written(file: AnswersFile, system: str | None) -> str:
        return file.given.name or file.system_of(system)

    spelled = spellings(written(file, answer.system) for file, answers in found for answer in answers)
    every = [(file, system) for file, answers in found for system in dict.fromkeys(a.system for a in answers)]
    families = {(file, system): spelled[written(file, system)] for file, system in every}
    ours = _with_a_role(found, families)
    sources: dict[str, dict[SystemFolder, None]] = defaultdict(dict)
    for (file, _), family in families.items():
        if file.source:
            sources[family][file.source] = None
    variants = {family: variants_of(family, list(each)) for family, each in sources.items()}
    systems: dict[str, Entrant] = {}
    names = {}
    for (file, system), family in families.items():
        name = names[file, system] = variants[family][0][file.source] if file.source else family
        known = systems.setdefault(name, Entrant(name, family if family in ours else None, family, len(systems)))
        if file.source:
            systems[name] = replace(known, runs=known.runs | {file.source.run.path.resolve()})
    notes = [note for _, each in variants.values() for note in each]
    rules = {name: file.source.rules for (file, _), name in names.items() if file.source}
    newest = max(filter(None, rules.values()), default=0)
    if older := [name for name, version in rules.items() if version and version < newest]:
        notes.append(
            f"An earlier release judged and graded {', '.join(older)}, by other rules than the rest, so a difference "
            "may be no more than that. Repeat the command that made them with `--overwrite --keep-samples`."
        )
    return systems, {key: systems[name] for key, name in names.items()}, notes


def _with_a_role(found: _Found, families: Mapping[tuple[AnswersFile, str | None], str]) -> set[str]:
    """The names that mean what the table of systems says. A user's own system may be called `sft` or `human` too.

    They are those of a run, or of a path that holds several systems and none with another name. A run of one system
    counts only while the user has no system of their own to put before or after it.
    """
    plain = {file for file, answers in found if all(answer.expressed_by == "none" for answer in answers)}
    own = {name for (file, _), name in families.items() if name not in SYSTEMS or file.given.name}
    held = defaultdict(set)
    for (file, _), name in families.items():
        held[file.origin].add(name)

    def counts(file: AnswersFile) -> bool:
        several = len(held[file.origin]) > 1
        if file.source:
            return several or not own
        return (several or len(held) == 1) and not held[file.origin] & own

    return {name for (file, _), name in families.items() if counts(file) or file in plain} - own


def _named(baseline: str, reported: Mapping[str, Entrant], names: _Names) -> str:
    """A path stands for the most trained system in it."""
    if name := next((name for name in reported if _folded(name) == _folded(baseline)), None):
        return name
    path = Path(baseline).resolve()
    held = [each for (file, _), each in names.items() if file.given.path.resolve() == path and each.name in reported]
    if not held:
        raise UserError(
            f"--baseline is '{baseline}', which is neither a system of this report nor one of its paths. "
            f"Name one of: {', '.join(reported)}."
        )
    return max(held, key=lambda each: (each.role == RLMF, each.place[0], -each.order)).name


def _gather(found: _Found, names: _Names) -> dict[Name, _Gathered]:
    def written(file: AnswersFile, answer: Answer) -> str:
        return answer.dataset or ("unnamed" if file.part is None else file.stem)

    datasets = spellings(written(file, answer) for file, answers in found for answer in answers)
    rows = []
    for file, answers in found:
        systems = {system: names[file, system] for system in {answer.system for answer in answers}}
        rows += [(file, answer, systems[answer.system], datasets[written(file, answer)]) for answer in answers]
    asked: dict[Name, set[str]] = defaultdict(set)
    for _, answer, system, dataset in rows:
        asked[system.name, dataset].add(question_text(answer))
    same = _same_datasets(asked)
    gathered: dict[Name, _Gathered] = defaultdict(_Gathered)
    for file, answer, system, dataset in rows:
        name = system.name, dataset
        if others := same.get(name):
            question = question_text(answer)
            name = system.name, next((each for each in others if question in asked[each]), others[0])[1]
            gathered[name].notes.add(
                f"{system.name} on {dataset} is reported under {name[1]}, which has its questions."
            )
        unseeded = "" if file.part is None else str(file.given.path)
        row = SeededAnswer(answer, unseeded if answer.seed is None else str(answer.seed), file.source is not None)
        part = _own_part(answer.split) if file.part is None else file.part
        # Variants of a run each evaluate the pre-SFT and the baselines that they share.
        gathered[name].add(name, part, row, file, may_repeat=file.source is not None and system.comes_before_rl)
    for name, each in gathered.items():
        if (trained_on := each.parts.pop("train", [])) and each.parts:
            each.notes.add(f"Left out {len(trained_on):,} answers of {' on '.join(name)}, whose split is train.")
        elif trained_on:
            each.parts["file"] = trained_on
    return gathered


def _same_datasets(asked: Mapping[Name, set[str]]) -> dict[Name, list[Name]]:
    """For answers on a dataset that no earlier system has, the earlier datasets that hold their questions.

    A dataset is named after a file, and two systems may have been asked the same questions from different files.
    """
    firsts: dict[str, Name] = {}
    same: dict[Name, list[Name]] = {}
    for (system, dataset), questions in asked.items():
        if dataset in firsts:
            continue
        others = [other for other in firsts.values() if other[0] != system and (system, other[1]) not in asked]
        shared = {
            other: len(questions & asked[other] - {""}) / min(len(questions), len(asked[other])) for other in others
        }
        if alike := [
            other for other in sorted(others, key=lambda each: -shared[each]) if shared[other] >= _LEAST_OVERLAP
        ]:
            same[system, dataset] = alike
        else:
            firsts[dataset] = system, dataset
    return same


def spellings(names: Iterable[str]) -> dict[str, str]:
    """Names that differ only in case, outer spaces or Unicode form are one name, under its commonest spelling."""
    counts = Counter(names)
    folded = {name: _folded(name) for name in counts}
    commonest = {folded[name]: name.strip() for name in sorted(counts, key=lambda name: (counts[name], name))}
    return {name: commonest[folded[name]] for name in counts}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _own_part(split: str | None) -> Part:
    known = SPLIT_NAMES.get((split or "").strip().casefold())
    return known if known in ("test", "validation", "train") else "file"
