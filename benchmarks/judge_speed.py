"""Our judge against the plain ways, on real rollouts in groups of 32, with a cold cache.

pip install --no-deps uqlm==0.6.7
python -m benchmarks.judge_speed runs/demo/sft/model [--groups 6] [--only nli|chat]
"""

import argparse
import importlib.util
import sys
import time
import types
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2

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


def rollouts(model: str, groups: int) -> list[Comparison]:
    questions = split_questions(read_questions(DataSettings()), DataSettings(), seed=0)["validation"][:groups]
    drawn = zip(questions, Model(model).sample(questions, GROUP, seed=0), strict=True)
    answered = [(question, completion.text) for question, group in drawn for completion in group]
    distinct = len({(question.question, plain_text(text)) for question, text in answered})
    print(f"{groups} groups of {GROUP}, with {distinct / groups:.1f} distinct answers in each.")
    return [each for each in comparisons(answered, GROUP) if each.sentences]


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def ours(settings: JudgeSettings, compared: Sequence[Comparison]) -> float:
    judge = Judge(settings.model_copy(update={"cache_megabytes": 0}))
    judge.verdicts([Claim("Warm?", "Yes.", "No.")])
    seconds = timed(lambda: intrinsic_confidence(judge, compared))
    print(judge.cost, flush=True)
    return seconds


def uqlm(compared: Sequence[Comparison]) -> float:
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
    # One sentence a call lets its cache of pairs serve the later ones, and one call gives it full batches.
    singly = timed(lambda: [scorer.evaluate([sentence], [samples]) for sentence, samples in asked])
    scorer.nli.probabilities.clear()
    together = timed(lambda: scorer.evaluate(*map(list, zip(*asked, strict=True)), available_nli_scores={}))
    return min(singly, together)


def one_request_per_pair(url: str, compared: Sequence[Comparison]) -> float:
    def claims(some: Sequence[Comparison]) -> list[Claim]:
        return [Claim(q, sample, s) for q, sentences, samples in some for s in sentences for sample in samples]

    def ask(claim: Claim) -> None:
        body = {"messages": messages_for(claim, CONSISTENCY), "max_tokens": 4, "temperature": 0.7}
        http.post(f"{url}/chat/completions", json=body).raise_for_status()

    part = claims(compared[::EVERY])
    with httpx2.Client(timeout=300, trust_env=False) as http, ThreadPoolExecutor(SLOTS) as pool:
        return timed(lambda: list(pool.map(ask, part))) * len(claims(compared)) / len(part)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model that answers in the tag format")
    parser.add_argument("--groups", type=int, default=6)
    parser.add_argument("--only", choices=["nli", "chat"])
    options = parser.parse_args()
    prepare_environment()
    compared = rollouts(options.model, options.groups)
    if options.only != "chat":
        with serving(JudgeSettings()) as settings:
            fast, slow = ours(settings, compared), uqlm(compared)
        print(f"NLI: {fast:.1f} s against {slow:.1f} s for UQLM, {slow / fast:.1f} times as fast.", flush=True)
    if options.only != "nli":
        with llama_server(CHAT_JUDGE) as url:
            fast = ours(JudgeSettings(urls=(url,), concurrency=SLOTS), compared)
            slow = one_request_per_pair(url, compared)
        print(f"Chat: {fast:.1f} s against {slow:.1f} s for a request per pair, {slow / fast:.1f} times as fast.")


if __name__ == "__main__":
    main()
