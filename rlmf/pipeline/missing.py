"""All that a command needs and does not find, where a run's own checks stop at the first."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from rlmf.core.records import Question
from rlmf.data.questions import read_sources
from rlmf.data.sources import names_of
from rlmf.hedges.map import load_map
from rlmf.judge.client import Judge
from rlmf.models.model import uses_vllm
from rlmf.models.saved import model_in
from rlmf.pipeline import checks
from rlmf.pipeline.config import Config
from rlmf.pipeline.steps import with_defaults
from rlmf.support.errors import RLMFError
from rlmf.transport.client import Client
from rlmf.transport.endpoint import Endpoint
from rlmf.transport.faults import OutageError
from rlmf.transport.listing import served_model

Check = Callable[[], object]
Server = TypeVar("Server", bound=Endpoint)

_SECONDS_FOR_A_SERVER = 3


class Survey(NamedTuple):
    """What is missing, each as the error that a run would stop with, and the run's questions that could be read."""

    missing: list[str]
    questions: list[Question]


def survey(config: Config, command: str, processes: int) -> Survey:
    """Look for each package, file, login and server on its own, so that none hides another."""
    found = Survey([], [])
    every = [*_models(config), *_files(config, found.questions), *_servers(config)]
    for check in [*every, *_for_training(config, command, processes)]:
        try:
            check()
        except (RLMFError, OSError) as error:
            found.missing.append(str(error))
    return found


def _models(config: Config) -> Iterator[Check]:
    if not config.endpoint:
        from rlmf.models.loading import context_window

        yield lambda: context_window(model_in(config.model))
        yield partial(uses_vllm, config.engine)


def _files(config: Config, own: list[Question]) -> Iterator[Check]:
    def read(source: str) -> list[Question]:
        [(_, questions)] = read_sources(config.data.model_copy(update={"source": source}), announce=False)
        return questions

    def keep(source: str, name: str, split: str | None) -> None:
        own.extend(each.model_copy(update={"dataset": name, "split": each.split or split}) for each in read(source))

    others = (config.evaluate and config.evaluate.data) or []
    if config.trains or config.select or not others:
        yield from (partial(keep, source, *named) for source, named in names_of(config.data.sources).items())
    yield from (partial(read, source) for source in others)
    yield from (partial(load_map, section.hedge_map) for section in (config.evaluate, config.rewrite) if section)
    if config.sft and config.sft.from_run and "sft" not in config.folder.recorded_stages():
        yield partial(checks.finished_sft_in, config.sft.from_run)


def _servers(config: Config) -> Iterator[Check]:
    def serves(endpoint: Endpoint, model: str | None, flag: str) -> None:
        served_model(Client(_briefly(endpoint).model_copy(update={"model": model})), flag)

    def judges() -> None:
        try:
            Judge(_briefly(config.judge))
        except OutageError as error:
            raise OutageError(f"{error} It is the judge, and launch/judge.sh starts one.") from error

    if config.judge.urls:
        yield judges
    if config.endpoint:
        yield partial(serves, config.endpoint, config.model, "--model")
    if config.rater and config.rater is not config.judge:
        yield partial(serves, config.rater, config.rater.model, "evaluate.rater.model")
    if config.rewrite and config.rewrite.endpoint:
        yield partial(serves, config.rewrite.endpoint, config.rewrite.model, "rewrite.model")


def _for_training(config: Config, command: str, processes: int) -> Iterator[Check]:
    for name, section in {"sft": config.sft, "train": config.train}.items():
        if section and command in ("run", name):
            yield from (partial(checks.need, *each) for each in checks.packages_for(name, section))
            yield partial(checks.check_gpus, processes)
    if config.train and command in ("run", "train"):
        yield partial(checks.check_rollout_server, with_defaults(config.train), _SECONDS_FOR_A_SERVER)


def _briefly(server: Server) -> Server:
    return server.model_copy(update={"outage_seconds": min(server.outage_seconds, _SECONDS_FOR_A_SERVER)})
