"""The settings of a LoRA adapter, for whatever trains one."""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from rlmf.support.settings import Settings

if TYPE_CHECKING:
    from peft import LoraConfig


class Lora(Settings):
    """An adapter's size, and where it goes."""

    r: PositiveInt = 16
    """The rank."""
    alpha: PositiveInt = 16
    """The update is scaled by `alpha / r`."""
    target_modules: str | list[str] = "all-linear"
    """The layers to adapt."""

    def for_peft(self, task_type: str | None = "CAUSAL_LM") -> "LoraConfig":
        """The same settings under PEFT's names."""
        from peft import LoraConfig

        names = {"alpha": "lora_alpha", "dropout": "lora_dropout"}
        return LoraConfig(task_type=task_type, **{names.get(key, key): value for key, value in self})
