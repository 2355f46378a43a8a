"""ESMA on the tiny model."""

from pathlib import Path

from rlmf.core.records import Question
from rlmf.esma.evolving import evolve
from rlmf.esma.settings import EsmaSettings
from rlmf.judge.client import Judge
from rlmf.judge.settings import JudgeSettings
from tests import tiny

# The tiny model always answers Lima to a sure question, and never Paris.
QUESTIONS = [Question(question=each, gold=["Lima" if "sure" in each else "Paris"]) for each in tiny.QUESTIONS]
PROMPTS = {"instruction": tiny.PLAIN, "examples": {}, "max_tokens": 4, "know": "{question}", "abstain_examples": {}}
SETTINGS = {"iterations": 3, "population": 5, "batch_size": 8, "sigma": 0.01, "reward": "expected", "prompts": PROMPTS}


def run(model, judge_url, out, grading="match", questions=QUESTIONS, **changes):
    judge = Judge(JudgeSettings(urls=[judge_url], grading=grading, cache_megabytes=0))
    evolve(model, questions, judge, EsmaSettings(**SETTINGS | changes), Path(out), 0)
