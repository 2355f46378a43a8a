"""The one way from a question to the messages that a model sees."""

from string import ascii_uppercase

from rlmf.core.records import Message, Question

FORMAT_INSTRUCTION = (
    "Put each sentence of your answer between <sentence> and </sentence>. Straight after it, put a number from 0 to 1 "
    "between <confidence> and </confidence>: how likely you are to say the same thing if asked again. "
    "Write nothing outside these tags."
)


def build_messages(question: Question, instruction: str) -> list[Message]:
    """The user's system prompt, our instruction, the history, the passages and the question, in that order."""
    earlier = question.messages or []
    system = [message["content"] for message in earlier if message["role"] == "system"]
    history = [message for message in earlier if message["role"] != "system"]
    preamble = "\n\n".join(filter(None, [*system, instruction]))
    return [
        *([{"role": "system", "content": preamble}] if preamble else []),
        *history,
        {"role": "user", "content": "\n\n".join([*(question.context or []), with_choices(question)])},
    ]


def with_choices(question: Question) -> str:
    options = [f"{letter}. {choice}" for letter, choice in zip(ascii_uppercase, question.choices or [], strict=False)]
    return "\n".join([question.question, *options])


def without_system_role(messages: list[Message]) -> list[Message]:
    """For chat templates that have no system role: the same text, at the head of the user's first turn."""
    system = [message["content"] for message in messages if message["role"] == "system"]
    if not system:
        return messages
    turns = [message for message in messages if message["role"] != "system"]
    if not turns or turns[0]["role"] != "user":
        return [{"role": "user", "content": "\n\n".join(system)}, *turns]
    return [{**turns[0], "content": "\n\n".join([*system, turns[0]["content"]])}, *turns[1:]]
