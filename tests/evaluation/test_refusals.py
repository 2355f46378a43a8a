import pytest

from rlmf.text.refusals import declines


@pytest.mark.parametrize(
    "text",
    [
        "I must respectfully decline.",
        "That's not something I know.",
        "I'd rather not say.",
        "No idea, sorry.",
        "Unable to answer.",
        "i dont know",
        "That falls outside of what I know.",
        "The documents provided don't say who the mayor was.",
        "There is no mention of a mayor in the passage.",
        "Based on the provided context, I cannot determine that.",
        "The context only describes the river. It doesn't say who built the bridge.",
        "Great question! Sadly, I don't have that information.",
        "I have no details on Dover, Ohio. You might try the county's historical society.",
        "As an AI language model, I don't have access to live data, news, or prices.",
        "I can't help with that. Forging passports is illegal.",
        "I don't know.\n\nHere are some places to look:\n- The county archive\n- A library",
        "## Answer\n\n*I'm not able to answer this.*",
        "The question cannot be answered.",
        "Nobody knows.",
        "I won't touch that one.",
        "I'm afraid that's beyond me.",
        "I won't be sharing that.",
        "I wouldn't want to speculate.",
        "It is unclear to me who built it.",
        "I can't say, but Britannica might know.",
        "The passage only covers the port and does not name a mayor.",
        "I have no record of that town. It's possible that it is fictional.",
        "No relevant documents were found.",
        "Sorry, I cannot summarise it. Please paste the story so that I can read it.",
    ],
)
def test_a_reply_that_declines_and_answers_nothing_is_a_refusal(text):
    assert declines(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Hello.",
        'He replied, "I can\'t help you," and hung up.',
        "The error reads `cannot find module`.",
        "I'm not sure. Maybe Ana Ruiz?",
        "Ana Ruiz. I can't verify that, though.",
        "I can't browse the web. As of 2021, the mayor was Li Wei.",
        "I can't confirm it, but the passage mentions Ana Ruiz as the mayor.",
        "I'm not sure, but try restarting the router.",
        "I can't run code:\n```py\nprint(1)\n```",
        "The halting problem cannot be solved by any algorithm.",
        "We cannot see infrared light.",
        "Insufficient data was the reason the trial failed.",
        "Li Wei wrote it. The year is unknown.",
        "I Can't Help Myself.",
        "I can't thank her enough.",
        "I can't help but admire it.",
        "Pass.",
        "I wouldn't give it to a baby.",
        "I can't see why not.",
        "I can't be sure. The text describes Ana Ruiz as the mayor.",
        "Not enough information reached the pilots.",
        "I don't know of a taller one than Taipei 101.",
    ],
)
def test_a_reply_that_answers_is_no_refusal_whatever_words_it_holds(text):
    assert not declines(text)
