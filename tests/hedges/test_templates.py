import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlmf.core.tags import tag
from rlmf.hedges.grammar import apply, shape_of
from rlmf.hedges.layout import tagged_pieces
from rlmf.hedges.map import Hedge, HedgeMap, load_map
from rlmf.hedges.reading import decisiveness, find_cues, without_cues
from rlmf.hedges.templates import Hedger, hedge, hedge_fixed

MAP = load_map()
PHRASES = {each.phrase: each for each in MAP.hedges if each.written}
CODE = "```python\nx = 1\n\nprint(x)\n```"


def hedged(text, confidence=0.3, seed=0, question=""):
    return Hedger(MAP, seed, question, hedge_below=0.98).sentence(text, confidence)


def sentences_in(tagged):
    hedger = Hedger(MAP)
    return hedger.answer(tagged_pieces(tagged))


def every_wording(text):
    return {hedged(text, number / 20, seed).text for number in range(20) for seed in range(12)}


@pytest.mark.parametrize(
    ("sentence", "phrase", "expected"),
    [
        ("Lima.", "probably", "Probably Lima."),
        ("Lima.", "I think …, but I'm not sure", "I think it's Lima, but I'm not sure."),
        ("42", "my best guess is that …", "My best guess is 42"),
        ("Rio de Janeiro.", "it's likely that …", "It's likely that the answer is Rio de Janeiro."),
        ("The capital is Lima.", "I think …", "I think the capital is Lima."),
        ("The capital is not Lima.", "probably", "The capital is probably not Lima."),
        ("NASA was founded in 1958.", "I believe …", "I believe NASA was founded in 1958."),
        ("However, the river is long.", "I think …", "However, I think the river is long."),
        ("Yes, it is.", "I think …", "Yes, I think it is."),
        ("Click Reset.", "…, I think", "Click Reset, I think."),
        ("Washington, D.C.", "…, I think", "Washington, D.C., I think."),
        ("**Lima.**", "…, I think", "**Lima**, I think."),
        ('He said "go."', "…, but I'm not sure", 'He said "go." (I\'m not sure.)'),
        ("See https://example.org/a.", "…, I think", "See https://example.org/a (I think)."),
        ("It is old but sound.", "…, but I'm not sure", "It is old but sound (I'm not sure)."),
    ],
)
def test_a_phrase_is_fitted_to_its_sentence(sentence, phrase, expected):
    assert apply(PHRASES[phrase], shape_of(sentence, (), is_item=False)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Open Settings.",
        "Make sure the oven is hot.",
        "Yes.",
        "The capital of Peru.",
        "If it rains, it is off.",
        "- Apples",
    ],
)
def test_what_is_no_plain_statement_is_only_followed_by_its_hedge(text):
    assert all(wording.startswith(text.rstrip(".")) for wording in every_wording(text))


@pytest.mark.parametrize(
    "name", ["Paris", "NASA", "iPhone", "The Hague", "McCartney", "A Clockwork Orange", "IT", "US", "A"]
)
def test_names_and_acronyms_keep_their_capitals(name):
    for text in (f"{name}.", f"{name} is well known."):
        assert all(name in wording for wording in every_wording(text))


def test_a_common_noun_never_has_a_capital_inside_a_sentence():
    assert not any(" Water" in wording for wording in every_wording("Water is wet."))


@pytest.mark.parametrize("text", ["Lima.", "The capital is Lima.", "1. Click Reset.", 'He said "go."'])
def test_a_hedge_reads_back_within_a_bin_of_its_confidence_and_comes_off_again(text):
    for percent in range(101):
        for seed in range(4):
            wording = hedged(text, percent / 100, seed).text
            cues = find_cues(wording, MAP)
            assert decisiveness(cues, MAP) == pytest.approx(percent / 100, abs=0.0501), wording
            assert without_cues(wording, cues) in (text, f"It's {text}", f"It is {text}")


def test_a_low_confidence_does_not_deny_the_claim():
    for wording in every_wording("The capital is Lima."):
        assert not re.search("unlikely|improbable|I doubt|is not|(little|no|remote) chance that the", wording)


@pytest.mark.parametrize("number", range(20))
def test_neighbours_do_not_repeat_a_hedge(number):
    texts = ["Click Reset.", "Lima.", "The river is long.", "Wait.", "Stir."] * 3
    hedger = Hedger(MAP, hedge_below=1)
    used = [{cue.words for cue in find_cues(hedger.sentence(text, number / 20).text, MAP)} for text in texts]
    assert all(first and first.isdisjoint(second) for first, second in pairwise(used))


def test_the_seed_decides_the_words_and_streaming_gives_the_same():
    texts = ["It is Lima.", "It is old.", "It is big."]
    tagged = " ".join(tag(text, "0.8") for text in texts)
    hedger = Hedger(MAP, 3)
    assert hedge(tagged, seed=3) == " ".join(hedger.sentence(text, 0.8).text for text in texts)
    assert len({hedge(tagged, seed=seed) for seed in range(10)}) > 5


