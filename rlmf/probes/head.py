"""The value head that gives P(IK): its folder, and its fit to the share of samples that are right."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from peft import get_peft_model
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rlmf.models import hardware
from rlmf.models.chat import Tokens
from rlmf.models.loading import load_merged
from rlmf.models.logits import batches, hidden_states
from rlmf.models.lora import Lora
from rlmf.models.model import Model
from rlmf.probes.settings import PIkSettings
from rlmf.readouts.fitted import fit_regression
from rlmf.readouts.head import centre_and_scale, fit_head
from rlmf.support.errors import UserError, first_line
from rlmf.support.files import read_versioned, whole, write_json
from rlmf.support.progress import progress_bar

logger = logging.getLogger(__name__)

HEAD_FORMAT = 1
_CARD, _WEIGHTS = "head.json", "head.safetensors"
_PENALTY = 1.0
_LEARNING_RATES = {"lora": 1e-4, "all": 1e-5}


class HeadCard(BaseModel):
    """A saved head's `head.json`: the model and the prompt that it holds for, and what it was trained on."""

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

    def __init__(self, model: Model, settings: PIkSettings) -> None:
        super().__init__()
        self.model = _backbone(model, settings)
        width = self.model.get_output_embeddings().weight.size(1)
        self.unit = nn.Linear(width, 1)
        self.register_buffer("centre_h", torch.zeros(width))
        self.register_buffer("scale_h", torch.ones(width))
        self.to(self.model.device)

    def forward(self, prompts: Sequence[Tokens]) -> Tensor:
        """The logit of P(IK) for each prompt, in one batch and with gradients."""
        return self.logits_of(self._at_the_end(prompts))

    def logits_of(self, state_qh: Tensor) -> Tensor:
        """The logit of P(IK) for each row of `states`."""
        return self.unit((state_qh - self.centre_h) / self.scale_h)[:, 0]

    @torch.no_grad()
    def states(self, prompts: Sequence[Tokens]) -> Tensor:
        """The last layer's state at each prompt's last token."""
        state_qh = self.centre_h.new_empty(len(prompts), len(self.centre_h))
        with progress_bar("Hidden states", len(prompts), "questions") as progress:
            for numbers in batches(self.model, prompts):
                state_qh[numbers] = self._at_the_end([prompts[number] for number in numbers])
                progress.update(len(numbers))
        return state_qh

    @torch.no_grad()
    def p_ik(self, prompts: Sequence[Tokens]) -> list[float]:
        """For each prompt, the chance that an answer sampled after it is right."""
        return self.logits_of(self.states(prompts)).double().sigmoid().tolist()

    def learned(self) -> dict[str, Tensor]:
        """All that training sets. The model's frozen weights are not among it."""
        trained = {name: each.detach() for name, each in self.named_parameters() if each.requires_grad}
        return trained | {"centre_h": self.centre_h, "scale_h": self.scale_h}

    def _at_the_end(self, prompts: Sequence[Tokens]) -> Tensor:
        return hidden_states(self.model, prompts, [[-1]] * len(prompts))


def save_head(folder: Path, head: ValueHead, card: HeadCard) -> None:
    """Write the card and what was learned. The folder appears whole or not at all."""
    with whole(folder) as partial:
        write_json(partial / _CARD, card.model_dump(mode="json"))
        save_file(head.learned(), partial / _WEIGHTS)


def read_card(folder: Path, model: Model) -> HeadCard:
    """The card of a saved head. It is refused unless the head was trained on this model's states."""
    if not (folder / _CARD).is_file():
        raise UserError(f"{folder} holds no {_CARD}. Give the `head` folder that `rlmf probe p-ik` wrote.")
    card = read_versioned(folder / _CARD, HeadCard, HEAD_FORMAT)
    if card.identity != model.identity:
        raise UserError(
            f"The head in {folder} reads the states of {card.model}, and {model.name} is another model. "
            "Pass that one as --model, or leave out --head to train a new head."
        )
    return card


def load_head(folder: Path, card: HeadCard, model: Model) -> ValueHead:
    """The saved head on its model, or on a copy of that if the model was trained with it."""
    head = ValueHead(model, card.settings)
    try:
        stored = load_file(folder / _WEIGHTS)
        for name, tensor in head.learned().items():
            tensor.copy_(stored[name])
    except (SafetensorError, OSError, KeyError, RuntimeError) as error:
        raise UserError(f"{folder / _WEIGHTS} is damaged ({first_line(error)}). Train the head again.") from error
    return head


