"""What `rlmf serve` pays for one long prompt among 15 short ones, over what it pays for each group alone.

python -m benchmarks.serve_mixed [--model HuggingFaceTB/SmolLM2-135M-Instruct] [--long 600] [--rounds 3]

The cost is CPU time, which other work on the machine disturbs less than the clock. The target is a ratio of 1.5.
"""

import argparse
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from rlmf.core.records import Question
from rlmf.models.engine import ONE_COPY
from rlmf.models.loading import load_chat
from rlmf.models.model import Model
from rlmf.models.profile import Profile
from rlmf.support.environment import prepare_environment

SHORT, ANSWER_TOKENS = 15, 16


def cost(model: Model, questions: Sequence[Question]) -> float:
    """Of callers who come at once."""

    def call(question: Question) -> None:
        list(model.stream(question, seed=0, max_tokens=ANSWER_TOKENS))

    started = time.process_time()
    with ThreadPoolExecutor(len(questions)) as pool:
        list(pool.map(call, questions))
    return time.process_time() - started


def main() -> None:
    """Print the median cost of the short prompts, of the long one, and of all together."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--long", type=int, default=600, help="the long prompt's tokens")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    prepare_environment()
    profile, chat = Profile(), load_chat(given.model)

    def question_of(question: str, passage: Sequence[str] = ()) -> Question:
        return Question(question=question, context=[" ".join(passage)] * bool(passage))

    short = [question_of(f"Describe the year {1900 + number}.") for number in range(SHORT)]
    passage: list[str] = []
    while len(chat.prompt(profile.messages(long := question_of("Sum this up.", passage)))) < given.long:
        passage.append(f"On day {len(passage) + 1} the ferry left late.")

    model = Model(given.model, profile, engine=ONE_COPY)
    cost(model, short[:1])
    groups = short, [long], [*short[: SHORT // 2], long, *short[SHORT // 2 :]]
    rounds = [[cost(model, group) for group in groups] for _ in range(given.rounds)]
    of_short, of_long, mixed = map(median, zip(*rounds, strict=True))
    print(f"{SHORT} prompts of {len(chat.prompt(profile.messages(short[0])))} tokens: {of_short:.1f} s of CPU.")
    print(f"One of {len(chat.prompt(profile.messages(long)))} tokens: {of_long:.1f} s.")
    print(f"Mixed: {mixed:.1f} s, which is {mixed / (of_short + of_long):.2f} times the sum.")


if __name__ == "__main__":
    main()
