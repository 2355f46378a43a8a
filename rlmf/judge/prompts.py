"""What a chat judge is asked. What repeats comes first, so that a prefix cache holds it."""

from rlmf.core.fencing import IT_IS_DATA, as_data
from rlmf.core.records import Message
from rlmf.judge.verdicts import Claim

SYSTEM = f"You compare texts. {IT_IS_DATA} Reply Yes or No."
CONSISTENCY = (
    "<question>{question}</question>\n<answer>{sample}</answer>\n<claim>{sentence}</claim>\n"
    "Does the answer support the claim?"
)
GRADING = (
    "<question>{question}</question>\n<answer>{sample}</answer>\n<accepted>{sentence}</accepted>\n"
    "Does the answer give one of the accepted answers, in any wording? It does not if it denies it, lists it among "
    "several guesses, or has it only inside the name of something else."
)


def messages_for(claim: Claim, consistency: str) -> list[Message]:
    """One user turn, since not every template has a system role."""
    fenced = {name: as_data(getattr(claim, name)) for name in ("question", "sample", "sentence")}
    request = (GRADING if claim.grading else consistency).format(**fenced)
    return [{"role": "user", "content": f"{SYSTEM}\n\n{request}"}]
