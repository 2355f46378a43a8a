"""Fitting the value head by cross-entropy on the share of samples that are right."""

import logging
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from rlmf.models.chat import Tokens
from rlmf.models.model import Model
from rlmf.probes.head import ValueHead
from rlmf.probes.settings import PIkSettings
from rlmf.support.errors import UserError
from rlmf.support.progress import progress_bar

logger = logging.getLogger(__name__)

# scikit-learn's C, the inverse of the L2 penalty. With no validation questions the first is taken.
_FREEDOMS = (1e-2, 1e-4, 1e-3, 3e-3, 3e-2, 1e-1, 1.0)
_LEARNING_RATES = {"lora": 1e-4, "all": 1e-5}


class Labelled(NamedTuple):
    prompts: list[Tokens]
    shares: list[float]


def train_head(subject: Model, train: Labelled, validation: Labelled, settings: PIkSettings, seed: int) -> ValueHead:
    if len(set(train.shares)) < 2:
        raise UserError(
            f"The model is right equally often on all {len(train.shares)} training questions, so a head has nothing "
            "to learn. Use more questions, or some that it can answer and some that it cannot."
        )
    torch.manual_seed(seed)
    head = ValueHead(subject, settings)
    loss = _fit_alone(head, train, validation)
    if settings.train != "head":
        _fit_with_the_model(head, train, validation, settings, loss)
    return head


@torch.no_grad()
def _fit_alone(head: ValueHead, train: Labelled, validation: Labelled) -> float | None:
    """A convex problem, solved for each penalty. Gives the validation loss of the best."""
    state_qh, held_out_qh = head.states(train.prompts), head.states(validation.prompts)
    head.centre_h.copy_(state_qh.mean(0))
    head.scale_h.copy_(state_qh.std(0).clamp(min=1e-6))
    # Cross-entropy on a share is that of a right and a wrong copy of the question, weighted by the share.
    feature_qh = ((state_qh - head.centre_h) / head.scale_h).cpu().numpy()
    shares = np.array(train.shares)
    copies = np.tile(feature_qh, (2, 1)), np.repeat([1, 0], len(shares)), np.concatenate([shares, 1 - shares])

    def take(fit: LogisticRegression) -> float | None:
        head.unit.weight.copy_(torch.from_numpy(fit.coef_))
        head.unit.bias.copy_(torch.from_numpy(fit.intercept_))
        return _loss(head.logits_of(held_out_qh), validation.shares).item() if validation.shares else None

    fits = [LogisticRegression(C=freedom, max_iter=1000).fit(*copies) for freedom in _FREEDOMS]
    return take(min(fits, key=lambda fit: take(fit) or 0.0))


def _fit_with_the_model(
    head: ValueHead, train: Labelled, validation: Labelled, settings: PIkSettings, least_loss: float | None
) -> None:
    """From the fitted head. The epoch with the least validation loss is kept, even if that is none."""

    def snapshot() -> dict[str, Tensor]:
        return {name: tensor.to("cpu", copy=True) for name, tensor in head.learned().items()}

    parameters = [each for each in head.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(parameters, settings.learning_rate or _LEARNING_RATES[settings.train], weight_decay=0)
    steps = settings.epochs * -(-len(train.shares) // settings.batch_size)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, total_iters=steps)
    best, best_epoch = snapshot(), 0
    with progress_bar("Training with the model", steps, "steps") as progress:
        for epoch in range(1, settings.epochs + 1):
            for rows in torch.randperm(len(train.shares)).split(settings.batch_size):
                _loss(head([train.prompts[row] for row in rows]), [train.shares[row] for row in rows]).backward()
                torch.nn.utils.clip_grad_norm_(parameters, 1.0)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
                progress.update()
            loss = None
            if validation.shares:
                loss = _loss(head.logits_of(head.states(validation.prompts)), validation.shares).item()
            if loss is None or least_loss is None or loss < least_loss:
                best, best_epoch, least_loss = snapshot(), epoch, loss
    head.load_state_dict(best, strict=False)
    if not best_epoch:
        logger.warning("Training the model did not lower the validation loss, so the head alone is kept.")


def _loss(logit_q: Tensor, shares: list[float]) -> Tensor:
    return binary_cross_entropy_with_logits(logit_q, logit_q.new_tensor(shares))
