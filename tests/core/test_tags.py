import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlmf import format_rewards, parse
from rlmf.core.records import Sentence
from rlmf.core.tags import plain_text, tag, with_confidences

GOOD = tag("Lima is large.", "0.7")


@pytest.mark.parametrize("sentence", ["利马很大。", "Лима велика.", "ليما كبيرة.", "λ"])
def test_a_sentence_may_be_in_any_script(sentence):
    assert parse(tag(sentence, "0.9")) == [Sentence(sentence, 0.9)]


@pytest.mark.parametrize(
    ("broken", "soft"),
    [("<sentence>A.</sentence>", -0.125), ("<sentence>A.", -0.25), ("<sentence>A.</sentence><confidence>0.9 ", -0.25)],
)
def test_a_broken_pair_does_not_swallow_the_next(broken, soft):
    assert parse(broken + GOOD) == [Sentence("Lima is large.", 0.7)]
    assert format_rewards(broken + GOOD) == (-1, soft)


@pytest.mark.parametrize("text", ["<sentence>Li", "<sentence>Lima.</sentence><confidence>0.9", "Lima.", ""])
def test_no_usable_pair_gets_the_worst_soft_reward_balanced_or_not(text):
    assert format_rewards(text) == (-1, -1)


@pytest.mark.parametrize("text", [tag("", "0.5"), GOOD + tag("...", "0.5")])
def test_a_pair_without_content_fails_the_strict_format(text):
    assert format_rewards(text).strict == -1


def test_an_out_of_range_confidence_is_kept_as_written_and_is_no_valid_pair():
    assert parse(tag("Lima.", "1.5"))[0].expressed == 1.5
    assert format_rewards(tag("Lima.", "1.5")) == (-1, -1)


@pytest.mark.parametrize(("number", "value"), [(".5", 0.5), ("1.", 1.0), (" 0 ", 0.0)])
def test_what_the_parser_reads_the_format_rewards_accept(number, value):
    assert parse(tag("Lima.", number))[0].expressed == value
    assert format_rewards(tag("Lima.", number)) == (1, 0)


@pytest.mark.parametrize("number", ["nan", "inf", "5e-1", "0_5", "+0.6", "high", "٣", "9" * 400])
def test_anything_else_is_unreadable(number):
    assert parse(tag("Lima.", number)) == [Sentence("Lima.", None)]


@pytest.mark.parametrize("text", [f"Well: {GOOD}", f"{GOOD} Really."])
def test_words_outside_the_tags_cost_their_share(text):
    assert format_rewards(text) == (-1, pytest.approx(-0.3 / 5))


def test_thinking_is_removed_even_without_its_opening_tag():
    text = f"{tag('Cusco?', '0.1')}</think>\n{GOOD}"
    assert (parse(text), format_rewards(text), plain_text(text)) == (parse(GOOD), (1, 0), "Lima is large.")


def test_the_judge_sees_no_tag_or_confidence_and_keeps_the_layout():
    text = f"{tag('- A.', '0.1')}\n{tag('- B.', '0.2')}<sentence>C.</sentence><confidence>0."
    assert plain_text(text) == "- A.\n- B. C."


def test_new_confidences_replace_only_the_numbers():
    text = f"Oh {tag('A 0.1.', '0.1')}\n{tag('B.', 'high')}"
    assert with_confidences(text, [0.25, 1]) == f"Oh {tag('A 0.1.', '0.25')}\n{tag('B.', '1.00')}"


@given(st.lists(st.tuples(st.from_regex(r"[a-zé中][a-z .,]{0,9}\.", fullmatch=True), st.integers(0, 100)), min_size=1))
def test_written_pairs_parse_back_and_earn_the_full_reward(pairs):
    text = "\n".join(tag(sentence, str(percent / 100)) for sentence, percent in pairs)
    assert parse(text) == [Sentence(sentence, percent / 100) for sentence, percent in pairs]
    assert format_rewards(text) == (1, 0)


@pytest.mark.parametrize("opening", ["<think>", "\n[THINK]", "<think>Hm.</think> <think>"])
def test_thinking_that_never_ends_holds_no_answer(opening):
    assert (parse(opening + GOOD), plain_text(opening + GOOD), format_rewards(opening + GOOD)) == ([], "", (-1, -1))


@pytest.mark.parametrize(
    "thinking", ["[THINK]Oslo?[/THINK]", "<thinking>Oslo?</thinking>", "<|begin_of_thought|>Oslo?<|end_of_thought|>"]
)
def test_thinking_in_other_tags_is_removed(thinking):
    assert plain_text(thinking + GOOD) == "Lima is large."


def test_an_answer_may_speak_of_such_tags():
    text = "Put it between <reasoning> and </reasoning>, or after <think>."
    assert plain_text(text) == text
