"""F_pred on held-out answers: what a trained model makes of the numbers that it sampled."""

from collections.abc import Sequence

from rlmf.core.records import Question
from rlmf.core.tags import find_pairs, is_valid, self_judgment_in
from rlmf.models.engine import Completion
from rlmf.models.model import Model

_PROMPTS_AT_ONCE = 8


def self_judgments(model: Model, drawn: Sequence[tuple[Question, Completion]]) -> list[float | None]:
    """Each one's inline F_pred if the model writes one, or else the expected one. None without a confidence."""
    if model.profile.inline_self_judgment:
        return [self_judgment_in(completion.text) for _, completion in drawn]
    from rlmf.models.numbers import self_judgment_reader
    from rlmf.models.self_judgment import judge_itself, messages_for

    local, found = model.local, dict[int, float]()
    reader = self_judgment_reader(local.chat, model.profile)
    prompts = {
        number: local.chat.prompt(messages_for(model.profile, question, completion.text))
        for number, (question, completion) in enumerate(drawn)
        if find_pairs(completion.text)
    }
    fitting = [number for number, prompt in prompts.items() if not local.window or len(prompt) + 3 <= local.window]
    for start in range(0, len(fitting), _PROMPTS_AT_ONCE):
        numbers = fitting[start : start + _PROMPTS_AT_ONCE]
        values = judge_itself(local.model, reader, [prompts[number] for number in numbers], None)
        found |= dict(zip(numbers, values, strict=True))
    return [round(value, 6) if is_valid(value := found.get(number)) else None for number in range(len(drawn))]
