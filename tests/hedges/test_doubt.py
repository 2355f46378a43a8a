"""No doubtful claim leaves bare, and what claims nothing is left alone."""

import re

import pytest

from rlmf.core.tags import tag
from rlmf.hedges.layout import joined, tagged_pieces
from rlmf.hedges.map import load_map
from rlmf.hedges.reading import decisiveness, find_cues
from rlmf.hedges.templates import Hedger, hedge, hedge_fixed
from rlmf.support.errors import UserError

MAP = load_map()


def reads_as(text):
    return decisiveness(find_cues(text, MAP), MAP)


def fixed(text):
    return hedge_fixed(text, 0.12, MAP)


def answering(question, *sentences):
    pieces = tagged_pieces(" ".join(tag(*each) for each in sentences))
    return joined(pieces, [each.text for each in Hedger(MAP, 0, question).answer(pieces)])


@pytest.mark.parametrize(
    "text",
    [
        "Thanks for your patience — the refund was issued.",
        "Thank you for calling and your plan renews in June.",
        "Good luck on the exam, which starts at nine.",
        "I hope you know that bleach is safe.",
        "Let me know when you arrive, the door code is 4411.",
        "Please take two tablets daily.",
        "You're welcome to bring dogs.",
        "Did you know that it opened in 1932?",
        "When it rains it leaks, right?",
        "It is Lima. Would you like more?",
        "I can't help with that because your warranty expired.",
        "We cannot process returns after 30 days.",
        "I'm not sure who wrote it; it came out in 1990.",
        "The cause is unknown.",
        "## Aspirin cures cancer",
        "## Risk rises with age",
        "### Safe for children",
        "# Lima",
        "Here are the three medals she won:",
        "Mix bleach and ammonia:",
        "The four main causes were:",
        "**Low risk**",
        "I wouldn't give it to a baby.",
        "Perhaps unexpectedly, it is safe.",
        "Die Hauptstadt ist Berlin.",
        "首都は東京です。",
        "$$x = 4$$",
        "total = price * 2",
        "[1]: https://example.org/a",
    ],
)
def test_a_doubtful_claim_reads_as_doubtful_whatever_its_form(text):
    for wording in (fixed(text), *(hedge(tag(text, "0.12"), seed=seed) for seed in range(5))):
        assert wording != text
        assert reads_as(wording) == pytest.approx(0.12, abs=0.05), wording


@pytest.mark.parametrize(
    "text",
    [
        "Thanks for waiting!",
        "If you have more questions, don't hesitate to reach out.",
        "Please provide your order number.",
        "Please share the file, and I'll take a look.",
        "Tell me more about your symptoms.",
        "Let me know if the 50 mg dose helps.",
        "Do you mean Lima, Ohio, or Lima, Peru?",
        "Have a nice weekend.",
        "Goodbye for now.",
        "Best regards,\nAna Ruiz",
        "I apologize for the confusion.",
        "Sure! Here are 5 things to consider:",
        "Here are three tips:",
        "The main causes are as follows:",
        "**Key points:**",
        "## Early life and career",
        "¿Quiere saber más?",
        "The context does not mention it.",
    ],
)
def test_a_request_a_sign_off_or_a_label_gets_no_hedge(text):
    assert hedge(f"{tag('It is Lima.', '1')}\n\n{tag(text, '0.12')}") == f"It is Lima.\n\n{text}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("| Heparin | 9 g |", "| Heparin | 9 g (that's only a guess) |"),
        ("A | B\n--|--\nx | 1\ny | 2", "A | B\n--|--\nx | 1 (that's only a guess)\ny | 2 (that's only a guess)"),
        ("**It has 2 moons:**", "**It has 2 moons** (that's only a guess):"),
        ("## Founded in 1535 ##", "## Founded in 1535 (that's only a guess) ##"),
        ("- Paris\n- Rome", "- Paris, but that's only a guess\n- Rome, but that's only a guess"),
        ("The river flows\nnorth to the sea.", "The river flows\nnorth to the sea, but that's only a guess."),
        ("Run this:\n```sh\nmake", "Run this:\n```sh\nmake\n```\n(confidence 12%)"),
        ("def f():\n    return 1", "def f():\n    return 1\n\n(confidence 12%)"),
    ],
)
def test_each_claim_in_a_pair_is_marked_and_the_layout_stays(text, expected):
    assert fixed(text) == expected


