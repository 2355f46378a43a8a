"""Signals that need no training, and what each signal costs in the model's tokens.

An answer's `signal_tokens` holds the costs. For `stated` they are the tags and numbers written, and for `intrinsic` and
`sample_entropy` the samples, without the judge's tokens. For `p_true`, `p_ik` and `p_yes` they are the prompt that is
read, and for `log_probability` the prompt and the answer.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

from scipy.stats import entropy

from rlmf.core.records import Answer, Message
from rlmf.core.tags import TAG, find_spans, plain_text, without_thinking
from rlmf.data.splits import normalised
from rlmf.evaluation.scoring import plain_answer
from rlmf.models.engine import Completion
from rlmf.models.engines.hosted import HostedEngine
from rlmf.support.progress import in_batches

if TYPE_CHECKING:
    from rlmf.models.chat import Chat, Tokens
    from rlmf.models.engines.transformers import TransformersEngine

Values = Mapping[str, float | None]

_ANSWERS_AT_ONCE = 32


def with_signals(answer: Answer, signals: Values, tokens: Values) -> Answer:
    """What this probe could not measure does not erase what the answer had."""

    def merged(old: Values | None, new: Values) -> Values:
        return {**new, **(old or {}), **{name: value for name, value in new.items() if value is not None}}

    update = {"signals": merged(answer.signals, signals), "signal_tokens": merged(answer.signal_tokens, tokens)}
    return answer.model_copy(update=update)


def sample_entropy(answer: Answer) -> float | None:
    """In nats, over the answer and its samples. Texts that differ only in case or punctuation are one.

    Texts are compared as written and not by meaning, so it suits short answers only.
    """
    if not answer.samples:
        return None
    texts = [plain_answer(answer), *map(plain_text, answer.samples)]
    return float(entropy(list(Counter(map(normalised, texts)).values())))


def drawing_costs(chat: "Chat", answer: Answer) -> dict[str, float | None]:
    """The tokens written beyond the plain answer: its tags and numbers, or its samples."""
    costs: dict[str, float | None] = {}
    if answer.text and TAG.search(answer.text):
        costs["stated"] = len(chat.encode(without_thinking(answer.text))) - len(chat.encode(plain_answer(answer)))
    if answer.samples:
        costs |= dict.fromkeys(("intrinsic", "sample_entropy"), sum(len(chat.encode(s)) for s in answer.samples))
    return costs


def log_probabilities(
    local: "TransformersEngine", prompts: Sequence[list[Message]], answers: Sequence[Answer]
) -> list[tuple[float | None, int]]:
    """Per answer: the log-probability of its words after its prompt, and the tokens that were read to find it."""
    found: list[tuple[float | None, int]] = []
    for batch in in_batches("Log-probabilities", list(zip(prompts, answers, strict=True)), "answers", _ANSWERS_AT_ONCE):
        rows = [(local.chat.prompt(asked), *_words(local.chat, a.text or plain_answer(a))) for asked, a in batch]
        contexts = [prompt + tokens[:place] for prompt, tokens, places in rows for place in places]
        logs = iter(local.log_probabilities(contexts, [tokens[p] for _, tokens, places in rows for p in places]))
        for prompt, tokens, places in rows:
            found.append((sum(next(logs) for _ in places) if places else None, len(prompt) + len(tokens)))
    return found


def served_log_probabilities(
    engine: HostedEngine, prompts: Sequence[list[Message]], answers: Sequence[Answer]
) -> list[tuple[float | None, int]]:
    """The same from a server that scores a given text."""
    found: list[tuple[float | None, int]] = []
    for batch in in_batches("Log-probabilities", list(zip(prompts, answers, strict=True)), "answers", _ANSWERS_AT_ONCE):
        read = engine.read([asked for asked, _ in batch], [a.text or plain_answer(a) for _, a in batch])
        found += [(_sum_over_words(each), each.prompt_tokens) for each in read]
    return found


def _sum_over_words(completion: Completion) -> float | None:
    tokens = completion.tokens or []
    offsets = pairwise(accumulate((len(token.text) for token in tokens), initial=0))
    # A token without text holds the first bytes of the next character.
    places = _in_sentences(completion.text, [(first, max(last, first + 1)) for first, last in offsets])
    logs = [log for place in places if (log := tokens[place].logprob) is not None]
    return sum(logs) if logs and len(logs) == len(places) else None


def _words(chat: "Chat", text: str) -> tuple["Tokens", list[int]]:
    encoded = chat.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    return encoded["input_ids"], _in_sentences(text, encoded["offset_mapping"])


def _in_sentences(text: str, offsets: Iterable[tuple[int, int]]) -> list[int]:
    """The places of the tokens that are no tag and no confidence."""
    spans = [(span.start, span.end) for span in find_spans(text) if span.kind == "sentence"] or [(0, len(text))]
    return [
        place
        for place, (first, last) in enumerate(offsets)
        if any(first < end and start < last for start, end in spans)
    ]
