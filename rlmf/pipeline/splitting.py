"""A run's splits. Once it has trained, its questions keep their sides, whatever rows are added."""

import logging
from collections.abc import Sequence
from functools import partial

from rlmf.core.records import Question
from rlmf.data.splits import SPLITS, split_as_before, split_questions
from rlmf.evaluation.trained_on import is_among
from rlmf.pipeline.config import Config
from rlmf.pipeline.questions import draft_questions, seen_after, seen_before
from rlmf.pipeline.stage import Splits, digest
from rlmf.runs import RunRecord, by_key_path
from rlmf.support.files import read_records

logger = logging.getLogger(__name__)

_OF_THE_CUT = ("seed", "data.seed", "data.validation", "data.test")


def splits_for(
    config: Config, questions: Sequence[Question], record: RunRecord, *, overwrite: bool
) -> tuple[Splits, bool]:
    """And whether they are the stored ones with rows added. With `overwrite`, new rows make new splits."""
    seen = seen_before(config) if config.sft or config.train else None
    was_trained_on = partial(is_among, hashes=seen) if seen else None
    if not _has_trained_on_its_splits(config, record):
        return split_questions(questions, config.data, config.seed, was_trained_on), False
    anew = split_questions([each.model_copy() for each in questions], config.data, config.seed, was_trained_on)
    recorded = record.stages["data"].fingerprint.get("data")
    if digest(anew.values()) == recorded:
        return anew, False
    earlier = {name: list(read_records(config.folder.split(name), Question)) for name in SPLITS}
    # A borrowed pre-SFT may have learned from rows that are new to this run.
    was_trained_on = partial(is_among, hashes=seen_after(config, []))
    if (found := split_as_before(questions, earlier, config.data, config.seed, was_trained_on)) is None:
        return anew, False
    kept, added = found
    if overwrite and any(added.values()):
        return anew, False
    splits = {name: _with_added(config, name, kept[name], added[name]) for name in SPLITS}
    if any(added.values()):
        sizes = ", ".join(f"{len(added[name])} for {name}" for name in SPLITS)
        logger.info("The run's questions keep their splits, and there are new ones: %s.", sizes)
        if not config.train:
            logger.warning(
                "Only RL learns from new questions, and this run has none. To train its model on them, "
                "pass the run as --model, with another --out."
            )
    return splits, digest(splits.values()) != recorded


def _with_added(config: Config, split: str, kept: list[Question], added: list[Question]) -> list[Question]:
    """A stage takes the head of a split, so the new questions must not all stand at its end."""
    if not added:
        return kept
    if split == "train":
        # RL takes those after pre-SFT's.
        drafted = set(map(id, draft_questions(config, kept) if config.sft else []))
        return [*(each for each in kept if id(each) in drafted), *added, *(e for e in kept if id(e) not in drafted)]
    places = [(place / len(part), each) for part in (kept, added) for place, each in enumerate(part)]
    return [each for _, each in sorted(places, key=lambda placed: (not placed[1].is_labelled, placed[0]))]


def _has_trained_on_its_splits(config: Config, record: RunRecord) -> bool:
    """And they are still to be cut as they were."""
    trained = any(entry.holds_weights and "data" in entry.fingerprint for entry in record.stages.values())
    if not (trained and "data" in record.stages and all(config.folder.split(name).is_file() for name in SPLITS)):
        return False
    was, now = config.folder.settings(), by_key_path(config.model_dump(mode="json"))
    return all(was.get(key) == now.get(key) for key in _OF_THE_CUT)
