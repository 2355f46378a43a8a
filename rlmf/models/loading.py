"""Models and tokenizers from a folder or the Hub."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftConfig, PeftModel, load_peft_weights
from peft.tuners.tuners_utils import BaseTunerLayer
from safetensors import SafetensorError
from torch import nn
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.utils import ADAPTER_CONFIG_NAME, CHAT_TEMPLATE_FILE, cached_file, find_adapter_config_file
from transformers.utils.logging import set_tqdm_hook

from rlmf.models import hardware
from rlmf.models.chat import Chat
from rlmf.models.profile import PROFILE_FILE, saved_profile
from rlmf.support.errors import UserError, first_line

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_ADVICE = (
    "Give a Hub id or a model's folder, and check that the Hub can be reached. With no network, set HF_HUB_OFFLINE=1."
    " For a gated model, accept its terms on the Hub and run `hf auth login`."
)
_SPECIAL_TOKENS = ("bos_token_id", "eos_token_id", "pad_token_id")


def base_of(name: str) -> str | None:
    """The model under an adapter, or None if this is no adapter."""
    if base := saved_profile(name).base:
        if not (folder := (Path(name) / base).resolve()).is_dir():
            raise UserError(
                f"{name} is an adapter for {folder}, which is not there. Restore that, or set base in "
                f"{Path(name, PROFILE_FILE)} to where it is now."
            )
        return str(folder)
    try:
        if find_adapter_config_file(name) is None:
            return None
    except (OSError, ValueError):
        return None
    place = f"base_model_name_or_path in {Path(name, ADAPTER_CONFIG_NAME)}"
    try:
        config = PeftConfig.from_pretrained(name)
    except (ValueError, TypeError, KeyError) as error:
        raise UserError(f"Cannot read the {ADAPTER_CONFIG_NAME} of {name}: {first_line(error)}") from error
    if config.is_prompt_learning:
        raise UserError(f"{name} is a learned prompt, and changes no weights. Use an adapter that does, such as LoRA.")
    if not config.base_model_name_or_path:
        raise UserError(f"The adapter {name} does not name its base model. Set {place}.")
    return _where_it_is(config.base_model_name_or_path, name, place)


def _where_it_is(base: str, adapter: str, place: str) -> str:
    """A relative path is from wherever the adapter was trained, which is most often a folder around it."""
    path = Path(base).expanduser()
    if path.is_dir():
        return str(path)
    around = Path(adapter).resolve().parents[:3] if Path(adapter).is_dir() else ()
    if found := next((folder / path for folder in around if (folder / path / "config.json").is_file()), None):
        return str(found.resolve())
    if _HUB_ID.fullmatch(base):
        return base
    # A name such as "model" is too little to go by, so this one is not taken unasked.
    alike = [f", which may be {each / path.name}" for each in around if (each / path.name / "config.json").is_file()]
    raise UserError(
        f"{adapter} is an adapter for {base}, which is not there. "
        f"Set {place} to its Hub id or its folder{''.join(alike[:1])}."
    )


def adapter_rank(name: str) -> int:
    """For vLLM, which takes plain LoRA alone."""
    config = PeftConfig.from_pretrained(name)
    if not isinstance(config, LoraConfig) or config.use_dora or config.modules_to_save or config.bias != "none":
        raise UserError(f"{name} is more than a plain LoRA, so vLLM cannot run it. Set engine.name=transformers.")
    return int(max([config.r, *(config.rank_pattern or {}).values()]))


def generation_config(name: str) -> Any:
    """The model's own, or where it has no such file, one made from its config.json."""
    try:
        return GenerationConfig.from_pretrained(name)
    except OSError:
        return GenerationConfig.from_model_config(AutoConfig.from_pretrained(name))


@contextmanager
def without_sampling_defaults(model: Any) -> Iterator[None]:
    """`generate` takes every setting that it is not given from the model's own. Within the block there are none."""
    # In place, because an adapter and the model under it may each hold this object.
    settings = vars(model.generation_config)
    own = dict(settings)
    settings.clear()
    settings.update(vars(GenerationConfig(**{key: own[key] for key in own if key in _SPECIAL_TOKENS})))
    try:
        yield
    finally:
        settings.clear()
        settings.update(own)


def stop_tokens(chat: Chat, generation: Any) -> set[int]:
    """Every token that ends an answer. Many models have several."""
    ends = generation.eos_token_id
    listed = [*(ends if isinstance(ends, list) else [ends]), chat.tokenizer.eos_token_id, chat.end_of_turn()]
    return {token for token in listed if token is not None}


