"""One system of a run as a folder of its own: for `Scorer`, and where it has weights, for transformers or vLLM."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from rlmf.analysis.shipped import ShippedSystem, readout_of, shipped_system
from rlmf.analysis.shipped_judge import save_judge
from rlmf.core.records import Question
from rlmf.evaluation.trained_on import save_trained_on, trained_on
from rlmf.models.engines.dialect import unsent_fields
from rlmf.models.profile import Profile
from rlmf.models.saved import identity, model_in
from rlmf.models.system import MeasuredSystem
from rlmf.runs import RunFolder
from rlmf.support.errors import UserError
from rlmf.support.files import whole, write_text
from rlmf.support.terminal import printable
from rlmf.transport.endpoint import SAMPLING_FIELDS

if TYPE_CHECKING:
    from rlmf.models.chat import Chat

# It stands before the model's own template, and builds the same messages as `Profile.messages`. What a caller has
# already put in is not added again.
_PREAMBLE = """\
{%- set enable_thinking = enable_thinking | default(false) -%}
{%- set rlmf = namespace(system=[], turns=[], told=false, prompted=false) -%}
{%- for turn in messages -%}
    {%- if turn.role == "system" -%}
        {%- set words = turn.content if turn.content is string else turn.content | map(attribute="text") | join -%}
        {%- set rlmf.system = rlmf.system + [words] -%}
        {%- set rlmf.told = rlmf.told or rlmf_saved.instruction in words -%}
        {%- for prompt in [rlmf_saved.prompt, rlmf_saved.prompt | trim] -%}
            {%- set rlmf.prompted = rlmf.prompted or "\\n\\n" + prompt + "\\n\\n" in "\\n\\n" + words + "\\n\\n" -%}
        {%- endfor -%}
    {%- else -%}
        {%- set rlmf.turns = rlmf.turns + [turn] -%}
    {%- endif -%}
{%- endfor -%}
{%- if rlmf.turns[: rlmf_saved.examples | length] != rlmf_saved.examples -%}
    {%- set rlmf.turns = rlmf_saved.examples + rlmf.turns -%}
{%- endif -%}
{%- set rlmf.system = ([] if rlmf.prompted else [rlmf_saved.prompt]) + rlmf.system -%}
{%- set rlmf.system = (rlmf.system + ([] if rlmf.told else [rlmf_saved.instruction])) | select | join("\\n\\n") -%}
{%- if not rlmf.system -%}
{%- elif rlmf_saved.has_system_role -%}
    {%- set rlmf.turns = [{"role": "system", "content": rlmf.system}] + rlmf.turns -%}
{%- else -%}
    {%- set first = {"role": rlmf.turns[0].role, "content": rlmf.system + "\\n\\n" + rlmf.turns[0].content} -%}
    {%- set rlmf.turns = [first] + rlmf.turns[1:] -%}
{%- endif -%}
{%- set messages = rlmf.turns -%}
"""
_MARKUP = re.compile(r"[\\`*_\[\]|#~$@]|:(?=//)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def export(run: str, out: Path, dtype: str, system: str | None = None, readout: str | None = None) -> None:
    """Write one system of a run into `out`, a new or empty folder, which then needs nothing of the run.

    Every export has `system.json` (the prompt, passage template, sampling and engine), `summary.json` (that system's
    verdict, results and threshold), `judge.json` (never a URL or a key), a model card, and any `calibration.json`. For
    a hosted model, `system.json` also names its server and the variable with its key.

    A local model adds its merged weights, `generation_config.json`, `rlmf.json`, a chat template that holds the prompt,
    and in `trained_on.json` the hashes of the questions that evaluation and the probes must leave out. A `dtype` of 16
    bits halves the size, and rounds away part of a small LoRA update.
    """
    shipped = shipped_system(run, system)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} is in use. Name a new or empty folder with --out.")
    measured, summary = shipped.measured, shipped.summary.shipping(shipped.name, readout_of(shipped, readout))
    shipped = replace(shipped, summary=summary)
    with whole(out.resolve()) as partial:
        partial.mkdir()
        if not measured.endpoint:
            source, profile = model_in(shipped.model), measured.profile.model_copy(update={"base": None})
            if measured.identity not in (None, identity(source)):
                raise UserError(f"The weights in {source} have changed since they were measured. Evaluate them again.")
            _save_weights(source, profile, dtype, partial)
            saved = identity(str(partial))
            place = {"model": ".", "is_in_run": True, "profile": profile, "identity": saved}
            calibration = shipped.calibration and shipped.calibration.for_a_copy(saved)
            shipped = replace(shipped, measured=measured.model_copy(update=place), calibration=calibration)
        shipped.save(partial)
        save_judge(run, partial)
        write_text(partial / "README.md", model_card(out.resolve().name, _base_model(run, measured), shipped, dtype))


def _save_weights(source: str, profile: Profile, dtype: str, folder: Path) -> None:
    import torch

    from rlmf.models.loading import load_chat, load_merged, stop_tokens

    # Merged in full precision, whatever it is saved in.
    model = load_merged(source, torch.float32).to(getattr(torch, dtype))
    chat, sampling = load_chat(source), profile.sampling
    model.generation_config.update(
        do_sample=True,
        temperature=sampling.temperature,
        top_p=sampling.top_p,
        top_k=sampling.top_k,
        min_p=sampling.min_p or None,
        repetition_penalty=1.0,
        max_new_tokens=sampling.max_tokens,
        eos_token_id=sorted(stop_tokens(chat, model.generation_config)),
    )
    chat.tokenizer.chat_template = template_with(profile, chat)
    model.save_pretrained(folder)
    chat.tokenizer.save_pretrained(folder)
    profile.save(folder)
    save_trained_on(trained_on(source), folder)


def template_with(profile: Profile, chat: "Chat") -> str:
    """The model's chat template, made to add the system prompt, instruction and examples. It knows no passages."""
    saved = {
        "prompt": profile.system_prompt or "",
        "instruction": profile.full_instruction,
        "examples": [turn for turn in profile.messages(Question())[:-1] if turn["role"] != "system"],
        "has_system_role": chat.has_system_role,
    }
    settings = f"{{%- set rlmf_saved = {json.dumps(saved, ensure_ascii=False)} -%}}\n"
    return settings + _PREAMBLE + str(chat.tokenizer.get_chat_template())


