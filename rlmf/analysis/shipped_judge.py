"""Which judge checks a shipped system's answers against their passages, and which servers may be sent them."""

from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel

from rlmf.analysis.shipped import ShippedSystem
from rlmf.judge.local import DEFAULT_JUDGE
from rlmf.judge.on_demand import JudgeOnDemand
from rlmf.judge.settings import JudgeSettings
from rlmf.runs import RunFolder
from rlmf.support.errors import UserError
from rlmf.support.files import read_versioned, validated, write_json
from rlmf.transport.endpoint import Endpoint
from rlmf.transport.exchange import LOOPBACK
from rlmf.transport.keys import is_safe_to_show

JUDGE_FILE, JUDGE_FORMAT = "judge.json", 1
# A caller is waiting, so an outage is not sat out.
_OUTAGE_SECONDS = 20


class _ExportedJudge(BaseModel):
    """It has no place for a URL or a key: an export goes to people whose passages are not for its maker to see."""

    format: int = JUDGE_FORMAT
    kind: Literal["chat", "nli"]
    model: str | None = None
    prompt: str | None = None


def judge_for(
    path: str | Path,
    shipped: ShippedSystem,
    model_server: Endpoint | None,
    given: str | JudgeSettings | Literal[False] | None,
    model: str | None,
    key_env: str | None,
) -> JudgeOnDemand:
    """The one that the user names, or else the run's. Nothing is started or contacted yet."""
    if given is False:
        if model or key_env:
            raise UserError("--judge-model and --judge-key-env are for a judge. Leave them out, or --no-judge.")
        return JudgeOnDemand([])
    if isinstance(given, JudgeSettings):
        return JudgeOnDemand([given], insists=True)
    own = _judge_of(path)
    own = own.model_copy(update={"outage_seconds": min(own.outage_seconds, _OUTAGE_SECONDS)})
    is_expected = _is_expected(own, model_server)
    if key_env and not given:
        raise UserError("--judge-key-env is for a judge's server. Name it with --judge, or leave it out.")
    if given or model:
        named = _like(own, urls=given or (), model=model, api_key_env=key_env)
        if named.urls and set(named.urls) <= set(own.urls):
            key = named.api_key_env or (own.api_key_env if is_expected else None)
            named = own.model_copy(update={"urls": named.urls, "model": model or own.model, "api_key_env": key})
        return JudgeOnDemand([named], insists=True)
    measured = (shipped.calibration and shipped.calibration.judge) or own.model
    names = dict.fromkeys([*([] if own.is_chat else [measured]), DEFAULT_JUDGE])
    started_here = [_like(own, model=name) for name in names if name]
    if not own.urls:
        return JudgeOnDemand(started_here)
    if is_expected:
        return JudgeOnDemand([own.model_copy(update={"model": measured}), *started_here])
    flags = f"--judge {','.join(own.urls)}"
    if own.api_key_env:
        flags += f" --judge-key-env {own.api_key_env if is_safe_to_show(own.api_key_env) else 'VARIABLE'}"
    notice = f"The run's judge is on another machine, so it is sent no passages. If you trust it, pass {flags}"
    return JudgeOnDemand(started_here, notice=notice)


def save_judge(path: str | Path, export: Path) -> None:
    """Tell an export which judge the run at `path` used, but not where it is."""
    own = _judge_of(path)
    exported = _ExportedJudge(kind="chat" if own.is_chat else "nli", model=own.model, prompt=own.prompt)
    write_json(export / JUDGE_FILE, exported.model_dump(mode="json"))


def _judge_of(path: str | Path) -> JudgeSettings:
    folder = Path(path).expanduser().resolve()
    if (file := folder / JUDGE_FILE).is_file() and not RunFolder(folder).is_a_run:
        exported = read_versioned(file, _ExportedJudge, JUDGE_FORMAT)
        return validated(JudgeSettings, exported.model_dump(exclude={"format"}), f"In {file}: ")
    run = RunFolder.around(folder) or RunFolder(folder)
    stored = {key.removeprefix("judge."): value for key, value in run.settings().items() if key.startswith("judge.")}
    return validated(JudgeSettings, run.settings().get("judge") or stored, f"In {run.config}: ")


def _is_expected(own: JudgeSettings, model_server: Endpoint | None) -> bool:
    """A run may have come from someone else. So its judge must be on this machine, or get only what its model gets."""
    if all(urlsplit(url).hostname in LOOPBACK for url in own.urls):
        return True
    return bool(
        model_server and own.origins <= model_server.origins and own.api_key_env in (None, model_server.api_key_env)
    )


def _like(own: JudgeSettings, **place: Any) -> JudgeSettings:
    return validated(JudgeSettings, own.model_dump(include={"prompt", "cache_megabytes", "outage_seconds"}) | place)
