"""Evolution strategies on any tensors, for any reward, in one process or several."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlmf.esma.settings import EvolveSettings
from rlmf.metrics.arrays import Floats
from rlmf.support.errors import RLMFError, first_line
from rlmf.training.stopping import stop_was_asked

# A process waits here for the slowest one's share of an iteration, and for the first one's saving.
_PATIENCE = timedelta(hours=2)


@dataclass(frozen=True)
class Workers:
    """The processes that share out a population. All that passes between them is rewards, and the wish to stop.

    Each holds the whole model and draws the noise from its seed, so all must be on the same kind of device.
    """

    rank: int = 0
    size: int = 1
    group: Any = None

    def total(self, own: Floats) -> Floats | None:
        """The sum over processes, or None in all of them if any was told to stop."""
        shared = np.append(own, stop_was_asked())
        if self.group:
            try:
                self.group.allreduce([torch.from_numpy(shared)]).wait()
            except RuntimeError as error:
                raise RLMFError(
                    f"Lost another process of this run ({first_line(error)}). Run the same command to resume."
                ) from error
        return None if shared[-1] else shared[:-1]

    def wait_for_all(self) -> None:
        """A launcher kills the others when one process fails, and the first may still be saving."""
        self.total(np.zeros(0))


def join_workers() -> Workers:
    """This process's place in a `torchrun` launch, or the only place where there is no launch."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Workers()
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    distributed: Any = torch.distributed
    store, rank, size = next(distributed.rendezvous("env://", timeout=_PATIENCE))
    # Not the default group, whose presence would make the forward passes differ from those of one process.
    store = distributed.PrefixStore(f"esma/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    return Workers(rank, size, distributed.ProcessGroupGloo(store, rank, size, _PATIENCE))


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

    Whatever the population, memory holds only the model, this copy and one tensor of noise.
    """

    def __init__(self, live: Mapping[str, Tensor]) -> None:
        self._live = {name: tensor.detach() for name, tensor in live.items()}
        self.centre = {
            name: tensor.to(torch.promote_types(tensor.dtype, torch.float32), copy=True)
            for name, tensor in self._live.items()
        }

    def perturb(self, seed: int, scale: float) -> None:
        """Make the model a candidate: θ plus `scale` times the seed's noise. θ itself stays as it is."""
        for name, noise in self._noise(seed):
            self._live[name].copy_(noise.mul_(scale).add_(self.centre[name]))

    def restore(self) -> None:
        """Make the model θ again."""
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
    """The candidates of an iteration. They follow from the seed, so every process finds the same."""
    signs = (1, -1) if settings.antithetic else (1,)
    seeds = np.random.SeedSequence([seed, iteration]).generate_state(settings.population // len(signs))
    return [Candidate(int(each), sign) for each in seeds for sign in signs]


def iterate(
    theta: Theta, reward: Callable[[], float], settings: EvolveSettings, workers: Workers, seed: int, iteration: int
) -> Floats | None:
    """θ += (rate / N) Σ zᵢ εᵢ. Gives each candidate's reward, or None, with θ as it was, if told to stop."""
    candidates = population(settings, seed, iteration)
    own = np.zeros(len(candidates))
    for number in range(workers.rank, len(candidates), workers.size):
        if stop_was_asked():
            break
        theta.perturb(candidates[number].seed, candidates[number].sign * settings.sigma)
        own[number] = reward()
    theta.restore()
    rewards = workers.total(own)
    if rewards is not None and not np.isfinite(rewards).all():
        raise DivergedError("a candidate's reward is not finite, because its odds of Yes and No are not")
    if rewards is not None and np.ptp(rewards) > 0:
        steps = dict.fromkeys((candidate.seed for candidate in candidates), 0.0)
        for candidate, z in zip(candidates, (rewards - rewards.mean()) / rewards.std(), strict=True):
            steps[candidate.seed] += settings.learning_rate / len(candidates) * z * candidate.sign
        theta.move(steps)
    return rewards
