"""The two readers of E[c], held to a model whose numbers are known."""

import json
import math
import re
from collections import Counter
from functools import partial

import pytest
import torch

from rlmf.core.records import Question, Token
from rlmf.core.tags import tag
from rlmf.models.chat import Chat
from rlmf.models.engine import Completion
from rlmf.models.engines.transformers import TransformersEngine
from rlmf.models.expected import with_expectations
from rlmf.models.logits import Logits, next_token_logits
from rlmf.models.model import Model
from rlmf.models.numbers import NumberReader, PercentageReader, confidence_tokens
from rlmf.models.profile import Profile, Sampling
from tests import tiny

PERCENTAGES = {"0%": 0.1, "1%": 0.05, "5%": 0.1, "10%": 0.1, "15%": 0.1, "50%": 0.2, "85%": 0.15, "100%": 0.2}


def mean_of(numbers):
    return sum(p * (float(text[:-1]) / 100 if "%" in text else float(text)) for text, p in numbers.items())


def following(numbers, begun, split=list):
    """The candidates of a model that writes these numbers with these chances."""
    chances = Counter()
    for text, p in numbers.items():
        tokens = [*split(text), "<"]
        for place, token in enumerate(tokens):
            if "".join(tokens[:place]) == begun:
                chances[token] += p
    return [(token, math.log(p / chances.total())) for token, p in chances.items()]


def read(numbers, written, split=list, can_look=True):
    """E[c] of a completion that says `written`, and what the engine was asked."""
    before, _, after = tag("Lima.", "#").partition("#")
    pieces, asked = [*split(written), after], []
    tokens = [Token(text, 0, following(numbers, "".join(pieces[:n]), split)) for n, text in enumerate(pieces)]

    def look_ahead(wanted):
        asked.extend(each.begun for each in wanted)
        return [following(numbers, each.begun, split) if can_look else [] for each in wanted]

    completion = Completion(before + written + after, tokens=[Token(before, 0), *tokens])
    return with_expectations([completion], look_ahead)[0].expected[0], asked


def from_logits(reader, chat, numbers, written=None):
    contexts = reader.contexts([[]], written and [chat.encode(written)])
    scores = torch.full((len(contexts), len(chat.tokenizer)), -1e9)
    for row, context in zip(scores, contexts, strict=True):
        for text, log in following(numbers, chat.decode(context)):
            row[chat.tokenizer.convert_tokens_to_ids(text)] = log
    return reader.from_logits(Logits(scores, torch.arange(len(contexts))))


@pytest.fixture(scope="module")
def chat():
    return Chat(tiny.tokenizer())


def test_a_number_written_a_digit_at_a_time_is_read_whole(chat):
    assert read({"0.85": 1}, "0.85") == (pytest.approx(0.85), [])
    assert from_logits(NumberReader(chat, 2), chat, {"0.85": 1}, "0.85").expected().item() == pytest.approx(0.85)


def test_it_is_right_on_average_over_the_numbers_that_are_written(chat):
    numbers, reader = {"0.80": 0.3, "0.85": 0.2, "0.35": 0.4, "0.1": 0.1}, NumberReader(chat, 2)
    assert sum(p * read(numbers, text)[0] for text, p in numbers.items()) == pytest.approx(mean_of(numbers))
    means = [p * from_logits(reader, chat, numbers, text).expected().item() for text, p in numbers.items()]
    assert sum(means) == pytest.approx(mean_of(numbers))


def test_after_a_written_one_both_decimals_are_looked_for():
    assert read({"0.95": 0.5, "1.00": 0.5}, "1.00") == (pytest.approx(0.975), ["0.", "0.9"])


@pytest.mark.parametrize(("written", "asked"), [("0.8", []), ("1.0", ["0."])])
def test_a_model_of_one_decimal_is_exact_and_is_asked_no_more(chat, written, asked):
    numbers = {"0.8": 0.5, "0.3": 0.25, "1.0": 0.25}
    assert read(numbers, written) == (pytest.approx(mean_of(numbers)), asked)
    assert len(NumberReader(chat, 1).contexts([[]])) == 2
    assert from_logits(NumberReader(chat, 1), chat, numbers).expected().item() == pytest.approx(mean_of(numbers))


