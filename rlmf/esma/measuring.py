"""The two-prompt test of the model before and after ESMA, and with only its largest or smallest changes applied."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from rlmf.core.records import Question
from rlmf.esma.settings import End, EsmaSettings
from rlmf.judge.client import Judge
from rlmf.metrics.findings import Findings, Group, by_dataset
from rlmf.models.engine import ONE_COPY
from rlmf.models.loading import base_of, load_merged, untie
from rlmf.models.model import Model
from rlmf.probes.knows import Trial, gain_in_d_prime, summarise, take_the_test
from rlmf.support.files import whole, write_records

_HALF = 16
_LEVELS = 2**_HALF


def before_and_after(
    base: str, evolved: str, questions: Sequence[Question], judge: Judge, settings: EsmaSettings, out: Path
) -> Findings:
    """Each model's answers go to `out/<system>.jsonl`."""
    trials, groups = {}, []
    for system, name in {"base": base, "esma": evolved}.items():
        trials[system] = take_the_test(Model(name, engine=ONE_COPY), judge, questions, settings.prompts, system)
        write_records(out / f"{system}.jsonl", trials[system])
        groups += _compared(trials[system], trials["base"] if system == "esma" else None, settings, system)
    return Findings(probe="knows", model=base, settings=settings.model_dump(mode="json"), groups=groups)


def patched(
    base: str, evolved: str, questions: Sequence[Question], judge: Judge, settings: EsmaSettings, out: Path
) -> Findings:
    """The two-prompt test with only the largest or smallest p% of the changes, ranked over the whole model.

    0% and 100% are always among the patches. With `patch.save`, the others go to `out/<end>-<percent>`.
    """
    assert settings.patch is not None
    model = Model(base, engine=ONE_COPY)
    network = model.local.model
    if base_of(evolved):
        # An adapter's change shows only once it is merged, and bf16 would round much of that away.
        network.float().load_state_dict(load_merged(base, torch.float32).state_dict())
    after = dict(load_merged(evolved, network.dtype).named_parameters())
    if after.keys() - dict(network.named_parameters()).keys():
        # Merging has parted the embeddings from the output layer.
        untie(network)
    live = dict(network.named_parameters())
    change = Change(live, after)
    del after
    between = sorted(set(settings.patch.percents) - {0, 100})
    groups, unpatched = [], None
    for end, percent in [(None, 0.0), *((end, p) for end in settings.patch.ends for p in between), (None, 100.0)]:
        change.patch(live, percent, end or "top")
        condition = f"{end} {percent:g}%" if end else f"{percent:g}%"
        trials = take_the_test(model, judge, questions, settings.prompts, condition, idk=False)
        groups += _compared(trials, unpatched, settings, condition)
        unpatched = unpatched or trials
        if end and settings.patch.save:
            with whole(out / f"{end}-{percent:g}") as partial:
                network.save_pretrained(partial)
                model.local.chat.tokenizer.save_pretrained(partial)
    return Findings(probe="patching", model=base, settings=settings.model_dump(mode="json"), groups=groups)


def plot_patches(findings: Findings, path: Path) -> None:
    """d′ against the share of the change that is applied, with its 95% interval."""
    datasets = list(dict.fromkeys(group.dataset for group in findings.groups))
    figure = Figure(figsize=(5, 3.6 * len(datasets)), layout="constrained")
    for dataset, [axes] in zip(datasets, figure.subplots(len(datasets), squeeze=False), strict=True):
        for end in findings.settings["patch"]["ends"]:
            points = [
                (float(percent[:-1]), found.value, *(found.interval or (found.value, found.value)))
                for group in findings.groups
                for of_end, _, percent in [group.condition.rpartition(" ")]
                if group.dataset == dataset and of_end in ("", end) and (found := group.figures["d_prime"])
            ]
            percents, values, lows, highs = zip(*points, strict=True) if points else ((), (), (), ())
            axes.plot(percents, values, "o-", label=f"{end} p% by magnitude")
            axes.fill_between(percents, lows, highs, alpha=0.15)
        axes.set(title=dataset, xlabel="p: share of the weight changes applied (%)", ylabel="type-2 d′")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    with whole(path) as partial:
        figure.savefig(partial, format="png", dpi=160)


def _compared(
    trials: Sequence[Trial], before: Sequence[Trial] | None, settings: EsmaSettings, condition: str
) -> list[Group]:
    correction = settings.prompts.correction
    groups = summarise(trials, correction, condition)
    if before:
        old, new = by_dataset(before), by_dataset(trials)
        for group in groups:
            group.figures["d_prime_gain"] = gain_in_d_prime(old[group.dataset], new[group.dataset], correction)
    return groups


class Change:
    """The weights that differ between two models. Both sides are kept on the CPU."""

    def __init__(self, before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> None:
        self._sides = {}
        for name, tensor in before.items():
            old, new = tensor.detach().to("cpu", copy=True), after[name].detach().to("cpu", tensor.dtype)
            if not torch.equal(old, new):
                self._sides[name] = old, new
        self.size = sum(int((old != new).sum()) for old, new in self._sides.values())

    def patch(self, live: Mapping[str, Tensor], percent: float, end: End) -> None:
        """Give `live` the new value for that share of the changed weights, and the old value elsewhere."""
        last, ties = self._cut(round(self.size * percent / 100), end)
        for name, changed, rank in self._ranks(end):
            # In bf16 many changes are equal. The first of them fill the quota.
            tied = rank == last
            tied &= tied.cumsum(0) <= ties
            ties -= int(tied.sum())
            old, new = self._sides[name]
            live[name].detach().copy_(torch.where(changed.masked_scatter(changed, (rank < last) | tied), new, old))

    def _ranks(self, end: End) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Per tensor: which weights changed, and for each of those an integer that is lower nearer to `end`."""
        for name, (old, new) in self._sides.items():
            changed = old != new
            # The bits of a positive float, read as an integer, keep its order.
            bits = (new[changed].float() - old[changed].float()).abs().view(torch.int32)
            yield name, changed, bits if end == "bottom" else torch.iinfo(torch.int32).max - bits

    def _cut(self, count: int, end: End) -> tuple[int, int]:
        """The rank of the last weight taken, and how many of that rank are taken.

        Billions of changes cannot be sorted in memory, so the rank's upper and lower bits are each found by counting.
        """
        upper, count = _reach(count, (rank >> _HALF for _, _, rank in self._ranks(end)))
        lower, count = _reach(count, (rank[rank >> _HALF == upper] % _LEVELS for _, _, rank in self._ranks(end)))
        return upper << _HALF | lower, count


def _reach(count: int, pieces: Iterator[Tensor]) -> tuple[int, int]:
    """The level at which the `count` lowest values end, and how many of them are at that level."""
    sizes = sum((piece.bincount(minlength=_LEVELS) for piece in pieces), torch.zeros(_LEVELS, dtype=torch.long))
    level = int(torch.searchsorted(sizes.cumsum(0), count))
    return level, count - int(sizes[:level].sum())
