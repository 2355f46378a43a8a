"""Token limits of `auto`: a few answers are drawn first, and the limits are sized to hold them."""

import logging
import math
import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from rlmf.core.records import Answer, Question, Sentence
from rlmf.core.tags import plain_text
from rlmf.models.model import Model
from rlmf.pipeline.config import DRAFT_LIMIT, SAMPLING_LIMIT, Config, load_config
from rlmf.pipeline.processes import in_own_process
from rlmf.pipeline.questions import drafting_profile, that_fit
from rlmf.runs import RunFolder, RunRecord
from rlmf.text.sentences import split_sentences

logger = logging.getLogger(__name__)

_QUESTIONS, _SAMPLES = 64, 2
# An answer that is cut off here gets four times as much.
_FIRST_LIMIT = 64
# Of the pilot's answers. The rest of the tenth that may be lost is left for the pilot's own error.
_WHOLE, _WITH_A_SENTENCE = 0.85, 0.97
_MARGIN = 1.25


def with_limits(
    config: Config, questions: Sequence[Question], record: RunRecord, *, dry_run: bool, overwrite: bool = False
) -> Config:
    """The config with a number for each `auto`. A dry run draws nothing, and leaves them as they are."""
    if not (config.auto and (config.sft or config.train)):
        return config
    if sized := with_earlier_limits(config, record, overwrite=overwrite):
        return sized
    if dry_run:
        return config
    # The same pilot for every seed, so that runs which differ in nothing else can be pooled.
    drawn = random.Random(0).sample(questions, min(_QUESTIONS, len(questions)))
    if not (fitting := that_fit(config, drawn, quietly=True)):
        return config
    logger.info("Drawing a few answers, to size the token limits.")
    sized = config.with_limits(in_own_process("pilot", partial(_measure, config, fitting)))
    logger.info("%s.", ", ".join(f"{key} is {limit}" for key, limit in sized.limits.items() if key in config.auto))
    return sized


def with_earlier_limits(config: Config, record: RunRecord, *, overwrite: bool = False) -> Config | None:
    """The config with the limits that its run was already sized to, or None if a pilot has to size them."""
    earlier = _sized_earlier(config, record, overwrite)
    return config.with_limits(earlier.limits) if earlier else None


def _sized_earlier(config: Config, record: RunRecord, overwrite: bool) -> Config | None:
    """The config whose limits this run's results, or the pre-SFT that it borrows, already rest on."""
    own = config.folder.config
    if record.stages.keys() & {"select", "drafts", "sft", "train"} and own.is_file():
        stored = load_config(str(own))
        # Without --overwrite, other files can only add to the run's questions.
        has_other_data = overwrite and _names(stored) != _names(config)
        if _what_is_asked(stored) == _what_is_asked(config) and not has_other_data:
            return stored
    theirs = config.sft and config.sft.from_run and RunFolder.at(config.sft.from_run).config
    return load_config(str(theirs)) if theirs and theirs.is_file() else None


def _what_is_asked(config: Config) -> object:
    drafts = config.sft and config.sft.drafts.model_dump(include={"instruction", "examples", "lengths"})
    return config.model, drafts or config.instruction, config.system_prompt, config.passage_template


def _names(config: Config) -> list[str]:
    return [Path(source).name for source in config.data.sources]


def _measure(config: Config, questions: Sequence[Question]) -> dict[str, int]:
    from rlmf.models.loading import load_chat
    from rlmf.training.sft.drafts import marked_target, with_tags

    profile, sft = config.profile, config.sft
    if sft:
        profile = drafting_profile(config)
        questions = list(map(sft.drafts.directed, questions))
    sampling = profile.sampling.model_copy(update={"max_tokens": _FIRST_LIMIT})
    model = Model(config.model, profile.model_copy(update={"sampling": sampling}), engine=config.engine)
    texts = [each.text for group in model.sample(questions, _SAMPLES, seed=0) for each in group]
    chat = load_chat(model.name)

    def room_for(texts: Sequence[str], share: float) -> int:
        # One token ends the answer, or shows that a sentence has ended.
        lengths = [len(chat.encode(text)) + 1 for text in texts] or [0]
        return math.ceil(_MARGIN * np.quantile(lengths, share, method="higher"))

    if not sft:
        return {SAMPLING_LIMIT: max(config.sampling.max_tokens, room_for(texts, _WITH_A_SENTENCE))}
    limit = sft.drafts.applied_to(config.profile).sampling.max_tokens
    if DRAFT_LIMIT in config.auto:
        firsts = [sentence for text in texts for sentence in split_sentences(plain_text(text))[:1]]
        limit = max(limit, room_for(texts, _WHOLE), room_for(firsts, _WITH_A_SENTENCE))

    targets = []
    for tokens in map(chat.encode, texts):
        text = chat.decode(tokens[:limit])
        sentences = [Sentence(each, intrinsic=0.5) for each in split_sentences(plain_text(text))]
        draft = Answer(text=text, sentences=sentences, truncated=len(tokens) >= limit)
        if marked := marked_target(draft, with_tags(sft.decimals, config.profile)):
            targets.append(config.profile.ending(marked[0], 0.5, sft.decimals))
    return {DRAFT_LIMIT: limit, SAMPLING_LIMIT: max(config.sampling.max_tokens, room_for(targets, _WITH_A_SENTENCE))}