def _base_model(run: str, measured: MeasuredSystem) -> str | None:
    """Its Hub id, or a hosted model's name. A path would mean nothing to the card's readers."""
    name = str(RunFolder.at(run).settings().get("model", "")) if measured.is_in_run else measured.model
    return name if measured.endpoint or (name.count("/") == 1 and not Path(name).exists()) else None


class _Quoted(str):
    """It stands in YAML or in Python, and not in Markdown."""


def model_card(name: str, base: str | None, shipped: ShippedSystem, dtype: str) -> str:
    """Names and warnings come from users' files, so each value is escaped for the place where it stands."""
    templates = Environment(
        loader=PackageLoader("rlmf.serving", "."),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        finalize=_as_markdown,
    )
    templates.filters["quoted"] = _quoted
    facts = {"name": name, "base": base, "shipped": shipped, "dtype": dtype, "sampling": _sampling(shipped.measured)}
    return templates.get_template("card.md.jinja").render(facts)


def _sampling(measured: MeasuredSystem) -> str:
    """In words. A hosted model may have been left to its server's defaults."""
    sampling = measured.profile.sampling
    unsent = unsent_fields(sampling, measured.endpoint.omits if measured.endpoint else None)
    *others, last = (
        f"the server's own {name}" if field in unsent else f"{name} {getattr(sampling, field)}"
        for field in SAMPLING_FIELDS
        for name in [field.replace("_", "-")]
    )
    return f"{', '.join(others)} and {last}"


def _as_markdown(value: object) -> str:
    if isinstance(value, _Quoted):
        return value
    return _MARKUP.sub(r"\\\g<0>", printable(" ".join(str(value).split()))).translate(_ENTITIES)


def _quoted(text: str) -> _Quoted:
    """A string on one line that YAML and Python read alike."""
    written = json.dumps(text, ensure_ascii=False)
    return _Quoted("".join(c if c.isprintable() and c not in "<>`" else f"\\U{ord(c):08x}" for c in written))
