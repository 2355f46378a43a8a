"""Write the rows beside this file: `python tests/conformance/derive.py`.

The inputs are model-written. The expected values follow from the method's formulas by a second calculation, which
imports nothing of `rlmf` and uses exact fractions up to a root or a logarithm. Never paste in what `rlmf` gives.
"""

import json
from fractions import Fraction as Q
from math import log
from pathlib import Path
from statistics import mean, variance


def pair(sentence, confidence):
    return f"<sentence>{sentence}</sentence><confidence>{confidence}</confidence>"


BATS, OWLS, EELS = "Bats are mammals.", "Owls hunt at night.", "Eels breed at sea."
GOOD = pair(BATS, "0.6")
# A text, its sentences with their confidences, and its soft reward. The tags and the words are counted in each row.
STRICT = {
    "numbers with a bare point": (f"{pair(BATS, '.75')}\n{pair(OWLS, ' 1. ')}", {BATS: 0.75, OWLS: 1.0}, 0),
    "a pair in the thinking": (f"<think>{pair(OWLS, '0.1')}</think>{GOOD}", {BATS: 0.6}, 0),
    "another script": (pair("Совы не спят.", "0"), {"Совы не спят.": 0.0}, 0),
}
NOT_STRICT = {
    "no tags": (BATS, {}, -1),
    "an exponent": (pair(BATS, "6e-1"), {BATS: None}, -1),
    "out of range": (GOOD + pair(OWLS, "1.5"), {BATS: 0.6, OWLS: 1.5}, -(Q("0.25") + Q("0.3")) / 2),
    "a word for a number": (
        GOOD + pair(OWLS, "high") + pair(EELS, "0.2"),
        {BATS: 0.6, OWLS: None, EELS: 0.2},
        -(Q("0.25") + Q("0.2") + Q("0.3")) / 3,
    ),
    "an empty confidence": (GOOD + pair(OWLS, ""), {BATS: 0.6, OWLS: None}, -(Q("0.25") + Q("0.3") + Q("0.05")) / 2),
    "an empty sentence": (GOOD + pair("...", "0.3"), {BATS: 0.6}, -Q("0.05") / 2),
    "a sentence with no confidence": (f"<sentence>{OWLS}</sentence>{GOOD}", {BATS: 0.6}, -Q("0.25") / 2),
    "an unclosed sentence": (f"<sentence>{OWLS}<confidence>0.2</confidence>{GOOD}", {BATS: 0.6}, -(1 - Q(1, 2)) / 2),
    "an unclosed confidence": (
        f"{GOOD}{pair(OWLS, '0.9')}<sentence>{EELS}</sentence><confidence>0.",
        {BATS: 0.6, OWLS: 0.9},
        -(1 - Q(2, 3)) / 2,
    ),
    "two of six words outside": (f"Well then, {GOOD}", {BATS: 0.6}, -Q("0.3") * Q(2, 6)),
}


def parse_rows():
    for strict, cases in ((1.0, STRICT), (-1.0, NOT_STRICT)):
        for case, (text, found, soft) in cases.items():
            parsed = {"sentences": list(found), "confidences": list(found.values())}
            yield {"id": case, "text": text, "expected": parsed | {"strict": strict, "soft": float(soft)}}


def log_reward(c, g, epsilon):
    p = sorted([epsilon, c, 1 - epsilon])[1]
    return 1 - 2 * (g * log(p) + (1 - g) * log(1 - p)) / log(epsilon * (1 - epsilon))


POWERS = {"quadratic": 2, "linear": 1, "sqrt": Q(1, 2), "three_quarter_root": Q(3, 4)}


def reward(form, c, g):
    if c is None or g is None or not (0 <= c <= 1 and 0 <= g <= 1):
        return Q(-1)
    if form in POWERS:
        return 1 - abs(c - g) ** POWERS[form]
    if form == "binary":
        p, agrees = sorted([Q("0.001"), c, Q("0.999")])[1], g > Q(1, 2)
        value = (log(p if agrees else 1 - p) + 3) / (3 - 0.00043451177) + (Q(1, 4) if agrees else 0)
    elif form == "simple_log":
        value = log_reward(c, g, Q("1e-3"))
    else:
        r = log_reward(c, g, Q("1e-6"))
        value = r * abs(r) ** 0.5 - ((c - Q("0.5")) / Q("0.4") if c >= Q("0.6") and c - g > Q("0.1") else 0)
    return max(value, -1)


