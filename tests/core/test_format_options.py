"""Percentages and the inline self-judgment."""

import math

import pytest

from rlmf import format_rewards, parse
from rlmf.core.prompt import FORMAT_INSTRUCTION
from rlmf.core.records import Question, Token
from rlmf.core.tags import plain_text, self_judgment_in, sentences_in, tag, with_confidences, with_self_judgment
from rlmf.hedges.layout import tagged_pieces
from rlmf.hedges.map import load_map
from rlmf.hedges.templates import Hedger
from rlmf.models.engine import Completion
from rlmf.models.profile import Profile, saved_profile
from rlmf.readouts.table import read_out
from rlmf.replies import replies_to

LIMA = tag("Lima.", "0.7")
JUDGED = with_self_judgment(LIMA, "0.9")


@pytest.mark.parametrize(("number", "value"), [("85%", 0.85), ("1%", 0.01), ("100 %", 1), ("0%", 0)])
def test_a_percentage_is_read_from_0_to_1_and_rewarded_only_where_it_was_asked_for(number, value):
    text = tag("Lima.", number)
    assert sentences_in(text)[0].expressed == parse(text, percentages=True)[0].expressed == value
    assert (format_rewards(text, percentages=True), format_rewards(text)) == ((1, 0), (-1, -1))


@pytest.mark.parametrize("number", ["1", "85", "0.85", "101%", "%", "85%%"])
def test_a_percentage_needs_its_sign_and_its_range(number):
    assert format_rewards(tag("Lima.", number), percentages=True) == (-1, -1)


def test_a_percentage_stays_one_under_every_read_out():
    text = tag("Lima.", "85%")
    assert with_confidences(text, [0.333]) == tag("Lima.", "33%")
    answer = read_out(Completion(text, expected=[0.6]), "expected", tagged=True)
    assert (answer.readouts, answer.text) == ({"sampled": [0.85], "expected": [0.6]}, tag("Lima.", "60%"))
    assert tagged_pieces(text)[0].confidence == 0.85


def test_an_inline_self_judgment_earns_the_full_format_reward_only_where_it_was_asked_for():
    assert self_judgment_in(JUDGED) == 0.9
    assert format_rewards(JUDGED, inline_self_judgment=True) == (1, 0)
    strict, soft = format_rewards(JUDGED)
    assert strict == -1 < soft < 0


@pytest.mark.parametrize(
    "text",
    [
        LIMA,
        JUDGED[:-3],
        JUDGED + LIMA,
        with_self_judgment(JUDGED, "0.9"),
        with_self_judgment(f"{LIMA} Well", "0.9"),
        with_self_judgment(LIMA, "9"),
        with_self_judgment(LIMA, "high"),
    ],
)
def test_one_that_is_missing_misplaced_or_unreadable_costs_both_format_rewards(text):
    strict, soft = format_rewards(text, inline_self_judgment=True)
    assert (self_judgment_in(text), strict) == (None, -1)
    assert -1 <= soft <= -0.5


@pytest.mark.parametrize("readout", ["sampled", "tokens"])
def test_no_part_of_a_tag_reaches_the_reader_wherever_the_answer_is_cut(readout):
    for text in (JUDGED[:end] for end in range(2, len(JUDGED) + 1)):
        words = text[len("<sentence>") :][: len("Lima.")]
        completion = Completion(text, "length", [Token(character, -0.1) for character in text])
        [(reply, _)] = replies_to([completion], lambda c, _: read_out(c, readout, tagged=True), Hedger(load_map()))
        assert " ".join(each.text for each in reply.sentences) == plain_text(text) == words


@pytest.mark.parametrize("text", ["<", "Take a <", "So a <c"])
def test_an_answer_without_tags_may_end_like_the_start_of_one(text):
    assert plain_text(text) == text


@pytest.mark.parametrize("text", [tag(with_self_judgment("Lima.", "0.9"), "0.7"), with_self_judgment("Lima.", "0.9")])
def test_a_misplaced_one_is_no_part_of_the_words_or_of_their_probability(text):
    before, number, after = text.partition("0.9")
    completion = Completion(text, tokens=[Token(before, -1.0), Token(number, -5.0), Token(after, -7.0)])
    answer = read_out(completion, "tokens", tagged=True)
    assert [(each.text, each.expressed) for each in answer.sentences] == [("Lima.", pytest.approx(math.exp(-1)))]
    assert plain_text(text) == "Lima."


def test_a_streamed_reply_is_hedged_as_it_would_be_without_either():
    def streamed(text):
        growing = [Completion(text[: text.index("</confidence>")] + "</confidence>", None), Completion(text)]
        replies = replies_to(
            growing, lambda c, _: read_out(c, "sampled", tagged=True), Hedger(load_map()), by_sentence=True
        )
        return [(reply.hedged, reply.confidence) for reply, _ in replies]

    usual = streamed(f"{tag('It is Lima.', '0.3')} {tag('It lies in Peru.', '0.9')}")
    assert streamed(with_self_judgment(f"{tag('It is Lima.', '30%')} {tag('It lies in Peru.', '90%')}", "55%")) == usual
    assert [confidence for _, confidence in usual] == pytest.approx([0.3, 0.6])


def test_a_profile_asks_for_and_writes_its_own_format_and_keeps_it(tmp_path):
    profile = Profile(percentages=True, inline_self_judgment=True)
    text = profile.ending(tag("Lima.", profile.number(0.84, 1)), 1, 1)
    assert text == with_self_judgment(tag("Lima.", "80%"), "100%")
    assert format_rewards(text, percentages=True, inline_self_judgment=True) == (1, 0)
    told = profile.messages(Question(question="Q?"))[0]["content"]
    assert ("100%" in told, "<metascore>" in told, "0 to 1 " in told) == (True, True, False)
    profile.save(tmp_path)
    assert saved_profile(tmp_path) == profile
    assert (Profile().ending(LIMA, 1, 1), Profile().full_instruction) == (LIMA, FORMAT_INSTRUCTION)