def test_a_tokenizer_with_a_token_for_two_digits_is_exact():
    numbers = {"0.85": 0.5, "0.30": 0.25, "1.00": 0.25}
    for written in numbers:
        found, asked = read(numbers, written, lambda text: text.partition("."))
        assert (found, set(asked) - {"0."}) == (pytest.approx(mean_of(numbers)), set())


@pytest.mark.parametrize("written", ["1%", "85%", "100%"])
def test_a_percentage_that_begins_with_1_may_be_1_15_or_100(written):
    assert read(PERCENTAGES, written)[0] == pytest.approx(mean_of(PERCENTAGES))
    assert read(PERCENTAGES, written, lambda text: [text[:-1], "%"]) == (pytest.approx(mean_of(PERCENTAGES)), [])
    assert read(PERCENTAGES, written, can_look=False)[0] is None


def test_each_percentage_gets_its_own_chance(chat):
    found = from_logits(PercentageReader(chat), chat, PERCENTAGES).probability_nk[0].tolist()
    assert found == pytest.approx([PERCENTAGES.get(f"{n}%", 0) for n in range(101)], abs=1e-6)


def test_a_second_digit_is_read_from_a_model_after_its_likeliest_first(chat):
    model, prefix = tiny.untrained(), chat.encode("Say")
    with torch.no_grad():
        first = model(torch.tensor([prefix + chat.encode("0.")])).logits[0, -1, chat.encode("0123456789")].argmax()
        second_v = model(torch.tensor([prefix + chat.encode(f"0.{first}")])).logits[0, -1].softmax(-1)
        one, two = (NumberReader(chat, decimals).read(model, [prefix]) for decimals in (1, 2))
    added = (second_v[chat.encode("0123456789")] * torch.arange(10)).sum() / 100 * (1 - one.probability_nk[0, -1])
    assert (two.expected() - one.expected()).item() == pytest.approx(added.item(), abs=1e-6)


@pytest.mark.parametrize(
    ("written", "reader"), [("85%", PercentageReader), ("0.85", partial(NumberReader, decimals=2))]
)
def test_an_engine_and_the_loss_read_the_same_number_from_a_model(chat, written, reader):
    model, messages, text = tiny.untrained(), [{"role": "user", "content": "Where?"}], tag("Lima.", written)
    lift_v = torch.zeros(340).index_fill(0, torch.tensor(chat.encode("0123456789%")), 12)
    model.lm_head.register_forward_hook(lambda _layer, _inputs, logits: logits + lift_v)
    tokens, numbers = chat.encode(text), reader(chat)
    start = confidence_tokens(chat, tokens)[0].start
    with torch.no_grad():
        contexts = numbers.contexts([chat.prompt(messages) + tokens[:start]], [tokens[start:]])
        expected = numbers.from_logits(next_token_logits(model, contexts)).expected().item()
    [scored] = TransformersEngine(model, chat).score([messages], [text], Sampling(temperature=0.7))
    assert scored.expected == [pytest.approx(expected, abs=0.004)]


def test_a_kept_answer_whose_second_decimal_went_unread_is_read_again(tiny_model, tmp_path):
    path, question = tmp_path / "journal", Question(question=tiny.QUESTIONS[0])

    def expected():
        model = Model(tiny_model, Profile(instruction=tiny.INSTRUCTION), journal=path)
        return model.sample([question], 1, seed=0, answers=1)[0][0].expected

    [drawn], entry = expected(), json.loads(path.read_text())
    text = re.sub(r"0\.\d", r"\g<0>5", entry["value"]["text"])
    older = {"text": text, "truncated": False, "expected": [0.0], "tokens": [[text, -1.0]]}
    path.write_text(json.dumps(entry | {"value": older}) + "\n")
    assert expected() == expected() == [pytest.approx(drawn, abs=0.01)]
    assert len(path.read_text().splitlines()) == 2, "it is read again only once"
