"""Plots, as images that stand inside the page."""

import base64
import io

import numpy as np
from matplotlib.figure import Figure

from rlmf.metrics.arrays import equal_width_bins
from rlmf.report.reading import AnswerSet

_BLUE, _GREY = "#2563a8", "#767676"


def expressed_against_intrinsic(of: AnswerSet) -> str:
    """A data URL. Each dot is an answer, and a faithful model follows the diagonal."""
    scores = of.confidences
    c, g = scores.per_answer(scores.c), scores.per_answer(scores.g)
    c, g = c[~np.isnan(c)], g[~np.isnan(c)]
    bins = equal_width_bins(g, 10)

    figure = Figure(figsize=(4.2, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.scatter(g, c, s=12, alpha=0.25, color=_BLUE, linewidths=0)
    axes.plot([g[rows].mean() for rows in bins], [c[rows].mean() for rows in bins], "o-", color=_BLUE, label="mean c")
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=1, label="faithful")
    axes.axhline(scores.best_constant(), color=_GREY, linewidth=1, linestyle=":", label="best constant")
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xlabel="intrinsic confidence g", ylabel="expressed confidence c")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=160)
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
