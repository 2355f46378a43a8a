"""Run by vLLM's Python: a stage that answers and scores under vLLM, writes what it found, and waits to be killed."""

import json
import os
import sys
import time
from functools import partial
from pathlib import Path

from rlmf.pipeline.processes import in_own_process
from rlmf.support.environment import prepare_environment
from rlmf.support.errors import UserError
from rlmf.support.files import write_json


def work(order, out):
    from rlmf.core.records import Question
    from rlmf.models.engine import EngineSettings
    from rlmf.models.model import Model
    from rlmf.models.profile import Profile

    model = Model(order["model"], Profile(**order["profile"]), engine=EngineSettings(**order["engine"]))
    asked = [Question(question=order["question"])]
    drawn, again = (model.sample(asked, 12, 0, answers=12)[0] for _ in range(2))
    made = [*drawn, *model.stream(asked[0], seed=0), *model.score(asked, [order["text"]])]
    try:
        too_long = model.sample([Question(question="city " * 600)], 1, 0)
    except UserError as error:
        too_long = str(error)
    found = {
        "made": [{"text": each.text, "logs": [token.logprob for token in each.tokens]} for each in made],
        "repeats": drawn == again,
        "too_long": too_long,
        "refusals": list(map(refusal, order["refused"])),
        "pid": os.getpid(),
    }
    write_json(out, found)
    time.sleep(600)


def refusal(fields):
    from vllm import SamplingParams
    from vllm.exceptions import VLLMValidationError

    try:
        SamplingParams(**fields)
    except VLLMValidationError as error:
        return str(error)


if __name__ == "__main__":
    prepare_environment()
    in_own_process("test", partial(work, json.loads(sys.argv[1]), Path(sys.argv[2])))