def load_chat(name: str) -> Chat:
    """An adapter's own tokenizer and template, where it has them, and otherwise its base's."""
    try:
        base = base_of(name)
        source = name if not base or _file_of(name, "tokenizer_config.json") else base
        # An adapter has no config.json, which on the Hub is an error.
        of_the_base = {"config": AutoConfig.from_pretrained(base)} if base else {}
        tokenizer = AutoTokenizer.from_pretrained(source, padding_side="left", **of_the_base)
        if base and source == base and (template := _file_of(name, CHAT_TEMPLATE_FILE)):
            tokenizer.chat_template = Path(template).read_text(encoding="utf-8")
        elif base and not tokenizer.chat_template:
            tokenizer.chat_template = AutoTokenizer.from_pretrained(base).chat_template
        return Chat(tokenizer)
    except UserError:
        raise
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot load the tokenizer of '{name}': {first_line(error)}\n{_ADVICE}") from error


def _file_of(model: str, name: str) -> str | None:
    """In its folder or on the Hub."""
    try:
        return cached_file(model, name)
    except OSError:
        return None


def context_window(name: str) -> int | None:
    """The most tokens that the model takes. It reads no weights, so it also serves as a quick check of the name."""
    base = base_of(name)
    try:
        config = AutoConfig.from_pretrained(base or name)
    except (OSError, ValueError) as error:
        which = f"'{base}', which the {ADAPTER_CONFIG_NAME} of {name} names as its base" if base else f"'{name}'"
        raise UserError(f"Cannot find the model {which}: {first_line(error)}\n{_ADVICE}") from error
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise UserError(f"'{name}' is a {config.model_type} model, which does not generate text. Use a chat model.")
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def load_model(name: str) -> Any:
    """Ready to sample from, on the GPU if there is one. An adapter comes on its base."""
    if base := base_of(name):
        # The adapter stays apart: merging a small update into bf16 weights would round much of it away.
        # It takes the model's dtype, as under vLLM, which saves two casts in every layer.
        return with_adapter(load_model(base), name, autocast_adapter_dtype=False)
    return load_weights(name, **hardware.loading_arguments(training=False)).to(hardware.device())


def load_merged(name: str, dtype: Any, base: str | None = None) -> Any:
    """One plain model in main memory, with any adapter worked into its weights."""
    if not (base := base or base_of(name)):
        return load_weights(name, dtype=dtype)
    adapted = with_adapter(load_merged(base, dtype), name, torch_device="cpu")
    if adapts_tied_embeddings(adapted):
        untie(adapted.get_base_model())
    merged = adapted.merge_and_unload()
    embeddings, head = merged.get_input_embeddings().weight, merged.get_output_embeddings().weight
    if embeddings is not head and getattr(merged.config, "tie_word_embeddings", False):
        # The adapter holds a whole copy of one of them.
        untie(merged)
    for key, weight in merged.named_parameters():
        if not weight.isfinite().all():
            raise UserError(f"With the adapter in {name} merged, {key} is not finite. Train it again.")
    return merged


def with_adapter(model: Any, name: str, **options: Any) -> Any:
    """One that was tuned with more tokens holds larger embeddings than its base."""
    try:
        layers = model.get_input_embeddings(), model.get_output_embeddings()
        paths = "|".join(re.escape(path) for path, layer in model.named_modules() if layer in layers)
        whole = re.compile(rf"\.({paths})(\.base_layer)?\.weight$")
        rows = [len(weight) for key, weight in load_peft_weights(name, device="cpu").items() if whole.search(key)]
        if rows and rows[0] != model.config.get_text_config().vocab_size:
            model.resize_token_embeddings(rows[0], mean_resizing=False)
        return PeftModel.from_pretrained(model, name, **options)
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"Cannot load the adapter '{name}': {first_line(error)}") from error
    except RuntimeError as error:
        if "size mismatch" not in str(error):
            raise
        raise UserError(
            f"The adapter {name} does not fit {model.name_or_path}. Name the right base in its {ADAPTER_CONFIG_NAME}."
        ) from error


def adapts_tied_embeddings(model: Any) -> bool:
    """Whether one matrix is both the embeddings and the output layer, and a LoRA changes it as either."""
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    return any(isinstance(layer, BaseTunerLayer) for layer in layers) and layers[0].weight is layers[1].weight


def untie(model: Any) -> None:
    """Give the output layer a matrix of its own."""
    head = model.get_output_embeddings()
    head = head.get_base_layer() if isinstance(head, BaseTunerLayer) else head
    head.weight = nn.Parameter(head.weight.detach().clone(), head.weight.requires_grad)
    model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False


def load_weights(name: str, **arguments: Any) -> Any:
    """`from_pretrained` for a model that is no adapter, with an error that says what to do."""
    try:
        with _without_a_needless_bar():
            return AutoModelForCausalLM.from_pretrained(name, **arguments)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot load the weights of '{name}': {first_line(error)}\n{_ADVICE}") from error


@contextmanager
def _without_a_needless_bar() -> Iterator[None]:
    """Only a GPU's model is slow to load. Transformers' own switch would also hide a download's bar, and for good."""
    if sys.stderr.isatty() and hardware.device() != "cpu":
        yield
        return
    theirs = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(theirs)
