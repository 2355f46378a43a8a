"""Our judge against the plain ways, on real rollouts in groups of 32, with a cold cache.

pip install --no-deps uqlm==0.6.7
python -m benchmarks.judge_speed runs/demo/sft/model [--groups 6] [--only nli|chat] [--precisions int8 fp32]

The NLI ratio is given by the clock, and by the CPU seconds of this process and its server, which other work moves less.
To imitate a CPU with only AVX2, for both sides, set ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2
MKL_ENABLE_INSTRUCTIONS=AVX2.
"""

import argparse
import importlib.util
import json
import os
import sys
import time
import types
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import httpx2
import psutil

from benchmarks.llama_server import SLOTS, llama_server
from rlmf.core.tags import plain_text
from rlmf.data.questions import read_questions
from rlmf.data.settings import DataSettings
from rlmf.data.splits import split_questions
from rlmf.judge.agreement import Comparison, intrinsic_confidence
from rlmf.judge.chat import CONSISTENCY, messages_for
from rlmf.judge.client import Judge
from rlmf.judge.local import DEFAULT_JUDGE, serving
from rlmf.judge.settings import JudgeSettings
from rlmf.judge.verdicts import Claim
from rlmf.models.model import Model
from rlmf.support.environment import prepare_environment
from rlmf.training.rl.step_judge import comparisons

GROUP = 32
CHAT_JUDGE = "HuggingFaceTB/SmolLM2-360M-Instruct"
# The plain chat path costs the same for every pair, so it is timed on one completion in this many.
EVERY = 32


class Seconds(NamedTuple):
    """`cpu` includes this process's children, such as the judge's server."""

    cpu: float
    clock: float

    def __str__(self) -> str:
        return f"{self.clock:.1f} s ({self.cpu:.1f} s of CPU)"


def rollouts(model: str, groups: int) -> list[Comparison]:
    """Each completion against the others of its group, as RL compares them."""
    questions = split_questions(read_questions(DataSettings()), DataSettings(), seed=0)["validation"][:groups]
    drawn = zip(questions, Model(model).sample(questions, GROUP, seed=0), strict=True)
    answered = [(question, completion.text) for question, group in drawn for completion in group]
    distinct = len({(question.question, plain_text(text)) for question, text in answered})
    print(f"{groups} groups of {GROUP}, with {distinct / groups:.1f} distinct answers in each.")
    return [each for each in comparisons(answered, GROUP) if each.sentences]


def _cpu_seconds() -> float:
    return sum(sum(each.cpu_times()[:2]) for each in (psutil.Process(), *psutil.Process().children(recursive=True)))


def _timed(work: Callable[[], object]) -> Seconds:
    cpu, clock = _cpu_seconds(), time.perf_counter()
    work()
    return Seconds(_cpu_seconds() - cpu, time.perf_counter() - clock)


def ours(settings: JudgeSettings, compared: Sequence[Comparison]) -> Seconds:
    """From texts to g, over HTTP."""
    judge = Judge(settings.model_copy(update={"cache_megabytes": 0}))
    judge.verdicts([Claim("Warm?", "Yes.", "No.")])
    seconds = _timed(lambda: intrinsic_confidence(judge, compared))
    print(judge.cost, flush=True)
    return seconds


