"""A run's model as a folder that plain transformers or vLLM can load, with its model card."""

import json
import re
from pathlib import Path

import torch
from jinja2 import Environment, PackageLoader, StrictUndefined

from rlmf.evaluation.trained_on import save_trained_on, trained_on
from rlmf.models.chat import Chat
from rlmf.models.loading import load_chat, load_merged, stop_tokens
from rlmf.models.profile import Profile, saved_profile
from rlmf.models.saved import our_model_in, recorded_stages
from rlmf.serving.measured import Measured, measured
from rlmf.support.errors import UserError
from rlmf.support.files import whole, write_json, write_text
from rlmf.support.terminal import printable

# It stands before the model's own template, and builds the same messages as core/prompt.py.
_PREAMBLE = """\
{%- set enable_thinking = enable_thinking | default(false) -%}
{%- set rlmf = namespace(instruction=INSTRUCTION, system=[], turns=[], told=false) -%}
{%- for turn in messages -%}
    {%- if turn.role == "system" -%}
        {%- set words = turn.content if turn.content is string else turn.content | map(attribute="text") | join -%}
        {%- set rlmf.system = rlmf.system + [words] -%}
        {%- set rlmf.told = rlmf.told or rlmf.instruction in words -%}
    {%- else -%}
        {%- set rlmf.turns = rlmf.turns + [turn] -%}
    {%- endif -%}
{%- endfor -%}
{%- set rlmf.system = (rlmf.system + ([] if rlmf.told else [rlmf.instruction])) | select | join("\\n\\n") -%}
{%- if not rlmf.system -%}
{%- elif HAS_SYSTEM_ROLE -%}
    {%- set rlmf.turns = [{"role": "system", "content": rlmf.system}] + rlmf.turns -%}
{%- else -%}
    {%- set first = {"role": rlmf.turns[0].role, "content": rlmf.system + "\\n\\n" + rlmf.turns[0].content} -%}
    {%- set rlmf.turns = [first] + rlmf.turns[1:] -%}
{%- endif -%}
{%- set messages = rlmf.turns -%}
"""
_MARKUP = re.compile(r"[\\`*_\[\]|#~$@]|:(?=//)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def export(run: str, out: Path, dtype: str) -> None:
    source = our_model_in(run)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} is in use. Name a new or empty folder with --out.")
    profile, chat, found = saved_profile(source).model_copy(update={"base": None}), load_chat(source), measured(run)
    # Merged in full precision, whatever it is saved in.
    model = load_merged(source, torch.float32).to(getattr(torch, dtype))
    sampling = profile.sampling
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
    chat.tokenizer.chat_template = template_with(profile.instruction, chat)
    with whole(out.resolve()) as partial:
        model.save_pretrained(partial)
        chat.tokenizer.save_pretrained(partial)
        profile.save(partial)
        write_json(partial / "summary.json", found.model_dump())
        save_trained_on(trained_on(source), partial)
        write_text(partial / "README.md", model_card(out.resolve().name, _base_model(run), profile, found, dtype))


def template_with(instruction: str, chat: Chat) -> str:
    preamble = _PREAMBLE.replace("HAS_SYSTEM_ROLE", str(chat.has_system_role).lower())
    return preamble.replace("INSTRUCTION", json.dumps(instruction, ensure_ascii=False)) + str(
        chat.tokenizer.get_chat_template()
    )


def _base_model(run: str) -> str | None:
    """Its Hub id. A path would mean nothing to the card's readers."""
    stages = recorded_stages(Path(run).expanduser())
    match stages.get("train") or stages.get("sft"):
        case {"fingerprint": {"model": str(name)}} if name.count("/") == 1 and not Path(name).exists():
            return name
    return None


class _Quoted(str):
    """It stands in YAML or in Python, and not in Markdown."""


def model_card(name: str, base: str | None, profile: Profile, measured: Measured, dtype: str) -> str:
    """Names and warnings come from users' files, so each value is escaped for the place where it stands."""
    templates = Environment(
        loader=PackageLoader("rlmf.serving", "."),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        finalize=_as_markdown,
    )
    templates.filters["quoted"] = _quoted
    facts = {"name": name, "base": base, "profile": profile, "measured": measured, "dtype": dtype}
    return templates.get_template("card.md.jinja").render(facts)


def _as_markdown(value: object) -> str:
    if isinstance(value, _Quoted):
        return value
    return _MARKUP.sub(r"\\\g<0>", printable(" ".join(str(value).split()))).translate(_ENTITIES)


def _quoted(text: str) -> _Quoted:
    """A string on one line that YAML and Python read alike."""
    written = json.dumps(text, ensure_ascii=False)
    return _Quoted("".join(c if c.isprintable() and c not in "<>`" else f"\\U{ord(c):08x}" for c in written))