def _backbone(model: Model, settings: PIkSettings) -> Any:
    """Training with the model changes a copy, so that the answers which P(IK) predicts stay the same."""
    if settings.train == "head":
        return model.local.model.requires_grad_(False)
    # Small updates to all weights would be rounded away in bf16.
    dtype = torch.float32 if settings.train == "all" else model.local.model.dtype
    copy = load_merged(model.name, dtype).to(hardware.device()).eval()
    if settings.train == "all":
        return copy.requires_grad_(True)
    lora = Lora(r=settings.lora_rank, alpha=settings.lora_rank).for_peft(None)
    return get_peft_model(copy, lora).eval()


class Labelled(NamedTuple):
    """Prompts, each with the share of its samples that were right."""

    prompts: list[Tokens]
    shares: list[float]


def train_head(model: Model, train: Labelled, validation: Labelled, settings: PIkSettings, seed: int) -> ValueHead:
    """Fit a head alone. Under `lora` and `all`, go on to train a copy of the model with it."""
    if len(set(train.shares)) < 2:
        raise UserError(
            f"The model is right equally often on all {len(train.shares)} training questions, so a head has nothing "
            "to learn. Use more questions, or some that it can answer and some that it cannot."
        )
    torch.manual_seed(seed)
    head = ValueHead(model, settings)
    _fit_alone(head, train)
    if settings.train != "head":
        _fit_with_the_model(head, train, validation, settings)
    return head


@torch.no_grad()
def _fit_alone(head: ValueHead, train: Labelled) -> None:
    """The read-outs' linear head, and on its held-out values a logistic curve. Together they are one linear unit."""
    state_qh = head.states(train.prompts).cpu().numpy()
    linear, held_out_q = fit_head(state_qh, np.array(train.shares), list(map(tuple, train.prompts)))
    rows = [{"head": value} for value in held_out_q.tolist()]
    curve = fit_regression(rows, train.shares, [1.0] * len(rows), _PENALTY)
    # Where the states tell nothing, held-out values run against the labels, by chance or by their own absence.
    slope, (centre_h, scale_h) = max(0, curve.weights["head"]), centre_and_scale(state_qh)
    head.centre_h.copy_(torch.from_numpy(centre_h))
    head.scale_h.copy_(torch.from_numpy(scale_h))
    head.unit.weight.copy_(torch.from_numpy(slope * scale_h * linear.weights))
    head.unit.bias.fill_(curve.intercept + slope * (linear.predict(centre_h[None])[0] - curve.means["head"]))


def _fit_with_the_model(head: ValueHead, train: Labelled, validation: Labelled, settings: PIkSettings) -> None:
    """From the fitted head. The epoch with the least validation loss is kept, even if that is none."""

    def snapshot() -> dict[str, Tensor]:
        return {name: tensor.to("cpu", copy=True) for name, tensor in head.learned().items()}

    def validation_loss() -> float | None:
        if not validation.shares:
            return None
        return _loss(head.logits_of(head.states(validation.prompts)), validation.shares).item()

    parameters = [each for each in head.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(parameters, settings.learning_rate or _LEARNING_RATES[settings.train], weight_decay=0)
    steps = settings.epochs * -(-len(train.shares) // settings.batch_size)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=steps)
    best, best_epoch, least_loss = snapshot(), 0, validation_loss()
    with progress_bar("Training with the model", steps, "steps") as progress:
        for epoch in range(1, settings.epochs + 1):
            for rows in torch.randperm(len(train.shares)).split(settings.batch_size):
                _loss(head([train.prompts[row] for row in rows]), [train.shares[row] for row in rows]).backward()
                torch.nn.utils.clip_grad_norm_(parameters, 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
                progress.update()
            loss = validation_loss()
            if loss is None or least_loss is None or loss < least_loss:
                best, best_epoch, least_loss = snapshot(), epoch, loss
    head.load_state_dict(best, strict=False)
    if not best_epoch:
        logger.warning("Training the model did not lower the validation loss, so the head alone is kept.")


def _loss(logit_q: Tensor, shares: list[float]) -> Tensor:
    return binary_cross_entropy_with_logits(logit_q, logit_q.new_tensor(shares))
