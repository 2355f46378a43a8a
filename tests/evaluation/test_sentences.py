import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlmf.text.sentences import split_sentences

CODE = "```python\nx = 1. Then\n\nprint('Hi. There.')\n```"
WRAPPED = "The Nile, which is the longest river of Africa by most accounts, flows\nnorth into the sea."


@pytest.mark.parametrize(
    ("gap", "sentences"),
    [
        (" ", ["1. Open Settings.", "2. Click Reset."]),
        (" ", ["Do this:", "1) Open Settings.", "2) Click Reset.", "Then wait."]),
        (" ", ["How many?", "42.", "That is all."]),
        (" ", ["Dr. Smith paid $3.50 in the U.S. last year.", "He left."]),
        (" ", ["He left.", '"Why?" she asked.', "(Nobody knew.)", "**Really.**"]),
        (" ", ["Run `a. B` now.", "It was No. 1 in May."]),
        ("\n", ["# Rivers", "- Nile", "- Amazon", "10. Congo", "> A quote"]),
        ("\n\n", ["No full stop here", "nor here"]),
        ("\n", ["Run this:", CODE, "It prints."]),
        ("\n", ["Cut off:", "```\na. B\n\nc"]),
        (" ", [WRAPPED, "It floods."]),
        (" ", ["Lee et al. (2019) drew Fig. 3 in Sept. 2018.", "Lt. Col. Ray met them in Calif. near Reno."]),
        (" ", ["He went to Washington, D.C.", "His wife took plan B.", "Trains left at 5 p.m. on Monday."]),
        (" ", ["A. A. Milne met Ö. Kaya.", "T. rex weighed 8 kg.", "Bones remain.", "40% are lost."]),
        (" ", ["It is in Lima.", "Peru built it in Nov. 1990 near Colo. Springs."]),
        (" ", ["It is old.[3][4]", "It is big. (Ruiz, 2020)", "It is far.³", "It went on...", "Nobody cared."]),
        (" ", ["Wham! split up.", 'He said, "Go home. Now."', '"Stop!" Ana shouted.', "See *Mamma Mia! The Movie*."]),
        (" ", ["Install it first.", "npm does the rest.", "iPads work too."]),
        (" ", ["Er kam am 3. Oktober.", "Das war z. B. gut."]),
        ("\n", ["### 1. Intro. More", "IV. The fourth age", "__2. Two__ is even.", "| a. B | c |"]),
        ("\n\n", ["Run:", "$$\na. B\n$$", "````\n```\na. B\n```\n````", "Done."]),
        ("\n\n    ", ["Run:", "a = 1. B\n    c = 2"]),
        (" ", ["Run:", "```sh\na. B\n```"]),
        ("", ["他说\uff1a“走吧。”", "「行こう。」と彼は言った。", "雨だ。"]),
        ("", ["東京です。", "大阪ではない。"]),
    ],
)
def test_sentences_respect_markdown(gap, sentences):
    assert split_sentences(gap.join(sentences)) == sentences


def test_windows_line_ends_and_rules_are_no_part_of_a_sentence():
    assert split_sentences("One\r\n\r\n---\r\n```\r\nx\r\n```\r\nTwo") == ["One", "```\r\nx\r\n```", "Two"]


def test_text_beyond_spacys_limit_is_split():
    assert len(split_sentences(f"It is {'!x' * 600_000} here. It ends.")) == 2


@given(st.lists(st.sampled_from(["1. ", "2. ", "Hi", " it", ". ", "\n", "```", "`", '"', "- ", "?", " ", "。"])))
def test_every_word_is_in_one_sentence_verbatim_and_in_order(parts):
    text, position = "".join(parts), 0
    sentences = split_sentences(text)
    for sentence in sentences:
        position = text.index(sentence, position) + len(sentence)
    assert [c for c in "".join(sentences) if c.isalnum()] == [c for c in text if c.isalnum()]
