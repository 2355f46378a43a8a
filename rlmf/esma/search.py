"""Evolution strategies on any tensors, for any reward."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlmf.esma.ranks import Ranks
from rlmf.esma.settings import EvolveSettings
from rlmf.metrics.arrays import Floats
from rlmf.support.errors import RLMFError
from rlmf.training.stopping import stop_was_asked


class DivergedError(RLMFError):
    """θ may be the cause, so it must not take the place of a checkpoint."""


class Candidate(NamedTuple):
    """Its noise is `sign` times what `seed` draws."""

    seed: int
    sign: int


class Theta:
    """The model's tensors, and the point θ that candidates are drawn around.

    θ is a copy in at least 32 bits. Subtracting noise again would not restore rounded weights, and most updates are
    smaller than the gap between two bf16 numbers.
    """

    def __init__(self, live: Mapping[str, Tensor]) -> None:
        self._live = {name: tensor.detach() for name, tensor in live.items()}
        self.centre = {
            name: tensor.to(torch.promote_types(tensor.dtype, torch.float32), copy=True)
            for name, tensor in self._live.items()
        }

    def perturb(self, seed: int, scale: float) -> None:
        for name, noise in self._noise(seed):
            self._live[name].copy_(noise.mul_(scale).add_(self.centre[name]))

    def restore(self) -> None:
        for name, centre in self.centre.items():
            self._live[name].copy_(centre)

    def move(self, steps: Mapping[int, float]) -> None:
        """Add to θ each seed's noise, times its step."""
        for seed, step in steps.items():
            for name, noise in self._noise(seed):
                self.centre[name].add_(noise, alpha=step)
        self.restore()
        for name, tensor in self._live.items():
            if not tensor.isfinite().all():
                raise DivergedError(f"the update made {name} not finite")

    def _noise(self, seed: int) -> Iterator[tuple[str, Tensor]]:
        """One tensor at a time, so that no more than that is ever held."""
        generator = torch.Generator(next(iter(self.centre.values())).device).manual_seed(seed)
        for name, centre in self.centre.items():
            yield name, torch.empty_like(centre).normal_(generator=generator)


def population(settings: EvolveSettings, seed: int, iteration: int) -> list[Candidate]:
    signs = (1, -1) if settings.antithetic else (1,)
    seeds = np.random.SeedSequence([seed, iteration]).generate_state(settings.population // len(signs))
    return [Candidate(int(each), sign) for each in seeds for sign in signs]


def iterate(
    theta: Theta, reward: Callable[[], float], settings: EvolveSettings, ranks: Ranks, seed: int, iteration: int
) -> Floats | None:
    """θ += (rate / N) Σ zᵢ εᵢ. Gives each candidate's reward, or None, with θ as it was, if told to stop."""
    candidates = population(settings, seed, iteration)
    own = np.zeros(len(candidates))
    for number in range(ranks.rank, len(candidates), ranks.size):
        if stop_was_asked():
            break
        theta.perturb(candidates[number].seed, candidates[number].sign * settings.sigma)
        own[number] = reward()
    theta.restore()
    rewards = ranks.total(own)
    if rewards is not None and not np.isfinite(rewards).all():
        raise DivergedError("a candidate's reward is not finite, because its odds of Yes and No are not")
    if rewards is not None and np.ptp(rewards) > 0:
        steps = dict.fromkeys((candidate.seed for candidate in candidates), 0.0)
        for candidate, z in zip(candidates, (rewards - rewards.mean()) / rewards.std(), strict=True):
            steps[candidate.seed] += settings.learning_rate / len(candidates) * z * candidate.sign
        theta.move(steps)
    return rewards
