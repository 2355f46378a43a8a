"""Models and tokenizers from a folder or the Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from peft import PeftConfig, PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from safetensors import SafetensorError
from torch import nn
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.utils import find_adapter_config_file

from rlmf.models import hardware
from rlmf.models.chat import Chat
from rlmf.models.profile import saved_profile
from rlmf.support.errors import UserError, first_line

_ADVICE = (
    "Give a Hub id or a model's folder, and check that the Hub can be reached. With no network, set HF_HUB_OFFLINE=1."
)
_SPECIAL_TOKENS = ("bos_token_id", "eos_token_id", "pad_token_id")


def base_of(name: str) -> str | None:
    """The model under an adapter, or None if this is no adapter."""
    if base := saved_profile(name).base:
        return str((Path(name) / base).resolve())
    try:
        is_an_adapter = find_adapter_config_file(name) is not None
    except (OSError, ValueError):
        return None
    return PeftConfig.from_pretrained(name).base_model_name_or_path if is_an_adapter else None


def adapter_rank(name: str) -> int:
    return int(PeftConfig.from_pretrained(name).r)


def generation_config(name: str) -> Any:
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
    if not Path(name, "tokenizer_config.json").exists():
        name = base_of(name) or name
    try:
        return Chat(AutoTokenizer.from_pretrained(name, padding_side="left"))
    except UserError:
        raise
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot load the tokenizer of '{name}': {first_line(error)}\n{_ADVICE}") from error


def context_window(name: str) -> int | None:
    """The most tokens that the model takes. It reads no weights, so it also serves as a quick check of the name."""
    try:
        config = AutoConfig.from_pretrained(base_of(name) or name)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot find the model '{name}': {first_line(error)}\n{_ADVICE}") from error
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise UserError(f"'{name}' is a {config.model_type} model, which does not generate text. Use a chat model.")
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def load_model(name: str) -> Any:
    if base := base_of(name):
        # The adapter stays apart: merging a small update into bf16 weights would round much of it away.
        # It takes the model's dtype, as under vLLM, which saves two casts in every layer.
        return PeftModel.from_pretrained(load_model(base), name, autocast_adapter_dtype=False)
    return load_weights(name, **hardware.loading_arguments(training=False)).to(hardware.device())


def load_merged(name: str, dtype: Any, base: str | None = None) -> Any:
    """One plain model in main memory, with any adapter worked into its weights."""
    if not (base := base or base_of(name)):
        return load_weights(name, dtype=dtype)
    adapted = PeftModel.from_pretrained(load_merged(base, dtype), name, torch_device="cpu")
    if adapts_tied_embeddings(adapted):
        untie(adapted.get_base_model())
    merged = adapted.merge_and_unload()
    for key, weight in merged.named_parameters():
        if not weight.isfinite().all():
            raise UserError(f"With the adapter in {name} merged, {key} is not finite. Train it again.")
    return merged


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
    try:
        return AutoModelForCausalLM.from_pretrained(name, **arguments)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot load the weights of '{name}': {first_line(error)}\n{_ADVICE}") from error
