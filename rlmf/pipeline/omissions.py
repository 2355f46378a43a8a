"""Which sampling fields a hosted model is not sent. config.yaml holds every setting, so `endpoint.omits` keeps that."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from rlmf.models.engines.dialect import unsent_fields
from rlmf.pipeline.config import Config, apply_changes
from rlmf.runs import StageRecord
from rlmf.transport.client import Client
from rlmf.transport.endpoint import SAMPLING_FIELDS, Endpoint
from rlmf.transport.listing import is_self_served


def with_omissions(config: Config, stages: Iterable[StageRecord] = (), also_set: Collection[str] = ()) -> Config:
    """Those that the user has not set, unless the config says which. A model that `stages` sent all still gets all."""
    endpoint = config.endpoint
    if endpoint is None or "omits" in endpoint.model_fields_set:
        return config
    unset = [field for field in SAMPLING_FIELDS if field not in {*config.sampling.model_fields_set, *also_set}]
    earlier = [each.fingerprint for each in stages if each.fingerprint.get("model") == config.model]
    if earlier := [each for each in earlier if each.get("endpoint.urls") == list(endpoint.urls)]:
        gets_all = not any("endpoint.omits" in each for each in earlier)
    else:
        # Such a server takes every field, and fills a missing one from the model's files or with a value of its own.
        gets_all = not unset or is_self_served(Client(endpoint))
    return _omitting(config, endpoint, () if gets_all else unset)


def sending_what_is_assigned(config: Config, assignments: Sequence[str]) -> Config:
    """A field that a stored config omits is sent once --set names it, whatever its value."""
    if not (config.endpoint and config.endpoint.omits):
        return config
    changed: dict[str, Any] = {}
    apply_changes(changed, {}, assignments)
    named = changed.get("sampling") or ()
    return _omitting(config, config.endpoint, [field for field in config.endpoint.omits if field not in named])


def omissions_in_words(config: Config) -> list[str]:
    """g depends on them, so the user is told."""
    unsent = unsent_fields(config.sampling, config.endpoint.omits) if config.endpoint else []
    said = f"Not set, and so left to the server: {', '.join(unsent)}. To send one, pass --set sampling.KEY=VALUE."
    return [said] if unsent else []


def _omitting(config: Config, endpoint: Endpoint, fields: Sequence[str]) -> Config:
    return config.model_copy(update={"endpoint": endpoint.model_copy(update={"omits": tuple(fields) or None})})
