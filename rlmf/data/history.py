"""One chat that a user gives on the command line, as the history of a question."""

import json
from pathlib import Path

from rlmf.core.records import Message
from rlmf.data.chats import chat
from rlmf.data.formats.json_rows import json_values
from rlmf.data.formats.rows import Reading
from rlmf.data.formats.text import read_text
from rlmf.support.errors import UserError

_KEYS = ("messages", "conversations", "conversation", "history", "contents")
_ADVICE = 'Give one chat, such as [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}].'


def read_history(given: str, question: str) -> list[Message]:
    """`given` is JSON or a file of it: a list of messages, an object that holds one, or a message a line."""
    is_json = given.lstrip().startswith(("[", "{"))
    if not is_json and not Path(given).expanduser().exists():
        raise UserError(f"--history: there is no file {given:.200}. {_ADVICE}")
    text = given if is_json else read_text(Path(given).expanduser())
    try:
        values = [value for _, value in json_values(text, Reading("--history"), json.JSONDecoder())]
        messages = values[0] if len(values) == 1 else values
        system = None
        if isinstance(messages, dict):
            system, messages = messages.get("system"), next((messages[k] for k in _KEYS if k in messages), [messages])
        # No turn holds this question, so all are history.
        turns = chat("\0", messages, system, is_history=True)[1]
    except UserError:
        raise
    except (ValueError, RecursionError) as error:
        raise UserError(f"--history is no chat: {error}. {_ADVICE}") from error
    return turns[:-1] if turns[-1:] == [{"role": "user", "content": question.strip()}] else turns