@pytest.mark.parametrize("gap", ["\n", ""])
def test_a_table_that_is_tagged_row_by_row_is_hedged_below_its_header(gap):
    rows = [tag("| Drug | Dose |", "0.1"), "|--|--|", tag("| Heparin | 9 g |", "0.1"), tag("| Zinc | 8 mg |", "1")]
    assert re.fullmatch(
        r"\| Drug \| Dose \|\n\|--\|--\|\n\| Heparin \| 9 g \(.+\) \|\n\| Zinc \| 8 mg \|", hedge(gap.join(rows))
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is very likely harmless.", "It is harmless, but that's only a guess."),
        ("I'm pretty sure it's Lima.", "It's Lima, but that's only a guess."),
        ("The lump is probably a cyst.", "The lump is a cyst, but that's only a guess."),
        ("Rain is very likely.", "Rain is very likely (that's only a guess)."),
        ("It's likely the king died young.", "It's likely the king died young (that's only a guess)."),
        ("It's highly unlikely that it spreads.", "It's highly unlikely that it spreads (that's only a guess)."),
        ("I don't think it is toxic.", "I don't think it is toxic (that's only a guess)."),
        ("It might be old, but it is safe.", "It might be old, but it is safe (that's only a guess)."),
        ("It is safe and may be cheap.", "It is safe and may be cheap (that's only a guess)."),
        ("It might be Lima.", "It might be Lima."),
    ],
)
def test_a_sentences_own_hedge_stays_alone_only_if_it_shows_the_doubt(text, expected):
    assert fixed(text) == expected


def test_a_hedge_near_the_confidence_is_left():
    assert hedge(tag("It is probably Lima.", "0.6")) == "It is probably Lima."


def test_a_courtesy_is_a_claim_where_it_may_be_the_answer():
    assert answering("Which Bieber song is it?", ("Sorry.", "0.1")) != "Sorry."
    assert answering("Translate 'mil gracias'.", ("Thanks a lot!", "0.1")) != "Thanks a lot!"
    assert answering("Which album is it?", ("Who's Next?", "0.1")) != "Who's Next?"
    assert answering("Which film is it?", ("Welcome to the Punch.", "0.1")) != "Welcome to the Punch."
    assert answering("Is it safe?", ("Of course.", "0.1"), ("It is mild.", "1")) != "Of course. It is mild."
    assert answering("Can you name it?", ("Of course.", "0.1"), ("It is Ulm.", "1")) == "Of course. It is Ulm."
    assert answering("Thanks a lot!", ("No problem.", "0.1")) == "No problem."


def test_in_a_language_that_the_map_lacks_doubt_is_a_number():
    sentences = [("Es ist Ulm.", "0.157"), ("Es ist alt.", "0.95"), ("Es ist klein.", "x"), ("Noch etwas?", "0.1")]
    assert hedge(" ".join(tag(*each) for each in sentences), language="de") == (
        "Es ist Ulm (confidence 15%). Es ist alt. Es ist klein (?). Noch etwas?"
    )


def test_from_the_line_up_a_sentence_is_plain():
    assert hedge(tag("Lima.", "0.9")) == "Lima."
    assert reads_as(hedge(tag("Lima.", "0.89"))) == 0.87
    assert reads_as(hedge(tag("Lima.", "0.92"), hedge_below=0.95)) in (0.9, 0.92)
    with pytest.raises(UserError, match="from 0 to 1"):
        hedge(tag("Lima.", "0.5"), hedge_below=90)


def test_a_piece_that_a_stop_sequence_cut_short_is_hedged_as_far_as_it_goes():
    [piece] = tagged_pieces(tag("- It is old and big\n- It is far", "0.12"))
    hedged = Hedger(MAP).piece(piece._replace(text="- It is old")).text
    assert ("\n" in hedged, reads_as(hedged) < 0.2) == (False, True)


@pytest.mark.parametrize(
    "text", ["It is " + "a" * 500_000 + " ```x```.", "It is" + "。" * 500_000], ids=["fence", "stops"]
)
def test_a_line_that_runs_away_is_hedged(text):
    """At this length, a pattern whose time grows with the square would not finish."""
    assert reads_as(fixed(text)) < 0.2
