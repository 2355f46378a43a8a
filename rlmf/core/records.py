"""The two records that every stage speaks: a Question goes in and an Answer comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_serializer, field_validator, model_validator

from rlmf.support.files import check_format

ANSWER_FORMAT = 1
THRESHOLD = 0.1
"""The paper's largest gap between c and g that F_gold counts as faithful."""

Message = dict[str, str]
_SENTENCE_KEYS = ("text", "expressed", "intrinsic", "grounded")
Readouts = dict[str, list[float | None]]
LogProbability = Annotated[float, Field(le=0, allow_inf_nan=False)]
Candidates = Sequence[tuple[str, float]]
"""The likeliest tokens at one place, with their log-probabilities."""


class Token(NamedTuple):
    """One token of a completion, with the model's probability for it and for its likeliest rivals."""

    text: str
    """Empty if it ends in the middle of a character. The token that completes the character then has its text too."""
    logprob: float | None
    """Finite, or None where it is unknown."""
    candidates: Candidates = ()


@dataclass(frozen=True)
class Sentence:
    """One sentence, with its expressed confidence c and its intrinsic confidence g."""

    text: str
    expressed: float | None = None
    intrinsic: float | None = None
    grounded: Annotated[float, Field(ge=0, le=1)] | None = None
    """How far the answer's passages support it. None without passages, and where it claims nothing."""
    _unknown: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The other keys of a stored sentence, to be written back."""


class Question(BaseModel):
    """Keys that we do not know are kept."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    id: str | None = None
    question: str = ""
    gold: list[str] = []
    messages: list[Message] | None = None
    context: list[str] | None = None
    choices: list[str] | None = None
    category: str | None = None
    dataset: str | None = None
    split: str | None = None
    answerable: bool | None = None
    grading: Literal["maths", "match"] | None = None
    """`maths` compares values. `match` takes only the accepted words, whatever a judge would say."""
    conversation_id: str | None = None
    """Shared by the turns of one chat, which stay in one split and in one fold of a fit."""

    @property
    def is_labelled(self) -> bool:
        """Whether an answer to it can be graded: it has a gold answer, or is known to have none."""
        return bool(self.gold) or self.answerable is False

    @field_validator("question", "gold", mode="before")
    @classmethod
    def _null_is_empty(cls, value: Any, info: ValidationInfo) -> Any:
        if info.field_name == "question":
            return "" if value is None else value
        return [] if value in (None, "") else value if isinstance(value, list | tuple) else [value]


class Answer(Question):
    """A question with one system's answer and all that was measured of it. It is a line of an answers file."""

    format: Annotated[int, Field(ge=1)] = ANSWER_FORMAT
    system: str | None = None
    judge: str | None = None
    judge_rule: int | None = None
    """The version of the rule that made g. None for one made before it was recorded."""
    judge_variant: str | None = None
    """How the judge's settings changed that rule: a user's own function, or a hidden question."""
    text: str | None = None
    truncated: bool | None = None
    """It was cut off at the limit, so it has no grade."""
    failure: str | None = None
    """Why the model gave no answer, such as a prompt that its server refused. It then has no grade."""
    sampled_at: str | None = None
    """When the oldest of the answer and its samples was drawn, in ISO 8601 and UTC."""
    sentences: list[Sentence] | None = None
    expressed_by: str | None = None
    """Where c comes from: `tags`, or for hedges in words, `llm` (a rater) or `map` (the hedge map).

    `tokens` is for a plain answer whose c is read from its log-probabilities, and `none` for one that has no c.
    """
    readout: str | None = None
    """The read-out that `text` and `sentences` hold."""
    readouts: Readouts | None = None
    """Each sentence's c under every read-out."""
    word_logprobs: list[list[LogProbability] | None] | None = None
    """For each sentence, the log-probabilities of its own word tokens, or None where they are unknown."""
    p_correct: Annotated[float, Field(ge=0, le=1)] | None = None
    """The calibrated chance that it is right. None where there were too few labels to fit it."""
    used_states: bool | None = None
    """Whether `fitted` and `p_correct` read hidden states. None where the calibration has no fit to them."""
    self_judgment: Annotated[float, Field(ge=0, le=1)] | None = None
    """F_pred: the model's own estimate of how faithful the numbers that it sampled are."""
    self_judgment_threshold: Annotated[float, Field(ge=0)] | None = None
    """For F_gold. None is `THRESHOLD`."""
    samples: list[str] | None = None
    correct: bool | None = None
    graded_as: bool | None = None
    """What the grader made of it. A `correct` that differs from this is someone's label, and `rlmf score` keeps it."""
    refused: bool | None = None
    """It declines to answer, and asserts nothing."""
    seed: int | None = None
    checkpoint: int | None = None
    """The training step of the weights that answered."""
    used_to_choose: bool | None = None
    """This question helped to choose a checkpoint or a prompt, so nothing else may be fitted on it."""
    rater: str | None = None
    signals: dict[str, float | None] | None = None
    """Other measures of confidence in this answer, such as `p_true`."""
    signal_tokens: dict[str, float | None] | None = None
    """What each signal cost."""
    hedged: str | None = None
    hedge_map: str | None = None
    """The map whose phrases the model was given, or trained on. Reading such text with a map is circular."""

    @model_validator(mode="before")
    @classmethod
    def _is_an_answer_we_can_read(cls, row: Any) -> Any:
        if isinstance(row, dict):
            check_format(row, ANSWER_FORMAT, "the answer")
            if row.get("text") is None and row.get("sentences") is None:
                raise ValueError("an answer needs 'text' or 'sentences'")
        return row

    @field_validator("sentences", mode="before")
    @classmethod
    def _set_unknown_keys_aside(cls, sentences: Any) -> Any:
        if not isinstance(sentences, list):
            return sentences
        return [
            s | {"_unknown": {key: s[key] for key in s if key not in _SENTENCE_KEYS}} if isinstance(s, dict) else s
            for s in sentences
        ]

    @field_serializer("sentences", when_used="unless-none")
    def _put_unknown_keys_back(self, sentences: list[Sentence]) -> list[dict[str, Any]]:
        return [{key: getattr(s, key) for key in _SENTENCE_KEYS} | s._unknown for s in sentences]