@pytest.mark.parametrize(
    ("text", "flag"),
    [
        ("Perhaps it was Lima.", "already_hedged"),
        ("It may have been Lima.", "already_hedged"),
        ("I don\u2019t know, but maybe Lima.", "already_hedged"),
        ("I don't know.", "refusal"),
        ("I'm sorry, but I can't help with that.", "refusal"),
        ("I am not sure who wrote it.", "refusal"),
        ("Do you mean Lima in Ohio?", "no_claim"),
        ("## Summary", "no_claim"),
        ("The steps are:", "no_claim"),
        ("I hope this helps!", "no_claim"),
    ],
)
def test_what_must_not_be_hedged_is_left_and_flagged(text, flag):
    assert (hedged(text).text, hedged(text).flags) == (text, (flag,))


@pytest.mark.parametrize(
    "text",
    [
        "It opened in May.",
        "Smokers are more likely to fall ill.",
        "Their album is Definitely Maybe.",
        'Descartes wrote "I think, therefore I am".',
        "He directed Who Framed Roger Rabbit?",
        "Leonardo da Vinci.",
        "Dar es Salaam.",
        "ES.",
        "She sang I Don't Know How to Love Him.",
        "São Paulo.",
        "I apologize, the correct answer is Cusco.",
        "Here is the dose you need: 500 mg.",
        "x = 5",
        "The set is {1, 2, 3}",
        "Its area is 5 km².",
        "The word 東京 is the name of the capital.",
    ],
)
def test_what_only_looks_hedged_or_foreign_is_hedged(text):
    assert (hedged(text).text != text, hedged(text).flags) == (True, ())


def test_a_word_of_certainty_gives_way_to_a_low_confidence():
    assert "definitely" not in hedged("It is definitely Lima.", 0.1).text
    assert "I'm sure" not in hedged("I'm sure it is Lima.", 0.1).text
    assert hedged("Definitely.", 0.1).text.startswith("Yes")
    assert re.match(r"No\b", hedged("Definitely not.", 0.1).text)


@pytest.mark.parametrize(
    "text",
    [tag("Lima.", "high"), tag("Lima.", "1.5"), tag("Lima.", "-1"), "<sentence>Lima.</sentence><confid", "Lima."],
)
def test_an_unreadable_confidence_is_flagged_and_not_shown_as_certain(text):
    assert (hedge(text), sentences_in(text)[0].flags) == ("Lima (confidence unknown).", ("unreadable",))


def test_lists_paragraphs_and_code_keep_their_layout():
    plain = f"# Steps\n\n1. Open it.\n   - Look.\n2. Run `a.b`.\n\n{CODE}\n\nIt works. It is done."
    parts = ["# Steps", "1. Open it.", "- Look.", "Run `a.b`.", CODE, "It works.", "It is done."]
    tagged = re.sub("|".join(map(re.escape, parts)), lambda found: tag(found[0], "0.67"), plain)
    bare = text = hedge(tagged)
    assert sum(each.text != each.original for each in sentences_in(tagged)) == 6
    for each in sentences_in(tagged):
        bare = bare.replace(each.text, each.original)
    assert bare == plain
    assert f"\n\n{CODE}\n(confidence 67%)\n\n" in text
    assert re.search(r"\n1\. Open it, .*\n   - Look, .*\n2\. Run `a\.b`, ", text)


def test_code_that_is_tagged_line_by_line_is_not_edited_and_its_lowest_confidence_follows_it():
    lines = [tag("```sh", "1"), tag("make all", "0.2"), tag("echo done", "0.6"), "```", tag("It ends.", "1")]
    assert hedge("\n".join(lines)) == "```sh\nmake all\necho done\n```\n(confidence 20%)\nIt ends."
    assert hedge(f"```sh\n{tag('make all', '0.95')}\n```") == "```sh\nmake all\n```"


def test_prose_before_a_code_block_takes_the_hedge():
    assert hedge_fixed(f"Use this.\n{CODE}", 0.67, MAP) == f"Use this, I think.\n{CODE}"


def test_a_bin_has_one_fixed_phrase():
    for low, high in [(0, 0.04), (0.65, 0.69), (0.95, 1)]:
        assert hedge_fixed("Lima.", low, MAP)[4:] == hedge_fixed("It is Oslo.", high, MAP)[10:] != "."


def test_a_map_of_another_language_hedges_in_that_language():
    hedges = [
        Hedge(phrase="creo que …", value=0.7, source="ratings"),
        Hedge(phrase="quizá", value=0.3, source="ratings"),
    ]
    spanish = HedgeMap(title="es", language="es", hedges=hedges)
    text = " ".join([tag("La capital es Lima.", "0.7"), tag("Es grande.", "0.2")])
    assert hedge(text, spanish) == hedge(text, hedge_map=spanish) == "Creo que la capital es Lima. Es grande (quizá)."


BITS = ["<sentence>", "</sentence>", "<confidence>", "</confidence>", "0.3", "Lima", " is ", "The ", ".", "\n", "```"]


@given(st.lists(st.sampled_from([*BITS, "- ", "1. ", '"', "definitely", "é", ", ", "However, "]) | st.text(max_size=2)))
def test_any_text_is_hedged_without_a_crash_or_a_tag(parts):
    text = "".join(parts)
    assert not re.search("</?(sentence|confidence)>", hedge(text))
    assert hedged(text).text.count("Lima") == text.count("Lima")