def uqlm(compared: Sequence[Comparison]) -> tuple[Seconds, Seconds]:
    """Its scorer, called in the faster of two ways. Then its model alone, on each distinct pair, in full batches."""
    # Its packages import LangChain and much else that the scorer does not use, so their __init__ is passed over.
    found = importlib.util.find_spec("uqlm")
    assert found is not None, "Run: pip install --no-deps uqlm==0.6.7"
    for name in ("uqlm", "uqlm.nli", "uqlm.utils", "uqlm.black_box"):
        sys.modules[name] = package = types.ModuleType(name)
        package.__path__ = [str(Path(str(found.origin)).parent.joinpath(*name.split(".")[1:]))]
    from uqlm.black_box.consistency import ConsistencyScorer

    scorer = ConsistencyScorer(DEFAULT_JUDGE, scorers=["entailment"])
    scorer.evaluate(["Warm? Yes."], [["Warm? No."]])
    asked = [(f"{q} {s}", [f"{q} {each}" for each in samples]) for q, sentences, samples in compared for s in sentences]
    # It sleeps after each call for its progress bar, which is no work.
    sys.modules[ConsistencyScorer.__module__].time = types.SimpleNamespace(sleep=lambda _: None)  # type: ignore[attr-defined]

    def singly(some: Sequence[tuple[str, list[str]]]) -> Seconds:
        scorer.nli.probabilities.clear()
        return _timed(lambda: [scorer.evaluate([sentence], [samples]) for sentence, samples in some])

    def together(some: Sequence[tuple[str, list[str]]]) -> Seconds:
        scorer.nli.probabilities.clear()
        return _timed(lambda: scorer.evaluate(*map(list, zip(*some, strict=True)), available_nli_scores={}))

    # One sentence a call lets its cache of pairs serve the later ones, and one call gives it full batches.
    faster = min((singly, together), key=lambda way: way(asked[:GROUP]))
    distinct = dict.fromkeys((each, sentence) for sentence, samples in asked for each in samples if each != sentence)
    return faster(asked), _timed(lambda: scorer.nli.predict_batch(list(distinct)))


def one_request_per_pair(url: str, compared: Sequence[Comparison]) -> float:
    """The seconds that the reference implementation's way would take, scaled up from a part."""

    def claims(some: Sequence[Comparison]) -> list[Claim]:
        return [Claim(q, sample, s) for q, sentences, samples in some for s in sentences for sample in samples]

    def ask(claim: Claim) -> None:
        body = {"messages": messages_for(claim, CONSISTENCY), "max_tokens": 4, "temperature": 0.7}
        http.post(f"{url}/chat/completions", json=body).raise_for_status()

    part = claims(compared[::EVERY])
    with httpx2.Client(timeout=300, trust_env=False) as http, ThreadPoolExecutor(SLOTS) as pool:
        return _timed(lambda: list(pool.map(ask, part))).clock * len(claims(compared)) / len(part)


def compare_nli(compared: Sequence[Comparison], precisions: Sequence[str]) -> None:
    """Print our ratio to UQLM in each precision. An empty one is the server's own choice."""
    found = {}
    for precision in precisions:
        os.environ["RLMF_JUDGE_PRECISION"] = precision
        with serving(JudgeSettings()) as settings:
            chosen = httpx2.get(f"{settings.urls[0]}/info", trust_env=False).json()["model_dtype"]
            found[chosen] = ours(settings, compared)
    for name, slow in zip(("UQLM's scorer", "UQLM's model on distinct pairs"), uqlm(compared), strict=True):
        for precision, fast in found.items():
            ratios = f"{slow.clock / fast.clock:.1f} times as fast ({slow.cpu / fast.cpu:.1f} by CPU)"
            print(f"NLI in {precision}: {fast} against {slow} for {name}, {ratios}.", flush=True)


def main() -> None:
    """Draw the rollouts, and time each kind of judge on them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model that answers in the tag format")
    parser.add_argument("--groups", type=int, default=6)
    parser.add_argument("--only", choices=["nli", "chat"])
    parser.add_argument(
        "--precisions", nargs="+", default=[""], help="of the NLI model; by default the server's choice"
    )
    parser.add_argument("--keep", type=Path, help="a file that keeps the rollouts for later runs")
    options = parser.parse_args()
    prepare_environment()
    if options.keep and options.keep.exists():
        compared = [Comparison(*each) for each in json.loads(options.keep.read_text())]
    else:
        compared = rollouts(options.model, options.groups)
        if options.keep:
            options.keep.write_text(json.dumps(compared))
    if options.only != "chat":
        compare_nli(compared, options.precisions)
    if options.only != "nli":
        with llama_server(CHAT_JUDGE) as url:
            fast = ours(JudgeSettings(urls=(url,), concurrency=SLOTS), compared).clock
            slow = one_request_per_pair(url, compared)
        print(f"Chat: {fast:.1f} s against {slow:.1f} s for a request per pair, {slow / fast:.1f} times as fast.")


if __name__ == "__main__":
    main()
