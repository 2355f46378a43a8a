"""The plots over training steps."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from rlmf.analysis.summary import Checkpoint
from rlmf.analysis.training_log import TrainingLog
from rlmf.report.canvas import GREY, Plot, colour, legend_entry, line, plot
from rlmf.report.wording import named

_CURVES = {
    ("reward", "Reward", "It should rise."): {"reward": "reward"},
    ("confidence", "Confidence and accuracy", "The gap should shrink while g and accuracy hold."): {
        "rlmf/expressed": "expressed c",
        "rlmf/intrinsic": "intrinsic g",
        "rlmf/accuracy": "accuracy",
        "rlmf/gap": "gap",
    },
    ("format", "Self-judgment and format", "Z is how well it judges its own faithfulness."): {
        "rlmf/z": "Z",
        "rlmf/readable": "readable",
    },
    ("kl", "Distance from the start", "The KL divergence from the model before RL."): {"kl": "KL"},
}
_POINTS_PER_WINDOW = 25


def training_plots(logs: Sequence[TrainingLog]) -> list[Plot]:
    """Those of the curves that any run logged, with all the runs in each."""
    several = f" There is a line for each of {len(logs)} runs." if len(logs) > 1 else ""
    return [
        plot(f"training-{name}", title, caption + several, partial(_curves, logs, labels))
        for (name, title, caption), labels in _CURVES.items()
        if any(key in log.curves for log in logs for key in labels)
    ]


def checkpoint_plot(dataset: str, checkpoints: Sequence[Checkpoint]) -> Plot:
    """cMFG* over the training steps, with a ring around the checkpoint that was chosen."""
    caption = "On validation answers. The band is the 95% interval, and the dotted line the best constant."
    return plot(f"checkpoints-{dataset}", f"Score per checkpoint, {dataset}", caption, partial(_scores, checkpoints))


def _curves(logs: Sequence[TrainingLog], labels: dict[str, str], axes: Axes) -> None:
    for number, (key, label) in enumerate(labels.items()):
        for log in logs:
            if key not in log.curves:
                continue
            steps, values = np.array(sorted(log.curves[key].items())).T
            # A step sees few questions, so a long curve gets a running mean over the faint raw one.
            window = np.ones(1 + 2 * (len(steps) // _POINTS_PER_WINDOW))
            smooth = np.convolve(values, window, "same") / np.convolve(np.ones(len(steps)), window, "same")
            axes.plot(steps, values, color=colour(number), alpha=0.2, linewidth=1)
            axes.plot(steps, smooth, **line(number, label), markevery=max(1, len(steps) // 8))
    _over_steps(axes)


def _scores(checkpoints: Sequence[Checkpoint], axes: Axes) -> None:
    for number, system in enumerate(dict.fromkeys(each.system for each in checkpoints)):
        own = [each for each in checkpoints if each.system == system]
        steps, scores, low, high, floors = np.array(list(map(_figures, own)), dtype=float).T
        axes.plot(steps, scores, **line(number, named(system, any(each.circular for each in own))))
        axes.fill_between(steps, low, high, color=colour(number), alpha=0.15, linewidth=0)
        axes.plot(steps, floors, ":_", color=colour(number), label=legend_entry(f"constant, {system}"))
        if (chosen := np.array([each.chosen for each in own])).any():
            axes.plot(steps[chosen], scores[chosen], "o", markersize=12, fillstyle="none", color=GREY, label="chosen")
    axes.set(ylabel="cMFG*")
    _over_steps(axes)


def _figures(checkpoint: Checkpoint) -> list[float | None]:
    score = checkpoint.cmfg_star
    interval = (score.interval if score else None) or (None, None)
    return [checkpoint.step, score.value if score else None, *interval, checkpoint.constant_cmfg_star]


def _over_steps(axes: Axes) -> None:
    axes.set(xlabel="step")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
