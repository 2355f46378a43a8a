"""A system that a run measured, as a `Model` again: on its own server, another one, or its weights."""

import logging
from importlib.util import find_spec

from rlmf.models.engine import EngineSettings
from rlmf.models.model import Model
from rlmf.models.system import MeasuredSystem
from rlmf.support.errors import UserError
from rlmf.support.files import validated
from rlmf.transport.endpoint import Endpoint

logger = logging.getLogger(__name__)

# A caller is waiting, so an outage is not sat out.
_OUTAGE_SECONDS = 20


def endpoint_of(system: MeasuredSystem, url: str | None, model: str | None, key_env: str | None) -> Endpoint | None:
    """The measured server with the caller's changes, or None for local weights. Its key goes to no other host."""
    measured = system.endpoint
    if not (url or measured):
        if model or key_env:
            raise UserError("--model and --base-key-env are for a server. Name it with --base-url, or leave them out.")
        return None
    stored = measured.model_dump() | {"model": system.model} if measured else {}
    given = {key: value for key, value in {"urls": url, "model": model, "api_key_env": key_env}.items() if value}
    endpoint = validated(Endpoint, stored | given | {"outage_seconds": _OUTAGE_SECONDS})
    if measured and measured.api_key_env and not key_env and not endpoint.origins <= measured.origins:
        logger.warning(
            "The key of %s is not sent to another server. If that needs one, name its variable with --base-key-env.",
            ", ".join(sorted(measured.origins)),
        )
        return endpoint.model_copy(update={"api_key_env": None})
    return endpoint


def model_of(
    measured: MeasuredSystem, weights: str, readout: str, endpoint: Endpoint | None, *, has_a_fit: bool
) -> Model:
    """Under the measured profile, behind `endpoint` if there is one. Nothing is loaded yet."""
    # A hosted model's profile decides which requests are made, and those must stay as they were measured.
    profile = measured.profile if measured.endpoint else measured.profile.model_copy(update={"readout": readout})
    if endpoint:
        return Model(endpoint.model or "", profile, endpoint=endpoint)
    # vLLM answers one caller at a time here, so it is taken only for the sake of a fit that was made with it.
    if measured.engine == "vllm" and has_a_fit and find_spec("vllm"):
        return Model(weights, profile, engine=EngineSettings(name="vllm", dtype=measured.dtype))
    return Model(weights, profile, engine=EngineSettings(name="transformers"))


def why_not_measured(measured: MeasuredSystem, model: Model) -> str | None:
    """Why this is not the model that was measured, where that can be told."""
    if measured.endpoint and model.name != measured.model:
        return f"The run measured {measured.model}, not {model.name}."
    if not model.endpoint and measured.identity not in (None, model.identity):
        return f"The weights in {model.name} have changed since they were measured."
    return None
