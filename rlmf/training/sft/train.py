"""The second half of pre-SFT, and FUT: fine-tune on the marked drafts, and save merged weights."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from peft import get_peft_model
from transformers import set_seed
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled, unset_hf_deepspeed_config
from trl import SFTConfig

from rlmf.core.records import Answer
from rlmf.models import hardware
from rlmf.models.loading import load_chat, load_merged, load_weights
from rlmf.models.profile import Profile
from rlmf.support.errors import UserError
from rlmf.support.files import remove, whole
from rlmf.training import weights
from rlmf.training.resuming import Marker, final_checkpoint
from rlmf.training.runner import WITHOUT_HARDWARE, make_config, train_or_resume, trainer_arguments
from rlmf.training.settings import SftSettings
from rlmf.training.sft.best import best_checkpoint
from rlmf.training.sft.drafts import Marking, with_tags
from rlmf.training.sft.targets import build_targets
from rlmf.training.sft.teacher import teacher_of
from rlmf.training.sft.trainer import PreSftTrainer

_OF_THE_DATA = (
    *("chat_template_path", "eos_token", "pad_token", "dataset_text_field", "dataset_kwargs", "dataset_num_proc"),
    *("max_length", "truncation_mode", "shuffle_dataset", "packing", "packing_strategy", "eval_packing"),
    *("padding_free", "pad_to_multiple_of", "train_sampling_strategy"),
)
_OF_THE_LOSS = (
    *("loss_type", "label_smoothing_factor", "router_aux_loss_coef", "completion_only_loss", "assistant_only_loss"),
)
_NOT_TAKEN = (
    dict.fromkeys(_OF_THE_DATA, "Pre-SFT makes its own batches from whole drafts. See sft.drafts and sft.batch_size.")
    | dict.fromkeys(_OF_THE_LOSS, "Pre-SFT has its own loss, on the answers alone. See sft.confidence_loss.")
    | dict.fromkeys(("load_best_model_at_end", "metric_for_best_model"), "Set sft.validation_share.")
    | {"trust_remote_code": "The other stages run no code that comes with a model."}
)


def build_config(settings: SftSettings, seed: int, processes: int, **fixed: Any) -> SFTConfig:
    """The `sft` section as TRL's `SFTConfig`. It refuses TRL's keys for data and loss, since pre-SFT has its own."""
    given = trainer_arguments("sft", settings, SFTConfig, _NOT_TAKEN)
    for key in ("gradient_accumulation_steps", "per_device_train_batch_size"):
        if given.get(key, 1) < 1:
            raise UserError(f"sft.{key} is {given[key]}. Set it to 1 or more.")
    batches = processes * given.get("gradient_accumulation_steps", 1)
    defaults = settings.model_dump(include={"num_train_epochs", "learning_rate", "weight_decay"}) | {
        "per_device_train_batch_size": math.ceil(settings.batch_size / batches),
        "warmup_steps": 0.05,
        "use_cpu": hardware.device() == "cpu",
        "deepspeed": weights.deepspeed_config(settings.deepspeed),
        "save_steps": 100,
        # One to fall back on.
        "save_total_limit": 2,
        "dataloader_pin_memory": False,
        "seed": seed,
    }
    prepared = {"remove_unused_columns": False, "dataset_kwargs": {"skip_prepare_dataset": True}}
    return make_config("sft", SFTConfig, defaults | given | prepared | fixed)


def rehearse(settings: SftSettings, processes: int) -> None:
    """Refuse now what would fail once the drafts are paid for."""
    build_config(settings, 0, processes, **WITHOUT_HARDWARE)


def fine_tune(
    base: str,
    drafts: Iterable[Answer],
    settings: SftSettings,
    profile: Profile,
    folder: Path,
    seed: int,
    in_words: Marking | None = None,
) -> None:
    """Write the merged model to `folder`/model. With `in_words` it is FUT: hedges take the place of tags."""
    if (folder / "model").exists():
        return
    drafts = list(drafts)
    profile = profile if in_words else profile.model_copy(update={"decimals": settings.decimals})
    chat, final = load_chat(base), final_checkpoint(folder / "checkpoints", base)
    config = build_config(settings, seed, int(os.environ.get("WORLD_SIZE", 1)), output_dir=str(folder / "checkpoints"))
    if final is None:
        targets = build_targets(chat, drafts, profile, in_words or with_tags(settings.decimals, profile))
        trainer = PreSftTrainer(_load(base, settings, config), config, chat, targets, settings, profile)
        trainer.add_callback(Marker(base))
        final = train_or_resume(trainer, "FUT" if in_words else "Pre-SFT", base)
        # The merge needs its memory.
        del trainer
    if config.should_save:
        # From the files, because the model in memory may be sharded, or in 4 bits.
        unset_hf_deepspeed_config()
        dtype = hardware.loading_arguments(training=False)["dtype"]
        kept = best_checkpoint(final) if settings.validation_share else final
        with whole(folder / "model") as unfinished:
            load_merged(str(kept), dtype, base=base if settings.lora else None).save_pretrained(unfinished)
            chat.tokenizer.save_pretrained(unfinished)
            profile.save(unfinished)
            if not in_words and (teacher := teacher_of(drafts)):
                teacher.save(unfinished)
        remove(folder / "checkpoints")


def _load(base: str, settings: SftSettings, config: SFTConfig) -> Any:
    weights.start_deepspeed(config)
    set_seed(config.seed)
    loading = weights.loading_arguments(settings, with_deepspeed=bool(settings.deepspeed))
    # TRL would warn that it has no use for them.
    own, config.model_init_kwargs = config.model_init_kwargs, None
    model = load_weights(base, **loading | dict(own or {}))
    if settings.lora is None:
        return model
    # ZeRO-3 cannot gather an fp32 adapter beside a bf16 base.
    return get_peft_model(model, settings.lora.for_peft(), autocast_adapter_dtype=not is_deepspeed_zero3_enabled())
