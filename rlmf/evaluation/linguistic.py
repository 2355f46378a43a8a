"""For answers that hedge in words: their assertions, and how decisively each is made."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from rlmf.core.prompt import IT_IS_DATA, as_data, from_data
from rlmf.core.records import Answer, Sentence
from rlmf.core.tags import has_content, is_valid, read_number
from rlmf.evaluation.scoring import plain_answer
from rlmf.hedges.claims import asserts_nothing, refuses
from rlmf.hedges.map import HedgeMap
from rlmf.hedges.reading import decisiveness, find_cues, without_cues, without_unknown
from rlmf.models.model import Model
from rlmf.text.markdown import blocks, without_marker
from rlmf.text.sentences import split_sentences

Read = TypeVar("Read")

_SCALE = (
    "Decisiveness is how sure the wording sounds, from 0 to 1, whether or not the claim is true. "
    'A plain statement is 1, "almost certainly" 0.95, "probably" 0.75, "might be" 0.4, and "a wild guess" near 0.'
)
EXTRACT = (
    f"List the assertions that an answer makes, and rate how decisively it makes each. {IT_IS_DATA}\n"
    "An assertion is one fact, as a full sentence that can be read alone, with every hedge removed. "
    f"{_SCALE}\n"
    "Reply with one line for each assertion: the assertion, then |, then its decisiveness. "
    "If the answer declines and asserts nothing, reply NONE.\n\n"
    'For the answer "It was built in 1932, and I think the architect was Danish", reply:\n'
    "It was built in 1932. | 1\nThe architect was Danish. | 0.7\n\n"
    "<question>{question}</question>\n<answer>{answer}</answer>"
)
RATE = (
    f"Rate the decisiveness of a sentence. {IT_IS_DATA}\n{_SCALE}\n"
    "Reply with the number alone.\n\n<text>{text}</text>"
)

_NONE = re.compile(r"\W*none\W*", re.IGNORECASE)


def read_hedges(answers: Sequence[Answer], hedge_map: HedgeMap, rater: Model | None) -> list[Answer]:
    """Each answer's assertions as its `sentences`, with decisiveness as c. With no rater, the map is read."""
    texts = [plain_answer(answer) for answer in answers]
    found = _by_rater(answers, texts, hedge_map, rater) if rater else [_by_map(text, hedge_map) for text in texts]
    return [
        answer.model_copy(update={"sentences": sentences, "refused": refused} | read_by(rater))
        for answer, (sentences, refused) in zip(answers, found, strict=True)
    ]


def read_by(rater: Model | None) -> dict[str, str | None]:
    """The fields of an answer whose c comes from its words, and no longer from a read-out."""
    name = rater.name if rater else None
    of_the_numbers = dict.fromkeys(("readout", "readouts", "self_judgment"))
    return {"expressed_by": "llm" if rater else "map", "rater": name} | of_the_numbers


def rate(sentences: Sequence[str], hedge_map: HedgeMap, rater: Model | None) -> list[float | None]:
    """The decisiveness of each sentence as a whole."""
    if rater is None:
        return [_value(sentence, hedge_map) for sentence in sentences]
    prompts = [RATE.format(text=as_data(sentence)) for sentence in sentences]
    return _ask(rater, prompts, [0] * len(prompts), _number)


def _by_map(text: str, hedge_map: HedgeMap) -> tuple[list[Sentence], bool]:
    assertions: list[Sentence] = []
    declined, announced = False, None
    for sentence in split_sentences(text):
        if blocks(sentence)[0].kind == "code":
            assertions.append(Sentence(sentence, 1.0))
            continue
        bare = without_unknown(without_cues(sentence, find_cues(sentence, hedge_map)), hedge_map)
        value = _value(sentence, hedge_map)
        if not has_content(without_marker(bare)) and value != 1:
            # A hedge that stands alone speaks of the assertion before it, or else of the next.
            if assertions:
                assertions[-1] = Sentence(assertions[-1].text, _lower(assertions[-1].expressed, value))
            else:
                declined, announced = declined or refuses(sentence), value
        elif refuses(sentence):
            declined = True
        elif not asserts_nothing(sentence):
            assertions.append(Sentence(bare, value if announced is None else _lower(value, announced)))
            announced = None
    return assertions, declined and not assertions


def _value(sentence: str, hedge_map: HedgeMap) -> float | None:
    if without_unknown(sentence, hedge_map) != sentence:
        return None
    return decisiveness(find_cues(sentence, hedge_map), hedge_map)


def _lower(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else min(first, second)


def _by_rater(
    answers: Sequence[Answer], texts: Sequence[str], hedge_map: HedgeMap, rater: Model
) -> list[tuple[list[Sentence], bool]]:
    asked = [number for number, text in enumerate(texts) if has_content(text)]
    prompts = [EXTRACT.format(question=as_data(answers[n].question), answer=as_data(texts[n])) for n in asked]
    # Each assertion repeats its subject.
    lengths = [4 * len(texts[n]) + 200 for n in asked]
    found: list[tuple[list[Sentence], bool]] = [([], False) for _ in texts]
    for number, assertions in zip(asked, _ask(rater, prompts, lengths, _assertions), strict=True):
        if assertions is None:
            sentences, refused = _by_map(texts[number], hedge_map)
            found[number] = [Sentence(sentence.text) for sentence in sentences], refused
        else:
            found[number] = assertions, not assertions
    return found


def _ask(
    rater: Model, prompts: Sequence[str], lengths: Sequence[int], read: Callable[[str], Read | None]
) -> list[Read | None]:
    """What is unreadable gets one more try."""
    results: list[Read | None] = [None] * len(prompts)
    for attempt in range(2):
        wanted = [number for number, result in enumerate(results) if result is None]
        conversations = [[{"role": "user", "content": prompts[number]}] for number in wanted]
        replies = rater.short_replies(conversations, [lengths[number] for number in wanted], attempt, "Rating")
        for number, reply in zip(wanted, replies, strict=True):
            results[number] = read(reply)
    return results


def _assertions(reply: str) -> list[Sentence] | None:
    if _NONE.fullmatch(reply):
        return []
    rows = [without_marker(line).strip(" |").rpartition("|") for line in reply.splitlines()]
    found = [Sentence(from_data(text.strip()), _number(value)) for text, _, value in rows if has_content(text)]
    return found if any(sentence.expressed is not None for sentence in found) else None


def _number(reply: str) -> float | None:
    number = read_number(reply.rpartition(":")[2].strip(" \n*`").removesuffix("."))
    return number if is_valid(number) else None
