"""What the name of a column says that it holds."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from rlmf.data.cells import column_key

# Taken only where no other column asks.
RARELY_THE_QUESTION = ("userquestion", "usermessage", "userprompt", "customerquestion", "customermessage")
# A field's first name is its own, and wins over the others.
USUAL_NAMES = {
    field: [column_key(name) for name in names.split()]
    for field, names in {
        "question": "question questions question_text problem query user_query user_input prompt input instruction q "
        + " ".join(RARELY_THE_QUESTION),
        "answer": "gold answer answers possible_answers accepted_answers gold_answer correct_answer right_answer "
        "expected_answer reference_answer reference ground_truth answer_key target "
        "golden_answer golden_answers gold_answers expected_output",
        "context": "context contexts passage passages documents retrieved_contexts retrieved_passages ctxs "
        "retrieval_context knowledge",
        "choices": "choices options",
        "category": "category categories topic subject prop",
        "split": "split",
        "messages": "messages conversation conversations history chat",
        "system": "system system_prompt system_instruction",
        "aliases": "aliases answer_aliases",
        "answerable": "answerable",
        "grading": "grading",
        "id": "id question_id",
    }.items()
}

_RIGHT = "gold(?:en)?(?:standard)?|groundtruth|truth|gt|expected|expectation|ideal"
_RIGHT_BEFORE_A_NOUN = f"{_RIGHT}|correct|right|true|ref|reference|target|desired|canonical|official|verified|approved"
_ANSWER = "answer|ans|response|reply|output|completion|result|solution"
_SURELY_GOLD = re.compile(
    rf"(?:(?:{_RIGHT})s?){{1,2}}(?:list|array|str)?"
    rf"|(?:{_RIGHT_BEFORE_A_NOUN}){{1,2}}(?:final|short)?(?:{_ANSWER})s?(?:text|list|array|str)?"
    rf"|(?:{_ANSWER})s?(?:{_RIGHT}|ref|reference)"
)
# A reference may be a citation, a target an audience, and the accepted answers may be those besides the answer.
_PERHAPS_GOLD = re.compile(
    rf"(?:reference|target|answerkey|(?:possible|accepted|acceptable|valid|best|human)(?:{_ANSWER})"
    rf"|(?:{_RIGHT}|correct|true|target)(?:text|value|label))s?"
)
_ANY_ANSWER = re.compile(r"(?:final|short)answers?|answers?(?:text|list)s?|(?:correct|right)(?:option|choice)s?")

_PASSAGE = "context|ctx|passage|chunk|snippet|excerpt"
# These hold a title, a number or a yes as often as a text.
_PERHAPS_PASSAGE = (
    "document|doc|article|paragraph|evidence|support|background|knowledge|knowledge base|extract|abstract|story|"
    "(?:source|reference|supporting|page|grounding) (?:text|content|material|fact|sentence|info|information)|"
    "(?:retrieved|retrieval|search)(?: (?:text|content|result|source|node|fact|info|information))?"
)
_PASSAGE_NAME = re.compile(
    rf"(?P<before>(?:\w+ )*?)(?:(?P<sure>{_PASSAGE})|{_PERHAPS_PASSAGE})s?(?: (?:text|content|body|list|used)s?)?"
)
_NOT_TO_SHOW = {"negative", "neg", "irrelevant", "distractor", "wrong", "answer", "response", "without", "with"}
_THE_RIGHT_PASSAGE = {"gold", "golden", "truth", "gt", "expected", "ideal", "reference", "oracle"}

_BY_A_MODEL = "model|bot|chatbot|assistant|ai|llm|agent|actual|generated|predicted|system|rag|gpt|chatgpt|logged"
_REPLY = "response|reply|output|completion|generation|prediction"
_SURELY_A_RESPONSE = re.compile(
    rf"(?:(?:{_BY_A_MODEL}|final)?(?:{_REPLY})|(?:{_BY_A_MODEL})(?:answer|{_REPLY}))(?:text|content|s)?"
    r"|(?:assistant|bot|ai)message|generatedtext"
)
_PERHAPS_A_RESPONSE = re.compile(
    rf"(?!user|tool|human|has|is|no|http|num|max).+(?:{_REPLY}|answer)|result|assistant|bot"
)
_SAMPLES = re.compile(r"samples|sample\d+|(?:sampled|multi)(?:answers|responses|outputs)")
_LABEL_NAME = re.compile(
    r"(?:user|human|manual|expert|reviewer|customer|answer|response){0,2}(?:is|was|has)?(?:"
    r"(?P<of_truth>label|correct|correctness|right|accurate|factual|verdict|grade|judge?ment|pass|passed|passfail|"
    r"rightwrong|rightorwrong|(?P<wrong>hallucinations?|hallucinated|wrong|incorrect))|"
    r"thumbs?(?:up|updown|upordown)?|feedback|rating|vote|helpful|liked?|good|ok|success|result|outcome|"
    r"(?P<disliked>thumbs?down|disliked?|bad|fail|failed)"
    r")(?:label|flag|value|score|detected|yn)?"
)


class Rank(IntEnum):
    """Of two columns that may hold a field, the lower is taken."""

    OWN = 0
    USUAL = 1
    LIKELY = 2
    POSSIBLE = 3
    LAST = 4


class NameMatch(NamedTuple):
    """How strongly a column's name suggests a field. With `needs_prose`, its cells must also hold sentences."""

    rank: Rank
    family: str
    """Shared by columns that are numbered parts of one, such as `Context 1` and `Context 2`."""
    needs_prose: bool = False


