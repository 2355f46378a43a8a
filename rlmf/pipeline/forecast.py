"""What paid servers will be sent, said before the bulk of it: the requests by counting, the tokens from a trial."""

import logging
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from rlmf.core.records import Question
from rlmf.judge.client import Judge
from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import Claim
from rlmf.models.engines.several import MOST_CHOICES, in_requests
from rlmf.models.model import Missing, Model
from rlmf.pipeline.account import OPEN_ACCOUNT, Account
from rlmf.pipeline.stage import Forecast
from rlmf.support.errors import UserError
from rlmf.support.usage import Usage

logger = logging.getLogger(__name__)

Item = TypeVar("Item")

_QUESTIONS = 5


def count_requests(account: Account, count: Callable[[], set[Missing]], how_to_ask_less: str) -> str:
    """Tell the account what the whole command lacks. It raises if even the fewest requests are over the cap."""
    config, fewest = account.config, len(_requests(missing := count(), MOST_CHOICES))
    account.missing, account.how_to_ask_less = count, how_to_ask_less
    if not missing:
        return f"{config.model} will get 0 requests."
    with_n = f", or {fewest:,} if it takes `n`" if fewest < len(missing) and not config.sampling.is_greedy else ""
    said = f"{config.model} will get {len(missing):,} requests{with_n}, and a few trials."
    _check_the_cap(account, fewest if with_n else len(missing), said)
    return said


def try_out(
    items: Sequence[Item],
    work: Callable[[Sequence[Item]], object],
    judge: Judge,
    model: Model | None,
    missing: Callable[[Sequence[Item]], set[Missing]],
    pairs: int | None = None,
) -> None:
    """Do the `work` on a few items, and say what the rest of the command will take, unless that has been said.

    The journal and the judge's cache keep what it pays for. `pairs` are the items' share of the account's.
    It is rough: one system's trial stands for all, and no discount for a cached prompt is counted.
    """
    account = OPEN_ACCOUNT.get()
    if account is None or account.has_forecast:
        return
    is_new = [bool(account.config.endpoint and missing([item])) for item in items]
    # A later stage that has samples to draw makes the better trial.
    if not any(is_new) and (not account.has_a_chat_judge or account.missing()):
        return
    account.has_forecast, times = True, account.pairs / pairs if account.pairs and pairs else 1
    of_the_model, of_the_judge, tried = Usage(), Usage(), 0
    # What has its samples may have its verdicts too, so each kind has a trial of its own.
    for draws in (True, False) if account.has_a_chat_judge else (True,):
        if not (kind := [item for item, new in zip(items, is_new, strict=True) if new == draws]):
            continue
        # Not the same ones as before an interruption, which would seem to cost nothing.
        some = random.Random().sample(kind, min(_QUESTIONS, len(kind)))
        wanted = missing(some) if draws else set()
        if draws and model:
            model.find_how_to_ask()
        model_before, judge_before = account.model.usage, account.judge.usage
        work(some)
        tried += len(some)
        of_the_judge += (account.judge.usage - judge_before) * (len(kind) * times / len(some) - 1)
        if draws and model:
            drawn = wanted - missing(some)
            used = account.model.usage - model_before
            of_the_model = _scaled(used, drawn, account.missing(), model.samples_at_once)
    # The same pairs will be needed again.
    judge.cost.pairs_needed = 0
    if lines := account.in_words(of_the_model, of_the_judge):
        logger.info("%s", "\n".join([f"By a trial of {tried} questions, the rest will take about:", *lines]))
    said = f"{account.config.model} needs {of_the_model.requests:,} more requests. What the trial drew is kept."
    _check_the_cap(account, of_the_model.requests, said)
    if (left := account.judge.budget.left) is not None and of_the_model.requests + of_the_judge.requests > left:
        logger.warning("With the judge's requests, that is over --max-requests. The command will stop at the cap.")


def try_the_judge(
    account: Account, settings: JudgeSettings, questions: Sequence[Question], stages: Mapping[str, Forecast]
) -> None:
    """Say what a chat judge will take in each stage of a run that trains.

    The models that will answer do not exist yet, so the trial is on accepted answers.
    """
    judge = Judge(settings.model_copy(update={"cache_megabytes": 0}))
    some, before = random.Random(0).sample(questions, min(_QUESTIONS, len(questions))), account.judge.usage
    answers = [(each.question, next(iter(each.gold), "not known")) for each in some]
    claims = {Claim(question, f"The answer is {answer}.", f"It is {answer}.") for question, answer in answers}
    judge.verdicts(list(claims))
    used = account.judge.usage - before
    lines = [
        f"  {name}{each.per}: {(used * (each.pairs / len(claims))).in_words(settings.price)}."
        for name, each in stages.items()
        if each.pairs
    ]
    said = (
        f"By a trial of {len(some)} questions, if each answer is one short sentence, the judge will take up to about:"
    )
    logger.info("%s", "\n".join([said, *lines]))


def _requests(missing: Collection[Missing], at_once: int) -> list[list[Missing]]:
    return in_requests(missing, lambda each: (each.prompt, each.place), at_once)


def _scaled(used: Usage, drawn: set[Missing], rest: set[Missing], at_once: int) -> Usage:
    """A prompt is paid for once a request, and prompts differ far more in length than answers do."""
    sent, to_send = _requests(drawn, at_once), _requests(rest, at_once)
    if not drawn:
        return Usage(len(to_send))
    read, to_read = (sum(first.characters for first, *_ in requests) for requests in (sent, to_send))
    return Usage(
        len(to_send),
        round(used.prompt_tokens * to_read / max(1, read)),
        round(used.completion_tokens * len(rest) / len(drawn)),
    )


def _check_the_cap(account: Account, requests: int, said: str) -> None:
    if requests and (left := account.budget.left) is not None and requests >= left:
        raise UserError(
            f"{said} The cap is {account.budget.most:,}. Raise it with --max-requests, or ask less with "
            f"{account.how_to_ask_less}."
        )
