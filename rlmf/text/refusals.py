"""Whether a whole answer declines to answer."""

from rlmf.text.clauses import acts_of
from rlmf.text.declining import mentions_no_answer
from rlmf.text.labels import is_a_label
from rlmf.text.markdown import blocks, without_marker
from rlmf.text.sentences import paragraphs


def declines(text: str) -> bool:
    """Some part says that there is no answer to give, and no part gives one."""
    if any(block.kind in ("code", "row") for block in blocks(text)):
        return False
    has_declined = lists_advice = False
    for line, is_prose in paragraphs(text):
        words = without_marker(line)
        # What is listed after a refusal is where else to look, or what it can do instead.
        is_advice = lists_advice and words != line
        acts = set[str]()
        for act in acts_of(words, after_declining=has_declined):
            if act == "claim" and act not in acts and not is_advice and not is_a_label(words, is_heading=not is_prose):
                return False
            acts.add(act)
        has_declined = has_declined or not {"declines", "no_answer"}.isdisjoint(acts)
        lists_advice = is_advice or (has_declined and line.endswith(":") and "aside" in acts)
    return has_declined


def abstains(text: str) -> bool:
    """For a question that has no answer: the text declines, or says so among its reasons."""
    return mentions_no_answer(text) or declines(text)
