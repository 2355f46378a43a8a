import pytest

from rlmf.text.claims import which_claim
from rlmf.text.subjects import standing_alone


def makes_a_claim(sentence):
    return which_claim("", [sentence, "It is large."])[0]


def test_talk_about_the_answer_claims_nothing():
    said = [
        *("Here is a summary.", "Here is what I know about Peru.", "Sure, here is a short biography of Marie Curie:"),
        *("Let me explain.", "That is all.", "Great question!", "I hope this helps!", "## History", "Key facts:"),
        *("Would you like to know more?", "Here's how it works.", "Feel free to ask follow-up questions."),
        *("Here is the information you requested.", "Here's a brief description of Peru in three sentences:"),
    ]
    assert list(filter(makes_a_claim, said)) == []


def test_a_bare_answer_a_refusal_and_a_fact_inside_a_lead_in_are_claims():
    said = ["Lima.", "Yes.", "8", "1.", "B", "**Lima**", "I don't know.", "Here is a summary: Lima is the capital."]
    said += ["Please wait two days.", "Here is why vaccines cause autism."]
    assert list(filter(makes_a_claim, said)) == said


def test_a_courtesy_is_a_claim_only_where_it_may_be_the_answer():
    assert which_claim("Which song opens the album 25?", ["Hello."]) == [True]
    assert which_claim("Is Lima in Peru?", ["Of course."]) == [True]
    assert which_claim("Tell me about Peru.", ["Of course.", "It is large."]) == [False, True]
    assert which_claim("Tell me about Peru.", ["Here is a summary."]) == [False]


@pytest.mark.parametrize(
    ("question", "sentences", "last"),
    [
        ("Tell me about Peru.", ["It is large."], "Peru is large."),
        ("", ["Peru is large.", "Lima is the capital.", "- Its currency is the sol."], "Peru's currency is the sol."),
        ("", ["Peru is large.", "Chile is long.", "Its capital is Santiago."], "Chile's capital is Santiago."),
        ("What is the capital of Peru?", ["The capital of Peru is Lima.", "It is dry."], "Lima is dry."),
        ("Who wrote Emma?", ["Emma is by Jane Austen.", "In 1817, she died."], "In 1817, Jane Austen died."),
        ("", ["Ada King was a poet.", "She wrote.", "Tom Lee was her son.", "He sang."], "Tom Lee sang."),
        ("", ["Ada King was a poet.", "She wrote a play.", "It sold well."], "It sold well."),
        ("Describe the country Trinidad and Tobago.", ["It is warm."], "Trinidad and Tobago is warm."),
        ("Where was Tom Lee born?", ["He was born in Bath."], "Tom Lee was born in Bath."),
        ("Tell me about Peru.", ["It is said that llamas spit."], "It is said that llamas spit."),
        ("Compare Newton and Leibniz.", ["Newton was English.", "He was tall."], "Newton was tall."),
        ("Compare Kant and Hume.", ["Kant wrote.", "He taught.", "Hume was a Scot.", "He ate."], "Hume ate."),
        (
            "Did Ada King love Bath?",
            ["Ada King did.", "She stayed.", "Bath was her home.", "She sang."],
            "Ada King sang.",
        ),
        ("", ["Ada King was a poet.", "She married Tom Lee.", "He sang."], "Tom Lee sang."),
        ("", ["Ada King was a poet.", "Her father was a miner.", "He sang."], "Ada King's father sang."),
        ("", ["Ada King married Tom Lee.", "She wrote.", "He sang."], "He sang."),
        ("", ["Peru is large.", "The Amazon flows through it.", "It has llamas."], "Peru has llamas."),
        ("", ["Peru is large.", "Many people speak Quechua.", "They farm."], "They farm."),
        ("", ["Abba is from Sweden.", "The band split up.", "They sang."], "Abba sang."),
    ],
)
def test_a_pronoun_gives_way_to_its_subject(question, sentences, last):
    assert standing_alone(question, sentences)[-1] == last
