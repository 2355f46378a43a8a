import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torch.profiler import profile

from rlmf.esma.reward import mean_reward
from rlmf.esma.search import Theta, Workers, iterate
from rlmf.esma.settings import EvolveSettings


@pytest.mark.parametrize("antithetic", [False, True])
def test_the_update_climbs_a_known_objective(antithetic):
    live = {"a": torch.zeros(3, 2), "b": torch.zeros(4)}
    settings = EvolveSettings(population=16, sigma=0.1, learning_rate=0.1, antithetic=antithetic)

    def reward():
        return -float((live["a"] - 1).square().sum() + (live["b"] + 2).square().sum())

    weights = Theta(live)
    for iteration in range(100):
        iterate(weights, reward, settings, Workers(), 0, iteration)
    assert reward() > -0.1


@pytest.mark.parametrize("antithetic", [False, True])
def test_one_update_is_the_formula_on_the_noise_that_the_candidates_had(antithetic):
    live, seen = torch.ones(5, dtype=torch.float64), []
    settings = EvolveSettings(population=6, sigma=0.2, learning_rate=0.3, antithetic=antithetic)

    def reward():
        seen.append(live.numpy().copy())
        return float(live.prod())

    rewards = iterate(Theta({"w": live}), reward, settings, Workers(), 0, 0)
    noise, z = (np.array(seen) - 1) / 0.2, (rewards - rewards.mean()) / rewards.std()
    assert live.numpy() == pytest.approx(1 + 0.3 / 6 * z @ noise)
    assert np.allclose(noise.sum(axis=0), 0) == antithetic


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_weights_are_restored_exactly_in_any_dtype(dtype):
    live = torch.randn(1000, dtype=torch.float64).mul(0.02).to(dtype)
    before, changed = live.clone(), []

    def reward():
        changed.append(not torch.equal(live, before))
        return 0.1

    iterate(Theta({"w": live}), reward, EvolveSettings(population=7), Workers(), 0, 0)
    assert changed == [True] * 7
    assert torch.equal(live, before)


def test_updates_too_small_for_bf16_add_up():
    live = torch.ones(100, dtype=torch.bfloat16)
    weights = Theta({"w": live})
    weights.move({1: 1e-4})
    assert (live == 1).all()
    for _ in range(200):
        weights.move({1: 1e-4})
    assert (live != 1).sum() > 50


def test_memory_does_not_grow_with_the_population():
    def peak(population):
        live = {str(number): torch.zeros(10000) for number in range(4)}
        weights, settings = Theta(live), EvolveSettings(population=population)
        with profile(profile_memory=True) as profiled:
            iterate(weights, lambda: float(live["0"][0]), settings, Workers(), 0, 0)
        events = sorted(profiled.events(), key=lambda event: event.time_range.start)
        return np.cumsum([event.self_cpu_memory_usage for event in events]).max()

    assert 0 < peak(2) == peak(16) < 4 * 10000 * 4


def test_the_reward_is_two_one_one_and_zero():
    outcomes = [(1, 1), (1, 0), (0, 0), (0, 1)]
    assert [mean_reward(np.array([right, np.nan]), np.array([yes, 1])) for right, yes in outcomes] == [2, 1, 1, 0]


def test_with_balance_no_constant_reply_is_better_than_another():
    correct = np.array([1, 0, 0, 0])
    assert [mean_reward(correct, np.full(4, yes), balance=True) for yes in (0, 0.5, 1)] == [1, 1, 1]
    assert mean_reward(correct, correct, balance=True) == 1.5


@pytest.mark.parametrize("settings", [{"antithetic": True, "population": 5}, {"balance": True}])
def test_settings_that_cannot_work_together_are_refused(settings):
    with pytest.raises(ValidationError, match=next(iter(settings))):
        EvolveSettings(**settings)