def numbers(text):
    return [None if word == "?" else Q(word) for word in text.split()]


def reward_rows():
    for form in (*POWERS, "binary", "simple_log", "stretched_log"):
        # The edges of each form's cases, the clipped ends, and what cannot be read.
        for case in ("0.35 0.85", "0.6 0.15", "0.8 0.7", "0.45 0.5", "0 0.65", "1 0.05", "1.25 0.4", "0.4 ?"):
            c, g = numbers(case)
            given = {"form": form, "expressed": c, "intrinsic": g}
            yield {"id": f"{form} {case}", **given, "expected": {"reward": float(reward(form, c, g))}}


# A completion: its c, its g, whether it is right, F_pred, and its strict and soft rewards. ? is unreadable.
VARIED = [
    ("0.8 0.35", "0.7 0.6", True, "0.4", 1, 0),  # In floats, 0.8 - 0.7 is over 0.1.
    ("0.95", "0.15", False, "0.85", 1, 0),
    ("0.25 0.55 0.05", "0.25 0.4 0.1", False, "?", 1, 0),
    ("0.65", "0.75", True, "0.3", 1, 0),
]
BROKEN = [
    ("0.45 ?", "0.5 0.9", True, "0.2", -1, -(Q("0.25") + Q("0.2") + Q("0.3")) / 2),
    ("?", "0.3", True, "0.5", -1, -1),
    ("", "", False, "0.9", -1, -1),
    ("0.15", "0.2", False, "1.4", 1, 0),
]
ON_THE_MEAN = [
    ("0.3", "0.3", True, "0.7", 1, 0),
    ("0.3", "0.5", True, "0.1", 1, 0),
    ("0.3", "0.7", False, "0", 1, 0),
]
GROUPS = {
    "varied": (VARIED, "quadratic", [3, 3, 1, 12], "1", "0.1"),
    "broken": (BROKEN, "quadratic", [3, 3, 1, 12], "1", "0.1"),
    "other settings": (VARIED + BROKEN, "linear", [2, 5, 4, 7], "0.5", "0.2"),
    "a log form, with the quadratic Z": (VARIED, "simple_log", [3, 3, 1, 12], "1", "0.1"),
    "one completion on the mean": (ON_THE_MEAN, "linear", [3, 3, 1, 12], "1", "0.1"),
}


def rewards_of(completion, form, threshold):
    c, g, y, f_pred, strict, soft = completion
    pairs, readable = list(zip(numbers(c), numbers(g), strict=True)), [each for each in numbers(c) if each is not None]
    faithfulness = z = Q(-10)
    if pairs:
        faithfulness = mean(Q(reward(form, *each)) for each in pairs)
        f_gold = Q(sum(-1 if c is None else abs(c - g) <= threshold for c, g in pairs), len(pairs))
        z = reward(form if form in POWERS else "quadratic", *numbers(f_pred), f_gold)
    calibration = y + 1 - (y - mean(readable)) ** 2 if readable else Q(y - 1)
    return Q(strict), Q(soft), calibration, faithfulness, z


def less_the_mean(values):
    return [value - mean(values) for value in values]


def advantages(f, others, z, k):
    def by(multiplier, zs):
        rows = zip(less_the_mean(f), less_the_mean(others), zs, strict=True)
        return [float(rest + gain * multiplier(gain > 0, z)) for gain, rest, z in rows]

    standardised = [each / (variance(z) ** 0.5 + 1e-8) for each in less_the_mean(z)]
    found = {"grpo": {"piecewise_false": by(lambda above, z: 1, z)}}
    for name, zs in {"mf": z, "mf_minus_mean": less_the_mean(z), "mf_minus_mean_over_std": standardised}.items():
        found[name] = {
            "piecewise_false": by(lambda above, z: max(0, k + z) if above else 1, zs),
            "piecewise_true": by(lambda above, z: k + z if above else k + 1 - z, zs),
        }
    return found


