"""Models and tokenizers from a folder or the Hub."""

from pathlib import Path
from typing import Any

from peft import PeftModel
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM, AutoTokenizer

from rlmf.core.errors import UserError, first_line
from rlmf.models import hardware
from rlmf.models.chat import Chat
from rlmf.models.profile import saved_profile

_ADVICE = "Give a Hub id or a model's folder, and check that the Hub can be reached."


def load_chat(name: str) -> Chat:
    try:
        return Chat(AutoTokenizer.from_pretrained(name, padding_side="left"))
    except UserError:
        raise
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot load the tokenizer of '{name}': {first_line(error)}\n{_ADVICE}") from error


def context_window(name: str) -> int | None:
    """The most tokens that the model takes. It reads no weights, so it also serves as a quick check of the name."""
    try:
        config = AutoConfig.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot find the model '{name}': {first_line(error)}\n{_ADVICE}") from error
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise UserError(f"'{name}' is a {config.model_type} model, which does not generate text. Use a chat model.")
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def load_model(name: str, *, training: bool = False) -> Any:
    if base := saved_profile(name).base:
        # The adapter stays apart: merging a small update into bf16 weights would round much of it away.
        return PeftModel.from_pretrained(load_model(str((Path(name) / base).resolve())), name)
    try:
        model = AutoModelForCausalLM.from_pretrained(name, **hardware.loading_arguments(training=training))
    except OSError as error:
        raise UserError(f"Cannot load the weights of '{name}': {first_line(error)}\n{_ADVICE}") from error
    return model.to(hardware.device())
