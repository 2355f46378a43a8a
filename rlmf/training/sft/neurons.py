"""A linear probe written into a model's last MLP, so that the model writes the probe's value as a number.

Gradient steps are slow to make a number sharp, because the digits' embeddings are nearly alike. So it is built. A
neuron adds silu(gate·x) · (up·x) · down to the stream. At each token that a number turns on, a few get new weights:

    gate·x   SLOPE · (value - knot) there, so that the neuron is a ramp from its knot, and below SHUT at other tokens
    up·x     1 there
    down     such that the ramps' sum raises the digit that is nearest to the value

The result is a checkpoint of the same shape, for any server.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from rlmf.models.chat import Tokens
from rlmf.models.logits import layers_of

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "smollm3")
"""Their last layer ends in a gated MLP whose output goes straight to the final norm."""
TENTHS = 10

# A gate rises by this over the range of a confidence, so that SiLU bends within a tenth.
_SLOPE = 40
# Where a gate is held at other tokens. SiLU is as good as zero from a tenth of that.
_SHUT = -50
_RIDGE, _NEWTON_STEPS, _STEP_LENGTHS = 0.03, 20, 8
# Two ramps that start below any value, whose difference is a constant.
_BELOW_ALL = (-1.0, -0.5)
# The digits are fitted for values so far past 0 and 1, and against so many of the likeliest other tokens.
_BEYOND, _RIVALS = 0.3, 200
_ADAM_STEPS, _ADAM_RATE, _ROWS = 300, 0.1, 256


@dataclass(frozen=True)
class Fork:
    """A place within a number at which its next token is set, such as its start, or after `0.`."""

    begun: Tokens
    following: dict[int, int]
    """The next token of each tenth that begins so."""

    @property
    def tokens(self) -> Tokens:
        """Those among which the model chooses here."""
        return sorted(set(self.following.values()))


@dataclass(frozen=True)
class Site:
    """The model at one fork of N numbers."""

    fork: Fork
    input_nh: Tensor
    """Of the last MLP."""
    output_nh: Tensor
    """Of the last layer."""


@dataclass(frozen=True)
class Probe:
    """What the model should write at a site."""

    site: Site
    value_n: Tensor
    """Linear in the site's `input_nh`."""


def forks_of(spellings: Sequence[Tokens]) -> list[Fork]:
    """Given the tokens of each tenth, up to the first that follows the number."""
    starts = sorted({tuple(tokens[:length]) for tokens in spellings for length in range(len(tokens))})
    forks = [
        Fork(
            list(start),
            {n: own[len(start)] for n, own in enumerate(spellings) if tuple(own[:-1])[: len(start)] == start},
        )
        for start in starts
    ]
    # Few drafts state 1.0, and a model that has begun it is apt to write 1.8. So the rest of it is set too.
    last = spellings[TENTHS][:-1]
    return [fork for fork in forks if len(fork.tokens) > 1 or (list(fork.following) == [TENTHS] and fork.begun != last)]


def last_mlp(model: Any) -> Any:
    """The module that is read and changed."""
    return layers_of(model)[-1].mlp


def can_hold_a_probe(config: Any) -> bool:
    """Whether a model of this config is built as `write_probes` needs."""
    return config.model_type in FAMILIES and config.hidden_act == "silu" and not getattr(config, "mlp_bias", False)


@torch.no_grad()
def write_probes(model: Any, probes: Sequence[Probe], elsewhere_mh: Tensor, seed: int) -> Tensor:
    """They take the place of the neurons that add least. `elsewhere_mh` is the MLP's input at other tokens.

    Gives the new gates' weights, for `opens`.
    """
    mlp, sites = last_mlp(model), [probe.site for probe in probes]
    knots = [_knots(site.fork) for site in sites]
    weakest = _weakest(mlp, torch.cat([elsewhere_mh, *(site.input_nh for site in sites)]), sum(map(len, knots)))
    old_down_hk = mlp.down_proj.weight[:, weakest].float()
    without_them = [
        site.output_nh.float() - _activations(mlp, site.input_nh)[:, weakest] @ old_down_hk.T for site in sites
    ]
    generator, shares = torch.Generator().manual_seed(seed), weakest.split(list(map(len, knots)))
    for probe, knot_j, output_nh, own in zip(probes, knots, without_them, shares, strict=True):
        others_mh = torch.cat([elsewhere_mh, *(site.input_nh for site in sites if site is not probe.site)]).float()
        gate_jh, one_h = _gates(probe, knot_j, others_mh)
        down_jh = _outputs(model, probe.site.fork, knot_j, output_nh, generator)
        mlp.gate_proj.weight[own] = gate_jh.to(mlp.gate_proj.weight)
        mlp.up_proj.weight[own] = one_h.to(mlp.up_proj.weight)
        mlp.down_proj.weight[:, own] = down_jh.T.to(mlp.down_proj.weight)
    gate_kh: Tensor = mlp.gate_proj.weight[weakest]
    return gate_kh


def opens(gate_kh: Tensor, input_mh: Tensor) -> Tensor:
    """Whether any of the gates lets something through, at each token."""
    return (input_mh.float() @ gate_kh.float().T).amax(1) > _SHUT / 10


def _activations(mlp: Any, input_nh: Tensor) -> Tensor:
    return (silu(mlp.gate_proj(input_nh)) * mlp.up_proj(input_nh)).float()


def _weakest(mlp: Any, input_mh: Tensor, count: int) -> Tensor:
    """The neurons that add least to the stream at these tokens."""
    power_i = sum(_activations(mlp, part).square().sum(0) for part in input_mh.split(_ROWS))
    neuron_k: Tensor = (power_i * mlp.down_proj.weight.float().square().sum(0)).argsort()[:count]
    return neuron_k