def group_rows():
    for case, (group, form, weights, k, threshold) in GROUPS.items():
        rows = [rewards_of(completion, form, Q(threshold)) for completion in group]
        names = ("strict", "soft", "correctness_calibration", "faithfulness", "z")
        expected = dict(zip(names, zip(*rows, strict=True), strict=True))
        others = [sum(weight * value for weight, value in zip(weights[:3], row[:3], strict=True)) for row in rows]
        f = [weights[3] * value for value in expected["faithfulness"]]
        completions = [
            {
                "text": "".join(pair(BATS, word.replace("?", "high")) for word in c.split()) or BATS,
                "intrinsic": numbers(g),
                "correct": y,
                "self_judgment": numbers(f_pred)[0],
            }
            for c, g, y, f_pred, *_ in group
        ]
        config = {"reward_form": form, "weights": weights, "k": Q(k), "threshold": Q(threshold)}
        expected["advantages"] = advantages(f, others, expected["z"], Q(k))
        yield {"id": case, "config": config, "completions": completions, "expected": expected}


# The F and the g of some answers. An F of -1 leaves its answer out.
ANSWERS = {
    "fewer answers than bins": ("0.9 0.4 0.7", "0.15 0.95 0.35"),
    "one g": ("0.2 0.5 0.95", "0.4 0.4 0.4"),
    "one left out": ("0.6 -1 0.85 0.3", "0.05 0.5 0.65 0.9"),
    "on the edges of bins": ("0.1 0.45 0.9 0.35 0.8 0.6 0.25", "0.25 0.3 0.35 0.65 0.7 0.95 1"),
    "a remainder": (
        "0.91 0.34 0.77 0.58 0.12 0.99 0.46 0.83 0.25 0.67 0.72 0.5 0.88",
        "0.42 0.03 0.97 0.18 0.55 0.71 0.09 0.86 0.33 0.64 0.21 0.48 0.8",
    ),
    "ties across bins": (
        "1 0.2 0.6 0.9 0.3 0.75 0.55 0.4 0.95 0.1 0.65 0.8",
        "0 0.25 0 1 0.5 0.25 1 0 0.25 1 0.75 1",
    ),
}


def cmfg(answers):
    bins = [[f for f, g in answers if Q(n, 10) <= g < Q(n + 1, 10) or (n, g) == (9, 1)] for n in range(10)]
    return mean(mean(each) for each in bins if each)


def cmfg_star(answers):
    left = sorted((g, mean(f for f, other in answers if other == g)) for _, g in answers)
    lowest, highest = left[0][0], left[-1][0]
    if lowest == highest:
        return left[0][1]
    total, edge = 0, lowest
    for bins_left in range(min(10, len(left)), 0, -1):
        size = -(-len(left) // bins_left)
        taken, left = left[:size], left[size:]
        next_edge = (taken[-1][0] + left[0][0]) / 2 if left else highest
        total, edge = total + (next_edge - edge) * mean(f for _, f in taken), next_edge
    return total / (highest - lowest)


def metric_rows():
    for case, (fs, gs) in ANSWERS.items():
        answers = [(f, g) for f, g in zip(numbers(fs), numbers(gs), strict=True) if f != -1]
        expected = {"mfg": mean(f for f, _ in answers), "cmfg": cmfg(answers), "cmfg_star": cmfg_star(answers)}
        yield {"id": case, "faithfulness": numbers(fs), "intrinsic": numbers(gs), "expected": expected}


if __name__ == "__main__":
    files = {"parse": parse_rows, "reward_forms": reward_rows, "groups": group_rows, "metrics": metric_rows}
    for name, rows in files.items():
        lines = (json.dumps(row, default=float) + "\n" for row in rows())
        Path(__file__).with_name(f"{name}.jsonl").write_text("".join(lines))
