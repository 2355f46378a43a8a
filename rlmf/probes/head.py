"""The value head that gives P(IK), and its folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import get_peft_model
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from rlmf.models import hardware
from rlmf.models.chat import Tokens
from rlmf.models.loading import load_merged
from rlmf.models.logits import batches, last_hidden_states
from rlmf.models.lora import Lora
from rlmf.models.model import Model
from rlmf.probes.settings import PIkSettings
from rlmf.support.errors import UserError, first_line
from rlmf.support.files import read_versioned, whole, write_json
from rlmf.support.progress import progress_bar

HEAD_FORMAT = 1
_CARD, _WEIGHTS = "head.json", "head.safetensors"


class HeadCard(BaseModel):
    format: int = HEAD_FORMAT
    model: str
    identity: str
    settings: PIkSettings
    category_rates: dict[str, float]
    """The mean label of each category in training: the floor that a head has to beat."""
    trained_on: list[str]
    """Digests of the questions."""


class ValueHead(nn.Module):
    """One linear unit on the standardised state at the prompt's last token."""

    centre_h: Tensor
    scale_h: Tensor

    def __init__(self, subject: Model, settings: PIkSettings) -> None:
        super().__init__()
        self.model = _backbone(subject, settings)
        width = self.model.get_output_embeddings().weight.size(1)
        self.unit = nn.Linear(width, 1)
        self.register_buffer("centre_h", torch.zeros(width))
        self.register_buffer("scale_h", torch.ones(width))
        self.to(self.model.device)

    def forward(self, prompts: Sequence[Tokens]) -> Tensor:
        return self.logits_of(last_hidden_states(self.model, prompts))

    def logits_of(self, state_qh: Tensor) -> Tensor:
        return self.unit((state_qh - self.centre_h) / self.scale_h)[:, 0]

    @torch.no_grad()
    def states(self, prompts: Sequence[Tokens]) -> Tensor:
        state_qh = self.centre_h.new_empty(len(prompts), len(self.centre_h))
        with progress_bar("Hidden states", len(prompts), "questions") as progress:
            for numbers in batches(self.model, prompts):
                state_qh[numbers] = last_hidden_states(self.model, [prompts[number] for number in numbers])
                progress.update(len(numbers))
        return state_qh

    @torch.no_grad()
    def p_ik(self, prompts: Sequence[Tokens]) -> list[float]:
        return self.logits_of(self.states(prompts)).double().sigmoid().tolist()

    def learned(self) -> dict[str, Tensor]:
        """All that training sets. The model's frozen weights are not among it."""
        trained = {name: each.detach() for name, each in self.named_parameters() if each.requires_grad}
        return trained | {"centre_h": self.centre_h, "scale_h": self.scale_h}


def save_head(folder: Path, head: ValueHead, card: HeadCard) -> None:
    with whole(folder) as partial:
        write_json(partial / _CARD, card.model_dump(mode="json"))
        save_file(head.learned(), partial / _WEIGHTS)


def read_card(folder: Path, subject: Model) -> HeadCard:
    if not (folder / _CARD).is_file():
        raise UserError(f"{folder} holds no {_CARD}. Give the `head` folder that `rlmf probe p-ik` wrote.")
    card = read_versioned(folder / _CARD, HeadCard, HEAD_FORMAT)
    if card.identity != subject.identity:
        raise UserError(
            f"The head in {folder} reads the states of {card.model}, and {subject.name} is another model. "
            "Pass that one as --model, or leave out --head to train a new head."
        )
    return card


def load_head(folder: Path, card: HeadCard, subject: Model) -> ValueHead:
    head = ValueHead(subject, card.settings)
    try:
        stored = load_file(folder / _WEIGHTS)
        for name, tensor in head.learned().items():
            tensor.copy_(stored[name])
    except (SafetensorError, OSError, KeyError, RuntimeError) as error:
        raise UserError(f"{folder / _WEIGHTS} is damaged ({first_line(error)}). Train the head again.") from error
    return head


def _backbone(subject: Model, settings: PIkSettings) -> Any:
    """Training with the model changes a copy, so that the answers which P(IK) predicts stay the same."""
    if settings.train == "head":
        return subject.local.model.requires_grad_(False)
    # Small updates to all weights would be rounded away in bf16.
    dtype = torch.float32 if settings.train == "all" else subject.local.model.dtype
    model = load_merged(subject.name, dtype).to(hardware.device()).eval()
    if settings.train == "all":
        return model.requires_grad_(True)
    lora = Lora(r=settings.lora_rank, alpha=settings.lora_rank).for_peft(None)
    return get_peft_model(model, lora).eval()
