"""Many short replies from a model that rates or rewrites."""

from collections.abc import Sequence

from rlmf.core.records import Message
from rlmf.models.model import Model
from rlmf.models.profile import Sampling
from rlmf.support.progress import progress_bar

_FEWEST_TOKENS, _MOST_TOKENS = 32, 4096
_AT_ONCE = 256


def replies_to(
    policy: Model, conversations: Sequence[list[Message]], lengths: Sequence[int], attempt: int, label: str
) -> list[str]:
    """Greedy at the first attempt, and sampled after it. A reply that was cut off is empty.

    `lengths` are the most characters to expect. Each is rounded up alone, since the limit is part of a journal's key.
    """
    limits = [min(_MOST_TOKENS, max(_FEWEST_TOKENS, 1 << (length // 2).bit_length())) for length in lengths]
    replies = [""] * len(conversations)
    if not conversations:
        return replies
    with progress_bar(label, len(conversations), "replies") as progress:
        for limit in sorted(set(limits)):
            sampling = Sampling(temperature=0.7, top_k=0 if attempt else 1, max_tokens=limit)
            numbers = [number for number, each in enumerate(limits) if each == limit]
            for start in range(0, len(numbers), _AT_ONCE):
                batch = numbers[start : start + _AT_ONCE]
                made = policy.reply([conversations[number] for number in batch], sampling, attempt)
                for number, reply in zip(batch, made, strict=True):
                    replies[number] = "" if reply.truncated else reply.text
                progress.update(len(batch))
    return replies
