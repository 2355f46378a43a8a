"""Drawing 1 + 20 samples a question, against plain batched `generate` at its best batch size.

python -m benchmarks.sampling_speed runs/demo/sft/model [--questions 8]
"""

import argparse
import time
from collections.abc import Sequence

import torch

from rlmf.core.records import Question
from rlmf.data.questions import read_questions
from rlmf.data.settings import DataSettings
from rlmf.data.splits import split_questions
from rlmf.models.engine import EngineSettings
from rlmf.models.engines.transformers import TransformersEngine
from rlmf.models.model import Model
from rlmf.support.environment import prepare_environment

SAMPLES = 21


def plain_generate(model: Model, questions: Sequence[Question], at_once: int, samples: int = SAMPLES) -> float:
    """The seconds that transformers' `generate` takes for the same samples, `at_once` questions to a batch."""
    engine, sampling, started = model.engine, model.profile.sampling, time.perf_counter()
    assert isinstance(engine, TransformersEngine)
    for start in range(0, len(questions), at_once):
        prompts = [engine.chat.prompt(model.profile.messages(q)) for q in questions[start:][:at_once]]
        batch = engine.chat.tokenizer.pad({"input_ids": prompts}, return_tensors="pt").to(engine.model.device)
        with torch.inference_mode():
            engine.model.generate(
                **batch,
                do_sample=True,
                num_return_sequences=samples,
                max_new_tokens=sampling.max_tokens,
                eos_token_id=list(engine.stop),
                **sampling.model_dump(include={"temperature", "top_p", "top_k"}),
            )
    return time.perf_counter() - started


def main() -> None:
    """Time both ways on the bundled validation questions, after a warm-up, and print the ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--questions", type=int, default=8)
    given = parser.parse_args()
    prepare_environment()
    questions = split_questions(read_questions(DataSettings()), DataSettings(), seed=0)["validation"][: given.questions]
    model = Model(given.model, engine=EngineSettings(name="transformers"))
    model.sample(questions[:1], 2, seed=1)
    started = time.perf_counter()
    model.sample(questions, SAMPLES, seed=0, more_room=False)
    ours = time.perf_counter() - started
    plain = min(plain_generate(model, questions, at_once) for at_once in (2, 8))
    print(f"{len(questions)} questions: {ours:.1f} s against {plain:.1f} s, {plain / ours:.1f} times as fast.")


if __name__ == "__main__":
    main()