@lru_cache(4096)
def as_gold(name: str) -> NameMatch | None:
    """How surely a column of this name holds the right answer. None if it does not suggest that at all."""
    key = column_key(name)
    family = re.sub(r"(?<!\d)\d+$", "", key)
    if key == "gold":
        return NameMatch(Rank.OWN, family)
    if _SURELY_GOLD.fullmatch(family):
        return NameMatch(Rank.USUAL if key in USUAL_NAMES["answer"] else Rank.LIKELY, family)
    if key in USUAL_NAMES["answer"] or _PERHAPS_GOLD.fullmatch(family):
        return NameMatch(Rank.POSSIBLE, family)
    return NameMatch(Rank.LAST, key) if _ANY_ANSWER.fullmatch(key) else None


def is_anyones_answer(name: str) -> bool:
    """It does not say whose answer it is. Beside one that is called right, it is a model's."""
    return column_key(name) in ("answer", "answers") or bool(_ANY_ANSWER.fullmatch(column_key(name)))


def rates_an_answer(name: str) -> bool:
    """A score that ragas writes beside a model's answer. Nobody gives it to a gold one."""
    return column_key(name) in ("faithfulness", "answerrelevancy", "answerrelevance", "answercorrectness")


def as_response(name: str) -> Rank | None:
    """`LAST` is for a name that may as well be the gold's, and stands for the response only where nothing else does."""
    key = column_key(name)
    if is_anyones_answer(name) or key in ("a", "text"):
        return None if key.startswith(("correct", "right")) else Rank.LAST
    if as_gold(name) or as_passages(name):
        return None
    if _SURELY_A_RESPONSE.fullmatch(key):
        return Rank.OWN if key == "response" else Rank.USUAL
    return Rank.POSSIBLE if _PERHAPS_A_RESPONSE.fullmatch(key) else None


def holds_samples(name: str) -> bool:
    """Whether it names further answers to the same question, as `samples` and `sample_1` do."""
    return bool(_SAMPLES.fullmatch(column_key(name)))


def as_label(name: str) -> Rank | None:
    """Whether an answer is right comes before whether its reader liked it."""
    match = None if rates_an_answer(name) else _LABEL_NAME.fullmatch(column_key(name))
    return match and (Rank.USUAL if match["of_truth"] else Rank.POSSIBLE)


def names_a_fault(name: str) -> bool:
    """Under such a name, a yes marks a wrong answer."""
    key = column_key(name)
    if match := _LABEL_NAME.fullmatch(key):
        return bool(match["wrong"] or match["disliked"])
    is_denied = re.search(r"(?:^|is|has)(?:not?|non)|free$", key)
    return not is_denied and bool(re.search(r"hallucinat|wrong|incorrect|error|mistake", key))


@lru_cache(4096)
def as_passages(name: str) -> NameMatch | None:
    """The last word says what a column holds: `source_passage` is a passage, and `passage_source` is none."""
    key, usual = column_key(name), USUAL_NAMES["context"]
    if key in usual:
        return NameMatch(Rank.OWN if key == usual[0] else Rank.USUAL, key.removesuffix("s"))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name[:200]).casefold()
    words = [word for word in re.findall(r"[^\W\d_]+", spaced) if len(word) > 1]
    # A lone `source` says where the question came from.
    if key == "sources" or re.fullmatch(r"source\d+", key):
        return NameMatch(Rank.POSSIBLE, "source", needs_prose=True)
    match = _PASSAGE_NAME.fullmatch(" ".join(words))
    if not match or _NOT_TO_SHOW & (before := set(match["before"].split())):
        return None
    # The passages that should have been found are not the ones that the model is given.
    rank = Rank.LAST if before & _THE_RIGHT_PASSAGE else Rank.LIKELY if match["sure"] else Rank.POSSIBLE
    return NameMatch(rank, "".join(words).removesuffix("s"), needs_prose=not match["sure"])