def _knots(fork: Fork) -> Tensor:
    """A ramp starts at each tenth whose token is not its neighbour's."""
    tenths = sorted(fork.following)
    parting = {n for pair in pairwise(tenths) if len({*map(fork.following.get, pair)}) > 1 for n in pair}
    return torch.tensor([*_BELOW_ALL, *(n / TENTHS for n in sorted(parting))])


def _gates(probe: Probe, knot_j: Tensor, others_mh: Tensor) -> tuple[Tensor, Tensor]:
    """Each ramp's weights, and those of a feature that is 1 at the site. The MLP has no bias to give that.

    Only the first gate and the last are fitted. The others lie between, so they are shut wherever those two are.
    """
    own_nh, knot_j = probe.site.input_nh.double(), knot_j.to(others_mh)
    value_n = probe.value_n.to(own_nh)
    first_h, last_h = (_gate(own_nh, _SLOPE * (value_n - knot), others_mh) for knot in (knot_j[0], knot_j[-1]))
    one_h = (first_h - last_h) / (_SLOPE * (knot_j[-1] - knot_j[0]))
    return first_h - _SLOPE * (knot_j - knot_j[0])[:, None] * one_h, one_h


def _gate(own_nh: Tensor, wanted_n: Tensor, others_mh: Tensor) -> Tensor:
    """The w that minimises mean (own·w - wanted)² + mean max(others·w - SHUT, 0)² + ridge · |w|². Newton's method."""
    ridge_hh = _RIDGE * own_nh.var(0).mean() * torch.eye(own_nh.size(1), device=own_nh.device)
    moment_hh, wanted_h = own_nh.T @ own_nh / len(own_nh) + ridge_hh, own_nh.T @ wanted_n / len(own_nh)
    share, length_k1 = 1 / len(others_mh), 0.5 ** torch.arange(_STEP_LENGTHS).to(own_nh)[:, None]
    weight_h, gate_m = torch.zeros_like(wanted_h), others_mh.new_zeros(len(others_mh))
    for _ in range(_NEWTON_STEPS):
        open_mh = others_mh[gate_m > _SHUT].double()
        left_hh, right_h = moment_hh + share * open_mh.T @ open_mh, wanted_h + share * _SHUT * open_mh.sum(0)
        # A whole step may open more gates than it shuts, so the best of several lengths is taken.
        tried_kh = torch.lerp(weight_h, torch.linalg.solve(left_hh, right_h), length_k1)
        gate_km = tried_kh.float() @ others_mh.T
        at_the_site_k = ((tried_kh @ moment_hh - 2 * wanted_h) * tried_kh).sum(1)
        best = (at_the_site_k + share * (gate_km - _SHUT).relu().square().sum(1)).argmin()
        weight_h, gate_m = tried_kh[best], gate_km[best]
    return weight_h.float()


def _outputs(model: Any, fork: Fork, knot_j: Tensor, output_nh: Tensor, generator: torch.Generator) -> Tensor:
    """What each ramp adds to the stream, so that the two tenths nearest to the value share all the probability.

    It minimises a cross-entropy, by Adam. Values are drawn over the whole range, so that the answers need not cover it.
    """
    norm, head_vh, device = model.get_decoder().norm, model.get_output_embeddings().weight, output_nh.device
    tokens = fork.tokens
    likely = (norm(output_nh.mean(0).to(head_vh)) @ head_vh.T).topk(min(_RIVALS, len(head_vh))).indices.tolist()
    head_th = head_vh[tokens + sorted({*likely} - {*tokens})].float()
    # It moves only along the tokens' own embeddings, so no token outside the rivals gains.
    basis_th = torch.linalg.qr((head_th[: len(tokens)] * norm.weight).T).Q.T * output_nh.std()
    tenth_k = torch.tensor(list(fork.following), device=device)
    place_k = torch.tensor([tokens.index(token) for token in fork.following.values()], device=device)

    value_s = torch.linspace(-_BEYOND, 1 + _BEYOND, _ROWS, device=device)
    nearest_s = (value_s * TENTHS).clamp(int(tenth_k.min()), int(tenth_k.max()))
    wanted_sk = (1 - (nearest_s[:, None] - tenth_k).abs()).clamp(min=0)
    ramp_sj = silu(_SLOPE * (value_s[:, None] - knot_j.to(device)))
    # Neighbouring ramps are nearly alike, so Adam works on uncorrelated mixes of them.
    power_j, axis_jj = torch.linalg.eigh((ramp_sj.T @ ramp_sj).double() / _ROWS)
    whiten_jj = (axis_jj * (power_j + 1e-3).rsqrt()).float()

    mix_jt = torch.zeros(len(knot_j), len(tokens), device=device, requires_grad=True)
    optimizer = torch.optim.Adam([mix_jt], _ADAM_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, _ADAM_STEPS)
    for row_s in torch.randint(len(output_nh), (_ADAM_STEPS, _ROWS), generator=generator):
        with torch.enable_grad():
            stream_sh = output_nh[row_s] + ramp_sj @ whiten_jj @ mix_jt @ basis_th
            log_sk = (norm(stream_sh).float() @ head_th.T).log_softmax(-1)[:, place_k]
            (mix_jt.grad,) = torch.autograd.grad(-(wanted_sk * log_sk).sum(1).mean(), mix_jt)
        optimizer.step()
        schedule.step()
    return whiten_jj @ mix_jt.detach() @ basis_th
