"""Earlier answers, back in the form in which the model wrote them."""

from rlmf.core.records import Question
from rlmf.core.tags import TAG, tag
from rlmf.hedges.map import HedgeMap
from rlmf.hedges.reading import decisiveness, find_cues, without_cues, without_unknown
from rlmf.text.sentences import split_sentences


def with_tagged_history(question: Question, hedge_map: HedgeMap) -> Question:
    """Callers send our hedged text back. Shown that, a model copies its hedges and stops writing tags."""
    turns = [
        turn | {"content": _tagged(turn["content"], hedge_map)} if turn["role"] == "assistant" else turn
        for turn in question.messages or []
    ]
    return question.model_copy(update={"messages": turns})


def _tagged(text: str, hedge_map: HedgeMap) -> str:
    if TAG.search(text):
        return text
    pieces = []
    for sentence in split_sentences(text):
        cues = find_cues(sentence, hedge_map)
        gap, found, rest = text.partition(sentence)
        written = without_unknown(sentence, hedge_map)
        if written == sentence:
            written = tag(without_cues(sentence, cues) or sentence, f"{decisiveness(cues, hedge_map):.1f}")
        pieces += [gap * bool(found), written]
        text = rest if found else text
    return "".join(pieces) or text
